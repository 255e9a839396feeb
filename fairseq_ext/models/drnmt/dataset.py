"""Binarised n-best lists, batched as fairseq's DrNMT example batches their hypotheses."""

import math
import struct
import warnings
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from fairseq.data import Dictionary, FairseqDataset, data_utils, indexed_dataset

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import excerpt, parse_number, read_lines
from fairseq_ext.models.drnmt.layout import DrnmtLayout
from fairseq_ext.training.reranking.dataset import LabelledList, ListDataset

_BINARISE = "Run fairseq-preprocess --only-source with this folder as --destdir"


@dataclass(frozen=True)
class BinarizedSplit:
    """A split's binarised sources, hypotheses and labels.

    Each has one row for each hypothesis, and the texts end with `</s>`.
    """

    sources: FairseqDataset | None
    hypotheses: FairseqDataset
    labels: np.ndarray  # [hypotheses, columns]: the metric's score, then its statistics


@dataclass(eq=False)
class BinarizedDataset(ListDataset):
    """A dataset of binarised n-best lists.

    One list is one item, but batch sizes count hypotheses and token counts count every pair.
    """

    layout: DrnmtLayout
    parts: list[BinarizedSplit]
    beam: int

    def __post_init__(self) -> None:
        layout, parts, beam = self.layout, self.parts, self.beam
        self.starts = np.cumsum([0, *(len(part.labels) // beam for part in parts)])
        sides = np.concatenate([self._lengths(part) for part in parts], axis=1)  # [2, lists, beam]
        pairs = sides.sum(axis=0)
        too_long = (pairs > layout.max_text_tokens) | (sides > layout.max_side_tokens).any(axis=0)
        self.truncated_lists = int(too_long.any(axis=1).sum())
        pairs = np.minimum(pairs, layout.max_text_tokens) + len(layout.template)
        self.sizes, self.padded_counts = pairs.sum(axis=1), pairs.max(axis=1) * beam

    def _lengths(self, part: BinarizedSplit) -> np.ndarray:
        hypotheses = np.asarray(part.hypotheses.sizes, dtype=np.int32) - 1
        sources = 0 * hypotheses if part.sources is None else np.asarray(part.sources.sizes) - 1
        return np.stack([sources, hypotheses], dtype=np.int32).reshape(2, -1, self.beam)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int) -> LabelledList:
        number = int(np.searchsorted(self.starts, index, side="right")) - 1
        part, first = self.parts[number], int(index - self.starts[number]) * self.beam
        source = [] if part.sources is None else part.sources[first][:-1].tolist()
        hypotheses = [part.hypotheses[first + i][:-1].tolist() for i in range(self.beam)]
        labels = part.labels[first : first + self.beam]
        scores, statistics = labels[:, 0], labels[:, 1:]
        if self.metric.name == "bleu" and statistics.shape[1] == self.metric.width:
            # prep_data.py writes 0 for any hypothesis that is too short to have a 4-gram.
            is_short = (statistics[:, -1] == 0) & (scores == 0)
            scores = np.where(is_short, self.metric.sentence_scores(statistics), scores)
        tokens = self.layout.fit(source, hypotheses)
        return LabelledList(index, tokens, statistics, scores, decoder_pick=0)

    def ordered_indices(self) -> np.ndarray:
        if not self.shuffle:
            return np.arange(len(self))
        # Sorting by a permutation gives the example's order for a seed, so its epochs can resume.
        return np.argsort(np.random.permutation(len(self)))

    def batch_by_size(
        self,
        indices: np.ndarray,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        required_batch_size_multiple: int = 1,
    ) -> list[np.ndarray]:
        if max_sentences is not None and max_sentences < self.beam:
            raise InputError(
                f"a batch of {max_sentences} hypotheses cannot hold a list of {self.beam}",
                f"Give a --batch-size of at least {self.beam}",
            )
        multiple = math.lcm(max(required_batch_size_multiple, 1), self.beam) // self.beam
        sizes = self.padded_counts[indices].astype(np.int64)
        batches = data_utils.batch_by_size(
            indices,
            None,
            num_tokens_vec=np.minimum(sizes, max_tokens or sizes),  # A large list goes alone.
            max_tokens=max_tokens,
            max_sentences=max_sentences and max_sentences // self.beam,
            required_batch_size_multiple=multiple,
        )
        # fairseq drops a last batch that is no multiple.
        dropped = indices[sum(map(len, batches)) :]
        return [*batches, dropped] if len(dropped) else list(batches)


def part_names(folder: Path, split: str) -> list[str]:
    """Return the names of a split's parts: SPLIT, then SPLIT1, SPLIT2, ... as far as they exist."""
    numbered = (f"{split}{number}" for number in count(1))
    return [split, *takewhile(lambda name: _exists(folder / "input_tgt" / name), numbered)]


def read_split(
    folder: Path, name: str, metric: str, *, beam: int, include_src: bool, columns: int | None
) -> BinarizedSplit:
    """Read and check one part of a binarised split.

    `columns` is how many the metric file must have, if validation needs its statistics.
    """
    path = folder / "input_tgt" / name
    hypotheses = _read_texts(path)
    rows = len(hypotheses)
    if rows == 0 or rows % beam:
        raise InputError(
            f"its {rows:,} hypotheses do not make lists of {beam}",
            "Set --mt-beam to the --beam that the data was prepared with",
            path=f"{path}.idx",
        )
    label_path = folder / metric / f"{name}.{metric}"
    labels = _read_labels(label_path, columns)
    _check_rows(label_path, len(labels), rows)
    if not include_src:
        return BinarizedSplit(None, hypotheses, labels)

    path = folder / "input_src" / name
    sources = _read_texts(path)
    _check_rows(f"{path}.idx", len(sources), rows)
    if len(mixed := np.flatnonzero(np.ptp(np.reshape(sources.sizes, (-1, beam)), axis=1))):
        raise InputError(
            f"rows {mixed[0] * beam + 1:,} to {(mixed[0] + 1) * beam:,} would be one list, "
            "but their sources differ",
            "Set --mt-beam to the --beam that the data was prepared with",
            path=f"{path}.idx",
        )
    return BinarizedSplit(sources, hypotheses, labels)


def _exists(prefix: Path) -> bool:
    return prefix.is_file() or indexed_dataset.dataset_exists(str(prefix), impl=None)


def _read_texts(prefix: Path) -> FairseqDataset:
    if not _exists(prefix):
        raise InputError("no such file", _BINARISE, path=f"{prefix}.{{bin,idx}}")
    # Only --dataset-impl raw leaves text, which has to be looked up.
    dictionary = Dictionary.load(str(prefix.with_name("dict.txt"))) if prefix.is_file() else None
    try:
        texts = data_utils.load_indexed_dataset(str(prefix), dictionary)
        if len(texts):
            texts[len(texts) - 1]  # Fails if the file is cut off.
    except (AssertionError, OSError, TypeError, ValueError, struct.error) as error:
        cause = "this is damaged, or fairseq-preprocess did not write it"
        raise InputError(cause, _BINARISE, path=f"{prefix}.{{bin,idx}}") from error
    return texts


def _check_rows(path: Path | str, rows: int, hypotheses: int) -> None:
    if rows != hypotheses:
        raise InputError(
            f"has {rows:,} rows for {hypotheses:,} hypotheses",
            "Prepare and binarise this split again",
            path=path,
        )


def _read_labels(path: Path, columns: int | None) -> np.ndarray:
    if not path.is_file():
        raise InputError("no such file", "Set --target-metric to the data's metric", path=path)
    try:
        with warnings.catch_warnings(action="ignore"):  # An empty file is reported by its rows.
            labels = np.loadtxt(path, dtype=np.float64, ndmin=2)
        if np.isfinite(labels).all() and (columns in (None, labels.shape[1]) or not len(labels)):
            return labels
    except (OSError, ValueError):
        pass
    raise _first_bad_row(path, columns)


def _first_bad_row(path: Path, columns: int | None) -> InputError:
    """Return the error for the first bad row of a file of labels.

    NumPy reads much faster than this, but cannot tell a user where it stopped.
    """
    remedy = "Write the score and its statistics for each hypothesis, as prep_data.py does"
    for number, line in enumerate(read_lines(path), 1):
        if not (values := line.partition("#")[0].split()):
            continue
        columns = columns or len(values)
        if len(values) != columns:
            cause = f"expected {columns} numbers, found {excerpt(line)}"
            return InputError(cause, remedy, path=path, line=number)
        try:
            list(map(parse_number, values))
        except InputError as error:
            return InputError(error.cause, remedy, path=path, line=number)
    return InputError("this is not a table of numbers", remedy, path=path)
