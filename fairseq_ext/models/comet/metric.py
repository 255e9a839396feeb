"""COMET's three classes (Rei et al., 2020 and 2022), each a sentence embedding and a head."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.encoder import lower_encoder_precision
from fairseq_ext.engine.encoder_input import PairTemplate
from fairseq_ext.engine.kernels.backend import in_bf16
from fairseq_ext.engine.linear import Product, round_up_rows
from fairseq_ext.engine.lower_precision import Tolerance
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.tokens import check_cuts, truncate
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import NBestList, distinct_texts
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.comet.checkpoint import CLASSES, CometSettings, read_comet
from fairseq_ext.models.comet.encoder import SentenceEncoder
from fairseq_ext.models.learned_metrics.base import MetricModel
from fairseq_ext.models.learned_metrics.published import Published
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import NamedTensors
from fairseq_ext.tuning.metrics.learned import Triple

# Of the spread of the scores in the check lists. A beam's scores lie closer together than those.
TOLERANCE = Tolerance(0.03)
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
        self.reads_source = "src" in settings.input_segments

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        name = self.settings.pretrained_model
        has_own = Path(name, "tokenizer.json").is_file()
        lacks_one = self.settings.encoder_model == "MiniLM" and not has_own
        return pretrained.load_tokenizer(_MINILM_TOKENIZER if lacks_one else name)

    def _load(self) -> str:
        self.template = PairTemplate.of(self.tokenizer)
        try:
            self.encoder = SentenceEncoder(self.settings, self._weights).to(self.device).eval()
            self.head = _head(self.settings, self._weights, self.device)
        except InputError:
            raise
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
            cause = f"its weights do not fit its settings ({' '.join(str(error).split()):.150})"
            remedy = f"Check that its encoder is {self.settings.pretrained_model}"
            raise InputError(cause, remedy, path=self.name) from None
        self._weights = {}
        self.max_positions = self.encoder.model.config.max_position_embeddings - 2
        model = self.encoder.model
        return lower_encoder_precision(self.name, model, self.options, self._check, TOLERANCE)

    def _check(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        groups = ([Triple(n.source or "", text, n.texts[-1]) for text in n.texts] for n in lists)
        return [self._score(triples).cpu().numpy() for triples in groups]

    def _ids(self, texts: Sequence[str]) -> dict[str, Ids]:
        """Return each text's token ids, without special tokens and cut where unbabel-comet cuts."""
        distinct = list(dict.fromkeys(texts))
        rows, cut = truncate(self.token_ids(distinct), self.max_positions - 4, keep=0)
        check_cuts(self.name, cut, distinct, allowed=self.options.cut_long_texts)
        return dict(zip(distinct, rows, strict=True))

    def _embed(self, *columns: Sequence[str]) -> list[Tensor]:
        """Embed each column of texts as [texts, width]. Each distinct text is encoded once."""
        ids = self._ids(list(chain(*columns)))
        rows = [(*self.template.before, *row, *self.template.after) for row in ids.values()]
        vectors, places = self.in_batches(rows, self.encoder), {t: i for i, t in enumerate(ids)}
        indices = (np.array([places[text] for text in column]) for column in columns)
        return [vectors[on_device(index, self.device)] for index in indices]


