"""Which list belongs to which source line."""

import logging
from array import array
from collections.abc import Sequence

import numpy as np

from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.sentences import SentenceFile

logger = logging.getLogger(__name__)
NO_LIST = -1


class Ids:
    """The ids of a file's lists in file order, in a few bytes each."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.missing = 0
        self._numbers, self._lines = array("q"), array("q")
        self._strings: dict[str, int] = {}
        self._fewest = 0  # The number of sources, where the last ones may lack a list.

    def add(self, list_id: int | str, line: int) -> None:
        if isinstance(list_id, int):
            self._numbers.append(list_id)
            self._lines.append(line)
        elif (first_line := self._strings.setdefault(list_id, line)) != line:
            raise self._repeated(list_id, first_line, line)
        if self._numbers and self._strings:
            cause = "some ids are numbers and some are strings"
            raise InputError(cause, "Use one kind", path=self.name, line=line)

    def expect_failures(self, files: Sequence[SentenceFile], *, allow_gaps: bool) -> None:
        """For a batch's output without its error file, where any request may be missing."""
        sources = max((file.filled for file in files), default=0)
        is_settled = min(self._numbers) == 0 or (
            max(self._numbers) >= sources if files else allow_gaps
        )
        if not is_settled:
            raise InputError(
                "has no request 0, so either the ids start at 1 or that request has failed",
                "Give the batch's error file as --errors, an empty one if there is none"
                + ("" if files else ", or give --source"),
                path=self.name,
            )
        self._fewest = sources

    def arrange(
        self, files: Sequence[SentenceFile], *, first_id: int | None, allow_gaps: bool
    ) -> tuple[np.ndarray, int]:
        """For each source, the position of its list in the file or NO_LIST; and the first id."""
        if self._strings:  # Such ids say nothing of order.
            self._check_lengths(len(self._strings), files)
            return np.arange(len(self._strings)), 0
        order = np.argsort(self._numbers, kind="stable")
        ids = np.asarray(self._numbers)[order]
        self._check_unique(ids, order)
        if first_id is None:
            first_id = self._first_id(ids, files)
        count = max(int(ids[-1]) - first_id + 1, self._fewest)
        self._check_lengths(count, files)
        self.missing = count - len(ids)
        if not self.missing:
            return order, first_id
        if allow_gaps and not files:
            logger.warning(f"{self.name}: {_describe_missing(ids, first_id)}.")
            return order, first_id
        if not files:
            raise InputError(
                f"{_describe_missing(ids, first_id)}, so the output would not line up with the "
                "sources",
                "Finish decoding, or give --source to get an empty line for each missing list",
                path=self.name,
            )
        positions = np.full(count, NO_LIST)
        positions[ids - first_id] = order
        return positions, first_id

    def _check_unique(self, ids: np.ndarray, order: np.ndarray) -> None:
        repeats = np.flatnonzero(ids[1:] == ids[:-1])
        if len(repeats):
            at = repeats[np.argmin(order[repeats + 1])]
            raise self._repeated(int(ids[at]), self._lines[order[at]], self._lines[order[at + 1]])

    def _repeated(self, list_id: int | str, first_line: int, line: int) -> InputError:
        return InputError(
            f"id {list_id!r} already had a list on line {first_line}, "
            "as when two runs are concatenated",
            "Keep one run in a file, with the lines of each list together",
            path=self.name,
            line=line,
        )

    def _first_id(self, ids: np.ndarray, files: Sequence[SentenceFile]) -> int:
        lowest, highest = int(ids[0]), int(ids[-1])
        if lowest == 0:
            return 0
        if not files:
            return 1 if highest == len(ids) else 0
        if all(file.fits(highest + 1) and not file.fits(highest) for file in files):
            raise InputError(
                f"ids run from {lowest} to {highest} and {files[0].name} has {highest + 1} lines: "
                "either ids start at 0 and the first list is missing, or they start at 1 and the "
                "last is missing",
                "Add the missing list; a hypothesis may be empty",
                path=self.name,
            )
        return 1

    def _check_lengths(self, count: int, files: Sequence[SentenceFile]) -> None:
        for file in files:
            if not file.fits(count):
                lines = file.filled if file.filled > count else len(file)
                found = len(self._numbers) or len(self._strings)
                gaps = f" ({count - found:,} of their ids are missing)" if found < count else ""
                raise InputError(
                    f"has {counted(lines, 'line')}, but {self.name} has lists for "
                    f"{counted(count, 'source')}{gaps}",
                    "Check that both belong to the same split and that neither is cut off",
                    path=file.name,
                )


def _describe_missing(ids: np.ndarray, first_id: int) -> str:
    before = np.concatenate([[first_id - 1], ids[:-1]])
    first_missing = int(before[np.argmax(ids - before > 1)]) + 1
    missing = int(ids[-1]) - first_id + 1 - len(ids)
    if missing == 1:
        return f"id {first_missing} is missing"
    return f"{missing:,} ids are missing, the first being {first_missing}"
