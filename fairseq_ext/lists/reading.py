"""From files to checked lists in source order."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from os import PathLike
from unicodedata import normalize

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath, needing_room
from fairseq_ext.lists.alignment import NO_LIST, Ids
from fairseq_ext.lists.answers import keep_answers
from fairseq_ext.lists.cleaning import Cleaner, ReadingOptions
from fairseq_ext.lists.documents import Domains, read_documents
from fairseq_ext.lists.formats import READERS, detect
from fairseq_ext.lists.formats.base import Lines, Located
from fairseq_ext.lists.formats.llm_responses import LLM_RESPONSES, errors_beside
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.leftovers import Leftovers, check_for_tabs
from fairseq_ext.lists.nbest import CUSTOM_ID, OWN_ID, Hypothesis, NBestList
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.lists.sentences import (
    REFERENCE_KEYS,
    SOURCE_KEYS,
    SentenceFile,
    check_same_ids,
    read_sentences,
    read_versions,
)
from fairseq_ext.lists.spool import Spool
from fairseq_ext.lists.systems import (
    Systems,
    combine_systems,
    read_systems,
)
from fairseq_ext.text.subwords import join_plain_marks
from fairseq_ext.text.unicode_forms import Forms

logger = logging.getLogger(__name__)

NO_HYPOTHESES = "no hypotheses for"
_WHY_FAIRSEQ_SKIPS = (
    " fairseq-generate can leave out its last few sentences: "
    "run it again with --required-batch-size-multiple 1."
)


def read_lists(
    nbest: StrPath | Systems,
    source: StrPath | None = None,
    references: StrPath | Sequence[StrPath] = (),
    *,
    format: str | None = None,
    beam: int | None = None,
    remove_bpe: str | None = None,
    unescape: bool = False,
    documents: StrPath | None = None,
    text_key: str | None = None,
    errors: StrPath | None = None,
    glossary: StrPath | None = None,
) -> Iterator[NBestList]:
    """Read the lists of an n-best file, one for each source line and in that order.

    `nbest` is a file in any of `FORMATS`, or files with one system's output each, which a mapping
    may name. `beam` is the list size of a format without ids. Plain subword marks, an LLM's
    thinking and control tokens are removed unless `remove_bpe` is `none`. Its other values are
    fairseq's, and `unescape` undoes Moses escapes; neither touches sources and references.
    `documents` has `domain<tab>document` for each source. `text_key` says where a system's JSON
    lines have their text. `errors` is the file with the failed requests of an LLM's batch.
    With a `glossary`, each list holds the terms that its source calls for.

    Everything is checked before this returns, and little is kept in memory. A source that the
    decoder skipped gets a list with no hypotheses, and a warning is logged.
    """
    options = ReadingOptions(format, beam, remove_bpe, unescape, text_key)
    return ListIterator(
        NBestFile(
            nbest,
            source,
            references,
            options,
            documents=documents,
            errors=errors,
            glossary=glossary,
        )
    )


class NBestFile:
    """The checked lists of an n-best file, which can be counted and read more than once.

    `read_lists` iterates over one. With `allow_gaps`, skipped ids need no source file: the lists
    that exist are all there is. Without `warns`, nothing is said of doubtful hypotheses, as in a
    file that we wrote ourselves. With `keeps_keys`, a list's `extra` gets the id and other keys of
    its source's JSON line.
    """

    @needing_room()
    def __init__(
        self,
        nbest: StrPath | Systems | SentenceFile,
        source: StrPath | None = None,
        references: StrPath | Sequence[StrPath] = (),
        options: ReadingOptions | None = None,
        *,
        documents: StrPath | None = None,
        errors: StrPath | None = None,
        glossary: Glossary | StrPath | None = None,
        allow_gaps: bool = False,
        warns: bool = True,
        keeps_keys: bool = False,
    ) -> None:
        self._keeps_keys = keeps_keys
        options, self._warns = options or ReadingOptions(), warns
        paths = [] if isinstance(nbest, SentenceFile) else _paths(nbest)
        options.check([*paths, source, *_paths(references), documents])
        format, text_key, self.options = options.format, options.text_key, options
        self._source = None if source is None else read_sentences(source, SOURCE_KEYS, text_key)
        self._references = [
            file
            for path in _paths(references)
            for file in read_versions(path, REFERENCE_KEYS, text_key)
        ]
        self._documents = None if documents is None else read_documents(documents)
        texts = [file for file in (self._source, *self._references) if file is not None]
        aligned = texts + ([] if self._documents is None else [self._documents])
        expected = max((file.filled for file in aligned), default=0)

        self._lists, self._has_tabs = Spool(), False
        self._forms: dict[str | None, Forms] = defaultdict(Forms)  # By system.
        self._own_references = Forms()
        if isinstance(nbest, str | PathLike):
            lines = Lines(nbest, beam=options.beam, expected=expected, is_forced=format is not None)
            self.name, self.format = lines.name, format or detect(lines.sample)
            first_id, systems = READERS[self.format].first_id, {}
            if READERS[self.format] is LLM_RESPONSES:
                lines.errors = errors = errors or errors_beside(nbest)
            try:
                ids = self._store(self._read(lines), options)
            except InputError as error:
                raise lines.locate(error) from None
        else:
            if isinstance(nbest, SentenceFile):  # One output, which has been read already.
                systems = {nbest.name: nbest}
            else:
                systems = read_systems(nbest, text_key, is_plain=format == "plain")
            if options.beam:
                raise InputError("--beam is for n-best lists, not for systems", "Leave it out")
            if not systems:
                raise InputError("there are no systems", "Give a file for each")
            self.name, self.format, first_id = next(iter(systems.values())).name, "systems", 0
            ids = self._store(combine_systems(systems, expected), options)
        if errors and READERS.get(self.format) is not LLM_RESPONSES:
            raise InputError("--errors is for an LLM's batch output", "Leave it out", path=errors)
        check_same_ids([*systems.values(), *texts])
        for file in texts:
            are_references = file is not self._source and not self._has_tabs
            check_for_tabs(file.name, file.filled, file.with_tabs, are_references=are_references)
        if self._is_batch and not errors:
            ids.expect_failures(aligned, allow_gaps=allow_gaps)
        self._positions, self._first_id = ids.arrange(
            aligned, first_id=first_id, allow_gaps=allow_gaps
        )
        self.missing_ids = ids.missing
        if warns:
            self._warn_of_empty_lists()
        self._composes = options.cleans and self._has_both_forms()
        self._has_told_of_answers = False
        self._glossary = None if glossary is None else Glossary.of(glossary)
        if self._glossary:
            self._glossary.check_fits(len(self))
        self._check_order(texts)

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def is_in_source_order(self) -> bool:
        positions = self._positions[self._positions != NO_LIST]
        return bool((positions[1:] > positions[:-1]).all())

    def __iter__(self) -> Iterator[NBestList]:
        # Ids become line numbers from 0, except in our own format, where they are the user's.
        shift = 0 if self.format == "jsonl" else self._first_id
        domains = Domains()
        for index, position in enumerate(self._positions):
            if position == NO_LIST:
                nbest = NBestList(index + self._first_id - shift, [])
            else:
                list_id, rows, *rest = self._lists[position]
                list_id = list_id - shift if shift else list_id
                nbest = NBestList(list_id, [Hypothesis(*row) for row in rows], *rest)
            if self._source is not None:
                nbest.source = self._source[index]
            if self._references:
                nbest.references = [file[index] for file in self._references]
            if self._documents is not None:
                domain, _, nbest.document = self._documents[index].partition("\t")
                nbest.domain = domain or None
            nbest.domain = nbest.domain and domains.first_spelling(nbest.domain)
            if self._keeps_keys:
                nbest.extra = self._own_keys(nbest, index) | nbest.extra
            if self.options.cleans:
                self._clean(nbest)
            yield self._glossary.attach(nbest, index) if self._glossary else nbest

    def _own_keys(self, nbest: NBestList, index: int) -> dict[str, object]:
        """The keys of the source's JSON line. If it has no id, the systems' lines may have one."""
        keys = self._source.records[index] if self._source and self._source.records else {}
        lines = [each.extra for each in nbest.hypotheses] if self.format == "systems" else []
        own_id = next((each[OWN_ID] for each in (keys, *lines) if OWN_ID in each), None)
        return keys if own_id is None else keys | {OWN_ID: own_id}

    def _clean(self, nbest: NBestList) -> None:
        """Clean a list in place, with the steps that need all input files together."""
        nbest.source = nbest.source and join_plain_marks(nbest.source)
        nbest.references = list(map(join_plain_marks, nbest.references))
        if keep_answers(nbest) and not self._has_told_of_answers:
            self._has_told_of_answers = True
            logger.info(f"{self.name}: a model's thinking and control tokens are left out.")
        if self._composes:
            nbest.references = [normalize("NFC", text) for text in nbest.references]
            for hypothesis in nbest.hypotheses:
                hypothesis.text = normalize("NFC", hypothesis.text)

    def _check_order(self, files: Sequence[SentenceFile]) -> None:
        """Refuse a file that has the lists' ids in another order, as files match line by line."""
        given = {file.name: file.ids for file in files}
        if self._glossary:
            given[self._glossary.name] = self._glossary.ids
        given = {name: ids for name, ids in given.items() if ids and None not in ids}
        if not given or self.format != "jsonl":
            return
        own = [str(self._lists[place][0]) for place in self._positions if place != NO_LIST]
        for name, ids in given.items():
            if sorted(theirs := list(map(str, ids))) == sorted(own) and theirs != own:
                cause = f"has the ids of {self.name} in another order"
                raise InputError(cause, "Sort both files by their ids", path=name)

    def _has_both_forms(self) -> bool:
        forms = {system or self.name: own.usual for system, own in self._forms.items()}
        forms |= {file.name: file.forms.usual for file in self._references}
        forms["the references"] = None if self._references else self._own_references.usual
        if not {"NFC", "NFD"} <= set(forms.values()):
            return False
        names = ", ".join(name for name, form in forms.items() if form == "NFD")
        logger.info(f"{names}: decomposed Unicode is normalized to NFC, as the other texts are.")
        return True

    def _read(self, lines: Lines) -> Iterator[Located]:
        reader, leftovers = READERS[self.format], Leftovers(self.name)
        for line, nbest in reader.read(lines):
            lines.list_characters = 0
            leftovers.add(nbest.texts[: reader.texts_at_a_line_start])
            yield line, nbest
        self._has_tabs = 2 * leftovers.with_fields > leftovers.texts
        if reader.has_separators:
            leftovers.check(self.format, is_forced=lines.is_forced)

    def _store(self, lists: Iterator[Located], options: ReadingOptions) -> Ids:
        ids, cleaner, self._empty = Ids(self.name), Cleaner(self.name, options), 0
        for line, nbest in lists:
            ids.add(nbest.id, line)
            cleaner.clean(nbest, line)
            self._empty += not nbest.hypotheses
            self._is_batch = self.format != "jsonl" and CUSTOM_ID in nbest.extra
            for hypothesis in nbest.hypotheses:
                self._forms[hypothesis.system].add(hypothesis.text)
            for reference in nbest.references:
                self._own_references.add(reference)
            rows = [(h.text, h.score, h.features, h.system, h.extra) for h in nbest.hypotheses]
            about = nbest.source, nbest.references, nbest.document, nbest.domain, nbest.extra
            self._lists.append((nbest.id, rows, *about))
        if not len(self._lists):
            raise InputError("holds no hypotheses", "Check that decoding worked", path=self.name)
        if self._warns:
            cleaner.warn()
        return ids

    def _warn_of_empty_lists(self) -> None:
        missing = (self._positions == NO_LIST).nonzero()[0]
        if count := len(missing) + self._empty:
            where = f" (ids are missing, first for line {missing[0] + 1})" if len(missing) else ""
            cause = _WHY_FAIRSEQ_SKIPS if len(missing) and self.format == "fairseq" else ""
            logger.warning(
                f"{self.name}: {NO_HYPOTHESES} {count:,} of {len(self):,} sources{where}. "
                "Their translations are empty, so that the others stay aligned, "
                f"and they count as empty translations in any score.{cause}"
            )


def _paths(paths: StrPath | Systems) -> Sequence[StrPath]:
    if isinstance(paths, Mapping):
        return list(paths.values())
    return [paths] if isinstance(paths, str | PathLike) else paths


class ListIterator(Iterator[NBestList]):
    """An iterator over the lists of an `NBestFile`.

    Until its first list is taken, the functions that get it read `file` in its place.
    """

    def __init__(self, file: NBestFile) -> None:
        self.file: NBestFile | None = file
        self._lists = iter(file)

    def __next__(self) -> NBestList:
        self.file = None
        return next(self._lists)


class Shard:
    """A run of consecutive lists, so that `cat` joins the outputs of shards in source order."""

    def __init__(self, whole: Lists, start: int, stop: int) -> None:
        self.whole, self.start, self.stop = whole, start, stop

    def __iter__(self) -> Iterator[NBestList]:
        return islice(self.whole, self.start, self.stop)

    def __len__(self) -> int:
        return self.stop - self.start
