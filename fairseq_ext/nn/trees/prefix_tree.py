"""Token sequences merged so that each distinct prefix stands once."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class PrefixTree:
    """Nodes in order of creation, so a parent comes before its children. A root's parent is -1."""

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)  # The nodes of each added sequence.
    _children: dict[tuple[int, int], int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, sequence: Sequence[int]) -> None:
        path, parent = [], -1
        for depth, token in enumerate(sequence):
            node = self._children.setdefault((parent, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.depths.append(depth)
            path.append(node)
            parent = node
        self.paths.append(path)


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
            or len(trees[-1]) + len(sequence) > max_nodes
        ):
            trees.append(PrefixTree())
        trees[-1].add(sequence)
    return trees
