"""Low-rank adapters, through peft."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from fairseq_ext.errors import InputError

_BASE = ".base_layer."  # peft moves an adapted layer's own weights here.


@dataclass(frozen=True)
class LoraSettings:
    rank: int
    alpha: float
    dropout: float = 0.0
    targets: str | None = None  # Names of layers, with commas between them, or all-linear.


def add_lora(model: PreTrainedModel, settings: LoraSettings) -> Any:
    """Adapt `model` in place and freeze the rest of it. Gives peft's handle on the adapters."""
    import peft  # It takes seconds.

    targets: Any = settings.targets
    if targets != "all-linear":
        targets = targets.split(",") if targets else _attention_projections(model)
    layers = {name for name, module in model.named_modules() if _is_linear(module)}
    for target in targets if isinstance(targets, list) else []:
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            known = sorted({name.rpartition(".")[2] for name in layers})
            raise InputError(
                f"the model has no linear layer {target!r}",
                f"Choose --lora-targets from {', '.join(known)}, or give all-linear",
            )
    config = peft.LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        r=settings.rank,
        lora_alpha=settings.alpha,  # type: ignore[arg-type]  # It need not be whole.
        lora_dropout=settings.dropout,
        target_modules=targets or "all-linear",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    return peft.get_peft_model(model, config)


def with_new_adapters(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Weights that were stored without adapters, as `model` names them and with its adapters."""
    if any(_BASE in name for name in weights):
        return weights
    own = model.state_dict()
    names = {name.replace(_BASE, "."): name for name in own}
    adapters = {name: tensor for name, tensor in own.items() if ".lora_" in name}
    return {names.get(name, name): tensor for name, tensor in weights.items()} | adapters


def _attention_projections(model: nn.Module) -> list[str]:
    """With their parent's name, because GPT-2 also has a c_proj outside attention."""
    return sorted(
        {
            f"{name.rpartition('.')[2]}.{part}"
            for name, module in model.named_modules()
            if type(module).__name__.endswith("Attention")
            for part, child in module.named_children()
            if _is_linear(child)
        }
    )


def _is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear | Conv1D)
