"""The steps that keep the training pairs as a translation memory, and splits that it has read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice
from pathlib import Path

from fairseq_ext.files import drafted
from fairseq_ext.fitting.data import Files, Split
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.fitting.writing import write_lists
from fairseq_ext.lists.matches import with_matches
from fairseq_ext.lists.nbest import CONTEXT, NBestList
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.text.memory.pairs import Pair
from fairseq_ext.text.memory.shelf import Shelf
from fairseq_ext.text.memory.wording import number_of, outline_of

MEMORY_FOLDER = "memory"
MOST_TRAINING_LISTS, _FOLDS = 5000, 5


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


@dataclass(frozen=True)
class Memories:
    """The memory that ships with the weights, and one for `valid` that lacks its pairs."""

    shipped: KeptMemory
    for_valid: KeptMemory

    @classmethod
    def of(cls, settings: FitSettings, train: Split, valid: Split) -> "Memories":
        space, title = settings.space, "Keep the training pairs as a translation memory"
        if not settings.data.has_drawn_validation:
            return cls(*2 * [KeptMemory(space.models / MEMORY_FOLDER, [train], title)])
        shipped = KeptMemory(space.models / MEMORY_FOLDER, [train, valid], title)
        return cls(shipped, KeptMemory(space.work / "memories" / "train", [train]))

    def steps(self) -> list[Step]:
        kept = {each.folder: each for each in (self.shipped, self.for_valid)}
        return [each.step() for each in kept.values()]

    def applied_to(self, split: Split) -> Split:
        return (self.for_valid if split.name == "valid" else self.shipped).applied_to(split)


def cross_matched(
    train: Split, lists: Iterable[NBestList], most: int | None = None
) -> Iterator[NBestList]:
    """Give each list its matches among the other folds of `train`, so that none finds itself."""

    def fold_of(source: str | None) -> int:
        return number_of(outline_of(source or "")) % _FOLDS

    pairs, numbers = list(_pairs(train)), count()
    for fold in range(_FOLDS):
        memory = Memory([Shelf.of(each for each in pairs if fold_of(each.source) != fold)])
        own = (nbest for nbest in lists if fold_of(nbest.source) == fold)
        for nbest in islice(own, most and most // _FOLDS):
            yield replace(with_matches(nbest, memory), id=next(numbers))


def cross_matching_step(train: Split, made: Split) -> Step:
    output, files = made.files.paths[0], train.files

    def make(unfinished: Path) -> None:
        write_lists(output, cross_matched(train, files.lists, MOST_TRAINING_LISTS))

    return Step("", output, files.paths, files.settings, make)


def _pairs(split: Split) -> Iterator[Pair]:
    for nbest in split.pairs():
        yield Pair(nbest.source or "", nbest.references[0], str(nbest.extra.get(CONTEXT, "")))


@dataclass(frozen=True)
class _WithMatches:
    """A split's `Files`, and at the same time its lists."""

    files: Files
    memory: KeptMemory

    @property
    def stem(self) -> Path:
        return self.files.stem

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
