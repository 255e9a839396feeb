"""Arrays that are computed once, stored under a key, and memory-mapped from then on."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fairseq_ext.errors import InputError
from fairseq_ext.store import Entry

_INDEX = "columns.json"

Chunk = dict[str, np.ndarray]


class Columns:
    """Named, memory-mapped arrays. A pickled copy maps the same files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._arrays = {
            name: np.asarray(np.memmap(folder / name, dtype, "r", shape=tuple(shape)))
            if shape[0]
            else np.zeros(shape, dtype)  # An empty file cannot be mapped.
            for name, (dtype, shape) in json.loads((folder / _INDEX).read_text()).items()
        }

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __reduce__(self) -> tuple[type["Columns"], tuple[Path]]:
        return Columns, (self.folder,)


def cached_columns(
    cache_dir: str | None, key: Sequence[object], build: Callable[[], Iterable[Chunk]]
) -> Columns:
    """The columns stored under `key`; the first process to ask builds them while others wait.

    `build` yields them a chunk of rows at a time. A column NAME_sizes is stored as NAME_offsets,
    its running total from 0, so that row i of a ragged column is offsets[i]:offsets[i + 1].
    """
    entry = Entry("data", tuple(key), cache_dir)
    try:
        return Columns(entry.make(lambda folder: _write(folder, build())))
    except OSError as error:
        raise InputError(
            f"cannot hold the cache: {error.strerror}",
            "Give a --cache-dir that is writable and has room",
            path=cache_dir or entry.root,
        ) from error
    except BaseException:
        for bar in list(vars(tqdm)["_instances"]):  # Or the message would be glued to its line.
            bar.close()
        raise


def _write(folder: Path, chunks: Iterable[Chunk]) -> None:
    index: dict[str, tuple[str, list[int]]] = {}
    totals: dict[str, int] = {}
    with ExitStack() as stack:
        files = {}
        for chunk in chunks:
            for name, rows in chunk.items():
                if name.endswith("_sizes"):
                    name = name.removesuffix("sizes") + "offsets"
                    offsets = np.cumsum(np.append(totals.get(name, 0), rows), dtype=np.int64)
                    rows = offsets[1:] if name in totals else offsets
                    totals[name] = offsets[-1]
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                    index[name] = (rows.dtype.str, [0, *rows.shape[1:]])
                files[name].write(rows.astype(index[name][0], copy=False).tobytes())
                index[name][1][0] += len(rows)
    (folder / _INDEX).write_text(json.dumps(index))
