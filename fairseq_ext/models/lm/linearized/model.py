"""The model `linearized_lm` (LoLCATs; Zhang et al. 2024)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import register_model
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.models.lm.linearized.criterion import LinearAttentionCriterion, NextTokenCriterion
from fairseq_ext.models.lm.model import HfCausalLmConfig, HfCausalLmModel
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.model import parse_layers

if TYPE_CHECKING:
    from fairseq_ext.models.lm.network import CausalLM

_FIXED_BY_TRAINING = {"feature_map": "--feature-map", "window": "--window-size", "gate": "--gate"}


@dataclass
class LinearizedLmConfig(HfCausalLmConfig):
    """What is left out is as in the model that training starts from, if that is linearized."""

    feature_map: Optional[str] = flag(None, "hedgehog (default), t2r, or none for the window alone")
    window_size: Optional[int] = flag(
        None, "how many recent tokens get softmax attention (default: 64); may be 0"
    )
    gate: Optional[str] = flag(
        None, "the window's weight is learned for each head (default), or for each query"
    )
    softmax_layers: Optional[str] = flag(
        None, "layers to leave as they are, counted from 0: 0,14,29"
    )
    train_feature_maps: bool = flag(
        False, "with LoRA, go on training the feature maps and gates too"
    )


@register_model("linearized_lm", dataclass=LinearizedLmConfig)
class LinearizedLmModel(HfCausalLmModel):
    _is_teaching = False

    def __init__(self, network: "CausalLM") -> None:
        super().__init__(network)
        self.distillation_criterion = (
            NextTokenCriterion if network.lora else LinearAttentionCriterion
        )

    @classmethod
    def build_network(cls, cfg: FairseqDataclass, stored: Description | None) -> "CausalLM":
        from fairseq_ext.models.lm.linearized.conversion import linear_attentions

        network = super().build_network(cfg, stored)
        if cfg.train_feature_maps:
            for attention in linear_attentions(network.model).values():
                attention.requires_grad_(True)
        return network

    @classmethod
    def change_attention(
        cls, network: "CausalLM", cfg: FairseqDataclass, stored: Description | None
    ) -> None:
        from fairseq_ext.models.lm.linearized.conversion import LinearSettings, check_linearizable

        before = stored["settings"]["linear"] if stored else None
        before = LinearSettings(**before) if before else network.linear
        if not before:
            check_linearizable(network.model)
        flags = {
            "feature_map": cfg.feature_map,
            "window": cfg.window_size,
            "gate": cfg.gate,
            "softmax_layers": parse_layers("--softmax-layers", cfg.softmax_layers),
        }
        given = {name: value for name, value in flags.items() if value is not None}
        for name, option in _FIXED_BY_TRAINING.items():
            if before and name in given and given[name] != (trained := getattr(before, name)):
                raise InputError(
                    f"{option} is {given[name]}, and the model was trained with {trained}",
                    f"Leave out {option}, or start from the softmax model",
                )
        network.linearize(replace(before or LinearSettings(), **given))

    def prepare_transfer(self) -> list[int]:
        """Freeze all but the feature maps and gates. Gives the layers that have them."""
        from fairseq_ext.models.lm.linearized.conversion import linear_attentions

        layers = linear_attentions(self.network.model).items()
        learners = {index: attention for index, attention in layers if attention.has_features}
        self.requires_grad_(False)
        for attention in learners.values():
            attention.requires_grad_(True)
        self._is_teaching = True
        return list(learners)

    def train(self, mode: bool = True) -> "LinearizedLmModel":
        super().train(mode)
        if self._is_teaching:  # A teacher has no dropout.
            self.network.eval()
        return self

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        """So that a second stage can give layers their softmax back."""
        from fairseq_ext.models.lm.linearized.conversion import SUBMODULE

        for name in state_dict.keys() - self.state_dict().keys():
            if f".{SUBMODULE}." in name:
                del state_dict[name]
        super().upgrade_state_dict(state_dict)

    def forward(self, *_: object, **inputs: Any) -> Any:
        """Both kinds of distillation come through here, because DDP wraps this."""
        if inputs.pop("from_teacher", False):
            from fairseq_ext.models.lm.linearized.next_token import divergence_from_teacher

            return divergence_from_teacher(self.network, **inputs)
        if (transfer := inputs.pop("transfer", None)) is None:
            return self.network(**inputs)
        from fairseq_ext.models.lm.linearized.transfer import transfer_errors

        return transfer_errors(
            self.network,
            inputs["tokens"],
            documents=inputs.get("documents"),
            save_memory=self.network.recomputes,
            **transfer,
        )
