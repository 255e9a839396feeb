"""Translation memories in TMX, versions 1.1 to 1.4."""

import re
from functools import lru_cache
from pathlib import Path
from xml.etree.ElementTree import Element

from fairseq_ext.errors import InputError
from fairseq_ext.lists.language_choice import (
    OtherLanguages,
    agree,
    choose_languages,
    filled,
    other_languages,
    several_languages,
)
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.past.entries import IN_OTHER_LANGUAGES, UNAPPROVED, UNTRANSLATED, Entries
from fairseq_ext.lists.past.tmx_segments import segment_texts
from fairseq_ext.lists.xml_records import language_attribute, read_records
from fairseq_ext.text.memory.pairs import Pair

# TMX itself has no status, so tools keep theirs in properties.
_STATUS = re.compile(r"(?i)(?:x-|att::|txt::)?(?:status|state|confirmation.?level)")
_NOT_APPROVED = re.compile(
    r"(?i)new|initial|draft|fuzzy|needs.*|rejected.*|(?:un|not.?)(?:approved|confirmed|translated)"
)
_MACHINE = "MT!"  # The customary author of a machine translation.
_CONTEXTS = ("context", "x-context", "msgctxt", "x-msgctxt")
_ANY_LANGUAGE = "*all*"


def read_tmx(path: Path, wanted: LanguagePair) -> Entries:
    records = read_records(path, ("header", "tu"))
    line, root = next(records)
    if root.tag != "tmx":
        cause = f"this is not TMX, since it begins with <{root.tag:.40}>"
        raise InputError(cause, "Export the memory as TMX", line=line)
    memory = _Memory(wanted)
    for line, element in records:
        if element.tag == "header":
            memory.usual_source = _source_language(element)
        else:
            memory.add(line, element)
    if memory.unwanted and not memory.entries.languages.target:
        raise other_languages(memory.unwanted, wanted)
    return memory.entries


class _Memory:
    """Gathers the pairs of the units, each of which may have other languages."""

    def __init__(self, wanted: LanguagePair) -> None:
        self.wanted, self.entries, self.usual_source = wanted, Entries(), ""
        self.unwanted: dict[str, None] = {}
        self._chosen = lru_cache(maxsize=1024)(self._choose)

    def add(self, line: int, unit: Element) -> None:
        variants: dict[str, list[Element]] = {}
        for variant in unit.findall("tuv"):
            if not (code := language_attribute(variant)):
                raise InputError("a <tuv> names no language", "Give it xml:lang", line=line)
            variants.setdefault(code, []).append(variant)
        self.usual_source = self.usual_source or _source_language(unit)
        if len(variants) < 2:
            self.entries.left_out[UNTRANSLATED] += 1
        elif languages := self._chosen(tuple(variants)):
            sources, targets = variants[languages.source], variants[languages.target]
            self._add_pairs(line, unit, sources, targets)
        else:
            self.entries.left_out[IN_OTHER_LANGUAGES] += 1

    def _add_pairs(
        self, line: int, unit: Element, sources: list[Element], targets: list[Element]
    ) -> None:
        """Add a pair for each approved translation in a unit, and count those left out.

        A unit may have several translations, but of several sources only one can be meant.
        """
        if len(sources) > 1:
            raise InputError("this unit has several sources", "Split it", line=line)
        source, context, is_approved = sources[0].find("seg"), _context(unit), _is_approved(unit)
        for variant in targets:
            target = variant.find("seg")
            if source is None or target is None:
                self.entries.left_out[UNTRANSLATED] += 1
            elif is_approved and _is_approved(variant):
                self.entries.add(line, Pair(*segment_texts(source, target), context))
            else:
                self.entries.left_out[UNAPPROVED] += 1

    def _choose(self, codes: tuple[str, ...]) -> LanguagePair | None:
        try:
            source, target = choose_languages(codes, self.wanted, self.usual_source)
        except OtherLanguages:
            self.unwanted.update(dict.fromkeys(codes))
            return None
        own, earlier = LanguagePair(codes[source], codes[target]), self.entries.languages
        if not agree(own, filled(self.wanted, earlier)):
            raise several_languages([earlier.source, earlier.target, *codes])
        self.entries.languages = filled(earlier, own)
        self.usual_source = self.entries.languages.source
        return own


def _source_language(element: Element) -> str:
    code = element.get("srclang", "").strip()
    return "" if code == _ANY_LANGUAGE else code


def _is_approved(element: Element) -> bool:
    if (element.get("changeid") or element.get("creationid")) == _MACHINE:
        return False
    return not any(
        _STATUS.fullmatch(prop.get("type", "")) and _NOT_APPROVED.fullmatch(_text(prop))
        for prop in element.findall("prop")
    )


def _context(unit: Element) -> str:
    return next((_text(p) for p in unit.findall("prop") if p.get("type") in _CONTEXTS), "")


def _text(element: Element) -> str:
    return (element.text or "").strip()
