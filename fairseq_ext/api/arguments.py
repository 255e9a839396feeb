"""Checks of the arguments that the public functions take."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from os import PathLike
from typing import TypeVar, cast

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import StrPath
from fairseq_ext.lists.glossary import Glossary, Translations
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.reading import ListIterator, NBestFile, Shard
from fairseq_ext.lists.scorer import Lists

Item = TypeVar("Item")
Features = Sequence[FeatureSpec | str]
GivenGlossary = Glossary | StrPath | Mapping[str, Translations] | None
_REMEDY = "Give lists from read_lists, or as NBestList(0, [Hypothesis('a'), Hypothesis('b')])"


def collect(lists: Iterable[NBestList]) -> Lists:
    """Return lists in a form that can be counted and read again.

    Lists from a file stay there. A program's own are checked, since they met no reader.
    """
    if isinstance(lists, ListIterator) and lists.file is not None:
        return lists.file
    if isinstance(lists, NBestFile | Shard):
        return lists
    if isinstance(lists, str | PathLike) or not isinstance(lists, Iterable):
        raise InputError(f"expected n-best lists, found a {type(lists).__name__}", _REMEDY)
    collected = lists if isinstance(lists, Sized) else list(lists)
    for index, nbest in enumerate(collected):
        check_list(index, nbest)
    return cast(Lists, collected)


def check_list(index: int, nbest: object) -> None:
    if not isinstance(nbest, NBestList):
        raise InputError(f"list {index} is a {type(nbest).__name__}, not an NBestList", _REMEDY)
    if not all(isinstance(h, Hypothesis) and isinstance(h.text, str) for h in nbest.hypotheses):
        cause = f"list {index} holds something other than a Hypothesis with a text"
        raise InputError(cause, _REMEDY)
    if isinstance(nbest.references, str):
        raise InputError(f"the references of list {index} are one string", "Give a list of them")
    if not isinstance(nbest.source, str | None):
        raise InputError(f"the source of list {index} is {nbest.source!r:.40}", "Give a string")


def several(inputs: Iterable[Item]) -> Iterable[Item]:
    """Refuse one text or none in the place of several sources."""
    if isinstance(inputs, str | bytes | PathLike) or not isinstance(inputs, Iterable):
        found = "one string" if isinstance(inputs, str) else f"{inputs!r:.40}"
        raise InputError(f"expected several sources, found {found}", "Give a list of them")
    return inputs


def check_source(index: int, source: object) -> str:
    if not isinstance(source, str):
        raise InputError(f"input {index} is {source!r:.40}", 'Give a string, or "" for none')
    try:
        source.encode()
    except UnicodeEncodeError:
        cause = f"input {index} holds half of a surrogate pair"
        raise InputError(cause, "Decode the text in its own encoding") from None
    return str(source)


def first_list(lists: Lists) -> NBestList:
    for nbest in lists:
        return nbest
    raise InputError("there are no lists", "Give at least one")
