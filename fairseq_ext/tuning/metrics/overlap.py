"""BLEU, chrF and TER.

sacrebleu counts the statistics, except chrF's, which are counted for a whole list at once. The
scores are its formulas over arrays, because tuning and the bootstrap score millions of sums.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fairseq_ext.errors import InputError, check_known
from fairseq_ext.lists.nbest import NBestList, real_references
from fairseq_ext.tuning.metrics.base import Metric, ratio
from fairseq_ext.tuning.metrics.ngrams import Ngrams
from fairseq_ext.tuning.metrics.scripts import UNSPACED_LETTER

ASIAN_TOKENIZERS = ("zh", "ja-mecab", "ko-mecab", "char")
_SECONDS_FOR_A_CELL = 4e-7


class _SacrebleuMetric(Metric):
    @property
    def backend(self) -> Any:
        # Not an attribute: some of sacrebleu's tokenizers cannot be sent to a worker process.
        return sacrebleu_metric(self.name, self.tokenize)

    def statistics(self, nbest: NBestList) -> np.ndarray:
        self.check_references(nbest)
        places = {text: place for place, text in enumerate(dict.fromkeys(nbest.texts))}
        texts, references = (
            list(map(self._prepared, each)) for each in (places, real_references(nbest))
        )
        rows = np.asarray(self._count(texts, references), dtype=float).reshape(-1, self.width)
        return rows[[places[text] for text in nbest.texts]]

    def _count(self, texts: list[str], references: list[str]) -> ArrayLike:
        """Return the statistics of each text. All have been prepared."""
        # sacrebleu's public calls would process the references again for every hypothesis.
        known = self.backend._extract_reference_info(references)
        return [self.backend._compute_segment_statistics(text, known) for text in texts]

    def _prepared(self, text: str) -> str:
        return self.backend._preprocess_segment(text)

    def signature(self, references: int = 1) -> str:
        self.backend.num_refs = references
        return str(self.backend.get_signature())


class Bleu(_SacrebleuMetric):
    """Statistics: both lengths, the matches of 1- to 4-grams, the counts of 1- to 4-grams."""

    name, label, width = "bleu", "BLEU", 10

    def scores(self, sums: np.ndarray) -> np.ndarray:
        return np.where(sums[..., 9] > 0, self.sentence_scores(sums), 0.0)

    def sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        """With effective order: a hypothesis of three words is judged on 1- to 3-grams."""
        length, reference_length = statistics[..., 0], statistics[..., 1]
        matches, counts = statistics[..., 2:6], statistics[..., 6:10]
        unmatched = matches == 0
        if unmatched.any():  # sacrebleu's default smoothing: 1/2, 1/4, ... of a match.
            matches = np.where(unmatched, 0.5 ** unmatched.cumsum(-1), matches)
        exists = counts > 0
        log_precisions = np.log(np.divide(matches, counts, where=exists, out=np.ones(counts.shape)))
        log_brevity = np.minimum(0.0, 1 - ratio(reference_length, length))
        score = 100 * np.exp(log_brevity + ratio(log_precisions.sum(-1), exists.sum(-1)))
        return np.where(unmatched[..., 0], 0.0, score)


class Chrf(_SacrebleuMetric):
    """Statistics: for character 1- to 6-grams, the hypothesis's, the reference's, the matches."""

    name, label, width = "chrf", "chrF", 18

    def _count(self, texts: list[str], references: list[str]) -> ArrayLike:
        ngrams, size = Ngrams.of_characters(texts + references), len(texts)
        rows = np.empty((size, len(references), self.width))
        for number, wanted in enumerate(ngrams.counts[size:]):
            rows[:, number, 0::3] = ngrams.counts[:size] * (wanted > 0)
            rows[:, number, 1::3] = wanted
            rows[:, number, 2::3] = ngrams.matches_with(size + number)[:size]
        if len(references) == 1:
            return rows
        # sacrebleu's own formula, so that rounding breaks a tie between references as it does.
        return [max(each, key=self.backend._compute_f_score) for each in rows.tolist()]

    def scores(self, sums: np.ndarray) -> np.ndarray:
        counts, reference_counts, matches = sums[..., 0::3], sums[..., 1::3], sums[..., 2::3]
        orders = ((counts > 0) & (reference_counts > 0)).sum(-1)
        precision = ratio(ratio(matches, counts).sum(-1), orders)
        recall = ratio(ratio(matches, reference_counts).sum(-1), orders)
        return 100 * ratio(5 * precision * recall, 4 * precision + recall)


class Ter(_SacrebleuMetric):
    """Statistics: edits, reference length."""

    name, label, width = "ter", "TER", 2
    higher_is_better = False

    def scores(self, sums: np.ndarray) -> np.ndarray:
        edits, length = sums[..., 0], sums[..., 1]
        return 100 * np.where(length > 0, ratio(edits, length), edits > 0)

    def _prepared(self, text: str) -> str:
        """TER's own tokenizer splits Chinese and Japanese, but not Thai and its like."""
        is_split = self.tokenize == "char"
        return super()._prepared(UNSPACED_LETTER.sub(r" \g<0> ", text) if is_split else text)

    def signature(self, references: int = 1) -> str:
        return super().signature(references) + ("|split:char" if self.tokenize == "char" else "")

    def seconds(self, reference: str) -> float:
        """Roughly, for one translation: up to 1,000 shifts, each with an edit distance."""
        words = len(self._prepared(reference).split())
        return min(words**2 / 40, 1000) * words * min(words, 50) * _SECONDS_FOR_A_CELL


class BleuAndChrf(Metric):
    """The mean of both. BLEU can gain from short output and chrF from long; the mean resists."""

    name, label, width = "bleu+chrf", "BLEU+chrF", Bleu.width + Chrf.width

    def __init__(self, tokenize: str | None = None) -> None:
        super().__init__(tokenize)
        self.bleu, self.chrf = Bleu(tokenize), Chrf()

    def statistics(self, nbest: NBestList) -> np.ndarray:
        return np.hstack([self.bleu.statistics(nbest), self.chrf.statistics(nbest)])

    def scores(self, sums: np.ndarray) -> np.ndarray:
        bleu, chrf = np.split(sums, [Bleu.width], axis=-1)
        return (self.bleu.scores(bleu) + self.chrf.scores(chrf)) / 2

    def sentence_scores(self, statistics: np.ndarray) -> np.ndarray:
        bleu, chrf = np.split(statistics, [Bleu.width], axis=-1)
        return (self.bleu.sentence_scores(bleu) + self.chrf.sentence_scores(chrf)) / 2

    def signature(self, references: int = 1) -> str:
        return f"mean of {self.bleu.signature(references)} and {self.chrf.signature(references)}"


@cache
def sacrebleu_metric(name: str, tokenize: str | None) -> Any:
    from sacrebleu.metrics import BLEU, CHRF, TER  # Commands without a metric start sooner.

    if name == "chrf":
        return CHRF()
    if name == "ter":  # TER has its own tokenizer, which splits Asian scripts only on request.
        is_asian = tokenize in ASIAN_TOKENIZERS
        return TER(normalized=is_asian, asian_support=is_asian)
    if tokenize is not None:
        check_known("tokenizer", tokenize, BLEU.TOKENIZERS)
    try:
        return BLEU(tokenize=tokenize)
    except (ImportError, RuntimeError, OSError) as error:
        raise InputError(
            f"sacrebleu's tokenizer {tokenize} is not available: {' '.join(str(error).split())}",
            "Install what it needs, or use --metric-tokenize char",
        ) from None
