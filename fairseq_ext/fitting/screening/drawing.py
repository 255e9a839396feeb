"""The lines of a training split that become the validation split, where DATA has none."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable

from fairseq_ext.errors import InputError, counted
from fairseq_ext.fitting.screening.leaks import sentence_key
from fairseq_ext.lists.nbest import NBestList

_FEWEST_SOURCES = 10
_ENOUGH, _MOST = 200, 1000  # Sources to validate on.
_MOST_COPIES = 5  # A source with more would outweigh the others, and training needs it more.


def draw_lines(lists: Iterable[NBestList], left_out: Collection[int], seed: int) -> list[int]:
    """Return all lines of about a tenth of the sources, counted from 0.

    A source's own hash decides, so the order of the pairs does not matter, and a new pair
    changes at most one of the drawn sources.
    """
    lines = defaultdict(list)
    for line, nbest in enumerate(lists):
        key = sentence_key(nbest.source or "")
        if key and line not in left_out and "".join(nbest.references).strip():
            lines[key].append(line)
    if len(lines) < _FEWEST_SOURCES:
        cause = f"has {counted(len(lines), 'distinct source')}, too few to set some aside"
        raise InputError(cause, f"Give at least {_FEWEST_SOURCES}, or a validation split")

    def rank(key: str) -> tuple[bool, bytes]:
        digest = hashlib.sha256(f"{seed} {key}".encode(errors="replace")).digest()
        return len(lines[key]) > _MOST_COPIES, digest

    size = min(max(len(lines) // 10, _ENOUGH), len(lines) // 5, _MOST)
    return sorted(line for key in sorted(lines, key=rank)[:size] for line in lines[key])
