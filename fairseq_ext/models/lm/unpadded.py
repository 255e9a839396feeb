"""Sparing transformers its look at the padding mask, for which the host waits for the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from fairseq_ext.models.lm.linearized.conversion import IMPLEMENTATION


@contextmanager
def knowing_no_padding(model: PreTrainedModel) -> Iterator[None]:
    """Inside, the model takes any padding mask to hide nothing."""
    config = model.config.get_text_config()
    usual = config._attn_implementation
    if usual in ("sdpa", IMPLEMENTATION) and model.is_backend_compatible():
        config._attn_implementation = _without_padding(usual)
    try:
        yield
    finally:
        config._attn_implementation = usual


@cache
def _without_padding(implementation: str) -> str:
    """The name of the same attention, under masks that are made without the padding mask."""
    name, make_mask = f"unpadded_{implementation}", AttentionMaskInterface()[implementation]
    AttentionInterface.register(name, AttentionInterface()[implementation])
    AttentionMaskInterface.register(
        name, lambda **sizes: make_mask(**sizes | {"attention_mask": None})
    )
    return name
