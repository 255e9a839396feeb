"""Puts the picks into their catalogue, each with a note for its reviewer."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.reasons import describe_faults, is_from_memory
from fairseq_ext.evaluation.review import Choice
from fairseq_ext.evaluation.watching import Watch, describe_lines
from fairseq_ext.lists.catalogues import Catalogue, Filling, State
from fairseq_ext.lists.catalogues.job import Job, counterparts
from fairseq_ext.lists.catalogues.po.catalogue import PoCatalogue
from fairseq_ext.tuning.columns import Ranking

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivery:
    """The filled file. `empty_lines` are those of the strings that had to stay empty in it."""

    data: bytes
    filled: int
    empty_lines: list[int]
    drafts: int  # Translations that already awaited a review.
    lacks_language: bool
    entries: int | None  # Those of a PO file that the filled strings belong to.

    def report(self) -> None:
        logger.info(f"Filled {counted(self.filled, 'string')}, each marked as not yet reviewed.")
        if self.entries and self.entries < self.filled:
            entries = counted(self.entries, "entry", "entries")
            logger.info(f"They are in {entries}, since each plural form counts as a string.")
        if self.drafts:
            logger.info(f"Kept {counted(self.drafts, 'translation')} with such a mark unchanged.")
        if self.empty_lines:
            logger.warning(
                f"{counted(len(self.empty_lines), 'string stays', 'strings stay')} empty"
                f"{describe_lines(self.empty_lines, len(self.empty_lines))}, since no translation "
                "would leave the file valid. A comment there says why."
            )
        if self.lacks_language:
            logger.warning(
                "Neither the file nor the weights name the language. Add it to the file."
            )


def deliver(job: Job, rankings: Iterable[Ranking], watch: Watch) -> Delivery:
    """Fill the job's catalogue, and show `watch` each pick with its line in the result."""
    catalogue = job.catalogue
    picks = {
        index: _writable(ranking, catalogue, index)
        for index, ranking in zip(job.indices, rankings, strict=True)
    }
    data = catalogue.filled({index: _filling(*pick) for index, pick in picks.items()})
    result = type(catalogue)(catalogue.path, data, catalogue.target_language)
    written, empty_lines = counterparts(catalogue, result), []
    filled_lines = set()
    for index, (ranking, objection) in picks.items():
        message = written[index] or catalogue.messages[index]
        if message.state is State.UNTRANSLATED:
            objection = objection or "another of its plural forms has no translation"
            empty_lines.append(message.line)
        else:
            filled_lines.add(message.line)
        watch.see(ranking, message.line, objection)
    kept = (each for index, each in enumerate(catalogue.messages) if index not in picks)
    drafts = sum(each.state is State.DRAFT for each in kept)
    lacks_language = bool(picks) and not catalogue.target_language
    filled = len(picks) - len(empty_lines)
    entries = len(filled_lines) if isinstance(catalogue, PoCatalogue) else None
    return Delivery(data, filled, empty_lines, drafts, lacks_language, entries)


def _writable(ranking: Ranking, catalogue: Catalogue, index: int) -> tuple[Ranking, str | None]:
    """Make the best text that the file can hold the pick, or else return why the best fails."""

    def objection_to(text: str) -> str | None:
        return catalogue.objection(index, text) if text.strip() else "there is no translation"

    if objection := objection_to(ranking.best_text):
        for other in ranking.order:
            if not objection_to(ranking.nbest.hypotheses[other].text):
                return replace(ranking, by_score=[other]), None
    return ranking, objection


def _filling(ranking: Ranking, objection: str | None) -> Filling:
    choice = Choice.of(ranking, ranking.best, None)
    if objection:
        rejected = f' The best was: "{choice.text.strip()}".' if choice.text.strip() else ""
        return Filling("", f"Left empty, since {objection}.{rejected}")
    from_memory = is_from_memory(ranking, choice)
    system = None if choice.index is None else ranking.nbest.hypotheses[choice.index].system
    note = "From the memory" if from_memory else "Machine translation"
    note += f" by {system}" if system and not from_memory else ""
    note += "." if choice.risk is None else f", risk {choice.risk:.2f}."
    if faults := describe_faults(ranking, choice):
        note += f" Check: {'; '.join(faults)}."
    return Filling(choice.text, note, from_memory)
