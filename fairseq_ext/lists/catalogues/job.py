"""The strings of a catalogue that are to be filled, as sources or as a pool of engines' copies."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.catalogues import open_catalogue
from fairseq_ext.lists.catalogues.base import Catalogue, Message, State
from fairseq_ext.lists.catalogues.languages import differ, differ_in_region
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import excerpt
from fairseq_ext.lists.nbest import CONTEXT, KEY, Hypothesis, NBestList
from fairseq_ext.lists.sources import Source
from fairseq_ext.lists.systems import Systems, name_systems

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A catalogue with an n-best list for each string that is to be filled.

    `indices` has the index of each list's message in the catalogue.
    """

    catalogue: Catalogue
    indices: list[int]
    lists: list[NBestList]


def open_job(source: StrPath | None, systems: Systems, languages: LanguagePair) -> Job:
    """Read the file to fill, which without a `source` is the first system's.

    `languages` are those of the weights.
    """
    paths = name_systems(systems)
    copies = {name: open_catalogue(path, languages.target) for name, path in paths.items()}
    named = [languages.target, *(each.languages.target for each in copies.values())]
    catalogue = open_catalogue(source or next(iter(paths.values())), next(filter(None, named), ""))
    _check_languages(catalogue, languages, "the weights are")
    own = LanguagePair(catalogue.languages.source or languages.source, catalogue.target_language)
    for copy in copies.values():
        _check_languages(copy, own, "the output is")
    found = {name: counterparts(catalogue, copy) for name, copy in copies.items()}
    indices: list[int] = []
    lists: list[NBestList] = []
    for index, message in enumerate(catalogue.messages):
        others = {name: each[index] for name, each in found.items()}
        # What every copy has was there before the engines ran.
        is_settled = source or all(
            each and each.translation == message.translation for each in others.values()
        )
        if message.state is State.UNTRANSLATED or not is_settled:
            indices.append(index)
            lists.append(_list(len(lists), message, _hypotheses(message, others, catalogue, paths)))
    return Job(catalogue, indices, lists)


def counterparts(catalogue: Catalogue, copy: Catalogue) -> list[Message | None]:
    """Return the copy's message for each of the catalogue's, in whatever order it has them."""
    known = dict(zip(_identities(copy), copy.messages, strict=True))
    return [known.get(identity) for identity in _identities(catalogue)]


def _identities(catalogue: Catalogue) -> list[tuple[str, str, int]]:
    seen: Counter[tuple[str, str]] = Counter()
    identities = []
    for message in catalogue.messages:
        name = message.context, " ".join(message.source.split())  # A tool may indent XML anew.
        seen[name] += 1
        identities.append((*name, seen[name]))
    return identities


def _hypotheses(
    message: Message,
    others: Mapping[str, Message | None],
    catalogue: Catalogue,
    paths: Mapping[str, StrPath],
) -> list[Hypothesis]:
    hypotheses = []
    for name, other in others.items():
        if other is None:
            cause = f"lacks the string {excerpt(message.source)} of {catalogue.path}:{message.line}"
            raise InputError(cause, "Give each engine the same file", path=paths[name])
        hypotheses.append(Hypothesis(other.translation, system=name))
    return hypotheses


def _list(position: int, message: Message, hypotheses: list[Hypothesis]) -> NBestList:
    extra = {KEY: message.key, CONTEXT: message.context}
    return (NBestList if hypotheses else Source)(position, hypotheses, message.source, extra=extra)


def _check_languages(catalogue: Catalogue, wanted: LanguagePair, others_are: str) -> None:
    own = catalogue.languages
    for way, mine, theirs in (
        ("from", own.source, wanted.source),
        ("into", own.target, wanted.target),
    ):
        cause = f"this is to be translated {way} {mine:.40}, but {others_are} {way} {theirs:.40}"
        if differ(mine, theirs):
            remedy = "Give weights and files for one language, or correct the one that it names"
            raise InputError(cause, remedy, path=catalogue.path)
        if way == "into" and differ_in_region(mine, theirs):
            logger.warning(f"{catalogue.path}: {cause}.")
