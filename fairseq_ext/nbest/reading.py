"""From files to checked lists in source order."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from os import PathLike

from fairseq_ext.errors import InputError, check_known
from fairseq_ext.files import StrPath, needing_room
from fairseq_ext.nbest.alignment import NO_LIST, Ids
from fairseq_ext.nbest.formats import FORMATS, READERS, detect
from fairseq_ext.nbest.formats.base import MAX_HYPOTHESES, Lines, Located
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nbest.spool import SentenceFile, Spool
from fairseq_ext.nbest.text import MAX_SENTENCE_CHARACTERS

logger = logging.getLogger(__name__)


def read_lists(
    nbest: StrPath | Sequence[StrPath],
    source: StrPath | None = None,
    references: StrPath | Sequence[StrPath] = (),
    *,
    format: str | None = None,
    beam: int | None = None,
    remove_bpe: str | None = None,
    unescape: bool = False,
) -> Iterator[NBestList]:
    """The lists of an n-best file, one for each source line and in that order.

    `nbest` is a file in any of `FORMATS`, or a sequence of files with one system's output each.
    `beam` is the list size of a format without ids. `remove_bpe` takes fairseq's values, and
    `unescape` undoes Moses escapes; neither touches the source and reference files.

    Everything is checked before this returns, and little is kept in memory. A source that the
    decoder skipped gets a list with no hypotheses, and a warning is logged.
    """
    return iter(NBestFile(nbest, source, references, format, beam, remove_bpe, unescape))


class NBestFile:
    """What `read_lists` iterates over. It has a length and a format, and can be read again.

    With `allow_gaps`, skipped ids need no source file: the lists that exist are all there is.
    """

    @needing_room()
    def __init__(
        self,
        nbest: StrPath | Sequence[StrPath],
        source: StrPath | None = None,
        references: StrPath | Sequence[StrPath] = (),
        format: str | None = None,
        beam: int | None = None,
        remove_bpe: str | None = None,
        unescape: bool = False,
        allow_gaps: bool = False,
    ) -> None:
        _check_arguments([*_paths(nbest), source, *_paths(references)], format, beam)
        self._source = None if source is None else SentenceFile(source)
        self._references = [SentenceFile(path) for path in _paths(references)]
        self._remove_bpe, self._unescape = remove_bpe, unescape
        self._lists = Spool()
        aligned = [file for file in (self._source, *self._references) if file is not None]
        expected = max((file.filled for file in aligned), default=0)

        if isinstance(nbest, str | PathLike):
            lines = Lines(nbest, beam=beam, expected=expected)
            self.name, self.format = lines.name, format or detect(lines.sample)
            reader = READERS[self.format]
            first_id = reader.first_id
            try:
                ids = self._store(reader.read(lines))
            except InputError as error:
                raise lines.locate(error) from None
        else:
            systems = [SentenceFile(path) for path in nbest]
            self.name, self.format, first_id = systems[0].name, "systems", 0
            ids = self._store(_combine_systems(systems, expected))
        self._positions, self._first_id = ids.arrange(
            aligned, first_id=first_id, allow_gaps=allow_gaps
        )
        self.missing_ids = ids.missing
        self._warn_of_empty_lists()

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def is_in_source_order(self) -> bool:
        positions = self._positions[self._positions != NO_LIST]
        return bool((positions[1:] > positions[:-1]).all())

    def __iter__(self) -> Iterator[NBestList]:
        # Ids become line numbers from 0, except in our own format, where they are the user's.
        shift = 0 if self.format == "jsonl" else self._first_id
        for index, position in enumerate(self._positions):
            if position == NO_LIST:
                nbest = NBestList(index + self._first_id - shift, [])
            else:
                list_id, rows, source, references = self._lists[position]
                list_id = list_id - shift if shift else list_id
                nbest = NBestList(list_id, [Hypothesis(*row) for row in rows], source, references)
            if self._source is not None:
                nbest.source = self._source[index]
            if self._references:
                nbest.references = [file[index] for file in self._references]
            yield nbest

    def _store(self, lists: Iterator[Located]) -> Ids:
        ids = Ids(self.name)
        self._empty = 0
        marked: dict[str | None, int] = {}
        for line, nbest in lists:
            ids.add(nbest.id, line)
            if max(map(len, nbest.texts), default=0) > MAX_SENTENCE_CHARACTERS:
                raise InputError(
                    f"a hypothesis is longer than the limit of {MAX_SENTENCE_CHARACTERS:,} "
                    "characters",
                    "Split the text into sentences",
                    line=line,
                )
            if self._remove_bpe or self._unescape:
                self._clean(nbest)
            marked.setdefault(subword_scheme("\n".join(nbest.texts)), line)
            self._empty += not nbest.hypotheses
            rows = [(h.text, h.score, h.features) for h in nbest.hypotheses]
            self._lists.append((nbest.id, rows, nbest.source, nbest.references))
        if not len(self._lists):
            raise InputError("holds no hypotheses", "Check that decoding worked", path=self.name)
        for scheme, line in marked.items():
            if scheme and self._remove_bpe != "none":
                logger.warning(
                    f"{self.name}:{line}: subword marks are left in the hypotheses, which "
                    f"distorts metrics and models. Remove them with --remove-bpe {scheme}."
                )
        return ids

    def _clean(self, nbest: NBestList) -> None:
        def clean(texts: list[str]) -> list[str]:
            # Joining the pieces of text that is already whole would only remove its spaces.
            is_whole = self._remove_bpe == "sentencepiece" and not any("▁" in t for t in texts)
            if self._remove_bpe and not is_whole:
                texts = [join_subwords(text, self._remove_bpe) for text in texts]
            return [unescape_moses(text) for text in texts] if self._unescape else texts

        for hypothesis, text in zip(nbest.hypotheses, clean(nbest.texts), strict=True):
            hypothesis.text = text
        nbest.references = clean(nbest.references)
        if nbest.source is not None:
            [nbest.source] = clean([nbest.source])

    def _warn_of_empty_lists(self) -> None:
        missing = (self._positions == NO_LIST).nonzero()[0]
        if count := len(missing) + self._empty:
            where = f" (ids are missing, first for line {missing[0] + 1})" if len(missing) else ""
            logger.warning(
                f"{self.name}: no hypotheses for {count:,} of {len(self):,} sources{where}. "
                "Their translations are empty, so that the others stay aligned."
            )


def _paths(paths: StrPath | Sequence[StrPath]) -> Sequence[StrPath]:
    return [paths] if isinstance(paths, str | PathLike) else paths


def _check_arguments(paths: list[StrPath | None], format: str | None, beam: int | None) -> None:
    if paths.count("-") > 1:
        raise InputError("stdin (-) is given for more than one input", "Use files for the others")
    if format is not None:
        check_known("format", format, FORMATS)
    if beam is not None and not 1 <= beam <= MAX_HYPOTHESES:
        raise InputError(f"--beam is {beam}", f"Give a list size from 1 to {MAX_HYPOTHESES:,}")


def _combine_systems(systems: list[SentenceFile], expected: int) -> Iterator[Located]:
    longest = max(systems, key=lambda system: system.filled)
    count = max(longest.filled, min(expected, *map(len, systems)))
    for system in systems:
        if not system.fits(count):
            raise InputError(
                f"has {len(system):,} lines, but {longest.name} has {count:,}",
                "Give each system one line for each source",
                path=system.name,
            )
    for index in range(count):
        # A column for each system lets tuning learn how far to trust it.
        hypotheses = [
            Hypothesis(system[index], features={f"system{number}": 1.0})
            for number, system in enumerate(systems, 1)
        ]
        yield index + 1, NBestList(index, hypotheses)


_ESCAPES = {
    "&amp;": "&",
    "&#124;": "|",
    "&lt;": "<",
    "&gt;": ">",
    "&apos;": "'",
    "&quot;": '"',
    "&#91;": "[",
    "&#93;": "]",
}
_ESCAPE = re.compile("|".join(_ESCAPES))
_WORD_START_MARKS = {"sentencepiece": "▁", "wordpiece": "_", "letter": "|", "_EOW": "_EOW"}
_CONTINUATION_MARKS = {"subword_nmt": "@@ ", "@@": "@@ "}


def unescape_moses(text: str) -> str:
    return _ESCAPE.sub(lambda match: _ESCAPES[match[0]], text)


def join_subwords(text: str, scheme: str) -> str:
    """`scheme` is a value of fairseq's `--remove-bpe`: a name, or the continuation mark itself."""
    if scheme == "none":
        return text
    if mark := _WORD_START_MARKS.get(scheme):
        return text.replace(" ", "").replace(mark, " ").strip()
    return f"{text} ".replace(_CONTINUATION_MARKS.get(scheme, scheme), "").rstrip()


def subword_scheme(text: str) -> str | None:
    """The scheme whose marks are in the text."""
    if "▁" in text:
        return "sentencepiece"
    return "subword_nmt" if "@@ " in text else None


class Shard:
    """Consecutive lists, so that `cat` joins the outputs of shards in source order."""

    def __init__(self, whole: NBestFile, start: int, stop: int) -> None:
        self.whole, self.start, self.stop = whole, start, stop

    def __iter__(self) -> Iterator[NBestList]:
        return islice(self.whole, self.start, self.stop)

    def __len__(self) -> int:
        return self.stop - self.start
