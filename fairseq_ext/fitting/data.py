"""The splits of DATA: their files, and how much work they are."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import StrPath
from fairseq_ext.fitting.steps import Workspace
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.nbest import Hypothesis, NBestList, with_filled_references
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.score_files import is_table
from fairseq_ext.training.reranking.split import NBestSplit, find_lists, find_systems
from fairseq_ext.training.split_files import find_file, require_file
from fairseq_ext.tuning.metrics.base import Metric

SPLIT = "{split}"
_BYTES_OF_A_TOKEN = 4
_NEW_SHARE_OF_A_HYPOTHESIS = 0.5  # The rest is a prefix that it shares with another.
NAMES = ("valid", "test", "train")


@dataclass(frozen=True)
class MadeFile:
    """In place of a split's files: JSON lines that a step makes, with sources and references."""

    path: Path
    reads_hypotheses: bool = True
    settings = None

    @property
    def stem(self) -> Path:
        return self.path.with_suffix("")

    @property
    def paths(self) -> list[Path]:
        return [self.path]

    @cached_property
    def lists(self) -> NBestFile:
        return NBestFile(self.path, warns=False)  # The writer has told of what it cut off.

    def with_scores(self, lists: Iterable[NBestList]) -> Iterable[NBestList]:
        return lists


@dataclass(frozen=True)
class Split:
    """A split's files and size. Tokens are estimates, in which a shared prefix counts once."""

    name: str
    files: NBestSplit | MadeFile
    lists: int
    hypotheses: int
    largest_list: int
    has_sources: bool
    source_tokens: int
    reference_tokens: int
    hypothesis_tokens: int
    notes: tuple[str, ...] = ()  # What a verdict on it must tell.

    @property
    def has_lists(self) -> bool:
        """Whether it has n-best lists, and is not only parallel text."""
        return self.files.reads_hypotheses

    def pairs(self) -> list[NBestList]:
        """The lists that have a source and a reference, with the reference as their hypothesis."""
        filled = filter(None, map(with_filled_references, self.files.lists))
        usable = (nbest for nbest in filled if nbest.references and (nbest.source or "").strip())
        return [
            NBestList(index, [Hypothesis(nbest.references[0])], nbest.source, nbest.references)
            for index, nbest in enumerate(usable)
        ]

    def made(self, path: Path, *, beam: int = 0, share: float = 1) -> "Split":
        """A file that is yet to be made from a `share` of it, with lists of `beam` or with none."""
        lists, targets = math.ceil(share * self.lists), round(share * self.reference_tokens)
        new_tokens = round(_NEW_SHARE_OF_A_HYPOTHESIS * beam * targets)
        sizes = (lists, lists * beam, beam, True, round(share * self.source_tokens))
        return Split(self.name, MadeFile(path, beam > 0), *sizes, targets, new_tokens)


@dataclass(frozen=True)
class SideFiles:
    """Files that stand in for DATA's own. In their names, `{split}` stands for the split."""

    target_scores: StrPath | None = None
    documents: StrPath | None = None
    glossary: StrPath | None = None  # It may be one for all splits.

    def of(self, split: str) -> dict[str, Path]:
        """Return those that are given, by the ending that the split's own file would have."""
        given = {"scores": self.target_scores, "docs": self.documents, "terms": self.glossary}
        return {key: Path(str(path).replace(SPLIT, split)) for key, path in given.items() if path}