class Regression(CometModel):
    """COMET with a reference, whose head reads h, r, h·r, |h − r|, h·s and |h − s|.

    h, r and s are the embeddings of the hypothesis, the reference and the source.
    """

    needs_references = reads_references = can_aggregate = True

    def _score(self, triples: Sequence[Triple]) -> Tensor:
        return self._estimate(*self._embed(*zip(*triples, strict=True)))

    def _estimate(self, s: Tensor, h: Tensor, r: Tensor) -> Tensor:
        return self.head(torch.cat([h, r, h * r, (h - r).abs(), h * s, (h - s).abs()], dim=1))[:, 0]

    def expected_scores(self, lists: Sequence[NBestList], *, aggregate: bool) -> list[np.ndarray]:
        """Return each hypothesis's mean score with the others of its list as references.

        With `aggregate`, the mean embedding is the one reference (Vamvas and Sennrich, 2024).
        """
        texts, shares, places = zip(*map(distinct_texts, lists), strict=True)

        def run() -> Tensor:
            sources, *groups = self._embed([nbest.source or "" for nbest in lists], *texts)
            rows = []
            for s, h, own in zip(sources, groups, shares, strict=True):
                weights = on_device(own.astype(np.float32), self.device)
                mean = (weights @ h).expand_as(h)
                rows.append(
                    self._estimate(s, h, mean) if aggregate else self._pairs(s, h) @ weights
                )
            return torch.cat(rows)

        rows = np.split(self.compute(run), np.cumsum([len(own) for own in texts])[:-1])
        return [row[own] for row, own in zip(rows, places, strict=True)]

    def _pairs(self, s: Tensor, h: Tensor) -> Tensor:
        """Score each text with each as its reference, giving [hypotheses, references].

        The head's first layer is linear, so its terms in h alone and in r alone are computed once
        for each text, and those in both once for each two texts.
        """
        of_h, of_r, of_source, of_both, *rest = self._pair_layers
        as_hypothesis = of_h(h) + of_source(torch.cat([h * s, (h - s).abs()], dim=1))
        as_reference = of_r(h)
        scores = h.new_empty(len(h), len(h))
        pairs = torch.triu_indices(len(h), len(h), device=h.device).T
        at_once = size_for(h.device, on_cpu=384, for_each_gib=256)
        for block in round_up_rows(pairs).split(at_once):  # Added rows repeat the pair 0, 0.
            a, b = block.T
            shared = of_both(torch.cat([h[a] * h[b], (h[a] - h[b]).abs()], dim=1))
            for i, j in ((a, b), (b, a)):
                values = as_hypothesis[i].add_(as_reference[j]).add_(shared)
                for layer in rest:
                    values = layer(values)
                scores[i, j] = values[:, 0]
        return scores

    @cached_property
    def _pair_layers(self) -> list[Callable[[Tensor], Tensor]]:
        """The first layer's parts for h, r, the source and the pair, and the layers after it.

        The large ones that run for each pair follow the encoder to a lower precision.
        """
        first, *rest = cast(list[Any], self.head)
        sizes = [n * first.weight.shape[1] // 6 for n in (1, 1, 2, 2)]
        of_h, of_r, of_both, of_source = (w.contiguous() for w in first.weight.split(sizes, 1))
        for_pairs: list[Any] = [Product(of_both, None), *rest[:-2]]
        if self.precision != "fp32":
            for_pairs = [in_bf16(each) if isinstance(each, Product) else each for each in for_pairs]
        for_texts = [Product(of_h, first.bias), Product(of_r, None), Product(of_source, None)]
        return [*for_texts, *for_pairs, *rest[-2:]]


class ReferenceFree(CometModel):
    needs_references = reads_references = False

    def _score(self, triples: Sequence[Triple]) -> Tensor:
        s, h = self._embed([t.source for t in triples], [t.hypothesis for t in triples])
        return self.head(torch.cat([h, s, h * s, (h - s).abs()], dim=1))[:, 0]


class Unified(CometModel):
    """COMET's unified model, which reads the texts as one input with the hypothesis first.

    With a source and a reference, the score is the mean over three inputs: with the source, with
    the reference, and with both.
    """

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.reads_references = "ref" in self.settings.input_segments
        self.needs_references = self.reads_references and not self.reads_source

    def _score(self, triples: Sequence[Triple]) -> Tensor:
        inputs = [self._inputs(triple) for triple in triples]
        distinct = {each: place for place, each in enumerate(dict.fromkeys(chain(*inputs)))}
        ids, template, whole = self._ids(list(chain(*distinct))), self.template, []
        for first, *rest in distinct:
            others = (i for text in rest for i in (*template.between, *ids[text]))
            whole.append((*template.before, *ids[first], *others, *template.after))
        rows, cut = truncate(whole, self.max_positions, keep=0)
        check_cuts(self.name, cut, ids, allowed=self.options.cut_long_texts)
        scores = self.head(self.in_batches(rows, self._encode))[:, 0]
        places = np.array([[distinct[own[k % len(own)]] for k in range(3)] for own in inputs])
        return scores[on_device(places, self.device)].mean(1)

    def _inputs(self, triple: Triple) -> list[tuple[str, ...]]:
        others = [triple.source] if self.reads_source else []
        if self.reads_references and triple.reference is not None:
            others.append(triple.reference)
        alone = [(triple.hypothesis, other) for other in others] if len(others) > 1 else []
        return [*alone, (triple.hypothesis, *others)]

    def _encode(self, rows: list[Ids]) -> Tensor:
        if not self.settings.is_like_bert:
            return self.encoder(rows)
        return self.encoder(rows, [row.index(self.template.between[0]) + 1 for row in rows])


def open_metric(published: Published, options: ScoringOptions) -> MetricModel:
    settings, weights = read_comet(published)
    classes: dict[str, Any] = dict(zip(CLASSES, (Regression, ReferenceFree, Unified), strict=True))
    return classes[settings.class_identifier](published, options, settings, weights)


def _head(settings: CometSettings, weights: NamedTensors, device: torch.device) -> nn.Sequential:
    """The layers that turn embeddings into a score. Their sizes are read off the weights."""
    matches = (re.fullmatch(r"estimator\.ff\.(\d+)\.weight", name) for name in weights)
    layers: list[nn.Module] = []
    for number in sorted(int(match[1]) for match in matches if match):
        weight, bias = (weights[f"estimator.ff.{number}.{part}"] for part in ("weight", "bias"))
        product = Product(weight.to(device, torch.float32), bias.to(device, torch.float32))
        layers += [product, getattr(nn, settings.activations.title())()]
    layers[-1] = getattr(nn, (settings.final_activation or "identity").title())()
    return nn.Sequential(*layers)
