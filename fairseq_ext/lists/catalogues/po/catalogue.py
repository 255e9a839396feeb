"""Reads the strings of a PO file, and writes translations into it as fuzzy entries."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.lists.catalogues.base import (
    AUTHOR,
    Catalogue,
    Filling,
    Message,
    State,
    with_edges_of,
)
from fairseq_ext.lists.catalogues.content import UNWRITABLE, Content, Edit
from fairseq_ext.lists.catalogues.po.directives import keeps_directives
from fairseq_ext.lists.catalogues.po.header import CHARSET, Header
from fairseq_ext.lists.catalogues.po.syntax import Entry, read_entries, written_field

_OUR_COMMENT = f"# {AUTHOR}: "


class _Place(NamedTuple):
    entry: int
    form: int
    source: str  # With the space at its ends.


class PoCatalogue(Catalogue):
    name = "PO"

    def _read(self, data: bytes) -> None:
        self._content = Content.of(data, CHARSET)
        entries = list(read_entries(self._content))
        if not entries:
            raise InputError("holds no entries", "Check that it is whole", line=1)
        self._entries = [each for each in entries if each.text("msgid").strip()]
        self._header_entry = next((each for each in entries if each.is_header), None)
        self._header = Header(self._header_entry.text("msgstr") if self._header_entry else "")
        self.languages = self._header.languages
        self._plurals = self._header.with_plurals(self.target_language).plurals
        self._places = [
            _Place(number, form, self._source(entry, form))
            for number, entry in enumerate(self._entries)
            for form in range(self._form_count(entry))
        ]
        self.messages = list(map(self._message, self._places))

    def _form_count(self, entry: Entry) -> int:
        """Return how many plural forms an entry needs.

        A template has two empty forms, whatever the language needs.
        """
        if entry.has_plural and self._plurals and not any(form.text for form in entry.forms):
            return self._plurals.count
        return len(entry.forms)

    def _source(self, entry: Entry, form: int) -> str:
        singular, plural = entry.text("msgid"), entry.text("msgid_plural")
        if not plural.strip():
            return singular
        # `One file` will not do for a form that also has to say `21 files`.
        is_for_many = self._plurals is not None and self._plurals.first_is_for_many
        if form or (is_for_many and not keeps_directives(singular, plural, entry.flags)):
            return with_edges_of(singular, plural)
        return singular

    def _message(self, place: _Place) -> Message:
        entry = self._entries[place.entry]
        written = entry.forms[place.form].text if place.form < len(entry.forms) else ""
        state = State.DRAFT if "fuzzy" in entry.flags or written.isspace() else State.APPROVED
        references = (each for part in entry.comments_of("#:") for each in part.text[2:].split())
        context, form = entry.text("msgctxt"), f" [form {place.form}]" if entry.has_plural else ""
        return Message(
            entry.fields["msgid"].line,
            f"{context or next(references, '')}{form}".strip(),
            f"{context}{form}".strip(),
            place.source.strip(),
            written.strip(),
            state if written else State.UNTRANSLATED,
        )

    def objection(self, index: int, text: str) -> str | None:
        place = self._places[index]
        if not set(UNWRITABLE.findall(text)) <= set(place.source):
            return "it holds a control character"
        try:
            text.encode(self._content.encoding)
        except UnicodeEncodeError as error:
            return f"the file's charset lacks U+{ord(text[error.start]):04X}"
        written, flags = with_edges_of(place.source, text), self._entries[place.entry].flags
        if not keeps_directives(written, place.source, flags):
            return "its format directives are not those of the source"
        return None

    def filled(self, fillings: Mapping[int, Filling]) -> bytes:
        by_entry: defaultdict[int, dict[_Place, Filling]] = defaultdict(dict)
        for index, filling in fillings.items():
            by_entry[self._places[index].entry][self._places[index]] = filling
        edits = list(self._header_edits()) if fillings else []
        for number, own in by_entry.items():
            edits += self._entry_edits(self._entries[number], own)
        return self._content.edited(edits, errors="replace")  # Only a note can need that.

    def _entry_edits(self, entry: Entry, fillings: Mapping[_Place, Filling]) -> Iterator[Edit]:
        # msgfmt takes an empty form beside a filled one for a translation that lacks everything.
        is_whole = all(filling.text for filling in fillings.values())
        count, old = self._form_count(entry), entry.forms
        forms = {n: self._content.text[each.start : each.end] for n, each in enumerate(old[:count])}
        notes = ""
        for place, filling in fillings.items():
            keyword = f"msgstr[{place.form}]" if entry.has_plural else "msgstr"
            text = with_edges_of(place.source, filling.text) if is_whole else ""
            forms[place.form] = written_field(keyword, text)
            label = f"Form {place.form}: " if entry.has_plural else ""
            if filling.text and not is_whole:
                filling = Filling(
                    "", f'Left empty with the others. The best was: "{filling.text}".'
                )
            notes += f"{_OUR_COMMENT}{label}{filling.comment}\n"
        start = min(part.start for part in [*entry.comments, *entry.fields.values()])
        yield Edit(start, start, notes)
        yield from (Edit(part.start, part.end, "") for part in entry.comments_of(_OUR_COMMENT))
        if is_whole and "fuzzy" not in entry.flags:
            yield _fuzzy_flag(entry)
        yield Edit(old[0].start, old[-1].end, "\n".join(forms[n] for n in sorted(forms)))

    def _header_edits(self) -> Iterator[Edit]:
        header, entry = self._header.with_charset(), self._header_entry
        is_template = all(each.state is State.UNTRANSLATED for each in self.messages)
        if is_template:
            header = header.with_language(self.target_language)
        if header["Language"] != self._header["Language"] or any(
            each.has_plural for each in self._entries
        ):
            header = header.with_plurals(self.target_language)
        if header == self._header:
            return
        field = written_field("msgstr", header.text, wraps=False)
        if entry is None:
            start = int(self._content.text.startswith("\ufeff"))
            yield Edit(start, start, f'msgid ""\n{field}\n\n')
            return
        yield Edit(entry.forms[0].start, entry.forms[0].end, field)
        if is_template and header["Language"]:  # Some tools ignore a fuzzy header.
            for part in entry.comments_of("#,"):
                if re.fullmatch(r"#,\s*fuzzy\s*", part.text):
                    yield Edit(part.start, part.end, "")


def _fuzzy_flag(entry: Entry) -> Edit:
    if flags := entry.comments_of("#,"):
        return Edit(flags[-1].start + 1, flags[-1].start + 1, ", fuzzy")
    start = min(part.start for part in [*entry.comments_of("#|"), *entry.fields.values()])
    return Edit(start, start, "#, fuzzy\n")