@dataclass(frozen=True)
class Data:
    """The folder DATA, and how its splits are read."""

    folder: Path
    reading: ReadingOptions
    side_files: SideFiles

    def __post_init__(self) -> None:
        if not self.folder.is_dir():
            remedy = "Give the folder that holds valid.nbest, valid.src or valid/"
            raise InputError("no such folder", remedy, path=self.folder)
        given = self.side_files
        self.check_patterns([str(path) for path in (given.target_scores, given.documents) if path])
        if given.target_scores and self._has("train"):
            remedy = "Call the files SPLIT.scores, or in a pool SPLIT/human.tsv"
            raise InputError(
                "training reads target scores only from DATA", remedy, path=self.folder
            )

    def check_patterns(self, patterns: list[str]) -> None:
        """A file that belongs to lists has to be named for each split."""
        if self._has("test") and (fixed := [path for path in patterns if SPLIT not in path]):
            remedy = f"Write {SPLIT} in its name where valid and test stand"
            raise InputError("fits one split, and there are two", remedy, path=fixed[0])

    @property
    def is_text(self) -> bool:
        """Whether it is only parallel text, so that `fit` has to make the lists."""
        return not any(map(self._has_lists, NAMES))

    @property
    def has_scores(self) -> bool:
        """Whether people's scores are at hand, or at least no references."""
        if self.side_files.target_scores or find_file(self.folder / "valid" / "human.tsv"):
            return True
        has_references = any(self.folder.glob("valid.ref*"))
        return bool(find_file(self.folder / "valid.scores")) and not has_references

    def split(self, name: str, metric: Metric, space: Workspace) -> Split | None:
        """The files are read through, so that a fault in them shows before anything is trained."""
        if not (name == "valid" or self._has(name)):
            return None
        is_text = not self._has_lists(name) if name == "train" else self.is_text
        if self.is_text:
            for ending in ("src", "ref0" if find_file(self.folder / f"{name}.ref0") else "ref"):
                content = f"parallel text, since there is no {name}.nbest"
                require_file(self.folder / f"{name}.{ending}", content)
        files = NBestSplit(
            str(self.folder),
            name,
            self.reading,
            needs_references=metric.needs_references,
            uses_scores=metric.is_given,
            reads_hypotheses=not is_text,
            elsewhere={} if name == "train" else self.side_files.of(name),
        )
        return open_split(name, files, space, name)

    def tables(self, splits: Sequence[Split]) -> list[FeatureSpec]:
        """A pool's further tables of scores, as features."""
        specs, valid = [], splits[0].files
        if not (isinstance(valid, NBestSplit) and valid.systems):
            return []
        for path in sorted((self.folder / "valid").glob("[!.]*.tsv")):
            is_target = path.name == "human.tsv" or path.samefile(valid.scores or self.folder)
            if is_target or not is_table(path):
                continue
            for split in splits:
                require_file(self.folder / split.name / path.name, f"the scores that {path} has")
            name = re.sub(r"[^\w.+-]", "_", path.stem)
            specs.append(FeatureSpec("column", str(self.folder / SPLIT / path.name), name=name))
        return specs

    def _has_lists(self, name: str) -> bool:
        return bool(find_lists(self.folder / name) or find_systems(self.folder / name))

    def _has(self, name: str) -> bool:
        texts = (self.folder / f"{name}.{ending}" for ending in ("src", "ref", "ref0"))
        return self._has_lists(name) or any(map(find_file, texts))


def open_split(name: str, files: NBestSplit, space: Workspace, remembered_as: str) -> Split:
    """Return the split that these files hold, with its size."""
    settings = [files.settings, not files.reads_hypotheses, files.needs_references]
    counts = space.remember(remembered_as, files.paths, settings, lambda: _count(files))
    return Split(name, files, **counts)


def _count(files: NBestSplit) -> dict[str, int]:
    sizes, sources, references, hypotheses, has_sources = [], 0, 0, 0, True
    for nbest in files.with_scores(files.lists):
        if files.needs_references and not nbest.references:
            if not nbest.hypotheses:
                continue
            raise InputError(f"list {nbest.id} has no reference", "Give it one", path=files.nbest)
        texts = sorted(text.encode() for text in nbest.texts)
        sizes.append(len(texts))
        has_sources &= nbest.source is not None or not texts
        sources += len((nbest.source or "").encode())
        references += len("".join(nbest.references[:1]).encode())
        shared = sum(len(commonprefix(pair)) for pair in zip(texts, texts[1:], strict=False))
        hypotheses += sum(map(len, texts)) - shared
    return {
        "lists": sum(size > 0 for size in sizes),
        "hypotheses": sum(sizes),
        "largest_list": max(sizes),
        "has_sources": has_sources,
        "source_tokens": sources // _BYTES_OF_A_TOKEN,
        "reference_tokens": references // _BYTES_OF_A_TOKEN,
        "hypothesis_tokens": hypotheses // _BYTES_OF_A_TOKEN,
    }
