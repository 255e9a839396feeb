"""One part of the lists, for one job of many."""

from collections.abc import Iterator
from itertools import islice

from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nbest.reading import NBestFile


class Shard:
    """Shards are consecutive, so that `cat` joins their outputs in source order."""

    def __init__(self, whole: NBestFile, number: int, count: int) -> None:
        self.whole = whole
        self.start, self.stop = (len(whole) * bound // count for bound in (number, number + 1))

    def __iter__(self) -> Iterator[NBestList]:
        return islice(self.whole, self.start, self.stop)

    def __len__(self) -> int:
        return self.stop - self.start
