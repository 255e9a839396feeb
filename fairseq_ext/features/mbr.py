"""Minimum Bayes risk: how well a hypothesis scores with the rest of its list as references."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature
from fairseq_ext.features.learned import LearnedMbr, check_exact_size
from fairseq_ext.features.options import option
from fairseq_ext.lists.nbest import NBestList, distinct_texts
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.learned_metrics import DEFAULT_MODELS, open_metric_model
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.tuning.metrics.ngrams import Ngrams
from fairseq_ext.tuning.metrics.overlap import Bleu, Chrf, sacrebleu_metric
from fairseq_ext.tuning.metrics.scripts import tokenizer_of_script

_PAIRS_AT_ONCE = 50_000
_WORTH_OF_A_FAULT = {
    "chrf": 20.0,
    "bleu": 20.0,
    "comet": 0.2,
    "metricx": 5.0,
}  # A fifth of the scale.


class OverlapMbr(Scorer):
    """The mean sentence score against every hypothesis of the list, itself and duplicates too.

    With `aggregate`, the score against the list's mean n-gram counts instead (Vamvas and
    Sennrich, 2024), which takes linear time.
    """

    def __init__(self, utility: str, aggregate: bool = False, tokenize: str | None = None) -> None:
        self.metric = Chrf() if utility == "chrf" else Bleu(tokenize)
        self.aggregate = aggregate

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        if not self.aggregate:
            check_exact_size(lists)
        return [self._score(nbest) if nbest.hypotheses else np.zeros(0) for nbest in lists]

    def _score(self, nbest: NBestList) -> np.ndarray:
        texts, shares, places = distinct_texts(nbest)
        ngrams = self._ngrams(texts)
        size, counts = len(texts), ngrams.counts
        if self.aggregate:
            matches = ngrams.aggregate_matches(shares)[:, None]
            reference_counts, shares = (shares @ counts)[None], np.ones(1)
        else:
            matches, reference_counts = ngrams.pair_matches(), counts
        step = max(1, _PAIRS_AT_ONCE // len(shares))
        blocks = [slice(start, start + step) for start in range(0, size, step)]
        means = np.concatenate(
            [self._utility(counts[b], reference_counts, matches[b]) @ shares for b in blocks]
        )
        # Rounding keeps a true tie a tie, whatever the order of the additions.
        return means.round(10)[places]

    def _ngrams(self, texts: list[str]) -> Ngrams:
        if isinstance(self.metric, Chrf):
            return Ngrams.of_characters(texts)
        tokenize = self.metric.tokenize or tokenizer_of_script(texts)
        tokenizer = sacrebleu_metric("bleu", tokenize).tokenizer
        return Ngrams.of_words([tokenizer(text.rstrip()) for text in texts])

    def _utility(
        self, counts: np.ndarray, reference_counts: np.ndarray, matches: np.ndarray
    ) -> np.ndarray:
        """[texts, orders], [references, orders], [texts, references, orders] -> sentence scores"""
        own, other, matches = np.broadcast_arrays(counts[:, None], reference_counts, matches)
        if isinstance(self.metric, Chrf):
            statistics = np.stack([own, other, matches], -1).reshape(*matches.shape[:2], -1)
        else:
            statistics = np.concatenate([own[..., :1], other[..., :1], matches, own], -1)
        return self.metric.sentence_scores(statistics.astype(float, copy=False))


@dataclass(frozen=True)
class Mbr(Feature):
    value_name, help = "chrf|bleu|comet|metricx", "the agreement with the rest of the list"

    aggregate: bool = option("yes takes linear time", False)
    tokenize: str | None = option(
        "sacrebleu's tokenizer, for BLEU (default: by each list's script)"
    )
    model: str | None = option("for comet or metricx: a hub name or a folder")

    def __post_init__(self) -> None:
        if self.value not in ("chrf", "bleu", *DEFAULT_MODELS):
            raise InputError(
                f"there is no mbr={self.value}", "Use mbr=chrf, bleu, comet or metricx"
            )
        if self.model and self.value not in DEFAULT_MODELS:
            raise InputError(f"mbr={self.value} takes no model=", "Use mbr=comet or mbr=metricx")

    def default_name(self, kind: str) -> str:
        return f"{kind}_{self.value}"

    @property
    def model_spec(self) -> ModelSpec | None:
        name = self.model or DEFAULT_MODELS.get(self.value)
        return ModelSpec.parse(name) if name else None

    @property
    def metric_name(self) -> str:
        return self.value

    @property
    def worth_of_a_fault(self) -> float:
        return _WORTH_OF_A_FAULT[self.value]

    def update_shortened(self, name: str, whole: NBestList, short: NBestList) -> bool:
        return self.model_spec is None and self._store_anew(name, short)

    def load(self, scoring: ScoringOptions) -> Scorer:
        if spec := self.model_spec:
            return LearnedMbr(open_metric_model(str(spec), scoring, self.value), self.aggregate)
        return OverlapMbr(self.value, self.aggregate, self.tokenize)
