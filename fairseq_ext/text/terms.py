"""Finding terms in a text, whatever their case and inflection."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import regex

from fairseq_ext.text.compounds import is_compound_of
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.stems import is_form_of, start, starts_of_forms
from fairseq_ext.text.words import TOKEN, UNSPACED

_WORD = regex.compile(rf"(?:{TOKEN.pattern})(?:(?<=[a-zA-Z])[+#]+)?", regex.V1)
_LONGEST_ACRONYM = 3
_TEXTS_KEPT = 16  # Each is searched for one term after the other.

Matches = Callable[[str, str, str | None], bool]  # A text's word, a term's, and their language.


def term_words(text: str) -> list[str]:
    """Split into words in lower case, without punctuation but for that of names such as C++."""
    text = text.casefold()
    if text.isascii() and text.replace(" ", "").isalnum():  # This loads a large glossary sooner.
        return text.split()
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("ё", "е"))


def is_acronym(term: str) -> bool:
    """Whether a term is a short acronym, whose case matters since `IT` is not `it`."""
    return term.isupper() and len(term) <= _LONGEST_ACRONYM


class Words:
    """A text's words with the places of each, so that a term is not sought in all of the text."""

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self._places: dict[str, list[int]] = {}
        for place, word in enumerate(words):
            self._places.setdefault(word, []).append(place)
        self._spaced = [word for word in self._places if not UNSPACED.match(word)]

    def places_of(self, term: Sequence[str], language: str | None, matches: Matches) -> list[range]:
        """Return where the words match those of the term, in order."""
        if not term:
            return []
        offset, anchors = self._anchors(term, language, matches)
        spans = (range(place - offset, place - offset + len(term)) for place in anchors)
        return [
            span
            for span in spans
            if span.start >= 0
            and span.stop <= len(self._words)
            and all(matches(self._words[at], term[at - span.start], language) for at in span)
        ]

    def _anchors(
        self, term: Sequence[str], language: str | None, matches: Matches
    ) -> tuple[int, list[int]]:
        """Choose a word of the term, and return its index and where the text has it."""
        # A character of Chinese has no other forms, so the rarest can be looked up.
        exact = [
            (i, self._places.get(own, [])) for i, own in enumerate(term) if UNSPACED.match(own)
        ]
        if exact:
            return min(exact, key=lambda anchor: len(anchor[1]))
        forms = (word for word in self._spaced if matches(word, term[0], language))
        return 0, sorted(place for word in forms for place in self._places[word])


@lru_cache(maxsize=_TEXTS_KEPT)
def words_outside_markup(text: str) -> Words:
    return Words(term_words(without_markup(text)))


@lru_cache(maxsize=_TEXTS_KEPT)
def _words_and_spans(text: str) -> tuple[Words, list[tuple[int, int]]]:
    tokens = [(word, own.span()) for own in _WORD.finditer(text) for word in term_words(own[0])]
    return Words([word for word, _ in tokens]), [span for _, span in tokens]


def term_spans(text: str, term: str, language: str | None) -> list[tuple[int, int]]:
    """Return the characters where a source holds a term as whole words, in any case and form.

    The spans are in order and do not overlap. Markup is searched like any other text.
    """
    (words, bounds), wanted = _words_and_spans(text), term_words(term)
    # "set" stands for the term "setting" only in a text that has no form of "setting".
    places = words.places_of(wanted, language, is_form_of)
    places = places or words.places_of(wanted, language, _are_forms)
    spans: list[tuple[int, int]] = []
    for place in places:
        first, end = bounds[place[0]][0], bounds[place[-1]][1]
        if not spans or first >= spans[-1][1]:
            spans.append((first, end))
    exact = [span for span in spans if is_acronym(term) and text.startswith(term, span[0])]
    return exact or spans


