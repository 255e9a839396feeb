"""What differs between XLIFF 1.2 and 2: where units and languages are, their states and notes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from fairseq_ext.lists.catalogues.base import AUTHOR, Filling
from fairseq_ext.lists.catalogues.content import Edit
from fairseq_ext.lists.catalogues.xliff.inline import escaped
from fairseq_ext.lists.catalogues.xliff.tree import Element, indent_of


@dataclass(frozen=True, eq=False)
class Segment:
    """A segment of an XLIFF unit, with the elements around it.

    `holder` has the source and the target, and `scope` names their languages. `number` counts from
    1 in a unit with several segments, and is otherwise 0.
    """

    scope: Element
    unit: Element
    holder: Element
    number: int = 0

    @property
    def source(self) -> Element | None:
        return self.holder.child("seg-source") or self.holder.child("source")

    @property
    def target(self) -> Element | None:
        return self.holder.child("target")


class Version(ABC):
    source_language: ClassVar[str]
    target_language: ClassVar[str]

    def __init__(self, root: Element, document: str) -> None:
        self._root, self._document = root, document

    @abstractmethod
    def scopes(self) -> list[Element]:
        """Return the elements that name languages."""

    @abstractmethod
    def segments(self) -> Iterator[Segment]:
        """Yield every segment that may be translated."""

    @abstractmethod
    def is_new(self, segment: Segment) -> bool:
        """Whether a segment's state says that it is yet to be translated."""

    @abstractmethod
    def is_approved(self, segment: Segment) -> bool:
        """Whether nothing says that a segment's target needs more work."""

    @abstractmethod
    def target_attributes(self, filling: Filling) -> dict[str, str]:
        """Return the attributes that mark a target for review."""

    @abstractmethod
    def marks(self, unit: Element, fillings: Mapping[Segment, Filling]) -> Iterator[Edit]:
        """Yield a unit's notes, and the marks that stand outside its targets."""

    def _removal(self, element: Element) -> Edit:
        return Edit(element.start - len(indent_of(element, self._document)), element.end, "")


def _units(parent: Element, name: str, is_translated: bool = True) -> Iterator[Element]:
    is_translated = {"yes": True, "no": False}.get(parent.get("translate"), is_translated)
    if parent.name == name:
        yield from [parent] if is_translated else []
        return
    for child in parent.children("file", "body", "group", name):
        yield from _units(child, name, is_translated)


class Version1(Version):
    source_language, target_language = "source-language", "target-language"

    def scopes(self) -> list[Element]:
        return list(self._root.children("file"))

    def segments(self) -> Iterator[Segment]:
        for file in self.scopes():
            yield from (Segment(file, unit, unit) for unit in _units(file, "trans-unit"))

    def is_new(self, segment: Segment) -> bool:
        target = segment.target
        return target is not None and target.get("state") in ("new", "needs-translation")

    def is_approved(self, segment: Segment) -> bool:
        target = segment.target or segment.unit
        if state := target.get("state"):
            return state in ("translated", "signed-off", "final")
        is_suggested = target.get("state-qualifier").endswith(("-suggestion", "-mt", "fuzzy-match"))
        return (segment.unit.get("approved") or ("no" if is_suggested else "yes")) == "yes"

    def target_attributes(self, filling: Filling) -> dict[str, str]:
        if not filling.text:
            return {"state": "needs-translation"}
        origin = "tm-suggestion" if filling.is_from_memory else "mt-suggestion"
        return {"state": "needs-review-translation", "state-qualifier": origin}

    def marks(self, unit: Element, fillings: Mapping[Segment, Filling]) -> Iterator[Edit]:
        [filling] = fillings.values()
        if unit.get("approved") == "yes":
            yield unit.with_attributes({"approved": "no"})
        last = list(unit.children("source", "seg-source", "target"))[-1]
        note = f'<{unit.prefix}note from="{AUTHOR}">{escaped(filling.comment)}</{unit.prefix}note>'
        yield Edit(last.end, last.end, indent_of(last, self._document) + note)
        yield from (
            self._removal(old) for old in unit.children("note") if old.get("from") == AUTHOR
        )


class Version2(Version):
    source_language, target_language = "srcLang", "trgLang"

    def scopes(self) -> list[Element]:
        return [self._root]

    def segments(self) -> Iterator[Segment]:
        for unit in _units(self._root, "unit"):
            holders = list(unit.children("segment"))
            for number, holder in enumerate(holders, 1):
                yield Segment(self._root, unit, holder, number if len(holders) > 1 else 0)

    def is_new(self, segment: Segment) -> bool:
        return segment.holder.get("state") == "initial" and not segment.holder.get("subState")

    def is_approved(self, segment: Segment) -> bool:
        return segment.holder.get("state") != "initial"

    def target_attributes(self, filling: Filling) -> dict[str, str]:
        return {}

    def marks(self, unit: Element, fillings: Mapping[Segment, Filling]) -> Iterator[Edit]:
        prefix, notes, labels = unit.prefix, [], set()
        for segment, filling in fillings.items():
            state = "needs-review" if filling.text else "needs-translation"
            yield segment.holder.with_attributes(
                {"state": "initial", "subState": f"{AUTHOR}:{state}"}
            )
            labels.add(label := f"Segment {segment.number}")
            text = escaped(f"{label}: {filling.comment}" if segment.number else filling.comment)
            notes.append(f'<{prefix}note category="{AUTHOR}">{text}</{prefix}note>')
        holder = unit.child("notes")
        if old := list(holder.children("note")) if holder else []:
            indent = indent_of(old[-1], self._document)
            yield Edit(old[-1].end, old[-1].end, "".join(indent + note for note in notes))
            for note in (each for each in old if each.get("category") == AUTHOR):
                if not note.text.startswith("Segment ") or note.text.partition(":")[0] in labels:
                    yield self._removal(note)
            return
        first = next(unit.children("notes", "originalData", "segment", "ignorable"))
        block = f"<{prefix}notes>{''.join(notes)}</{prefix}notes>"
        if holder:
            yield Edit(holder.start, holder.end, block)
        else:
            yield Edit(first.start, first.start, block + indent_of(first, self._document))
