"""A list that lives on disk, so that input can be checked whole and still be streamed."""

import marshal
import tempfile
from array import array
from contextlib import suppress
from typing import Any

_IN_MEMORY_BYTES = 1 << 22


class Spool:
    """Append plain values first, then read them back in any order."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._offsets = array("q", [0])

    def append(self, value: Any) -> None:
        self._offsets.append(self._offsets[-1] + self._file.write(marshal.dumps(value)))

    def __getitem__(self, index: int) -> Any:
        start, end = self._offsets[index : index + 2]
        self._file.seek(start)
        return marshal.loads(self._file.read(end - start))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __del__(self) -> None:
        with suppress(OSError):  # On a full disk, what is left to write is of no use.
            self._file.close()
