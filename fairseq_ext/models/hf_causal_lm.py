"""The model `hf_causal_lm`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from torch import Tensor

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.models.flags import set_dropout

if TYPE_CHECKING:
    from fairseq_ext.nn.lm.network import CausalLM


@dataclass
class HfCausalLmConfig(FairseqDataclass):
    hf_model: Optional[str] = field(
        default=None, metadata={"help": "a causal LM: a hub name, a folder or a checkpoint"}
    )
    lora_rank: int = field(
        default=0, metadata={"help": "train low-rank adapters only; 0 trains every weight"}
    )
    lora_alpha: float = field(default=16.0, metadata={"help": "adapters are scaled by this / rank"})
    lora_dropout: float = field(default=0.0, metadata={"help": "dropout before each adapter"})
    lora_targets: Optional[str] = field(
        default=None,
        metadata={"help": "layers such as q_proj,v_proj, or all-linear (default: attention's)"},
    )
    gradient_checkpointing: bool = field(
        default=False, metadata={"help": "compute each layer twice, to save memory"}
    )
    keep_activations: bool = field(
        default=False, metadata={"help": "with LoRA, compute no MLP twice: faster, in more memory"}
    )
    explicit_mask: bool = field(
        default=False, metadata={"help": "pass a lower-triangular mask in place of the model's own"}
    )
    dropout: Optional[float] = field(
        default=None, metadata={"help": "replaces the model's own dropout rates"}
    )


@register_model("hf_causal_lm", dataclass=HfCausalLmConfig)
class HfCausalLmModel(BaseFairseqModel):
    def __init__(self, network: "CausalLM") -> None:
        super().__init__()
        self.network = network

    @classmethod
    def build_model(cls, cfg: HfCausalLmConfig, task: Any) -> "HfCausalLmModel":
        if not hasattr(task, "trains_causal_lm"):
            raise InputError(
                f"--arch {cfg._name} is a causal LM", "Use --task causal_language_modeling"
            )
        check_range("--lora-rank", cfg.lora_rank, 0)
        check_range("--lora-dropout", cfg.lora_dropout, 0, 1)
        return task.build_described_model(cfg._name, lambda stored: cls._build(cfg, stored))

    @classmethod
    def _build(cls, cfg: HfCausalLmConfig, stored: dict[str, Any] | None) -> "HfCausalLmModel":
        # Importing transformers takes seconds, which runs of other models are spared.
        from fairseq_ext.nn.fast_linear import use_fast_linear
        from fairseq_ext.nn.lm import recomputing, storage
        from fairseq_ext.nn.lm.lora import LoraSettings

        if stored is not None:
            network = storage.from_description(stored)
            if not stored["settings"]["lora"]:  # Its weights are no longer those of its base.
                network.base = None
        elif cfg.hf_model:
            network = storage.load(cfg.hf_model)
        else:
            raise InputError(f"{cfg._name} needs a model", "Give --hf-model NAME_OR_FOLDER")

        cls.change_attention(network, cfg, stored)
        network.explicit_mask = cfg.explicit_mask
        set_dropout(network, cfg.dropout)
        if cfg.lora_rank:
            network.add_lora(
                LoraSettings(cfg.lora_rank, cfg.lora_alpha, cfg.lora_dropout, cfg.lora_targets)
            )
        if cfg.gradient_checkpointing:
            recomputing.recompute_layers(network.model)
        elif cfg.lora_rank and not cfg.keep_activations:
            recomputing.recompute_mlps(network.model)
        use_fast_linear(network)
        return cls(network)

    @classmethod
    def change_attention(cls, network: "CausalLM", cfg: Any, stored: dict[str, Any] | None) -> None:
        if network.linear:
            raise InputError("is linearized", "Use --arch linearized_lm", path=cfg.hf_model)

    def description(self) -> dict[str, Any]:
        return self.network.description()

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        """So that --finetune-from-model can add adapters."""
        from fairseq_ext.nn.lm.lora import with_new_adapters

        upgraded = dict(with_new_adapters(state_dict, self))
        state_dict.clear()
        state_dict.update(upgraded)

    def forward(self, **inputs: Any) -> Any:
        return self.network(**inputs)
