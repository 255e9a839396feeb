"""An architecture as a table of paths to the parts of the stock model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class AttentionTable:
    """Where the parts of an attention sublayer are in a stock model.

    The paths start at a layer. A dropout is a module or a plain rate.
    """

    inputs: tuple[str, str, str]  # The linear layers for queries, keys and values.
    output: str
    head_size: str
    weight_dropout: str
    output_dropout: str
    norm: str
    is_scaled: bool = True  # Whether the logits are divided by the root of the head size.


@dataclass(frozen=True)
class FeedForwardTable:
    """Where the parts of a feed-forward sublayer are in a stock model.

    The paths start at a layer. If `expand` has two, the second is a gate.
    """

    expand: tuple[str, ...]
    activation: str
    contract: str
    output_dropout: str
    norm: str
    feature_dropout: str | None = None


@dataclass(frozen=True)
class Architecture:
    """Where a stock transformer keeps its parts, and how its layers are arranged.

    The paths start at the encoder or the decoder. The callables take the configuration.
    """

    layers: str
    attention: AttentionTable
    feed_forward: FeedForwardTable
    # Whether a norm comes before its sublayer or after the sum, or the path where a layer says so.
    normalizes_first: bool | str = False
    first_position: Callable[[Any], int] = lambda config: 0

    # Only an encoder-decoder has the rest. An encoder runs its stock module `embeddings`.
    source_attention: AttentionTable | None = None
    positions: tuple[str, ...] = ()  # Where a tensor with a row for each position may be.
    positions_learn: bool = True
    padding_takes_a_position: bool = True  # That is, a padding token within a text.
    distance_bias: str | None = None  # A module with T5's `compute_bias`.
    embedding_norm: str | None = None
    embedding_dropout: str = "dropout"
    final_norm: str | None = None
    final_dropout: str | None = None
    output_scale: Callable[[Any], float] = lambda config: 1.0


def find(module: Any, path: str | None) -> Any:
    """The part at a path such as `layer.0.norm` or `layer.-1`, or None if there is none."""
    if path is None:
        return None
    for name in path.split("."):
        if module is not None:
            is_index = name.lstrip("-").isdecimal()
            module = module[int(name)] if is_index else getattr(module, name, None)
    return module
