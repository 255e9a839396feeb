"""The terms of a glossary that a hypothesis does not use, or translates in a forbidden way."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from fairseq_ext.lists.nbest import FORBIDDEN_TERMS, REQUIRED_TERMS, NBestList, attached_terms
from fairseq_ext.text.language import likely_languages
from fairseq_ext.text.terms import Words, term_words, translation_places, words_outside_markup

Translations = dict[str, list[list[str]]]  # For each source term, the words of each translation.
ByPlace = dict[int, list[list[str]]]  # For a word of a text, the translations that it is part of.


@dataclass
class TermCheck:
    """Checks a list's hypotheses against the terms of its glossary.

    A list that `Glossary.attach` has not seen has no terms.
    """

    nbest: NBestList
    _lacking: dict[str, list[str]] = field(default_factory=dict)
    _misused: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def allowed(self) -> Translations:
        return self._translations(REQUIRED_TERMS)

    @cached_property
    def forbidden(self) -> Translations:
        return self._translations(FORBIDDEN_TERMS)

    @cached_property
    def terms(self) -> list[str]:
        """All source terms, also those that have only forbidden translations."""
        return list(self.allowed | self.forbidden)

    def missed(self, text: str) -> list[str]:
        """The source terms that are lacking or misused."""
        return list(dict.fromkeys(self.lacking(text) + self.misused(text)))

    def lacking(self, text: str) -> list[str]:
        """The source terms for which the text has no allowed translation."""
        if text not in self._lacking:
            self._lacking[text] = [
                term
                for term, own in self.allowed.items()
                if not any(self._places(words_outside_markup(text), each) for each in own)
            ]
        return self._lacking[text]

    def misused(self, text: str) -> list[str]:
        """The source terms for which the text has a forbidden translation."""
        if not self.forbidden:
            return []
        if text not in self._misused:
            words = words_outside_markup(text)
            allowed_at = self._allowed_by_place(words)
            self._misused[text] = [
                term
                for term, own in self.forbidden.items()
                if any(self._stands_alone(words, each, allowed_at) for each in own)
            ]
        return self._misused[text]

    def _allowed_by_place(self, words: Words) -> ByPlace:
        found: ByPlace = {}
        for allowed in chain.from_iterable(self.allowed.values()):
            for at in chain.from_iterable(self._places(words, allowed)):
                found.setdefault(at, []).append(allowed)
        return found

    def _stands_alone(self, words: Words, forbidden: list[str], allowed_at: ByPlace) -> bool:
        """Whether a forbidden translation occurs outside every term's allowed translations."""

        def is_in(allowed: list[str]) -> bool:
            is_spelled = "".join(forbidden) in "".join(allowed)
            return is_spelled or bool(self._places(Words(allowed), forbidden))

        places = chain.from_iterable(self._places(words, forbidden))
        return any(not any(map(is_in, allowed_at.get(at, ()))) for at in places)

    def _places(self, words: Words, translation: list[str]) -> list[range]:
        return translation_places(words, translation, self._language, self.nbest.source or "")

    def _translations(self, key: str) -> Translations:
        found = {
            term: list(filter(None, map(term_words, own)))
            for term, own in attached_terms(self.nbest, key).items()
        }
        return {term: own for term, own in found.items() if own}

    @cached_property
    def _language(self) -> str | None:
        first, *others = likely_languages(" ".join(sorted(set(self.nbest.texts))))
        return None if others else first
