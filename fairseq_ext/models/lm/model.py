"""The model `hf_causal_lm`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fairseq_ext.errors import InputError
from fairseq_ext.models.adapters.model import (
    FineTunedModel,
    FineTuningConfig,
    loading_dtype,
    prepare_for_tuning,
)
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from fairseq_ext.models.lm.network import CausalLM

SMALL_BATCH_TOKENS = 1024  # Up to here, activations take less room than the weights.


@dataclass
class HfCausalLmConfig(FineTuningConfig):
    hf_model: Optional[str] = flag(None, "a causal LM: a hub name, a folder or a checkpoint")
    keep_activations: bool = flag(False, "with LoRA, compute no MLP twice: faster, in more memory")
    explicit_mask: bool = flag(False, "pass a lower-triangular mask in place of the model's own")


@register_model("hf_causal_lm", dataclass=HfCausalLmConfig)
class HfCausalLmModel(FineTunedModel):
    task_name = "causal_language_modeling"

    @classmethod
    def build_network(cls, cfg: HfCausalLmConfig, stored: Description | None) -> "CausalLM":
        from fairseq_ext.models.lm.stored import described_network, starting_network

        if stored is not None:
            network = described_network(stored, loading_dtype(cfg), cfg.hf_model)
            if not stored["settings"]["lora"]:  # Its weights are no longer those of its base.
                network.base = None
        elif cfg.hf_model:
            network = starting_network(
                cfg.hf_model, loading_dtype(cfg), stays_frozen=cfg.lora_rank > 0
            )
        else:
            raise InputError(f"{cfg._name} needs a model", "Give --hf-model NAME_OR_FOLDER")

        cls.change_attention(network, cfg, stored)
        network.explicit_mask = cfg.explicit_mask
        network.recomputes = cfg.gradient_checkpointing
        prepare_for_tuning(network, cfg)
        if cfg.lora_rank and not (cfg.keep_activations or cfg.gradient_checkpointing):
            _recompute_mlps(network.model)
        return network

    @classmethod
    def change_attention(
        cls, network: "CausalLM", cfg: FairseqDataclass, stored: Description | None
    ) -> None:
        if network.linear:
            raise InputError("is linearized", "Use --arch linearized_lm", path=cfg.hf_model)


def _recompute_mlps(model: "PreTrainedModel") -> None:
    """Compute the MLPs again in the backward pass: they hold most of a layer's activations."""
    for name, module in model.named_modules():
        if name.endswith(".mlp"):
            module.forward = partial(_recomputed, module.forward)


def _recomputed(forward: Callable[..., Any], states: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled() or states.shape[:-1].numel() <= SMALL_BATCH_TOKENS:
        return forward(states, *args, **kwargs)
    return checkpoint(forward, states, *args, use_reentrant=False, **kwargs)
