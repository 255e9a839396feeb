"""A glossary: which terms each source calls for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fairseq_ext.errors import InputError, counted, located
from fairseq_ext.files import StrPath
from fairseq_ext.lists.json_fields import as_string, parse_object, wrong_field
from fairseq_ext.lists.lines import MAX_LINE_CHARACTERS, display_name, excerpt, read_lines
from fairseq_ext.lists.nbest import REQUIRED_TERMS, NBestList
from fairseq_ext.lists.other_formats import check_is_text
from fairseq_ext.lists.sentences import is_record
from fairseq_ext.lists.term_tables import split_translations, term_rows
from fairseq_ext.text.language import likely_languages
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.terms import TermIndex, term_words

Terms = dict[str, list[str]]  # For each source term, the translations that are allowed.
MAX_TERM_WORDS = 30
_LONGEST_ACRONYM = 3  # `IT` is not `it`.


@dataclass
class Glossary:
    """Either a table for all sources, or with `by_line` each source's own terms."""

    name: str = "the glossary"
    by_line: list[Terms] | None = None
    ids: list[object] = field(default_factory=list)  # Those of the lines, where they have any.
    # By a term's words: the term, a NUL, and its translations. One string each loads fastest.
    _entries: dict[str, str] = field(default_factory=dict)
    _index: TermIndex = field(default_factory=TermIndex)

    @classmethod
    def of(cls, given: "Glossary | StrPath | Mapping[str, str | Sequence[str]]") -> "Glossary":
        """From a file, or from a mapping of source terms to their translations."""
        if isinstance(given, Glossary):
            return given
        if isinstance(given, Mapping):
            glossary = cls()
            for term, allowed in _checked(dict(given)).items():
                glossary.add(term, "|".join(allowed))
            return glossary
        glossary, lines = (
            cls(display_name(given)),
            list(read_lines(given, limit=MAX_LINE_CHARACTERS)),
        )
        check_is_text(lines, glossary.name)
        if lines and is_record(lines[0]):
            records = list(_own_terms(lines, glossary.name))
            glossary.ids, glossary.by_line = (
                [key for key, _ in records],
                [terms for _, terms in records],
            )
            return glossary
        with located(glossary.name):
            for number, term, translations in term_rows(lines):
                if not (term and translations.strip("|; ")):
                    cause = (
                        f"expected a term and its translation, found {excerpt(lines[number - 1])}"
                    )
                    raise InputError(cause, "Fill in both, or remove the row", line=number)
                glossary.add(term, translations, number)
            if not glossary._entries:
                raise InputError("holds no terms", "Give a term and its translation on each line")
        return glossary

    def add(self, term: str, translations: str, line: int | None = None) -> None:
        words = term_words(term)
        if not 0 < len(words) <= MAX_TERM_WORDS:
            remedy = f"Give a term of 1 to {MAX_TERM_WORDS} words"
            raise InputError(f"{excerpt(term)} is no term", remedy, line=line)
        key = self._index.add(words)
        self._entries[key] = self._entries.get(key, f"{term}\0") + f"|{translations}"

    def check_fits(self, lists: int) -> None:
        if self.by_line is not None and len(self.by_line) != lists:
            cause = f"has {counted(len(self.by_line), 'line')} for {counted(lists, 'source')}"
            raise InputError(
                cause, 'Give a line for each, with "terms": {} for none', path=self.name
            )

    def attach(self, nbest: NBestList, position: int) -> NBestList:
        """A copy of the list that holds the terms of its source, whose place is `position`."""
        if self.by_line is not None:
            if position >= len(self.by_line):
                self.check_fits(position + 1)
            terms = self.by_line[position]
        elif nbest.source is None and nbest.hypotheses:
            raise InputError("a glossary needs the sources", "Give --source", path=self.name)
        else:
            terms = self._terms_in(nbest.source or "")
        return replace(nbest, extra=nbest.extra | {REQUIRED_TERMS: terms})

    def _terms_in(self, source: str) -> Terms:
        source = without_markup(source)
        found: Terms = {}
        for key in self._index.find(term_words(source), guess_language(source)):
            term, _, translations = self._entries[key].partition("\0")
            if not (term.isupper() and len(term) <= _LONGEST_ACRONYM and term not in source):
                found[term] = list(dict.fromkeys(split_translations(translations)))
        return found


def guess_language(text: str) -> str | None:
    """Plain ASCII that is too short to tell is taken for English, whose endings are the fewest."""
    first, *others = likely_languages(text)
    return first if not others else "en" if text.isascii() else None


def _own_terms(lines: Iterable[str], name: str) -> Iterator[tuple[object, Terms]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            with located(name, number):
                record = parse_object(line)
                yield record.get("id"), _checked(record.get("terms"))


def _checked(terms: object) -> Terms:
    if not isinstance(terms, dict):
        raise wrong_field('"terms"', "an object of terms and their translations", terms)
    return {
        as_string(term, "a term"): [
            as_string(text, "a translation")
            for text in (own if isinstance(own, list | tuple) else [own])
        ]
        for term, own in terms.items()
    }
