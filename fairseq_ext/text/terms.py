"""Finding terms in a text, whatever their case and inflection."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import regex

from fairseq_ext.text.stems import is_form_of, start, starts_of_forms
from fairseq_ext.text.words import TOKEN

_WORD = regex.compile(rf"(?:{TOKEN.pattern})(?:(?<=[a-z])[+#]+)?", regex.V1)


def term_words(text: str) -> list[str]:
    """Split into words in lower case, without punctuation but for that of names such as C++."""
    text = text.casefold()
    if text.isascii() and text.replace(" ", "").isalnum():  # This loads a large glossary sooner.
        return text.split()
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("ё", "е"))


def has_term(words: Sequence[str], term: Sequence[str], language: str | None) -> bool:
    """Whether the term's words stand in a row. The term too may be in an inflected form."""
    return any(
        all(
            is_form_of(word, own, language) or is_form_of(own, word, language)
            for word, own in zip(words[first:], term, strict=False)
        )
        for first in range(len(words) - len(term) + 1)
    )


@dataclass
class TermIndex:
    """Many terms, to look for all at once. A term's key is its words with spaces between them."""

    _keys: set[str] = field(default_factory=set)
    _prefixes: set[str] = field(default_factory=set)  # Of the terms with several words.
    _by_start: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _known: dict[tuple[str, str | None], list[str]] = field(default_factory=dict)  # See `_bases`.

    def add(self, words: Sequence[str]) -> str:
        """Return the term's key."""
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
        """The terms' words that this is a form of: the word itself first, and then the longest."""
        if (word, language) not in self._known:
            starts = starts_of_forms(word, language)
            near = (base for each in starts for base in self._by_start.get(each, ()))
            found = [base for base in near if is_form_of(word, base, language)]
            self._known[word, language] = sorted(found, key=lambda b: (b != word, -len(b), b))
        return self._known[word, language]
