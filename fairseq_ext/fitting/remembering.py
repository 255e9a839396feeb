"""The steps that keep the training pairs as a translation memory, and splits that it has read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairseq_ext.files import drafted
from fairseq_ext.fitting.data import Files, Split
from fairseq_ext.fitting.steps import Step
from fairseq_ext.lists.matches import with_matches
from fairseq_ext.lists.nbest import CONTEXT, NBestList
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.text.memory.pairs import Pair
from fairseq_ext.text.memory.shelf import Shelf


@dataclass(frozen=True)
class KeptMemory:
    """The pairs of some splits in a folder, which can be read once its step has run."""

    folder: Path
    splits: Sequence[Split]
    title: str = ""

    def step(self) -> Step:
        def make(unfinished: Path) -> None:
            with drafted(self.folder) as draft:
                draft.mkdir()
                Shelf.of(pair for split in self.splits for pair in _pairs(split)).save(draft)

        inputs = [path for split in self.splits for path in split.files.paths]
        return Step(self.title, self.folder, inputs, [s.files.settings for s in self.splits], make)

    def applied_to(self, split: Split) -> Split:
        """Return the split whose lists have their matches."""
        return replace(split, files=_WithMatches(split.files, self))

    @cached_property
    def opened(self) -> Memory:
        return Memory([Shelf.load(self.folder)])


def _pairs(split: Split) -> Iterator[Pair]:
    for nbest in split.pairs():
        yield Pair(nbest.source or "", nbest.references[0], str(nbest.extra.get(CONTEXT, "")))


@dataclass(frozen=True)
class _WithMatches:
    """A split's `Files`, and at the same time its lists."""

    files: Files
    memory: KeptMemory

    @property
    def paths(self) -> list[Path]:
        return [*self.files.paths, self.memory.folder]

    @property
    def settings(self) -> object:
        return self.files.settings

    @property
    def reads_hypotheses(self) -> bool:
        return self.files.reads_hypotheses

    @property
    def lists(self) -> Lists:
        return self

    def with_scores(self, lists: Iterable[NBestList]) -> Iterable[NBestList]:
        return self.files.with_scores(lists)

    def __len__(self) -> int:
        return len(self.files.lists)

    def __iter__(self) -> Iterator[NBestList]:
        return (with_matches(nbest, self.memory.opened) for nbest in self.files.lists)
