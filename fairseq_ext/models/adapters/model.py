"""The flags and the set-up that the fine-tuned models share."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import NamedTensors
from fairseq_ext.training.model import NetworkModel, set_dropout

if TYPE_CHECKING:
    from fairseq_ext.models.adapters.lora import Adaptable, LoraSettings

# How transformers names the parts of a model that read images and sounds, and their projectors.
_NOT_FOR_TEXT = re.compile(r"(^|[._])(vision|visual|image|audio|multi_modal)[._]")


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


class FineTunedModel(NetworkModel):
    def upgrade_state_dict(self, state_dict: NamedTensors) -> None:
        """Let --finetune-from-model add adapters to a checkpoint that has none."""
        from fairseq_ext.models.adapters.lora import with_new_adapters

        upgraded = dict(with_new_adapters(state_dict, self))
        state_dict.clear()
        state_dict.update(upgraded)


def loading_dtype(cfg: FineTuningConfig) -> torch.dtype:
    """Return the precision of the training, in which the model is loaded at once.

    fairseq would halve a float32 model only after every rank has held all of it.
    """
    return torch.float16 if cfg.fp16 else torch.bfloat16 if cfg.bf16 else torch.float32


def lora_settings(cfg: FineTuningConfig) -> "LoraSettings":
    from fairseq_ext.models.adapters.lora import LoraSettings

    return LoraSettings(cfg.lora_rank, cfg.lora_alpha, cfg.lora_dropout, cfg.lora_targets)


def prepare_for_tuning(network: "Adaptable", cfg: FineTuningConfig) -> None:
    """Apply the flags for dropout, adapters and gradient checkpointing. Only text parts learn."""
    from fairseq_ext.engine.linear import use_onednn

    check_range("--lora-rank", cfg.lora_rank, 0)
    check_range("--lora-dropout", cfg.lora_dropout, 0, 1)
    set_dropout(network, cfg.dropout)
    if cfg.lora_rank:
        network.add_lora(lora_settings(cfg))
    for name, weight in network.named_parameters():
        if _NOT_FOR_TEXT.search(name):  # No text gives it a gradient, which DDP would wait for.
            weight.requires_grad_(False)
    use_onednn(network)
    if not cfg.gradient_checkpointing:
        return
    model = network.stock_model
    if not model.supports_gradient_checkpointing:
        raise InputError(
            f"a {model.config.model_type} model cannot compute its layers twice",
            "Leave out --gradient-checkpointing",
        )
    # Newer releases of transformers have renamed it, and warn of the old name.
    enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
    enable({"use_reentrant": False})
    model.disable_input_require_grads()  # Only the reentrant kind needs that.
