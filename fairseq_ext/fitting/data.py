"""The splits of DATA: their files, and how much work they are."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.steps import Workspace
from fairseq_ext.lists.numbers import is_table
from fairseq_ext.training.reranking.split import NBestSplit, ReadingOptions, find_systems
from fairseq_ext.training.split_files import find_file, require_file
from fairseq_ext.tuning.checks import find_faults
from fairseq_ext.tuning.metrics.base import Metric

logger = logging.getLogger(__name__)

SPLIT = "{split}"
_BYTES_OF_A_TOKEN = 4


@dataclass(frozen=True)
class Split:
    """Tokens are estimates. A prefix that hypotheses share is counted once."""

    name: str
    files: NBestSplit
    lists: int
    hypotheses: int
    largest_list: int
    has_sources: bool
    source_tokens: int
    reference_tokens: int
    hypothesis_tokens: int

    @property
    def has_lists(self) -> bool:
        """Otherwise it is parallel text."""
        return self.files.reads_hypotheses


@dataclass(frozen=True)
class Data:
    """`target_scores` and `documents` hold `{split}`, and stand in for the folder's own files."""

    folder: Path
    reading: ReadingOptions
    target_scores: str | None = None
    documents: str | None = None

    def __post_init__(self) -> None:
        if not self.folder.is_dir():
            raise InputError(
                "no such folder",
                "Give the folder that holds valid.nbest or valid/",
                path=self.folder,
            )
        for pattern in filter(None, (self.target_scores, self.documents)):
            if SPLIT not in pattern and self._has("test"):
                remedy = f"Write {SPLIT} in its name where valid and test stand"
                raise InputError("fits one split, and there are two", remedy, path=pattern)
        if self.target_scores and self._has("train"):
            remedy = "Call the files SPLIT.scores, or in a pool SPLIT/human.tsv"
            raise InputError(
                "training reads target scores only from DATA", remedy, path=self.folder
            )

    @property
    def has_scores(self) -> bool:
        """Whether people's scores are at hand, or at least no references."""
        if self.target_scores or find_file(self.folder / "valid" / "human.tsv"):
            return True
        return bool(find_file(self.folder / "valid.scores")) and not any(
            self.folder.glob("valid.ref*")
        )

    def split(self, name: str, metric: Metric, space: Workspace) -> Split | None:
        """The files are read through, so that a fault in them shows before anything is trained."""
        if not (name == "valid" or self._has(name)):
            return None
        is_text = name == "train" and not self._has_lists(name)  # Any other split needs lists.
        given = {"scores": self.target_scores, "docs": self.documents} if name != "train" else {}
        files = NBestSplit(
            str(self.folder),
            name,
            self.reading,
            needs_references=metric.needs_references,
            uses_scores=metric.is_given,
            reads_hypotheses=not is_text,
            elsewhere={key: Path(path.replace(SPLIT, name)) for key, path in given.items() if path},
        )
        settings = [files.settings, is_text, files.needs_references]
        return Split(
            name, files, **space.remember(name, files.paths, settings, lambda: _count(files))
        )

    def tables(self, splits: Sequence[Split]) -> list[FeatureSpec]:
        """A pool's further tables of scores, as features."""
        specs = []
        for path in (
            sorted((self.folder / "valid").glob("[!.]*.tsv")) if splits[0].files.systems else ()
        ):
            is_target = path.name == "human.tsv" or path.samefile(
                splits[0].files.scores or self.folder
            )
            if is_target or not is_table(path):
                continue
            for split in splits:
                require_file(
                    self.folder / split.name / path.name, f"the scores that {path} has for valid"
                )
            name = re.sub(r"[^\w.+-]", "_", path.stem)
            specs.append(FeatureSpec("column", str(self.folder / SPLIT / path.name), name=name))
        return specs

    def _has_lists(self, name: str) -> bool:
        return bool(find_file(self.folder / f"{name}.nbest") or find_systems(self.folder / name))

    def _has(self, name: str) -> bool:
        texts = (self.folder / f"{name}.{ending}" for ending in ("src", "ref", "ref0"))
        return self._has_lists(name) or any(map(find_file, texts))


def warn_of_faults(
    split: Split, metrics: list[str], tokenize: str | None, space: Workspace
) -> None:
    """In every run, also one that reuses all its steps."""
    files, settings = split.files, [split.files.settings, metrics, tokenize]
    name, find = f"{split.name}.faults", lambda: find_faults(files.lists, metrics, tokenize)
    for fault in space.remember(name, files.paths, settings, find):
        logger.warning(f"{split.name}: {fault}")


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
