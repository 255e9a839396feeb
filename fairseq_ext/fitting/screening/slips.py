"""References that belong to other sources than their own, found without a model.

Each source is compared with the references around it, by their lengths and by their words. A score
is the log odds that the two are translations, and not two lines taken at random.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count, pairwise
from unicodedata import normalize

import numpy as np
import regex
from scipy import sparse

from fairseq_ext.errors import counted
from fairseq_ext.fitting.screening.stretches import Pair, Stretch, find_stretches
from fairseq_ext.text.words import CHINESE_AND_JAPANESE, TOKEN

_SHIFTS = [0, 1, -1, 2, -2, 3, -3, 4, -4]
UNRELATED = "the references do not fit their sources"
_SLIPS = {
    f"the references have slipped {counted(abs(shift), 'line')} "
    + ("down" if shift > 0 else "up"): shift
    for shift in _SHIFTS[1:]
}
_COST_OF_A_CHANGE = 12.0
# One odd pair proves no stretch, and a line's words are far from independent witnesses.
_MOST_AGAINST, _MOST_IN_FAVOUR, _TRUST_IN_WORDS = 3.0, 8.0, 0.5
_BLOCK_LINES = 10_000  # Each block learns its own dictionary, which bounds the memory.
_MOST_CHARACTERS, _STEM_LETTERS, _MOST_COOCCURRENCES = 1000, 5, 3_000_000
_FEWEST_COOCCURRENCES, _LEAST_SURPRISE, _SHARE_COPIED = 3, 6.0, 0.7
_WORD = regex.compile(rf"\d+|{TOKEN.pattern}|[?!:%(<&_=/@#*+\[{{]", regex.V1)
_ACCENT = regex.compile("[\u0300-\u036f]")
_DENSE = regex.compile(f"[{CHINESE_AND_JAPANESE}\uac00-\ud7a3]")  # Each stands for three letters.


def find_slips(pairs: Sequence[Pair], others: Sequence[Pair] = ()) -> list[Stretch]:
    """Return the stretches whose references are shifted or unrelated.

    `others` are further pairs of the same languages, which only help to learn the words.
    """
    if not pairs:
        return []
    bounds = np.linspace(0, len(pairs), math.ceil(len(pairs) / _BLOCK_LINES) + 1).astype(int)
    odds = np.concatenate([_odds(pairs[start:stop], others) for start, stop in pairwise(bounds)])
    # Against chance, an unrelated reference has the log odds 0.
    evidence = np.pad(odds[:, 1:], ((0, 0), (0, 1))) - odds[:, :1]
    stretches = find_stretches(pairs, evidence, [*_SLIPS, UNRELATED], _COST_OF_A_CHANGE)
    return [_with_its_references(stretch, odds) for stretch in stretches]


def _with_its_references(stretch: Stretch, odds: np.ndarray) -> Stretch:
    """Widen a stretch of sources by the lines to which their references have slipped."""
    shift = _SLIPS.get(stretch.flaw, 0)
    if shift >= 0:
        return replace(stretch, stop=min(stretch.stop + shift, len(odds)))
    # References slip up where some are missing. Their sources fit nothing, on either side of the
    # stretch's start, so the first of them is where the lines before and after fit best.
    first, missing = max(stretch.start + shift, 0), -shift
    own, slipped = (odds[first : stretch.start + missing, _SHIFTS.index(s)] for s in (0, shift))
    fits = [own[:i].sum() + slipped[i + missing :].sum() for i in range(stretch.start - first + 1)]
    return replace(stretch, start=first + int(np.argmax(fits)))


def _odds(pairs: Sequence[Pair], others: Sequence[Pair]) -> np.ndarray:
    """Return the log odds that the reference at each shift fits the source, as [lines, shifts]."""
    size = len(pairs)
    partners = np.arange(size)[:, None] + _SHIFTS
    is_inside, partners = (partners >= 0) & (partners < size), partners.clip(0, size - 1)
    sources, references = (
        np.array([_length(pair[side]) for pair in pairs], float) for side in (0, 1)
    )
    is_filled = (sources > 0) & (references > 0)
    if min(len({pair[side] for pair in pairs if pair[side].strip()}) for side in (0, 1)) < 2:
        return np.zeros(partners.shape)  # Every order of the lines is the same.
    odds = _by_length(sources, references, partners)
    odds += _TRUST_IN_WORDS * _by_words(pairs, others[: _BLOCK_LINES - size], partners)
    is_known = is_inside & is_filled[:, None] & (references[partners] > 0)
    return np.where(is_known, odds.clip(-_MOST_AGAINST, _MOST_IN_FAVOUR), 0)


def _length(text: str) -> int:
    return len(text.strip()) + 2 * len(_DENSE.findall(text))


def _by_length(sources: np.ndarray, references: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Return the log odds, by their lengths, that sources and references are translations.

    This compares a narrow bell around the source's length with the wide one of all references.
    """
    source, reference = (
        np.log(lengths + 5) - np.log(lengths[lengths > 0] + 5).mean()
        for lengths in (sources, references)
    )
    narrow = (0.08 + 0.6 / np.sqrt(sources + 5))[:, None]
    wide = np.maximum(reference[references > 0].std(), narrow)
    # Where all lengths are alike, the source's says little about its translation's.
    expected = source[:, None] * np.sqrt(1 - (narrow / wide) ** 2)
    found = reference[partners]
    return _log_bell(found - expected, narrow) - _log_bell(found, wide)


