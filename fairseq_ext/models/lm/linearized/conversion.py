"""Linear attention inside a model from transformers, through its attention interface."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, Cache, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from fairseq_ext.engine.trees.probing import agree, probe_tokens, probing
from fairseq_ext.errors import InputError, check_known, check_range
from fairseq_ext.models.lm.linearized.attention import FEATURE_MAPS, GATES, LinearAttention
from fairseq_ext.models.lm.linearized.cache import MemoryLayer, memory_layer

IMPLEMENTATION = "fairseq_ext_linear"
SUBMODULE = "linear_attention"  # The name of a `LinearAttention` inside the module that it serves.

# Gets a linearized attention module, its queries, keys and values, their scaling, and the softmax
# attention's output.
Observer = Callable[[nn.Module, Tensor, Tensor, Tensor, float, Tensor], None]


@dataclass(frozen=True)
class LinearSettings:
    feature_map: str = "hedgehog"
    window: int = 64
    softmax_layers: list[int] = field(default_factory=list)
    gate: str = "head"


def linearize(model: PreTrainedModel, settings: LinearSettings) -> None:
    """In place. A layer that has linear attention keeps it, unless it is to be softmax now."""
    modules = _attention_modules(model)
    check_range("--window-size", settings.window, int(settings.feature_map == "none"))
    check_known("feature map", settings.feature_map, FEATURE_MAPS)
    check_known("gate", settings.gate, GATES)
    for index in settings.softmax_layers:
        check_range("a layer in --softmax-layers", index, 0, len(modules) - 1)
    heads = model.config.get_text_config().num_attention_heads
    for index, module in enumerate(modules):
        if not hasattr(module, SUBMODULE):
            module.register_module(SUBMODULE, None)
            module.register_forward_pre_hook(_pass_memory, with_kwargs=True)
        if index in settings.softmax_layers:
            module.register_module(SUBMODULE, None)
        elif getattr(module, SUBMODULE) is None:
            linear = LinearAttention(
                heads, module.head_dim, settings.feature_map, settings.window, settings.gate
            )
            module.register_module(SUBMODULE, linear)
    model.set_attn_implementation(IMPLEMENTATION)


def linear_attentions(model: PreTrainedModel) -> dict[int, LinearAttention]:
    """By the number of their layer."""
    found = enumerate(getattr(module, SUBMODULE) for module in _attention_modules(model))
    return {index: linear for index, linear in found if linear is not None}


def check_linearizable(model: PreTrainedModel) -> None:
    """Refuse a model whose attention is more than a softmax over scaled products."""
    _attention_modules(model)
    tokens, stock = probe_tokens(model), model.config._attn_implementation
    with probing(model):
        expected = model(tokens, use_cache=False).logits
        model.set_attn_implementation(IMPLEMENTATION)
        found = model(tokens, use_cache=False).logits
        model.set_attn_implementation(stock)
    if not agree(found, expected):
        raise _unsupported(model)


def _attention_modules(model: PreTrainedModel) -> list[Any]:
    marks = ("layer_idx", "head_dim", "is_causal")
    modules = [module for module in model.modules() if all(hasattr(module, m) for m in marks)]
    config = model.config.get_text_config()
    if (
        not model.is_backend_compatible()
        or [module.layer_idx for module in modules] != list(range(config.num_hidden_layers))
        or getattr(config, "attn_logit_softcapping", None)
        or getattr(config, "attention_chunk_size", None)
    ):
        raise _unsupported(model)
    return modules


def _unsupported(model: PreTrainedModel) -> InputError:
    return InputError(
        f"the attention of a {model.config.model_type} model cannot be linearized",
        "Use a Llama-style model or GPT-2",
    )


def _pass_memory(module: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The attention function is not given the cache, but it gets every further keyword."""
    cache = next((value for value in kwargs.values() if isinstance(value, Cache)), None)
    if cache is None or getattr(module, SUBMODULE) is None:
        return None
    return args, {**kwargs, "memory_layer": memory_layer(cache, module.layer_idx)}


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    memory_layer: MemoryLayer | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """[batch, length, heads, size]. With an observer, every layer hands the softmax's output on."""
    if attention_mask is not None and attention_mask.ndim != 2:
        raise InputError("a linearized model takes only a padding mask", "Give [batch, length]")
    linear, length = getattr(module, SUBMODULE, None), query.shape[2]
    scaling = scaling or query.shape[3] ** -0.5
    if linear is None or observer:
        visible = _causal_mask(attention_mask, key, length, options.get("sliding_window"))
        dropout = options.get("dropout", 0.0)
        output = sdpa_attention_forward(module, query, key, value, visible, dropout, scaling)[0]
        if linear and observer:
            observer(module, query, key, value, scaling, output.transpose(1, 2))
        return output, None

    if attention_mask is None:
        is_token = query.new_ones(len(query), length, dtype=torch.bool)
    else:
        is_token = attention_mask[:, -length:]
    if memory_layer is None:
        output = linear(query, key, value, is_token, scaling)
    else:
        output, memory_layer.memory = linear.step(
            query, key, value, is_token, scaling, memory_layer.memory
        )
    return output.transpose(1, 2).contiguous(), None


def _causal_mask(
    is_token: Tensor | None, key: Tensor, queries: int, window: int | None
) -> Tensor | None:
    """None where torch's own causal mask is right."""
    keys = key.shape[2]
    window = window or keys
    if is_token is None and queries in (1, keys) and keys <= window:
        return None
    slots = torch.arange(keys, device=key.device)
    age = slots[-queries:, None] - slots
    visible = ((age >= 0) & (age < window))[None, None]
    if is_token is None:
        return visible
    return visible & is_token[:, None, None, -keys:] | (age == 0)  # Padding must see something.


def _padding_mask(attention_mask: Tensor | None = None, **sizes: Any) -> Tensor | None:
    """In place of the square mask, which would make memory grow with the square of the length."""
    return None if attention_mask is None or attention_mask.all() else attention_mask


AttentionInterface.register(IMPLEMENTATION, _attend)
AttentionMaskInterface.register(IMPLEMENTATION, _padding_mask)
