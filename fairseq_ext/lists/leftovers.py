"""Signs that what was read as text still holds scores, ids or other fields."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import excerpt

logger = logging.getLogger(__name__)

_NEARLY_ALL = 0.8
_SCORE = r"-\d+\.\d+(?:e[-+]?\d+)?"
_SCORE_AT_AN_END = re.compile(rf"^{_SCORE}[ ,;]|[ ,;]{_SCORE}$")
_FEWEST_FOR_A_PATTERN = 4


@dataclass
class Leftovers:
    """Counts the texts of a file that hold a separator. A stray one is text."""

    name: str
    texts: int = 0
    with_fields: int = 0
    first: str = ""

    def add(self, texts: Sequence[str]) -> None:
        for text in filter(None, texts):
            self.texts += 1
            if "\t" in text or "|||" in text:
                self.with_fields += 1
                self.first = self.first or text

    def check(self, format: str, *, is_forced: bool) -> None:
        """Refuse the file if nearly every text holds a separator.

        A user who has named the format is only warned.
        """
        if self.with_fields < _NEARLY_ALL * max(self.texts, 1):
            return
        has_tabs = "\t" in self.first
        remedy = f"Keep only the text with {'cut' if has_tabs else 'awk'}"
        if has_tabs and format == "plain":
            remedy += ", or give --format tensor2tensor if each line is a whole list"
        sign = "a tab" if has_tabs else "|||"
        _object(self.name, f"nearly every text holds {sign}", self.first, remedy, format, is_forced)


def check_is_plain(sample: Sequence[str], name: str, *, is_forced: bool) -> None:
    """Refuse lines that were taken for plain text but seem to hold scores or other fields.

    `sample` has the first lines of a file that no other format has claimed. A user who has named
    the format is only warned.
    """
    if not is_forced:  # A reader that was asked for warns at the end.
        leftovers = Leftovers(name)
        leftovers.add(sample)
        leftovers.check("plain", is_forced=False)
    scored = [line for line in sample if _SCORE_AT_AN_END.search(line)]
    if len(scored) >= max(_NEARLY_ALL * len(sample), _FEWEST_FOR_A_PATTERN):
        cause = "nearly every line begins or ends with a score"
        _object(name, cause, scored[0], "Write each as `text<tab>score`", "plain", is_forced)


def _object(name: str, sign: str, example: str, remedy: str, format: str, is_forced: bool) -> None:
    cause = f"{sign}, as in {excerpt(example)}, so other fields seem to be left in the text"
    if is_forced:
        logger.warning(f"{name}: {cause}.")
        return
    raise InputError(cause, f"{remedy}. If all of it is text, give --format {format}", path=name)


def check_for_tabs(name: str, lines: int, with_tabs: int, *, are_references: bool) -> None:
    """Warn of sources or references with many tabs, and refuse references if half have one.

    A metric would take two references on a line for one.
    """
    if are_references and 2 * with_tabs >= max(lines, 1):
        raise InputError(
            f"{with_tabs:,} of its {lines:,} lines hold a tab, and a line must be one reference",
            "If tabs part several references, give each its own file: `cut -f1 FILE > ref0`, "
            "`cut -f2 FILE > ref1`, and then `--reference ref0 ref1`",
            path=name,
        )
    if 10 * with_tabs >= max(lines, 1):
        logger.warning(
            f"{name}: {with_tabs:,} of its {lines:,} lines hold a tab, and each line is read as "
            "one text. If it has several columns, keep one with `cut -f`."
        )
