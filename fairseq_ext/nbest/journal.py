"""Lists saved as they are made, so that an interrupted run can go on where it stopped."""

import json
from typing import IO, Any

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.formats.json_lines import to_json
from fairseq_ext.nbest.lists import NBestList


class Journal:
    """A line of settings, then a JSON line for each list. `file` is open to read and append."""

    def __init__(self, file: IO[bytes], settings: dict[str, Any]) -> None:
        self._file = file
        self._offsets: dict[int | str, int] = {}
        header = json.dumps({"unfinished lists": settings}, sort_keys=True).encode() + b"\n"
        file.seek(0)
        first = file.readline()
        if first != header and not header.startswith(first):
            raise InputError(
                "holds an unfinished run with another model, source or settings",
                "Repeat that run's command to finish it, or delete the file",
                path=file.name,
            )
        end = len(header) if first == header else 0
        for line in file:
            try:
                list_id = json.loads(line)["id"]
            except (ValueError, KeyError, TypeError):
                break
            if not line.endswith(b"\n"):
                break
            self._offsets[list_id], end = end, end + len(line)
        file.truncate(end)  # A kill may have left half a line.
        if not end:
            file.write(header)

    def __contains__(self, list_id: int) -> bool:
        return list_id in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def add(self, nbest: NBestList) -> None:
        self._offsets[nbest.id] = self._file.seek(0, 2)
        self._file.write(f"{to_json(nbest)}\n".encode())
        self._file.flush()

    def line(self, list_id: int) -> str:
        self._file.seek(self._offsets[list_id])
        return self._file.readline().decode()
