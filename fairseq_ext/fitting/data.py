"""The splits of DATA: their files, and how much work they are."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from os.path import commonprefix
from pathlib import Path
from typing import Protocol

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import StrPath
from fairseq_ext.fitting.past_splits import (
    copy_as_lists,
    files_beside_lines,
    files_by_split,
    read_splits,
)
from fairseq_ext.fitting.steps import Workspace
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.language_choice import ANY_LANGUAGES, filled
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.nbest import CONTEXT, Hypothesis, NBestList, with_filled_references
from fairseq_ext.lists.past import PastTranslations
from fairseq_ext.lists.past.reading import files_in
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.score_files import is_table
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.training.reranking.split import NBestSplit, find_lists, find_systems
from fairseq_ext.training.split_files import find_file, require_file
from fairseq_ext.tuning.metrics.base import Metric

SPLIT = "{split}"
BYTES_OF_A_TOKEN = 4
_NEW_SHARE_OF_A_HYPOTHESIS = 0.5  # The rest is a prefix that it shares with another.
NAMES = ("valid", "test", "train")
AS_IT_IS = ReadingOptions(remove_bpe="none")  # For our copies, whose texts need no cleaning.
_WHAT_DATA_IS = (
    "Give PO, XLIFF, TMX, TSV or CSV files, or a folder of them, or one that holds train.src and "
    "train.ref, valid.nbest or valid/"
)


class Files(Protocol):
    """Where a split's lists come from. Beside what `paths` hold, only `settings` decide them."""

    @property
    def stem(self) -> Path: ...

    @property
    def paths(self) -> list[Path]: ...

    @property
    def settings(self) -> object: ...

    @property
    def reads_hypotheses(self) -> bool: ...

    @property
    def lists(self) -> Lists: ...

    def with_scores(self, lists: Iterable[NBestList]) -> Iterable[NBestList]: ...


