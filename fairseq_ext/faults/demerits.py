"""What counts against a hypothesis before any weight does."""

from functools import cached_property

from fairseq_ext.faults.fired import FiredGuards
from fairseq_ext.faults.gross import GrossFaults
from fairseq_ext.faults.terms import TermCheck
from fairseq_ext.faults.unmended import UnmendedCheck
from fairseq_ext.lists.matches import approved_texts
from fairseq_ext.lists.nbest import NBestList

# The guards that are milder forms of a gross fault's test.
_COVERED = {"repetition": "loop", "length_ratio": "empty", "numbers": "empty", "omission": "empty"}


class Demerits:
    """Counts what speaks against each hypothesis of one list: gross faults and missed terms.

    Any gross fault is worse than any number of missed terms. Where the list has an approved
    translation, every other hypothesis is worse still.
    """

    def __init__(self, nbest: NBestList, allow_faults: bool = False) -> None:
        self.nbest, self.gross, self.terms = (
            nbest,
            GrossFaults(nbest, allow_faults),
            TermCheck(nbest),
        )
        self._approved = set(approved_texts(nbest))
        self._counted: dict[int, int] = {}

    def of(self, index: int) -> int:
        """Return a hypothesis's demerits, which are 0 if it is sound and meets every term.

        A missing or forbidden translation of a term adds 1.
        """
        if index not in self._counted:
            self._counted[index] = self._count(index)
        return self._counted[index]

    def _count(self, index: int) -> int:
        worth = len(self.terms.allowed) + len(self.terms.forbidden) + 1
        text = self.nbest.hypotheses[index].text
        breaches = len(self.terms.lacking(text)) + len(self.terms.misused(text))
        if text in self._approved:
            return breaches
        severity = self.gross.severity(index) + (1 if self._approved else 0)
        return worth * severity + breaches

    def missed_terms(self, index: int) -> list[str]:
        """The source terms that have no allowed translation, or a forbidden one."""
        return self.terms.missed(self.nbest.hypotheses[index].text)

    def gross_faults(self, index: int) -> list[str]:
        """Return a hypothesis's gross faults, even if such faults were allowed in a pick."""
        return self._unless_approved(index, self._strict.of(index))

    def faults(self, index: int) -> list[str]:
        """Return the names of all faults of a hypothesis.

        The gross ones come first, then the guards that fire, an unmended match and a forbidden
        term.
        """
        gross, text = self.gross_faults(index), self.nbest.hypotheses[index].text
        fired = self._guards.of(index) if self._guards else []
        found = [name for name in fired if _COVERED.get(name) not in gross]
        if self._unmended.fires(text):
            found.append("unmended")
        misused = ["forbidden_term"] if self.terms.misused(text) else []
        return list(dict.fromkeys([*gross, *self._unless_approved(index, found), *misused]))

    def _unless_approved(self, index: int, faults: list[str]) -> list[str]:
        """Return the faults as they are, or for an approved translation only that of markup.

        A person has judged an approved translation, but may have overlooked its markup.
        """
        if self.nbest.hypotheses[index].text not in self._approved:
            return faults
        return [name for name in faults if name == "markup"]

    @cached_property
    def _unmended(self) -> UnmendedCheck:
        return UnmendedCheck(self.nbest)

    @cached_property
    def _strict(self) -> GrossFaults:
        return GrossFaults(self.nbest) if self.gross.is_lenient else self.gross

    @cached_property
    def _guards(self) -> FiredGuards | None:
        source = self.nbest.source
        return None if source is None else FiredGuards(self.nbest.texts, source)
