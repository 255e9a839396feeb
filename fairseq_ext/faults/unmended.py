"""A match of the translation memory that is delivered unchanged, though its source differs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fairseq_ext.lists.matches import attached_examples, attached_matches
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.text.memory.adapting import is_same_source
from fairseq_ext.text.memory.pairs import CLOSE, Match


@dataclass
class UnmendedCheck:
    """Checks a list's hypotheses for a fuzzy match that was taken over unchanged.

    It looks at the whole text, and at each sentence that has a close match.
    """

    nbest: NBestList

    def fires(self, text: str) -> bool:
        bare = text.strip()
        return _is_stale(self.nbest.source or "", self._matches, bare.__eq__) or any(
            _is_stale(sentence, own, bare.__contains__) for sentence, own in self._sentences
        )

    @cached_property
    def _matches(self) -> list[Match]:
        return attached_matches(self.nbest)

    @cached_property
    def _sentences(self) -> list[tuple[str, Sequence[Match]]]:
        examples = attached_examples(self.nbest)
        return [
            (s, own[:1]) for s, own in examples.items() if s != (self.nbest.source or "").strip()
        ]


def _is_stale(source: str, matches: Sequence[Match], is_taken: Callable[[str], bool]) -> bool:
    taken = [m for m in matches if m.closeness >= CLOSE and is_taken(m.translation.strip())]
    return bool(taken) and not any(is_same_source(each.source, source) for each in taken)
