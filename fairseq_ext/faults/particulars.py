"""The very tags, numbers and terms that are wrong in a translation, in words for its reviewer."""

from collections import Counter
from collections.abc import Iterable

from fairseq_ext.faults.numbers import differing_numbers
from fairseq_ext.faults.terms import TermCheck
from fairseq_ext.lists.nbest import FORBIDDEN_TERMS, attached_terms
from fairseq_ext.text.markup import Accelerator, find_marks

_MOST_NAMED, _MOST_COMPARED, _LONGEST = 5, 50, 60


def wrong_markup(text: str, source: str) -> str:
    """Describe the markup that a translation lacks and adds, once it is known to be broken."""
    lost = _marks_only_in(source, text)
    accelerator = Accelerator.of(source)
    if accelerator and accelerator.removed(text) == text:
        lost.append(accelerator.sign + accelerator.letter)
    found = _difference(lost, _marks_only_in(text, source))
    return found or "the marks are out of order, or a sign is not escaped"


def wrong_numbers(text: str, source: str) -> str:
    lost, new = differing_numbers(text, source)
    return _difference((each.written for each in lost), (each.written for each in new))


def wrong_terms(text: str, check: TermCheck) -> list[str]:
    allowed, forbidden = attached_terms(check.nbest), attached_terms(check.nbest, FORBIDDEN_TERMS)
    return [
        *(f'"{term}" should be {_quoted(allowed[term], " or ")}' for term in check.lacking(text)),
        *(f'"{t}" must not be {_quoted(forbidden[t], " or ")}' for t in check.misused(text)),
    ]


def _marks_only_in(text: str, other: str) -> list[str]:
    """Return the marks that one text has more often than the other.

    A tag that has lost its partner is no mark any more, but it still counts as being there.
    """
    surplus = list(_marks(text) - _marks(other))[:_MOST_COMPARED]
    return [mark for mark in surplus if text.count(mark) > other.count(mark)] or surplus


def _marks(text: str) -> Counter[str]:
    return Counter(mark.text.strip() for mark in find_marks(text) if mark.text.strip())


def _difference(lost: Iterable[str], new: Iterable[str]) -> str:
    sides = {"lacks": _quoted(lost), "adds": _quoted(new)}
    return " and ".join(f"{verb} {named}" for verb, named in sides.items() if named)


def _quoted(texts: Iterable[str], between: str = ", ") -> str:
    shown = [f'"{t[:_LONGEST]}…"' if len(t) > _LONGEST else f'"{t}"' for t in dict.fromkeys(texts)]
    return between.join(shown if len(shown) <= _MOST_NAMED else [*shown[:_MOST_NAMED], "…"])
