"""Low-rank adapters, through peft."""

import re
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from fairseq_ext.engine.linear import is_linear, is_transposed
from fairseq_ext.errors import InputError
from fairseq_ext.models.adapters.base_model import BaseModel
from fairseq_ext.training.checkpoint import Description, NamedTensors, dtype_name

# peft moves an adapted layer's own weights here, and those of experts one level for each adapter.
_BASE = re.compile(r"\.base_layer(?=\.)")
_ADAPTER = ".lora_"


@dataclass(frozen=True)
class LoraSettings:
    rank: int
    alpha: float
    dropout: float = 0.0
    targets: str | None = None  # Names of layers, with commas between them, or all-linear.


def adapt(model: PreTrainedModel, settings: LoraSettings) -> Any:
    """Add adapters to `model` in place, freeze its own weights, and return peft's handle."""
    import peft  # It takes seconds.

    targets: Any = settings.targets
    if targets != "all-linear":
        targets = targets.split(",") if targets else _attention_projections(model)
    layers = {name for name, module in model.named_modules() if is_linear(module)}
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
        fan_in_fan_out=any(map(is_transposed, model.modules())),
    )
    return peft.get_peft_model(model, config)


def merge(handle: Any) -> None:
    """Fold the adapters into the weights, and unfreeze all but fixed sinusoidal positions."""
    for module in handle.merge_and_unload().modules():
        for weight in module.parameters(recurse=False):
            weight.requires_grad_("Sinusoidal" not in type(module).__name__)


def is_adapter(name: str) -> bool:
    return _ADAPTER in name


def stock_name(name: str) -> str:
    """Return the name that a weight had before its layer was adapted."""
    return _BASE.sub("", name)


class Adaptable(nn.Module):
    """A network that can take LoRA's adapters.

    With a `base_model`, its state dict leaves out the frozen weights, which that model has.
    """

    trained_parts: tuple[str, ...] = (_ADAPTER,)  # What is in the names of the weights that learn.

    def __init__(self) -> None:
        super().__init__()
        self.lora: LoraSettings | None = None
        self.base_model: BaseModel | None = None
        self.files_dtype = torch.float32  # That of the model which training started from.
        self.peft_model: list[Any] = []  # In a list, so that the model is not registered twice.
        self.register_state_dict_post_hook(_leave_base_out)
        self.register_load_state_dict_post_hook(_expect_no_base)

    @property
    def stock_model(self) -> PreTrainedModel:
        raise NotImplementedError

    def add_lora(self, settings: LoraSettings) -> None:
        self.lora, self.peft_model = settings, [adapt(self.stock_model, settings)]

    def is_trained(self, name: str) -> bool:
        return any(part in name for part in self.trained_parts)

    def merge_lora(self) -> None:
        if self.lora:
            merge(self.peft_model.pop())
            self.lora = self.base_model = None

    def describe_base(self) -> Description:
        description: Description = {}
        if self.base_model:
            description["base_model"] = asdict(self.base_model)
        if self.files_dtype != torch.float32:
            description["files_dtype"] = dtype_name(self.files_dtype)
        return description


def _leave_base_out(network: Adaptable, weights: NamedTensors, prefix: str, _: object) -> None:
    if network.base_model:
        for name in [n for n in weights if n.startswith(prefix) and not network.is_trained(n)]:
            del weights[name]


def _expect_no_base(network: Adaptable, keys: Any) -> None:
    if network.base_model:
        keys.missing_keys[:] = filter(network.is_trained, keys.missing_keys)


def with_new_adapters(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Rename a checkpoint's weights for an adapted `model`, and add its new adapters to them."""
    if any(map(is_adapter, weights)):
        return weights
    own = model.state_dict()
    names = {stock_name(name): name for name in own}
    adapters = {name: tensor for name, tensor in own.items() if is_adapter(name)}
    return {names.get(name, name): tensor for name, tensor in weights.items()} | adapters


def _attention_projections(model: nn.Module) -> list[str]:
    """Return the names of the linear layers in attention.

    Each has its parent's name before it, because GPT-2 also has a c_proj outside attention.
    """
    return sorted(
        {
            f"{name.rpartition('.')[2]}.{part}"
            for name, module in model.named_modules()
            if type(module).__name__.endswith("Attention")
            for part, child in module.named_children()
            if is_linear(child)
        }
    )
