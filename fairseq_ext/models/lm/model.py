"""The model `hf_causal_lm`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from omegaconf import II
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.model import NetworkModel, set_dropout

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from fairseq_ext.models.lm.lora import LoraSettings
    from fairseq_ext.models.lm.network import CausalLM

SMALL_BATCH_TOKENS = 1024  # Up to here, activations take less room than the weights.


@dataclass
class FineTuningConfig(FairseqDataclass):
    fp16: bool = II("common.fp16")
    bf16: bool = II("common.bf16")
    gradient_checkpointing: bool = flag(False, "compute each layer twice, to save memory")
    dropout: Optional[float] = flag(None, "replaces the model's own dropout rates")
    lora_rank: int = flag(0, "train low-rank adapters only; 0 trains every weight")
    lora_alpha: float = flag(16.0, "adapters are scaled by this / rank")
    lora_dropout: float = flag(0.0, "dropout before each adapter")
    lora_targets: Optional[str] = flag(
        None, "layers such as q_proj,v_proj, or all-linear (default: attention's)"
    )


@dataclass
class HfCausalLmConfig(FineTuningConfig):
    hf_model: Optional[str] = flag(None, "a causal LM: a hub name, a folder or a checkpoint")
    keep_activations: bool = flag(False, "with LoRA, compute no MLP twice: faster, in more memory")
    explicit_mask: bool = flag(False, "pass a lower-triangular mask in place of the model's own")


@register_model("hf_causal_lm", dataclass=HfCausalLmConfig)
class HfCausalLmModel(NetworkModel):
    @classmethod
    def build_network(cls, cfg: HfCausalLmConfig, stored: Description | None) -> "CausalLM":
        from fairseq_ext.engine.onednn_layers import use_onednn
        from fairseq_ext.models.lm.stored import described_network, starting_network

        lora = lora_settings(cfg)
        if stored is not None:
            network = described_network(stored, loading_dtype(cfg), cfg.hf_model)
            if not stored["settings"]["lora"]:  # Its weights are no longer those of its base.
                network.base = None
        elif cfg.hf_model:
            network = starting_network(cfg.hf_model, loading_dtype(cfg), stays_frozen=bool(lora))
        else:
            raise InputError(f"{cfg._name} needs a model", "Give --hf-model NAME_OR_FOLDER")

        cls.change_attention(network, cfg, stored)
        network.explicit_mask = cfg.explicit_mask
        set_dropout(network, cfg.dropout)
        if lora:
            network.add_lora(lora)
        if cfg.gradient_checkpointing:
            recompute_layers(network.model)
            network.recomputes = True
        elif cfg.lora_rank and not cfg.keep_activations:
            _recompute_mlps(network.model)
        use_onednn(network)
        return network

    @classmethod
    def change_attention(
        cls, network: "CausalLM", cfg: FairseqDataclass, stored: Description | None
    ) -> None:
        if network.linear:
            raise InputError("is linearized", "Use --arch linearized_lm", path=cfg.hf_model)

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        add_new_adapters(state_dict, self)


def lora_settings(cfg: FineTuningConfig) -> "LoraSettings | None":
    from fairseq_ext.models.lm.lora import LoraSettings

    check_range("--lora-rank", cfg.lora_rank, 0)
    check_range("--lora-dropout", cfg.lora_dropout, 0, 1)
    settings = LoraSettings(cfg.lora_rank, cfg.lora_alpha, cfg.lora_dropout, cfg.lora_targets)
    return settings if cfg.lora_rank else None


def loading_dtype(cfg: FineTuningConfig) -> torch.dtype:
    """fairseq would halve a float32 model only after every rank has held all of it."""
    return torch.float16 if cfg.fp16 else torch.bfloat16 if cfg.bf16 else torch.float32


def add_new_adapters(state_dict: dict[str, Tensor], model: nn.Module) -> None:
    """So that --finetune-from-model can add adapters."""
    from fairseq_ext.models.lm.lora import with_new_adapters

    upgraded = dict(with_new_adapters(state_dict, model))
    state_dict.clear()
    state_dict.update(upgraded)


def recompute_layers(model: "PreTrainedModel") -> None:
    """The backward pass computes them again, instead of keeping their activations."""
    if not model.supports_gradient_checkpointing:
        raise InputError(
            f"a {model.config.model_type} model cannot compute its layers twice",
            "Leave out --gradient-checkpointing",
        )
    # Newer releases of transformers have renamed it, and warn of the old name.
    enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
    enable({"use_reentrant": False})
    model.disable_input_require_grads()  # Only the reentrant kind needs that.


def _recompute_mlps(model: "PreTrainedModel") -> None:
    """They hold more than half of a layer's activations."""
    for name, module in model.named_modules():
        if name.endswith(".mlp"):
            module.forward = partial(_recomputed, module.forward)


def _recomputed(forward: Callable[..., Any], states: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled() or states.shape[:-1].numel() <= SMALL_BATCH_TOKENS:
        return forward(states, *args, **kwargs)
    return checkpoint(forward, states, *args, use_reentrant=False, **kwargs)
