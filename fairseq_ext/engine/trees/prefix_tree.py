"""Token sequences merged so that each distinct prefix stands once."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class PrefixTree:
    """Nodes in depth-first order, so a node's descendants follow it. A root's parent is -1."""

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)  # The nodes of each added sequence.
    _last: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, sequence: Sequence[int]) -> None:
        """It shares nodes with the one before. In sorted order, no earlier one shares more."""
        shared = 0
        for token, earlier in zip(sequence, self._last, strict=False):
            if token != earlier:
                break
            shared += 1
        path = self.paths[-1][:shared] if shared else []
        path += range(len(self.tokens), len(self.tokens) + len(sequence) - shared)
        self.tokens += sequence[shared:]
        self.parents += [-1, *path][shared : len(path)]
        self.depths += range(shared, len(path))
        self.paths.append(path)
        self._last = sequence


def build_trees(
    sequences: Sequence[Sequence[int]], max_nodes: int, max_sequences: int | None = None
) -> list[PrefixTree]:
    """Trees whose paths, taken in turn, are the sequences. Sort those first to share the most.

    Only a tree of one sequence can exceed `max_nodes`.
    """
    trees: list[PrefixTree] = []
    for sequence in sequences:
        if (
            not trees
            or len(trees[-1].paths) == max_sequences
            or len(trees[-1].tokens) + len(sequence) > max_nodes
        ):
            trees.append(PrefixTree())
        trees[-1].add(sequence)
    return trees
