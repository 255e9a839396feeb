"""The model `linearized_lm` (LoLCATs; Zhang et al. 2024)."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Optional

from fairseq.models import register_model
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.models.flags import parse_layers
from fairseq_ext.models.hf_causal_lm import HfCausalLmConfig, HfCausalLmModel

if TYPE_CHECKING:
    from fairseq_ext.nn.lm.network import CausalLM


@dataclass
class LinearizedLmConfig(HfCausalLmConfig):
    """What is left out is as in the model that training starts from, if that is linearized."""

    feature_map: Optional[str] = field(
        default=None, metadata={"help": "hedgehog (default), t2r, or none for the window alone"}
    )
    window_size: Optional[int] = field(
        default=None,
        metadata={"help": "how many recent tokens get softmax attention (default: 64); may be 0"},
    )
    softmax_layers: Optional[str] = field(
        default=None, metadata={"help": "layers to leave as they are, counted from 0: 0,14,29"}
    )
    train_feature_maps: bool = field(
        default=False, metadata={"help": "with LoRA, go on training the feature maps and gates too"}
    )


@register_model("linearized_lm", dataclass=LinearizedLmConfig)
class LinearizedLmModel(HfCausalLmModel):
    _is_teaching = False

    @classmethod
    def _build(cls, cfg: Any, stored: dict[str, Any] | None) -> HfCausalLmModel:
        from fairseq_ext.nn.lm.linearize import twins

        built = super()._build(cfg, stored)
        if cfg.train_feature_maps:
            for twin in twins(built.network.model).values():
                twin.requires_grad_(True)
        return built

    @classmethod
    def change_attention(
        cls, network: "CausalLM", cfg: LinearizedLmConfig, stored: dict[str, Any] | None
    ) -> None:
        from fairseq_ext.nn.lm.linearize import LinearSettings, check_linearizable

        before = stored["settings"]["linear"] if stored else None
        before = before or (network.linear and asdict(network.linear))
        if not before:
            check_linearizable(network.model)
        flags = {
            "feature_map": cfg.feature_map,
            "window": cfg.window_size,
            "softmax_layers": parse_layers("--softmax-layers", cfg.softmax_layers),
        }
        settings = {**(before or {}), **{k: v for k, v in flags.items() if v is not None}}
        for name, flag in (("feature_map", "--feature-map"), ("window", "--window-size")):
            if before and settings[name] != before[name]:
                raise InputError(
                    f"{flag} is {settings[name]}, and the model was trained with {before[name]}",
                    f"Leave out {flag}, or start from the softmax model",
                )
        network.linearize(LinearSettings(**settings))

    def prepare_transfer(self) -> list[int]:
        """Freeze all but the feature maps and gates. Gives the layers that have them."""
        from fairseq_ext.nn.lm.linearize import twins

        if self.network.lora:
            raise InputError(
                "attention_distillation trains the feature maps and gates alone",
                "Leave out --lora-rank, which is for --criterion causal_lm",
            )
        learners = {i: twin for i, twin in twins(self.network.model).items() if twin.has_features}
        self.requires_grad_(False)
        for twin in learners.values():
            twin.requires_grad_(True)
        self._is_teaching = True
        return list(learners)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        if self._is_teaching:  # A teacher has no dropout.
            self.network.eval()
        return self

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        """So that a second stage can give layers their softmax back."""
        from fairseq_ext.nn.lm.linearize import TWIN

        for name in state_dict.keys() - self.state_dict().keys():
            if f".{TWIN}." in name:
                del state_dict[name]
        super().upgrade_state_dict(state_dict)

    def forward(self, transfer: dict[str, Any] | None = None, **inputs: Any) -> Any:
        """With `transfer`, each layer's errors. It comes through here because DDP wraps this."""
        if transfer is None:
            return self.network(**inputs)
        from fairseq_ext.nn.lm.transfer import transfer_errors

        return transfer_errors(
            self.network,
            inputs["tokens"],
            positions=inputs.get("positions"),
            save_memory=self.network.model.is_activation_checkpointing,
            **transfer,
        )
