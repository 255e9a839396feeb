"""Files that do not line up: a text should be most like the same line of another file."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairseq_ext.errors import counted

_MAX_SHIFT = 3
_SHIFTS = range(-_MAX_SHIFT, _MAX_SHIFT + 1)
# Neighbours can resemble each other. A shift counts only what it gains in overlap beyond a margin
# on each line, and a run of lines must add up to the evidence.
_SHIFT_MARGIN, _SHIFT_EVIDENCE = 0.1, 1.0
_RELATED_MARGIN = 0.04
_FEWEST_LISTS = 10


@dataclass(frozen=True)
class _Slip:
    line: int
    shift: int  # How much further down the second file has the first one's text.

    def describe(self, sign: int = 1) -> str:
        direction = "down" if sign * self.shift > 0 else "up"
        return f"{counted(abs(self.shift), 'line')} further {direction}"


class _Pair:
    """How well two files overlap at each shift."""

    def __init__(self) -> None:
        self._recent: deque[tuple[set[str], set[str]]] = deque(maxlen=_MAX_SHIFT + 1)
        self._overlaps: list[list[float]] = []  # [lists, shifts]

    def add(self, first: set[str], second: set[str]) -> None:
        self._recent.appendleft((first, second))
        self._overlaps.append([np.nan] * len(_SHIFTS))
        for back, earlier in enumerate(self._recent):
            self._overlaps[-1][_MAX_SHIFT - back] = _overlap(first, earlier[1])
            self._overlaps[-1 - back][_MAX_SHIFT + back] = _overlap(earlier[0], second)

    def slip(self) -> _Slip | None:
        overlaps = np.array(self._overlaps)
        advantages = np.nan_to_num(overlaps - overlaps[:, _MAX_SHIFT, None]).T - _SHIFT_MARGIN
        runs = [_best_run(advantage) for advantage in advantages]
        # The first run that is beyond doubt, since a file may slip again further on.
        slips = [
            (start, -evidence, s)
            for (evidence, start), s in zip(runs, _SHIFTS, strict=True)
            if evidence > _SHIFT_EVIDENCE
        ]
        strongest = min((slip[1] for slip in slips), default=0)
        start, _, shift = min((s for s in slips if s[1] < strongest / 5), default=(0, 0, 0))
        return _Slip(start + 1, shift) if shift else None

    def are_unrelated(self) -> bool:
        overlaps = np.array(self._overlaps)
        own, others = overlaps[:, _MAX_SHIFT], np.delete(overlaps, _MAX_SHIFT, axis=1)
        return len(own) >= _FEWEST_LISTS and own.mean() - np.nanmean(others) < _RELATED_MARGIN


class ReferenceCheck:
    """Finds files of references that do not line up with the baseline's translations."""

    def __init__(self) -> None:
        self._pairs: list[_Pair] = []

    def add(self, translation: str, references: Sequence[str]) -> None:
        self._pairs += [_Pair() for _ in references[len(self._pairs) :]]
        for pair, reference in zip(self._pairs, references, strict=False):
            pair.add(_trigrams(translation), _trigrams(reference))

    def problems(self) -> list[str]:
        found = []
        for number, pair in enumerate(self._pairs, 1):
            name = (
                f"Reference file {number} looks" if len(self._pairs) > 1 else "The references look"
            )
            if slip := pair.slip():
                where = (
                    f"from about line {slip.line}, translations fit the reference {slip.describe()}"
                )
                found.append(f"{name} misaligned: {where}.")
            elif pair.are_unrelated():
                why = "translations fit them no better than they fit the references on nearby lines"
                found.append(f"{name} misaligned: {why}.")
        return found


class SystemCheck:
    """Finds the systems of a pool whose lines have slipped.

    Each is compared with up to four others, and one that slips against most of them is at fault.
    A reference stands as one more, so that it can tell which of two systems has slipped.
    """

    def __init__(self, systems: Sequence[str], has_references: bool) -> None:
        self._systems, count = systems, len(systems) + has_references
        ring = ((a, (a + step) % count) for a in range(count) for step in (1, 2))
        self._pairs = {(min(a, b), max(a, b)): _Pair() for a, b in ring if a != b}

    def add(self, texts: dict[str | None, str], reference: str) -> None:
        sets = [_trigrams(text) for text in (*(texts.get(s, "") for s in self._systems), reference)]
        for (a, b), pair in self._pairs.items():
            pair.add(sets[a], sets[b])

    def problems(self) -> dict[str, str]:
        slips = {files: pair.slip() for files, pair in self._pairs.items()}
        found = {}
        for index, name in enumerate(self._systems):
            own = {files: slip for files, slip in slips.items() if index in files}
            against = sorted(
                (slip.line, slip.describe(1 if index == second else -1))
                for (_, second), slip in own.items()
                if slip
            )
            if 2 * len(against) > len(own):
                line, distance = against[len(against) // 2]
                others = "the other's" if len(own) == 1 else "the others'"
                found[name] = (
                    f"The system {name} looks misaligned: from about line {line}, its "
                    f"translations stand {distance} than {others}."
                )
        return found


def _trigrams(text: str) -> set[str]:
    text = text.casefold()
    return {text[start : start + 3] for start in range(len(text) - 2)}


def _overlap(first: set[str], second: set[str]) -> float:
    return 2 * len(first & second) / (len(first) + len(second) or 1)


def _best_run(values: np.ndarray) -> tuple[float, int]:
    """Return the largest sum of consecutive values, and where it starts."""
    totals = np.concatenate([[0.0], values.cumsum()])
    gains = totals - np.minimum.accumulate(totals)
    end = int(gains.argmax())
    return float(gains[end]), int(totals[: end + 1].argmin())
