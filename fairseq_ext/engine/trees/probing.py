"""Finding out what a stock model allows, by trying it on a few tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from fairseq_ext.engine.linear import int8_products
from fairseq_ext.engine.trees.prefix_tree import build_trees
from fairseq_ext.engine.trees.rows import Rows

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# A long branch stands between the last one and its root, so that a wrong position shows.
_BRANCHES = ([3, *[4, 5] * 20], [3, 6, 7, 4])
_MOST_WEIGHTS_TO_COPY = 1_000_000_000


def takes_trees(model: "PreTrainedModel", run: Callable[[Rows], Tensor]) -> bool:
    """Whether a branch of a tree comes out as it does alone."""
    (tree,) = build_trees(_BRANCHES, max_nodes=100)

    def test() -> bool:
        alone = run(Rows(probe_tokens(model)))[0]
        try:
            return agree(run(Rows.of_trees([tree]).to(model.device))[0, tree.paths[-1]], alone)
        except (RuntimeError, ValueError, TypeError, IndexError):  # It expects a padding mask.
            return False

    return passes(model, test)


def passes(model: nn.Module, test: Callable[[], bool]) -> bool:
    """Whether a test of the model holds, in its own precision or else in float32.

    On tokens that make no sense, rounding to 16 bits alone can move a score by a tenth.
    """
    with probing(model):
        if test():
            return True
        rounded = [(each, each.data) for each in model.parameters() if each.element_size() == 2]
        if not 0 < sum(data.numel() for _, data in rounded) <= _MOST_WEIGHTS_TO_COPY:
            return False
        try:
            for parameter, data in rounded:
                parameter.data = data.float()
            return test()
        finally:
            for parameter, data in rounded:
                parameter.data = data


def probe_tokens(model: "PreTrainedModel") -> Tensor:
    return torch.tensor(_BRANCHES[-1:], device=model.device)


def agree(found: Tensor, expected: Tensor) -> bool:
    """Equal but for rounding."""
    tolerance = 1e-4 if expected.dtype == torch.float32 else 5e-2
    found, expected = found.float(), expected.float()
    return found.shape == expected.shape and bool(
        (found - expected).norm() <= tolerance * expected.norm()
    )


@contextmanager
def probing(model: nn.Module) -> Iterator[None]:
    was_training, device = model.training, next(model.parameters()).device
    model.eval()
    try:
        with torch.no_grad(), torch.autocast(device.type, enabled=False), int8_products(False):
            yield
    finally:
        model.train(was_training)