@dataclass(frozen=True)
class MadeFile:
    """A split's JSON lines that a step makes, with their sources and references."""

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
    files: Files
    lists: int
    hypotheses: int
    largest_list: int
    has_sources: bool
    source_tokens: int
    reference_tokens: int
    hypothesis_tokens: int
    notes: tuple[str, ...] = ()  # What a verdict on it must tell.
    origins: PastTranslations | None = field(default=None, compare=False, repr=False)  # Of a copy.

    @property
    def has_lists(self) -> bool:
        """Whether it has n-best lists, and is not only parallel text."""
        return self.files.reads_hypotheses

    def pairs(self) -> list[NBestList]:
        """The lists that have a source and a reference, with the reference as their hypothesis."""
        lists = filter(None, map(with_filled_references, self.files.lists))
        usable = (nbest for nbest in lists if nbest.references and (nbest.source or "").strip())
        return [
            NBestList(
                index,
                [Hypothesis(nbest.references[0])],
                nbest.source,
                nbest.references,
                extra={CONTEXT: nbest.extra[CONTEXT]} if CONTEXT in nbest.extra else {},
            )
            for index, nbest in enumerate(usable)
        ]

    def made(self, path: Path, *, beam: int = 0, share: float = 1) -> "Split":
        """Return a split that a step will make from a `share` of this one, with lists of `beam`."""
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
    """DATA, and how its splits are read. It is one folder of splits, or past translations."""

    paths: Sequence[Path]
    reading: ReadingOptions
    side_files: SideFiles
    wanted_languages: LanguagePair = ANY_LANGUAGES

    def __post_init__(self) -> None:
        if not self.paths:
            raise InputError("there is no DATA", _WHAT_DATA_IS)
        if missing := [path for path in self.paths if not path.exists()]:
            raise InputError("no such folder or file", _WHAT_DATA_IS, path=missing[0])
        if not (self._has("valid") or self._has("train")):
            raise InputError("has no split to train or tune on", _WHAT_DATA_IS, path=self.paths[0])
        given = self.side_files
        by_line = [str(path) for path in (given.target_scores, given.documents) if path]
        if by_line and self.has_drawn_validation:
            cause = "belongs to the lines of a validation split, and there is none"
            raise InputError(cause, "Put one in DATA, or leave this file out", path=by_line[0])
        self.check_patterns(by_line)
        if given.target_scores and self._has("train"):
            remedy = "Call the files SPLIT.scores, or in a pool SPLIT/human.tsv"
            raise InputError(
                "training reads target scores only from DATA", remedy, path=self.folder
            )

    @property
    def folder(self) -> Path:
        return self.paths[0] if self.paths[0].is_dir() else self.paths[0].parent

    @property
    def languages(self) -> LanguagePair:
        """The languages that the user or the files name. They are never guessed from the text."""
        named = (past.languages for past in self._past.values())
        return reduce(filled, named, self.wanted_languages)

    @property
    def has_drawn_validation(self) -> bool:
        """Whether `valid` is drawn from the training pairs, once they have been screened."""
        return self.is_text and not self._has("valid")

    def check_patterns(self, patterns: list[str]) -> None:
        """Refuse a feature's file whose name does not say which split it belongs to."""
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
        if self.side_files.target_scores:
            return True
        if not self._has_lines("valid"):
            return False
        if find_file(self.folder / "valid" / "human.tsv"):
            return True
        has_references = any(self.folder.glob("valid.ref*"))
        return bool(find_file(self.folder / "valid.scores")) and not has_references

    def split(self, name: str, metric: Metric, space: Workspace) -> Split | None:
        """The files are read through, so that a fault in them shows before anything is trained.

        None for a split that DATA lacks. That is `valid` only if it is yet to be drawn.
        """
        if not self._has(name) and (name != "valid" or self.has_drawn_validation):
            return None
        is_text = not self._has_lists(name) if name == "train" else self.is_text
        if is_text and (past := self._past.get(name)):
            files = self.files(name, copy_as_lists(name, past, space), AS_IT_IS, metric, False)
            return replace(open_split(name, files, space, name), origins=past)
        if self.is_text:
            for ending in ("src", "ref0" if find_file(self.folder / f"{name}.ref0") else "ref"):
                content = f"parallel text, since there is no {name}.nbest"
                require_file(self.folder / f"{name}.{ending}", content)
        files = self.files(name, self.folder, self.reading, metric, not is_text)
        return open_split(name, files, space, name)

    def files(
        self, name: str, folder: Path, reading: ReadingOptions, metric: Metric, has_lists: bool
    ) -> NBestSplit:
        """Return a split's files in DATA or in a copy of it, with the side files."""
        return NBestSplit(
            str(folder),
            name,
            reading,
            needs_references=metric.needs_references,
            uses_scores=metric.is_given,
            reads_hypotheses=has_lists,
            elsewhere={} if name == "train" else self.side_files.of(name),
            languages=self.languages,
            warns=folder == self.folder or not has_lists,  # The user's lists have warned already.
        )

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

    @cached_property
    def _past(self) -> dict[str, PastTranslations]:
        return read_splits(self._past_files, self.wanted_languages)

    @cached_property
    def _past_files(self) -> dict[str, list[Path]]:
        if any(map(self._has_lines, NAMES)):
            lacking = (name for name in NAMES if not self._has_lines(name))
            found = {name: files_beside_lines(self.folder, name) for name in lacking}
            return {name: files for name, files in found.items() if files}
        if self._is_one_folder and not files_in(self.folder):
            return {}
        return files_by_split(self.paths)

    @property
    def _is_one_folder(self) -> bool:
        return len(self.paths) == 1 and self.paths[0].is_dir()

    def _has_lists(self, name: str) -> bool:
        stem = self.folder / name
        return self._is_one_folder and bool(find_lists(stem) or find_systems(stem))

    def _has_lines(self, name: str) -> bool:
        """Whether the split is lists or plain lines, and no past translations."""
        texts = (self.folder / f"{name}.{ending}" for ending in ("src", "ref", "ref0"))
        return self._is_one_folder and (self._has_lists(name) or any(map(find_file, texts)))

    def _has(self, name: str) -> bool:
        return self._has_lines(name) or name in self._past_files


def find_glossary(folder: Path) -> str | None:
    """Return the --glossary that would read a pool's own files of terms, if it has any."""
    found = sorted(path for path in (folder / "valid").glob("terms.*") if path.is_file())
    return str(folder / SPLIT / found[0].name) if found else None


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
        "source_tokens": sources // BYTES_OF_A_TOKEN,
        "reference_tokens": references // BYTES_OF_A_TOKEN,
        "hypothesis_tokens": hypotheses // BYTES_OF_A_TOKEN,
    }
