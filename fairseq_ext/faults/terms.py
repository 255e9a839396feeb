"""The terms of a glossary that a hypothesis does not use."""

from dataclasses import dataclass, field
from functools import cached_property

from fairseq_ext.lists.nbest import REQUIRED_TERMS, NBestList
from fairseq_ext.text.language import likely_languages
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.terms import has_term, term_words


@dataclass
class TermCheck:
    """For a list that `Glossary.attach` has seen. Any other has no terms."""

    nbest: NBestList
    _missed: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def terms(self) -> dict[str, list[list[str]]]:
        """For each source term, the words of each allowed translation."""
        given = self.nbest.extra.get(REQUIRED_TERMS)
        items = given.items() if isinstance(given, dict) else ()
        return {
            t: [term_words(str(text)) for text in own] for t, own in items if isinstance(own, list)
        }

    def missed(self, text: str) -> list[str]:
        """The source terms for which the text has no allowed translation."""
        if text not in self._missed:
            words = term_words(without_markup(text)) if self.terms else []
            self._missed[text] = [
                term
                for term, allowed in self.terms.items()
                if not any(has_term(words, each, self._language) for each in allowed)
            ]
        return self._missed[text]

    @cached_property
    def _language(self) -> str | None:
        first, *others = likely_languages(" ".join(sorted(set(self.nbest.texts))))
        return None if others else first
