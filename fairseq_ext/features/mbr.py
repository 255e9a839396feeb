"""Minimum Bayes risk: how well a hypothesis scores with the rest of its list as references."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature
from fairseq_ext.features.learned import LearnedMbr, check_exact_size
from fairseq_ext.features.options import option
from fairseq_ext.lists.nbest import NBestList, distinct_texts
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.learned_metrics import DEFAULT_MODELS, open_metric_model
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.tuning.metrics.overlap import Bleu, Chrf, sacrebleu_metric
from fairseq_ext.tuning.metrics.scripts import tokenizer_of_script

_PAIRS_AT_ONCE = 50_000
_WORTH_OF_A_FAULT = {
    "chrf": 20.0,
    "bleu": 20.0,
    "comet": 0.2,
    "metricx": 5.0,
}  # A fifth of the scale.


@dataclass
class _Ngrams:
    """Each occurrence of an n-gram in a list's texts, sorted by order, n-gram and text.

    All orders are handled at once, because on a short list the calls to NumPy take the time.
    """

    text: np.ndarray  # Which text it is in.
    gram: np.ndarray  # Which n-gram it is, as the place of that n-gram's first occurrence.
    repeat: np.ndarray  # How often that text has had it before.
    counts: np.ndarray  # [texts, orders]

    @classmethod
    def of(cls, symbols: np.ndarray, lengths: np.ndarray, orders: int) -> "_Ngrams":
        """Find the n-grams of `symbols`, which holds all the texts end to end."""
        ahead = np.arange(orders)[:, None]
        narrow = symbols.astype(np.min_scalar_type(symbols.max(initial=0)))  # It sorts faster.
        windows = narrow.take(ahead + np.arange(len(symbols)), mode="wrap")  # [orders, symbols]
        # Equal n-grams of every order are neighbours once the longest ones are sorted.
        position = np.lexsort(windows[::-1])
        windows = windows.take(position, axis=1)
        is_new = np.ones(windows.shape, dtype=bool)
        is_new[:, 1:] = np.logical_or.accumulate(windows[:, 1:] != windows[:, :-1])
        owner = np.arange(len(lengths)).repeat(lengths)[position]
        fits = ahead < lengths.cumsum()[owner] - position
        keys = np.sort((is_new.cumsum().reshape(is_new.shape) << 32 | owner)[fits])
        repeat = np.arange(len(keys)) - _run_starts(keys)
        counts = np.maximum(lengths[:, None] - ahead.T, 0)
        return cls(keys & 0xFFFFFFFF, _run_starts(keys >> 32), repeat, counts)

    def pair_matches(self) -> np.ndarray:
        """[texts, texts, orders] of clipped matches.

        Count the second "the" of a text as another thing than the first. Then a text is a set,
        the smaller of two counts is the size of an intersection, and all pairs are one product.
        """
        texts, orders = self.counts.shape
        keys = self.gram + self.repeat
        is_shared = np.bincount(keys, minlength=len(keys)) > 1
        shared_before = np.append(0, is_shared.cumsum())
        kept = np.flatnonzero(is_shared[keys])
        rows, columns = self.text[kept], shared_before[keys[kept]]
        bounds = np.append(0, self.counts.sum(0).cumsum())
        spans = pairwise(kept.searchsorted(bounds).tolist())
        matches = np.empty((texts, texts, orders), dtype=np.float32)
        for order, (first, last) in enumerate(pairwise(shared_before[bounds].tolist())):
            own = slice(*next(spans))
            holds = np.zeros((texts, last - first), dtype=np.float32)
            holds[rows[own], columns[own] - first] = 1
            matches[..., order] = holds @ holds.T
        matches[range(texts), range(texts)] = self.counts
        return matches

    def aggregate_matches(self, shares: np.ndarray) -> np.ndarray:
        """[texts, 1, orders] of matches, clipped at the n-gram's mean count in the list."""
        texts, orders = self.counts.shape
        mean_counts = np.bincount(self.gram, shares[self.text])
        credit = np.clip(mean_counts[self.gram] - self.repeat, 0, 1)
        cells = self.text * orders + np.arange(orders).repeat(self.counts.sum(0))
        return np.bincount(cells, credit, minlength=texts * orders).reshape(texts, 1, orders)


def _run_starts(ordered: np.ndarray) -> np.ndarray:
    """Return for each value the place where its run of equal values starts."""
    starts = np.arange(len(ordered))
    starts[1:] *= ordered[1:] != ordered[:-1]
    return np.maximum.accumulate(starts)


class OverlapMbr(Scorer):
    """The mean sentence score against every hypothesis of the list, itself and duplicates too.

    With `aggregate`, the score against the list's mean n-gram counts instead (Vamvas and
    Sennrich, 2024), which takes linear time.
    """

    def __init__(self, utility: str, aggregate: bool = False, tokenize: str | None = None) -> None:
        self.metric = Chrf() if utility == "chrf" else Bleu(tokenize)
        self.orders = 6 if utility == "chrf" else 4
        self.aggregate = aggregate

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        if not self.aggregate:
            check_exact_size(lists)
        return [self._score(nbest) if nbest.hypotheses else np.zeros(0) for nbest in lists]

    def _score(self, nbest: NBestList) -> np.ndarray:
        texts, shares, places = distinct_texts(nbest)
        ngrams = _Ngrams.of(*self._encode(texts), self.orders)
        size, counts = len(texts), ngrams.counts
        if self.aggregate:
            matches = ngrams.aggregate_matches(shares)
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

    def _encode(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """What the metric counts, as numbers, and how many of them each text has."""
        if isinstance(self.metric, Chrf):
            pieces: list = ["".join(text.split()) for text in texts]
            symbols = np.frombuffer("".join(pieces).encode("utf-32-le"), dtype="<u4")
        else:
            tokenize = self.metric.tokenize or tokenizer_of_script(texts)
            tokenizer = sacrebleu_metric("bleu", tokenize).tokenizer
            pieces = [tokenizer(text.rstrip()).split() for text in texts]
            ids: dict[str, int] = {}
            symbols = np.array([ids.setdefault(w, len(ids)) for words in pieces for w in words])
        return symbols.astype(np.int64), np.array([len(piece) for piece in pieces])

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
