"""The files of one split of a DATA folder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, islice, takewhile
from pathlib import Path

from tqdm import tqdm

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nbest.reading import NBestFile
from fairseq_ext.rerank.metrics.from_file import with_target_scores
from fairseq_ext.training.split_files import file_key, find_file, require_file

CHUNK_LISTS = 250


@dataclass(frozen=True)
class ReadingOptions:
    format: str | None = None
    beam: int | None = None
    remove_bpe: str | None = None
    unescape: bool = False


class NBestSplit:
    """SPLIT.nbest, SPLIT.src, and SPLIT.ref (or .ref0, .ref1, ...) or SPLIT.scores."""

    def __init__(
        self,
        folder: str,
        split: str,
        options: ReadingOptions,
        *,
        needs_references: bool,
        needs_labels: bool = True,
        adds_reference: bool = False,
        reads_hypotheses: bool = True,
    ) -> None:
        if not Path(folder).is_dir():
            raise InputError(
                "no such folder",
                "Give the folder that holds SPLIT.nbest, SPLIT.src and SPLIT.ref",
                path=folder,
            )
        self.stem, self.options = Path(folder) / split, options
        self.adds_reference, self.reads_hypotheses = adds_reference, reads_hypotheses
        needs_references |= not reads_hypotheses
        self.source = self._find("src")
        self.references = self._find_references() if needs_references or adds_reference else []
        if not reads_hypotheses and self.source and self.references:
            # Parallel text will do. Its references stand in for lists that no one reads.
            self.nbest, self.options = self.references[0], ReadingOptions("plain", beam=1)
        else:
            self.nbest = self._require("nbest", "the n-best lists")
        self.scores = None if needs_references else self._find("scores")
        self.needs_labels, self.needs_references = needs_labels, needs_references
        if needs_labels and not needs_references:
            self._require("scores", "a score a hypothesis")

    @property
    def has_labels(self) -> bool:
        if not self.needs_references:
            return bool(self.scores)
        return bool(self.references or next(n for n in self.lists if n.hypotheses).references)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.nbest, self.source, self.scores, *self.references) if path]

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal only for files with equal content, read in the same way."""
        files = (self.nbest, self.source, self.scores, *self.references)
        return (self.options, *(file and file_key(file) for file in files))

    def chunks(self, activity: str, *, needs_source: bool = False) -> Iterator[list[NBestList]]:
        """The lists that have hypotheses, a few at a time, under a progress bar."""
        lists = iter(tqdm(self.lists, desc=f"{activity} {self.stem.name}", unit=" lists"))
        if self.scores:
            lists = with_target_scores(lists, self.scores)
        filled = (nbest for nbest in lists if nbest.hypotheses)
        while chunk := list(islice(filled, CHUNK_LISTS)):
            if needs_source and any(nbest.source is None for nbest in chunk):
                self._require("src", "the source sentences")
            yield chunk

    def as_read_by_the_model(self, nbest: NBestList) -> NBestList:
        """With the first reference after the hypotheses, or in their place, if the loss has it."""
        if not self.adds_reference:
            return nbest
        if not nbest.references:
            raise InputError(f"list {nbest.id} has no reference", "Give it one", path=self.nbest)
        hypotheses = nbest.hypotheses if self.reads_hypotheses else []
        return replace(nbest, hypotheses=[*hypotheses, Hypothesis(nbest.references[0])])

    @cached_property
    def lists(self) -> NBestFile:
        lists = NBestFile(self.nbest, self.source, self.references, **vars(self.options))
        first = next((nbest for nbest in lists if nbest.hypotheses), None)
        if first is None:
            raise InputError("holds no hypotheses", "Check that decoding worked", path=self.nbest)
        # Some formats carry their own references.
        wants_references = self.adds_reference or (self.needs_labels and not self.scores)
        if wants_references and not first.references:
            self._require("ref", "the references")
        return lists

    def _find_references(self) -> list[Path]:
        numbers = count(0 if self._find("ref0") else 1)
        numbered = takewhile(bool, (self._find(f"ref{number}") for number in numbers))
        return [path for path in (self._find("ref"), *numbered) if path]

    def _find(self, extension: str) -> Path | None:
        return find_file(Path(f"{self.stem}.{extension}"))

    def _require(self, extension: str, content: str) -> Path:
        return require_file(Path(f"{self.stem}.{extension}"), content)
