"""Reads the segments of an XLIFF file, and writes targets into it that await review."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from fairseq_ext.errors import InputError
from fairseq_ext.lists.catalogues.base import Catalogue, Filling, Message, State, with_edges_of
from fairseq_ext.lists.catalogues.content import UNWRITABLE, Content, Edit
from fairseq_ext.lists.catalogues.languages import differ
from fairseq_ext.lists.catalogues.xliff.inline import InlineText
from fairseq_ext.lists.catalogues.xliff.tree import ENCODING, Element, indent_of, parse, tag_with
from fairseq_ext.lists.catalogues.xliff.versions import Segment, Version, Version1, Version2
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import excerpt

_VERSIONS: dict[str, type[Version]] = {"1": Version1, "2": Version2}
# The strict schema of 1.2 allows a target this attribute only if a <seg-source> has it too.
_MARKER_ID = re.compile(r"""(<(?:\w+:)?mrk\b[^<>]{0,500}?)\smid=(?:"[^"<]*"|'[^'<]*')""")
_LONGEST_NAME = 1000  # Each segment of a unit repeats it.
_XML_SPACE = "http://www.w3.org/XML/1998/namespace space"


class XliffCatalogue(Catalogue):
    name = "XLIFF"

    def _read(self, data: bytes) -> None:
        self._content = Content.of(data, ENCODING)
        self._version = version = _version_of(parse(self._content.text), self._content.text)
        self.languages = LanguagePair(
            self._language(version.source_language), self._language(version.target_language)
        )
        self._segments = [each for each in version.segments() if not self._source(each).is_blank]
        self.messages = list(map(self._message, self._segments))

    def _language(self, attribute: str) -> str:
        named = [scope for scope in self._version.scopes() if scope.get(attribute)]
        first = named[0].get(attribute) if named else ""
        for scope in named:
            if differ(own := scope.get(attribute), first):
                cause = f"this {attribute} is {excerpt(own)}, but an earlier is {excerpt(first)}"
                raise InputError(cause, "Give each language its own file", line=scope.line)
        return first

    def _source(self, segment: Segment) -> InlineText:
        if segment.source is None:
            cause = f"this <{segment.holder.name}> has no <source>"
            raise InputError(cause, "Add one", line=segment.holder.line)
        return InlineText.of(segment.source, self._content.text)

    def _message(self, segment: Segment) -> Message:
        source, unit = self._source(segment).shown.strip(), segment.unit
        target = InlineText.of(segment.target, self._content.text)
        translation = target.shown.strip()
        # Many tools start a target as a copy of its source.
        if target.is_blank or (translation == source and self._version.is_new(segment)):
            translation, state = "", State.UNTRANSLATED
        else:
            state = State.APPROVED if self._version.is_approved(segment) else State.DRAFT
        name = (unit.get("resname") or unit.get("name") or unit.get("id"))[:_LONGEST_NAME]
        key = f"{name} [segment {segment.number}]" if segment.number else name
        return Message(segment.holder.line, key, name, source, translation, state)

    def objection(self, index: int, text: str) -> str | None:
        if UNWRITABLE.search(text):
            return "it holds a control character"
        if self._source(self._segments[index]).as_xml(text) is None:
            return "its inline elements are not those of the source, or do not nest"
        return None

    def filled(self, fillings: Mapping[int, Filling]) -> bytes:
        edits: list[Edit] = []
        by_unit: defaultdict[Element, dict[Segment, Filling]] = defaultdict(dict)
        for index, filling in fillings.items():
            segment = self._segments[index]
            by_unit[segment.unit][segment] = filling
            edits += self._target_edits(segment, filling)
        for unit, own in by_unit.items():
            edits += self._version.marks(unit, own)
        attribute = self._version.target_language
        for scope in {self._segments[index].scope for index in fillings}:
            if self.target_language and not scope.get(attribute):
                language = self.target_language.partition("@")[0].replace("_", "-")
                edits.append(scope.with_attributes({attribute: language}))
        return self._content.edited(edits, errors="xmlcharrefreplace")

    def _target_edits(self, segment: Segment, filling: Filling) -> Iterator[Edit]:
        source, old, inline = segment.source, segment.target, self._source(segment)
        if source is None or not (filling.text or old):
            return
        xml = inline.as_xml(with_edges_of(inline.shown, filling.text)) if filling.text else ""
        if xml and source.name != "seg-source":
            xml = _MARKER_ID.sub(r"\1", xml)
        attributes = self._version.target_attributes(filling)
        name = f"{(old or segment.holder).prefix}target"
        if old:
            tag = tag_with(re.sub(r"/>\Z", ">", old.tag), attributes)
            yield Edit(old.start, old.end, f"{tag}{xml}</{name}>")
            return
        if space := source.get(_XML_SPACE):
            attributes = {"xml:space": space} | attributes
        start = indent_of(source, self._content.text) + tag_with(f"<{name}>", attributes)
        yield Edit(source.end, source.end, f"{start}{xml}</{name}>")


def _version_of(root: Element, document: str) -> Version:
    if root.name != "xliff":
        cause = f"expected the element xliff, found {excerpt(root.name)}"
        raise InputError(cause, "Check that this is the right file", line=root.line)
    if (version := _VERSIONS.get(root.get("version").partition(".")[0])) is None:
        cause = f"the version of XLIFF is {excerpt(root.get('version'))}"
        raise InputError(cause, 'Give a file with version="1.2" or "2.0"', line=root.line)
    return version(root, document)
