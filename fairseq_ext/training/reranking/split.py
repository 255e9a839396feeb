"""The files of one split of a DATA folder."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count, islice, takewhile
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.language_choice import ANY_LANGUAGES
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import read_lines
from fairseq_ext.lists.nbest import Hypothesis, NBestList, with_filled_references
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.training.progress import progress_bar
from fairseq_ext.training.split_files import file_key, find_file, require_file
from fairseq_ext.tuning.metrics.from_file import TARGET_COLUMN, with_target_scores

CHUNK_LISTS = 250
_POOL_FILES = {
    "src": "source.txt",
    "ref": "reference.txt",
    "scores": "human.tsv",
    "docs": "documents.tsv",
}


class NBestSplit:
    """SPLIT.nbest, SPLIT.src, and SPLIT.ref (or .ref0, .ref1, ...) or SPLIT.scores; or a pool.

    A pool is the folder SPLIT, with a file for each system in systems/, and `_POOL_FILES`.
    """

    def __init__(
        self,
        folder: str,
        split: str,
        options: ReadingOptions,
        *,
        needs_references: bool,
        uses_scores: bool = False,
        needs_labels: bool = True,
        adds_reference: bool = False,
        reads_hypotheses: bool = True,
        elsewhere: Mapping[str, Path] | None = None,
        languages: LanguagePair = ANY_LANGUAGES,
        warns: bool = True,
    ) -> None:
        """Find a split's files. `elsewhere` has those outside the folder, by their extension.

        `languages` choose the terms of a glossary that has several. `warns` is as in `NBestFile`.
        """
        if not Path(folder).is_dir():
            raise InputError(
                "no such folder",
                "Give the folder that holds SPLIT.nbest, SPLIT.src and SPLIT.ref",
                path=folder,
            )
        self.stem, self.options, self._elsewhere = Path(folder) / split, options, elsewhere or {}
        self._languages, self._warns = languages, warns
        self.flags = options.flags  # With these, `fairseq-train` reads the folder in the same way.
        self.adds_reference, self.reads_hypotheses = adds_reference, reads_hypotheses
        self.needs_references = needs_references or not reads_hypotheses
        self.needs_labels, self.uses_scores = needs_labels, uses_scores and reads_hypotheses
        self.systems = find_systems(self.stem)
        self.source, self.documents = self._find("src"), self._find("docs")
        self.references = self._find_references()
        self._glossaries = (
            [self._require("terms", "the glossary")] if "terms" in self._elsewhere else []
        )
        if not reads_hypotheses and self.source and self.references:
            # Parallel text will do. Its references stand in for lists that no one reads.
            self.nbest, self.systems = self.references[0], []
            self.options = ReadingOptions("plain", beam=1, text_key=options.text_key)
        elif self.systems:
            self.nbest = self.systems[0].parent
        else:
            self.nbest = find_lists(self.stem) or self._require("nbest", "the n-best lists")
        self.scores = self._find("scores") if self.uses_scores else None
        if self.uses_scores and needs_labels:
            self._require("scores", "the target scores")

    @property
    def has_labels(self) -> bool:
        if not self.needs_references:
            return bool(self.scores) or not self.uses_scores
        return bool(self.references or next(n for n in self.lists if n.hypotheses).references)

    @property
    def paths(self) -> list[Path]:
        return [path for path in self._files if path]

    @property
    def _files(self) -> list[Path | None]:
        lists = self.systems or [self.nbest]
        return [
            *lists,
            self.source,
            self.scores,
            self.documents,
            *self.references,
            *self._glossaries,
        ]

    @property
    def settings(self) -> list[object]:
        """What decides the lists besides the contents of `paths`."""
        roles = [bool(file) for file in self._files]
        languages = [vars(self._languages) for _ in self._glossaries]
        return [vars(self.options), [path.name for path in self.systems], roles, *languages]

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal only for files with equal content, read in the same way."""
        return (*self.settings, self._learns_from_references, *map(file_key, self.paths))

    def with_scores(self, lists: Iterable[NBestList]) -> Iterable[NBestList]:
        return with_target_scores(lists, self.scores) if self.scores else lists

    def chunks(self, activity: str, *, needs_source: bool = False) -> Iterator[list[NBestList]]:
        """The lists that have something to teach, a few at a time, under a progress bar."""
        lists = progress_bar(
            self.with_scores(self.lists), f"{activity} {self.stem.name}", "lists", len(self.lists)
        )
        filled = (
            nbest
            for nbest in (map(only_scored, lists) if self.scores else lists)
            if nbest.hypotheses
        )
        if self._learns_from_references:
            filled = (nbest for nbest in map(with_filled_references, filled) if nbest)
        is_empty = True
        while chunk := list(islice(filled, CHUNK_LISTS)):
            if needs_source and any(nbest.source is None for nbest in chunk):
                self._require("src", "the source sentences")
            is_empty = False
            yield chunk
        if is_empty:
            raise InputError("every reference is blank", "Check the references", path=self.nbest)

    @property
    def _learns_from_references(self) -> bool:
        return self.adds_reference or self.needs_references

    def as_read_by_the_model(self, nbest: NBestList) -> NBestList:
        """Put the first reference after the hypotheses or in their place, if the loss reads it."""
        if not self.adds_reference:
            return nbest
        if not nbest.references:
            raise InputError(f"list {nbest.id} has no reference", "Give it one", path=self.nbest)
        hypotheses = nbest.hypotheses if self.reads_hypotheses else []
        return replace(nbest, hypotheses=[*hypotheses, Hypothesis(nbest.references[0])])

    @cached_property
    def lists(self) -> NBestFile:
        files = (self.systems or self.nbest, self.source, self.references)
        glossary = next((Glossary.of(path, self._languages) for path in self._glossaries), None)
        lists = NBestFile(
            *files, self.options, documents=self.documents, glossary=glossary, warns=self._warns
        )
        first = next((nbest for nbest in lists if nbest.hypotheses), None)
        if first is None:
            raise InputError("holds no hypotheses", "Check that decoding worked", path=self.nbest)
        # Some formats carry their own references.
        wants_references = self.adds_reference or (self.needs_labels and self.needs_references)
        if wants_references and not first.references:
            self._require("ref", "the references")
        return lists

    def _find_references(self) -> list[Path]:
        numbers = count(0 if self._find("ref0") else 1)
        numbered = takewhile(bool, (self._find(f"ref{number}") for number in numbers))
        return [path for path in (self._find("ref"), *numbered) if path]

    def _path(self, extension: str) -> Path:
        if extension in self._elsewhere:
            return self._elsewhere[extension]
        if not self.systems:
            return Path(f"{self.stem}.{extension}")
        kind = extension.rstrip("0123456789")
        return self.stem / _POOL_FILES[kind].replace(".", f"{extension.removeprefix(kind)}.")

    def _find(self, extension: str) -> Path | None:
        if extension in self._elsewhere:
            return self._require(extension, "what was asked for")
        return find_file(self._path(extension))

    def _require(self, extension: str, content: str) -> Path:
        return require_file(self._path(extension), content)


def find_lists(stem: Path) -> Path | None:
    """SPLIT.nbest, or else SPLIT.jsonl if it holds lists, as the output of `generate` does."""
    if path := find_file(Path(f"{stem}.nbest")):
        return path
    path = find_file(Path(f"{stem}.jsonl"))
    first = next(filter(str.strip, read_lines(path)), "") if path else ""
    return path if '"hypotheses"' in first else None


def find_systems(folder: Path) -> list[Path]:
    """The files of a pool's systems, without those that an editor or a file manager left."""
    paths = sorted((folder / "systems").glob("[!.]*"))
    return [
        p for p in paths if p.is_file() and not p.name.endswith(("~", "Thumbs.db", "desktop.ini"))
    ]


def only_scored(nbest: NBestList) -> NBestList:
    """Return the list without the hypotheses that have no target score."""
    return replace(nbest, hypotheses=[h for h in nbest.hypotheses if TARGET_COLUMN in h.features])
