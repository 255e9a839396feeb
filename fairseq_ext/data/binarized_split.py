"""The files that the DrNMT example's prep_data.py and fairseq-preprocess write."""

import struct
import warnings
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data import Dictionary, data_utils, indexed_dataset

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.text import excerpt, parse_number, read_lines

_BINARISE = "Run fairseq-preprocess --only-source with this folder as --destdir"


@dataclass(frozen=True)
class BinarizedSplit:
    """Each has one row for each hypothesis, and the texts end with `</s>`."""

    sources: Any | None
    hypotheses: Any
    labels: np.ndarray  # [hypotheses, columns]: the metric's score, then its statistics


def part_names(folder: Path, split: str) -> list[str]:
    """SPLIT, and SPLIT1, SPLIT2, ... as far as they exist."""
    numbered = (f"{split}{number}" for number in count(1))
    return [split, *takewhile(lambda name: _exists(folder / "input_tgt" / name), numbered)]


def read_split(
    folder: Path, name: str, metric: str, *, beam: int, include_src: bool, columns: int | None
) -> BinarizedSplit:
    """`columns` is how many the metric file must have, if validation needs its statistics."""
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


def _read_texts(prefix: Path) -> Any:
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
    """NumPy reads much faster than this, but cannot tell a user where it stopped."""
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
