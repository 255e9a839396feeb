"""The guards that fire on one hypothesis, at the least cost for the rest of its list."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fairseq_ext.faults.guards import GUARDS, EachAlone
from fairseq_ext.text.words import folded_tokens

_WORDS_TO_TELL_A_LANGUAGE = 4
_LEFT_TO_GROSS_FAULTS = ("copy", "refusal")  # Their guards also fire on names and on apologies.


@dataclass
class FiredGuards:
    """Finds the guards that fire on each hypothesis of one list.

    A guard that compares the hypotheses runs at most once.
    """

    texts: Sequence[str]
    source: str
    _of_the_list: dict[str, Sequence[float]] = field(default_factory=dict)

    def of(self, index: int) -> list[str]:
        return [name for name in GUARDS if self._fires(name, index)]

    def _fires(self, name: str, index: int) -> bool:
        if name in _LEFT_TO_GROSS_FAULTS:
            return False
        if name == "language" and not self._may_differ_in_language(index):
            return False
        guard = GUARDS[name]
        if isinstance(guard, EachAlone):
            return bool(guard.test(self.texts[index], self.source))
        if name not in self._of_the_list:
            self._of_the_list[name] = guard(self.texts, self.source)
        return bool(self._of_the_list[name][index])

    def _may_differ_in_language(self, index: int) -> bool:
        """Whether a hypothesis is worth testing for the wrong language.

        It is not if it is very short, or if most of the list has half of its words. Telling the
        languages costs more than all other guards together.
        """
        own = set(folded_tokens(self.texts[index]))
        if len(own) < _WORDS_TO_TELL_A_LANGUAGE:
            return False
        alike = 0
        for text in self.texts:
            alike += 2 * len(own.intersection(folded_tokens(text))) >= len(own)
            if 2 * alike > len(self.texts):
                return False
        return True
