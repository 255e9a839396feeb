"""The terms of a glossary that a hypothesis does not use, or translates in a forbidden way."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from fairseq_ext.lists.nbest import FORBIDDEN_TERMS, REQUIRED_TERMS, NBestList, attached_terms
from fairseq_ext.text.language import likely_languages
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.terms import term_words, translation_places

Translations = dict[str, list[list[str]]]  # For each source term, the words of each translation.


@dataclass
class TermCheck:
    """For a list that `Glossary.attach` has seen. Any other has no terms."""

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
            words = term_words(without_markup(text)) if self.allowed else []
            self._lacking[text] = [
                term
                for term, own in self.allowed.items()
                if not any(self._places(words, each) for each in own)
            ]
        return self._lacking[text]

    def misused(self, text: str) -> list[str]:
        """The source terms for which the text has a forbidden translation."""
        if text not in self._misused:
            words = term_words(without_markup(text)) if self.forbidden else []
            self._misused[text] = [
                term
                for term, own in self.forbidden.items()
                if any(self._stands_alone(words, each) for each in own)
            ]
        return self._misused[text]

    def _stands_alone(self, words: list[str], forbidden: list[str]) -> bool:
        """Whether the words hold it other than as a part of any term's allowed translation."""
        if not (places := self._places(words, forbidden)):
            return False
        wholes = (
            allowed
            for allowed in chain.from_iterable(self.allowed.values())
            if "".join(forbidden) in "".join(allowed) or self._places(allowed, forbidden)
        )
        covered = {at for whole in wholes for place in self._places(words, whole) for at in place}
        return not all(map(covered.issuperset, places))

    def _places(self, words: list[str], translation: list[str]) -> list[range]:
        return translation_places(words, translation, self._language)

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
