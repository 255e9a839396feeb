"""A list that lives on disk, so that input can be checked whole and still be streamed."""

import marshal
import tempfile
from array import array
from contextlib import suppress
from typing import Any

from fairseq_ext.files import StrPath
from fairseq_ext.nbest.text import display_name, read_lines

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


class SentenceFile(Spool):
    """A file with one line for each list: sources, references or one system's output.

    A blank last line may be an empty sentence or an editor's leftover, so the file fits any
    count from `filled`, the number of its last line with text, to its length.
    """

    def __init__(self, path: StrPath) -> None:
        super().__init__()
        self.name = display_name(path)
        self.filled = 0
        for line in read_lines(path):
            self.append(line)
            if line.strip():
                self.filled = len(self)

    def fits(self, count: int) -> bool:
        return self.filled <= count <= len(self)
