"""One body of approved pairs with its index, in memory or mapped from a folder."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from fairseq_ext.errors import InputError, check_version, located
from fairseq_ext.text.memory.index import TextIndex
from fairseq_ext.text.memory.pairs import Pair
from fairseq_ext.text.memory.sentence_pairs import sentence_pairs

FORMAT, VERSION = "fairseq_ext memory", 1
DESCRIPTION_FILE = "memory.json"
_REMEDY = "Copy the folder models/ along with the weights, or run `fit` again"


@dataclass(frozen=True)
class Shelf:
    """A body of approved pairs, stored as arrays, with the index of their sources.

    The first `wholes` entries are the distinct pairs, and the rest are sentences of them.
    """

    wholes: int
    texts: np.ndarray  # In UTF-8: each entry's source, translation and context, end to end.
    text_starts: np.ndarray  # [3 * entries + 1]
    counts: np.ndarray  # [entries], how often each was given.
    index: TextIndex

    @classmethod
    def of(cls, pairs: Iterable[Pair]) -> "Shelf":
        counts = Counter(pair for pair in pairs if pair.source.strip() and pair.translation.strip())
        wholes = list(counts)
        parts: Counter[Pair] = Counter()
        for pair in wholes:
            for source, translation in sentence_pairs(pair.source, pair.translation):
                parts[Pair(source, translation)] += counts[pair]
        entries = [*wholes, *parts]
        texts = [text.encode(errors="replace") for entry in entries for text in entry]
        return cls(
            len(wholes),
            np.frombuffer(b"".join(texts), np.uint8),
            np.cumsum([0, *map(len, texts)]),
            np.array([*counts.values(), *parts.values()], np.uint32),
            TextIndex.of(entry.source for entry in entries),
        )

    def __getitem__(self, number: int) -> Pair:
        a, b, c, d = self.text_starts[3 * number : 3 * number + 4].tolist()
        parts = (self.texts[a:b], self.texts[b:c], self.texts[c:d])
        return Pair(*(part.tobytes().decode(errors="replace") for part in parts))

    def save(self, folder: Path) -> None:
        """Write the shelf into an empty folder."""
        arrays = vars(self) | vars(self.index)
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", arrays[name])
        lengths = {name: len(arrays[name]) for name in _ARRAYS}
        about = {"format": FORMAT, "version": VERSION, "pairs": self.wholes, "lengths": lengths}
        (folder / DESCRIPTION_FILE).write_text(json.dumps(about, indent=2) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Shelf":
        """Open a saved shelf by memory-mapping, so that only what a search touches is read."""
        with located(folder):
            try:
                about = json.loads((folder / DESCRIPTION_FILE).read_bytes())
                check_version(about["version"], VERSION)
                arrays = {n: np.asarray(np.load(folder / f"{n}.npy", "r")) for n in _ARRAYS}
                if about["lengths"] != {name: len(each) for name, each in arrays.items()}:
                    raise ValueError("its files do not belong together")
                index = TextIndex(*(arrays.pop(each.name) for each in fields(TextIndex)))
                return cls(int(about["pairs"]), index=index, **arrays)
            except (OSError, ValueError, LookupError, TypeError, EOFError) as error:
                cause = f"the translation memory is missing or damaged ({error})"
                raise InputError(cause, _REMEDY) from None


_ARRAYS = ["texts", "text_starts", "counts", *(each.name for each in fields(TextIndex))]
