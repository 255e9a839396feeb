"""What the functions take, checked."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from os import PathLike
from typing import cast

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import StrPath
from fairseq_ext.lists.glossary import Glossary, Translations
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.reading import ListIterator, NBestFile, Shard
from fairseq_ext.lists.scorer import Lists

Features = Sequence[FeatureSpec | str]
GivenGlossary = Glossary | StrPath | Mapping[str, Translations] | None


def collect(lists: Iterable[NBestList]) -> Lists:
    """Lists from a file stay there. A program's own are checked, since they met no reader."""
    if isinstance(lists, ListIterator) and lists.file is not None:
        return lists.file
    if isinstance(lists, NBestFile | Shard):
        return lists
    remedy = "Give lists from read_lists, or as NBestList(0, [Hypothesis('a'), Hypothesis('b')])"
    if isinstance(lists, str | PathLike) or not isinstance(lists, Iterable):
        raise InputError(f"expected n-best lists, found a {type(lists).__name__}", remedy)
    collected = lists if isinstance(lists, Sized) else list(lists)
    for index, nbest in enumerate(collected):
        if not isinstance(nbest, NBestList):
            raise InputError(f"list {index} is a {type(nbest).__name__}, not an NBestList", remedy)
        if not all(isinstance(h, Hypothesis) and isinstance(h.text, str) for h in nbest.hypotheses):
            raise InputError(
                f"list {index} holds something other than a Hypothesis with a text", remedy
            )
        if isinstance(nbest.references, str):
            raise InputError(
                f"the references of list {index} are one string", "Give a list of them"
            )
    return cast(Lists, collected)


def first_list(lists: Lists) -> NBestList:
    for nbest in lists:
        return nbest
    raise InputError("there are no lists", "Give at least one")
