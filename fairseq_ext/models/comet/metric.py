"""COMET's three classes (Rei et al., 2020 and 2022), each a sentence embedding and a head."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.encoder.input import PairTemplate
from fairseq_ext.engine.encoder.precision import lower_encoder_precision
from fairseq_ext.engine.onednn_layers import use_onednn
from fairseq_ext.engine.onednn_product import linear
from fairseq_ext.engine.packing import round_up_rows
from fairseq_ext.engine.precision import DTYPES
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.comet.checkpoint import (
    REFERENCE_FREE,
    REGRESSION,
    UNIFIED,
    CometSettings,
    read_comet,
)
from fairseq_ext.models.comet.encoder import SentenceEncoder
from fairseq_ext.models.learned_metrics.base import MetricModel, distinct_texts
from fairseq_ext.models.learned_metrics.published import Published
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import NamedTensors
from fairseq_ext.tuning.metrics.learned import Triple

# Of the spread of the scores in the check lists. A beam's scores lie closer together than those.
MAX_NOISE = 0.03
_PAIRS_AT_ONCE = 4096
_MINILM_TOKENIZER = "FacebookAI/xlm-roberta-base"


class CometModel(MetricModel):
    def __init__(
        self,
        published: Published,
        options: ScoringOptions,
        settings: CometSettings,
        weights: NamedTensors,
    ) -> None:
        super().__init__(published, options)
        self.settings, self._weights = settings, weights

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        name = self.settings.pretrained_model
        lacks_one = (
            self.settings.encoder_model == "MiniLM" and not Path(name, "tokenizer.json").is_file()
        )
        return pretrained.load_tokenizer(_MINILM_TOKENIZER if lacks_one else name)

    def _load(self) -> str:
        self.template = PairTemplate.of(self.tokenizer)
        try:
            self.encoder = SentenceEncoder(self.settings, self._weights).to(self.device).eval()
            self.head = _head(self.settings, self._weights).to(self.device)
        except InputError:
            raise
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            cause = f"its weights do not fit its settings ({' '.join(str(error).split()):.150})"
            raise InputError(
                cause, f"Check that its encoder is {self.settings.pretrained_model}", path=self.name
            ) from None
        self._weights = {}
        self.max_positions = self.encoder.model.config.max_position_embeddings - 2
        precision = self.options.precision
        if self.encoder.is_packable and self.options.fused:
            return lower_encoder_precision(
                self.encoder.model, precision, self._check, fused=True, max_noise=MAX_NOISE
            )
        use_onednn(self.encoder.to(DTYPES.get(precision, torch.float32)))
        return precision if precision in DTYPES else "fp32"

    def _check(self, lists: Sequence[NBestList]) -> Tensor:
        return self._score(
            [Triple(n.source or "", text, n.texts[-1]) for n in lists for text in n.texts]
        )

    def _ids(self, texts: Sequence[str]) -> dict[str, list[int]]:
        """Without special tokens, and cut where unbabel-comet cuts."""
        distinct, limit = list(dict.fromkeys(texts)), self.max_positions - 2
        rows = self.token_ids(distinct)
        self.warn_of_cuts(sum(len(row) + 2 > limit for row in rows), limit)
        return {text: row[: limit - 2] for text, row in zip(distinct, rows, strict=True)}

    def _embed(self, *columns: Sequence[str]) -> list[Tensor]:
        """[texts, width] for each column. Each distinct text is encoded once."""
        ids = self._ids(list(chain(*columns)))
        rows = [(*self.template.before, *row, *self.template.after) for row in ids.values()]
        vectors, places = (
            self.in_batches(rows, self.encoder),
            {text: i for i, text in enumerate(ids)},
        )
        return [
            vectors[on_device(np.array([places[t] for t in column]), self.device)]
            for column in columns
        ]


class Regression(CometModel):
    """The head reads h, r, h·r, |h − r|, h·s and |h − s|."""

    needs_references = reads_references = can_aggregate = True

    def _score(self, triples: Sequence[Triple]) -> Tensor:
        return self._estimate(*self._embed(*zip(*triples, strict=True)))

    def _estimate(self, s: Tensor, h: Tensor, r: Tensor) -> Tensor:
        return self.head(torch.cat([h, r, h * r, (h - r).abs(), h * s, (h - s).abs()], dim=1))[:, 0]

    def expected_scores(self, lists: Sequence[NBestList], *, aggregate: bool) -> list[np.ndarray]:
        """With `aggregate`, the mean embedding is the one reference (Vamvas and Sennrich, 2024)."""
        texts, shares, places = zip(*map(distinct_texts, lists), strict=True)

        def run() -> Tensor:
            sources, *groups = self._embed([nbest.source or "" for nbest in lists], *texts)
            rows = []
            for s, h, own in zip(sources, groups, shares, strict=True):
                weights = on_device(own.astype(np.float32), self.device)
                mean = (weights @ h).expand_as(h)
                rows.append(
                    self._estimate(s, h, mean) if aggregate else self._all_pairs(s, h) @ weights
                )
            return torch.cat(rows)

        rows = np.split(self.compute(run), np.cumsum([len(own) for own in texts])[:-1])
        return [row[own] for row, own in zip(rows, places, strict=True)]

    def _all_pairs(self, s: Tensor, h: Tensor) -> Tensor:
        """[hypotheses, references]. The head's first layer is linear, so its terms in h alone and
        in r alone are computed once for each text, and those in both once for each two texts."""
        first, rest, width = cast(nn.Linear, self.head[0]), self.head[1:], h.shape[1]
        of_h, of_r, of_both, of_source = first.weight.split(
            [width, width, 2 * width, 2 * width], dim=1
        )
        as_hypothesis = linear(h, of_h, first.bias) + linear(
            torch.cat([h * s, (h - s).abs()], 1), of_source
        )
        as_reference, of_both = linear(h, of_r), of_both.contiguous()
        scores = h.new_empty(len(h), len(h))
        pairs = torch.triu_indices(len(h), len(h), device=h.device).T
        for block in round_up_rows(pairs).split(_PAIRS_AT_ONCE):  # Added rows repeat the pair 0, 0.
            a, b = block.T
            both = torch.cat([h[a] * h[b], (h[a] - h[b]).abs()], dim=1)
            shared = linear(both, of_both)
            for i, j in ((a, b), (b, a)):
                scores[i, j] = rest(shared + as_hypothesis[i] + as_reference[j])[:, 0]
        return scores


class ReferenceFree(CometModel):
    needs_references = reads_references = False

    def _score(self, triples: Sequence[Triple]) -> Tensor:
        s, h = self._embed([t.source for t in triples], [t.hypothesis for t in triples])
        return self.head(torch.cat([h, s, h * s, (h - s).abs()], dim=1))[:, 0]


class Unified(CometModel):
    """The texts are one input, the hypothesis first. With a source and a reference, the score is
    the mean over three inputs: with the source, with the reference, and with both."""

    def __init__(
        self,
        published: Published,
        options: ScoringOptions,
        settings: CometSettings,
        weights: NamedTensors,
    ) -> None:
        super().__init__(published, options, settings, weights)
        self.reads_source, self.reads_references = (
            each in settings.input_segments for each in ("src", "ref")
        )
        self.needs_references = self.reads_references and not self.reads_source

    def _score(self, triples: Sequence[Triple]) -> Tensor:
        inputs = [self._inputs(triple) for triple in triples]
        distinct = {each: place for place, each in enumerate(dict.fromkeys(chain(*inputs)))}
        ids, template = self._ids(list(chain(*distinct))), self.template
        rows = [
            (
                *template.before,
                *ids[first],
                *(i for text in rest for i in (*template.between, *ids[text])),
                *template.after,
            )
            for first, *rest in distinct
        ]
        self.warn_of_cuts(sum(len(row) > self.max_positions for row in rows), self.max_positions)
        scores = self.head(
            self.in_batches([row[: self.max_positions] for row in rows], self._encode)
        )[:, 0]
        places = np.array([[distinct[own[k % len(own)]] for k in range(3)] for own in inputs])
        return scores[on_device(places, self.device)].mean(1)

    def _inputs(self, triple: Triple) -> list[tuple[str, ...]]:
        others = [triple.source] * self.reads_source
        others += (
            [triple.reference] if self.reads_references and triple.reference is not None else []
        )
        alone = [(triple.hypothesis, other) for other in others] if len(others) > 1 else []
        return [*alone, (triple.hypothesis, *others)]

    def _encode(self, rows: list[Ids]) -> Tensor:
        if self.settings.encoder_model not in ("BERT", "RemBERT"):
            return self.encoder(rows)
        return self.encoder(rows, [row.index(self.template.between[0]) + 1 for row in rows])


def open_comet(published: Published, options: ScoringOptions) -> MetricModel:
    settings, weights = read_comet(published)
    classes: dict[str, type[Regression | ReferenceFree | Unified]] = {
        REGRESSION: Regression,
        REFERENCE_FREE: ReferenceFree,
        UNIFIED: Unified,
    }
    return classes[settings.class_identifier](published, options, settings, weights)


def _head(settings: CometSettings, weights: NamedTensors) -> nn.Sequential:
    """Its sizes are read off the weights."""
    matches = (re.fullmatch(r"estimator\.ff\.(\d+)\.weight", name) for name in weights)
    layers: list[nn.Module] = []
    for number in sorted(int(match[1]) for match in matches if match):
        own = {
            part: weights[f"estimator.ff.{number}.{part}"].float() for part in ("weight", "bias")
        }
        layers += [
            nn.Linear(own["weight"].shape[1], len(own["bias"]), device="meta"),
            getattr(nn, settings.activations.title())(),
        ]
        layers[-2].load_state_dict(own, assign=True)
    layers[-1] = getattr(nn, (settings.final_activation or "identity").title())()
    use_onednn(head := nn.Sequential(*layers))
    return head
