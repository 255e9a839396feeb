"""What a causal model from transformers allows, found by trying it on a few tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fairseq_ext.nn.lm.rows import Rows
from fairseq_ext.nn.prefix_tree import build_trees

# A long branch stands between the last one and its root, so that a wrong position shows.
_BRANCHES = ([3, *[4, 5] * 20], [3, 6, 7, 4])


def finish_logits(config: Any, logits: Tensor) -> Tensor:
    """What Cohere, Granite and Gemma do after their last linear layer."""
    if scale := getattr(config, "logit_scale", None):
        logits = logits * scale
    if divisor := getattr(config, "logits_scaling", None):
        logits = logits / divisor
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = (logits / cap).tanh() * cap
    return logits


def head_is_separable(model: Any) -> bool:
    """Whether the logits are the output of the last linear layer, after `finish_logits`."""
    head, outputs = model.get_output_embeddings(), []
    if head is None:
        return False

    def replace(module: Any, inputs: Any, output: Tensor) -> Tensor:
        values = torch.linspace(-90, 90, output.shape[-1]).to(output).expand_as(output)
        outputs.append(values)
        return values.clone()

    with probing(model), head.register_forward_hook(replace):
        logits = model(probe_tokens(model), use_cache=False).logits
    config = model.config.get_text_config()
    return len(outputs) == 1 and agree(logits, finish_logits(config, outputs[0]))


def takes_masks(model: Any, run: Callable[[Rows], Tensor]) -> bool:
    """Whether a branch of a tree comes out as it does alone."""
    if not model.is_backend_compatible():  # Such a model may hold masks or biases of its own.
        return False
    (tree,) = build_trees(_BRANCHES, max_nodes=100)
    with probing(model):
        alone = run(Rows(probe_tokens(model)))[0]
        try:
            return agree(run(Rows.of_trees([tree]).to(model.device))[0, tree.paths[-1]], alone)
        except (RuntimeError, ValueError, TypeError, IndexError):  # It expects a padding mask.
            return False


def probe_tokens(model: Any) -> Tensor:
    return torch.tensor(_BRANCHES[-1:], device=model.device)


def agree(found: Tensor, expected: Tensor) -> bool:
    """Equal but for rounding."""
    tolerance = 1e-4 if expected.dtype == torch.float32 else 5e-2
    found, expected = found.float(), expected.float()
    return found.shape == expected.shape and bool(
        (found - expected).norm() <= tolerance * expected.norm()
    )


@contextmanager
def probing(model: Any) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad(), torch.autocast(model.device.type, enabled=False):
            yield
    finally:
        model.train(was_training)
