"""Which two of a file's languages are the source and the target."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum

from fairseq_ext.errors import InputError
from fairseq_ext.lists.catalogues.languages import differ
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import excerpt

ANY_LANGUAGES = LanguagePair()
_REGION = re.compile(r"[-_]([A-Z]{2}|\d{3})(?![A-Z\d])")


class OtherLanguages(InputError):
    """The error for a file that lacks the wanted languages."""


class _Fit(IntEnum):
    NONE = 0
    UNKNOWN = 1
    OTHER_REGION = 2
    ONE_HAS_NO_REGION = 3
    SAME = 4


def choose_languages(
    codes: Sequence[str], wanted: LanguagePair, usual_source: str = ""
) -> tuple[int, int]:
    """Return the places of the source and the target in `codes`. An empty code is unknown.

    Unless `wanted` says otherwise, the source is `usual_source`, or else the first.
    """
    places = range(len(codes))
    targets = _closest(wanted.target, codes, places, is_target=True)
    sources = _closest(wanted.source, codes, (place for place in places if [place] != targets))
    source = next(iter(_closest(usual_source, codes, sources) or sources), None)
    others = (place for place in places if place != source)
    targets = _closest(wanted.target, codes, others, is_target=True)
    if source is None or not targets:
        raise other_languages(codes, wanted)
    if len(targets) > 1:
        raise several_languages(codes)
    return source, targets[0]


def agree(first: LanguagePair, second: LanguagePair) -> bool:
    """Whether two language pairs may be the same. Only the target's region matters."""
    return bool(_fit(first.source, second.source)) and _suits_target(first.target, second.target)


def filled(known: LanguagePair, found: LanguagePair) -> LanguagePair:
    return LanguagePair(known.source or found.source, known.target or found.target)


def direction(languages: LanguagePair) -> str:
    """Describe a language pair as `from en to de`, leaving out a side that is unknown."""
    sides = (("from", languages.source), ("to", languages.target))
    return " ".join(f"{word} {code:.40}" for word, code in sides if code)


def other_languages(codes: Iterable[str], wanted: LanguagePair) -> OtherLanguages:
    cause = f"has no translations {direction(wanted)}".rstrip() + f", but only {_listed(codes)}"
    return OtherLanguages(cause, "Give a file for those languages, or correct its codes")


def several_languages(codes: Iterable[str]) -> InputError:
    remedy = "Export only two of them, or name the two to `fit`, as in --languages en de"
    return InputError(f"has more than two languages, {_listed(codes)}", remedy)


def _listed(codes: Iterable[str]) -> str:
    return excerpt(", ".join(dict.fromkeys(filter(None, codes))), 200)


def _closest(
    wanted: str, codes: Sequence[str], places: Iterable[int], *, is_target: bool = False
) -> list[int]:
    fits = {
        place: _fit(codes[place], wanted)
        for place in places
        if not is_target or _suits_target(codes[place], wanted)
    }
    best = max(fits.values(), default=_Fit.NONE)
    return [place for place, fit in fits.items() if fit and fit is best]


def _suits_target(first: str, second: str) -> bool:
    return _fit(first, second) not in (_Fit.NONE, _Fit.OTHER_REGION)


def _fit(first: str, second: str) -> _Fit:
    if not (first and second):
        return _Fit.UNKNOWN
    if differ(first, second):
        return _Fit.NONE
    regions = {_region(first), _region(second)}
    if len(regions) == 1:
        return _Fit.SAME
    return _Fit.ONE_HAS_NO_REGION if "" in regions else _Fit.OTHER_REGION


def _region(code: str) -> str:
    found = _REGION.search(code.upper())
    return found[1] if found else ""