def with_translated_terms(text: str, translations: Mapping[str, str], language: str | None) -> str:
    """Return a source with each term replaced by its translation.

    Of two terms that overlap, the earlier or longer one is replaced.
    """
    found = {
        span: translation
        for term, translation in translations.items()
        for span in term_spans(text, term, language)
    }
    parts, at = [], 0
    for first, end in sorted(found, key=lambda span: (span[0], -span[1])):
        translation = found[first, end]
        if not first and text[0].isupper():
            translation = translation[:1].upper() + translation[1:]
        if first >= at:
            parts += [text[at:first], translation]
            at = end
    return "".join(parts) + text[at:]


def meets(text: str, translation: str, language: str | None, source: str = "") -> bool:
    """Whether a text, outside its markup, uses a term's translation."""
    words = words_outside_markup(text)
    return bool(translation_places(words, term_words(translation), language, source))


def translation_places(
    words: Words, translation: Sequence[str], language: str | None, source: str
) -> list[range]:
    """Return where the words hold a term's translation, which may inflect and join compounds.

    A word that was left as in the `source` does not count for merely resembling the translation.
    """

    def matches(word: str, own: str, language: str | None) -> bool:
        return _stands_for(word, own, language) and not _is_left_over(word, own, language, source)

    return words.places_of(translation, language, matches)


def _is_left_over(word: str, own: str, language: str | None, source: str) -> bool:
    """Whether a word that resembles `own` is the source's, as a copied "Download" is for "Load"."""
    # A translation may be spelled like its source, and then either may be a plural.
    is_inflected = len(word) >= len(own) and is_form_of(word, own, language)
    if is_inflected or own in (f"{word}s", f"{word}es"):
        return False
    known = _source_words(source)
    if word in known:
        return True
    # The source's longer word may have lost an ending, gained one, or joined a compound.
    longer = (each for each in known if own in each and not is_form_of(each, own, language))
    return any(each.startswith(word) or _stands_for(word, each, language) for each in longer)


@lru_cache(maxsize=_TEXTS_KEPT)
def _source_words(source: str) -> frozenset[str]:
    return frozenset(term_words(without_markup(source)))


def _are_forms(word: str, own: str, language: str | None) -> bool:
    """Whether either word is a form of the other, since a glossary may inflect its words too."""
    return is_form_of(word, own, language) or is_form_of(own, word, language)


@lru_cache(maxsize=50_000)  # The hypotheses of a list have mostly the same words.
def _stands_for(word: str, own: str, language: str | None) -> bool:
    return _are_forms(word, own, language) or is_compound_of(word, own, language)


@dataclass
class TermIndex:
    """Many terms, to look for all at once. A term's key is its words with spaces between them."""

    _keys: set[str] = field(default_factory=set)
    _prefixes: set[str] = field(default_factory=set)  # Of the terms with several words.
    _by_start: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _known: dict[tuple[str, str | None], list[str]] = field(default_factory=dict)  # See `_bases`.

    def add(self, words: Sequence[str]) -> str:
        """Add a term to the index, and return its key."""
        self._known.clear()
        self._keys.add(key := " ".join(words))
        for word in words:
            self._by_start[start(word)].add(word)
        prefix = key
        while prefix := prefix.rpartition(" ")[0]:
            self._prefixes.add(prefix)
        return key

    def find(self, words: Sequence[str], language: str | None) -> Iterator[str]:
        """Yield the keys of a text's terms. Of two that overlap, the earlier or longer counts."""
        bases, first = [self._bases(word, language) for word in words], 0
        while first < len(words):
            prefixes, best, end = [""], "", first + 1
            for place in range(first, len(words)):
                longer = [f"{key} {base}".lstrip() for key in prefixes for base in bases[place]]
                if whole := next((key for key in longer if key in self._keys), None):
                    best, end = whole, place + 1
                if not (prefixes := [key for key in longer if key in self._prefixes]):
                    break
            if best:
                yield best
            first = end

    def _bases(self, word: str, language: str | None) -> list[str]:
        """Return the terms' words that `word` is a form of: itself first, then the longest."""
        if (word, language) not in self._known:
            starts = starts_of_forms(word, language)
            near = (base for each in starts for base in self._by_start.get(each, ()))
            found = [base for base in near if is_form_of(word, base, language)]
            self._known[word, language] = sorted(found, key=lambda b: (b != word, -len(b), b))
        return self._known[word, language]