def _log_bell(distance: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Return the log density of Student's t with 5 degrees of freedom, up to a constant.

    Its heavy tails forgive a free translation.
    """
    return -3 * np.log1p((distance / width) ** 2 / 5) - np.log(width)


def _by_words(pairs: Sequence[Pair], others: Sequence[Pair], partners: np.ndarray) -> np.ndarray:
    """Return the log odds, by their words, that sources and references are translations.

    Each half of the lines is scored by a dictionary from the other, so none vouches for itself.
    """
    size, both = len(pairs), [*pairs, *others]
    sources, references = _word_tables(both)
    halves = np.array([zlib.crc32(pair.source.encode(errors="replace")) % 2 for pair in both])
    # A pair that recurs teaches only once.
    is_new = np.zeros(len(both), bool)
    is_new[list({pair[:2]: line for line, pair in enumerate(both)}.values())] = True
    own_sources, own_references = sources[:size], references[:size]
    in_sources, in_references = own_sources.sum(0), own_references.sum(0)
    chances = (in_references + 0.5) / (size + 1)
    # A word that both sides have, such as a name or a number, is taken to be copied.
    fewer, more = np.minimum(in_sources, in_references), np.maximum(in_sources, in_references)
    copy_rates = _SHARE_COPIED * fewer / more.clip(1)

    odds = np.zeros(partners.shape)
    for half in (0, 1):
        teachers = np.flatnonzero(is_new & (halves != half))
        words, translations, rates = _dictionary(sources[teachers], references[teachers])
        # A translation that these references lack, in whatever order, is another text's habit.
        rates = np.minimum(rates, in_references[translations] / in_sources[words].clip(1))
        links, link_rates = np.arange(len(chances)), copy_rates.copy()
        is_better = rates > copy_rates[words]
        links[words[is_better]] = translations[is_better]
        link_rates[words[is_better]] = rates[is_better]

        chance = chances[links]
        rate = np.maximum(link_rates, chance)  # A link that is no better than chance counts 0.
        if_absent = np.log((1 - rate) / (1 - chance))
        gains = np.log(rate / chance) - if_absent
        table = sparse.csr_array((gains, (np.arange(len(links)), links)), shape=(len(links),) * 2)
        lines = np.flatnonzero(halves[:size] == half)
        expected, base = own_sources[lines] @ table, own_sources[lines] @ if_absent
        for shift, partner in enumerate(partners[lines].T):
            odds[lines, shift] = base + expected.multiply(own_references[partner]).sum(1)
    return odds


def _dictionary(
    sources: sparse.csr_array, references: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return source words, the word that goes most with each, and how often it does."""
    work = np.cumsum(sources.sum(1) * references.sum(1))
    size = int(np.searchsorted(work, _MOST_COOCCURRENCES))
    sources, references = sources[:size], references[:size]
    table = (sources.T @ references).tocoo()
    is_frequent = table.data >= _FEWEST_COOCCURRENCES
    words, translations, together = (a[is_frequent] for a in (table.row, table.col, table.data))
    with_word, with_translation = sources.sum(0)[words], references.sum(0)[translations]
    by_chance = with_word * with_translation / max(size, 1)
    surprise = together * np.log(together / by_chance) - together + by_chance  # As Poisson's.
    strong = np.flatnonzero((together > by_chance) & (surprise > _LEAST_SURPRISE))
    by_surprise = strong[np.argsort(-surprise[strong], kind="stable")]
    best = by_surprise[np.unique(words[by_surprise], return_index=True)[1]]
    return words[best], translations[best], (together[best] - 1) / (with_word[best] + 1)


def _word_tables(pairs: Sequence[Pair]) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return [lines, words] for each side, over one vocabulary: whether the line has the word."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    sides = [[[numbers[word] for word in _words(pair[side])] for pair in pairs] for side in (0, 1)]

    def table(lines: list[list[int]]) -> sparse.csr_array:
        starts = np.cumsum([0, *map(len, lines)])
        columns = np.array([number for line in lines for number in line], int)
        shape = (len(lines), len(numbers) + 1)
        return sparse.csr_array((np.ones(len(columns)), columns, starts), shape=shape)

    return table(sides[0]), table(sides[1])


def _words(text: str) -> Iterable[str]:
    """Return beginnings of words without accents, which inflected forms and cognates share."""
    plain = _ACCENT.sub("", normalize("NFKD", text[:_MOST_CHARACTERS].casefold()))
    return dict.fromkeys(word[:_STEM_LETTERS] for word in _WORD.findall(normalize("NFC", plain)))
