"""The model `discriminative_nmt_reranker`, with the flags of fairseq's DrNMT example."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model
from fairseq.tasks import FairseqTask
from torch import Tensor

from fairseq_ext.errors import check_range
from fairseq_ext.models.drnmt.settings import ACTIVATIONS, KIND, DrnmtSettings, EncoderShape, Flags
from fairseq_ext.models.drnmt.weight_names import add_under_example_names
from fairseq_ext.training import flag
from fairseq_ext.training.checkpoint import Description, NamedTensors
from fairseq_ext.training.task import require_task

if TYPE_CHECKING:
    from fairseq_ext.models.drnmt.network import DrnmtReranker

logger = logging.getLogger(__name__)

ActivationChoice: Any = ChoiceEnum(list(ACTIVATIONS))
JointChoice: Any = ChoiceEnum(["none", "sent"])
RepresentationChoice: Any = ChoiceEnum(["head", "meanpool", "maxpool"])


def _scratch_flag(default: Any, help: str) -> Any:
    return flag(default, f"{help}, without --pretrained-model")


@dataclass
class DrnmtModelConfig(FairseqDataclass):
    pretrained_model: str = flag(
        "", "a fairseq RoBERTa or XLM-R model.pt, or a Hugging Face name or folder"
    )
    encoder_layers: int = flag(12, "the encoder's depth, also with --pretrained-model")
    embed_dim: int = flag(768, "the width of the score head, and of an encoder trained anew")
    sentence_rep: RepresentationChoice = flag("head", "how a hypothesis becomes one vector")
    classifier_dropout: float = flag(0.0, "dropout in the score head")
    freeze_embeddings: bool = flag(False, "keep pretrained embeddings as they are")
    n_trans_layers_to_freeze: int = flag(0, "keep this many pretrained layers as they are")
    joint_classification: JointChoice = flag(
        "none", "`sent` lets a list's hypotheses attend to each other"
    )
    num_joint_layers: int = flag(1, "the layers in which they do so")
    joint_normalize_before: bool = flag(False, "normalize the input of those layers")
    no_fused_encoder: bool = flag(False, "use the stock, padded layers of transformers")

    ffn_embed_dim: int = _scratch_flag(2048, "the width of the feed-forward layers")
    attention_heads: int = _scratch_flag(8, "the heads of each layer")
    activation_fn: ActivationChoice = _scratch_flag("relu", "the feed-forward activation")
    dropout: float = _scratch_flag(0.1, "dropout of each block's output")
    attention_dropout: float = _scratch_flag(0.0, "dropout of attention weights")
    activation_dropout: float = _scratch_flag(0.0, "dropout after the activation")
    encoder_normalize_before: bool = _scratch_flag(False, "normalize the embeddings")
    apply_bert_init: bool = _scratch_flag(False, "draw the first weights as BERT does")


@register_model(KIND, dataclass=DrnmtModelConfig)
class DrnmtModel(BaseFairseqModel):
    """fairseq sees the network's weights under the example's names and in its order.

    So its checkpoints resume as they are, with any optimizer's state, even as one flat buffer.
    """

    task_name = "discriminative_reranking_nmt"
    network: "DrnmtReranker"
    _build_on_load: Callable[[NamedTensors], None] | None = None

    @classmethod
    def build_model(cls, cfg: DrnmtModelConfig, task: FairseqTask) -> "DrnmtModel":
        require_task(task, cls.task_name, f"--arch {KIND}")
        flags = {f.name: getattr(cfg, f.name) for f in fields(DrnmtModelConfig)}
        model = cls()
        if task.loads_examples_checkpoint:  # Only its weights tell its shape, and they come later.
            model._build_on_load = partial(model._add_network, flags, task, None)
            return model
        return task.build_described_model(KIND, partial(model._build, flags, task))

    def _build(self, flags: Flags, task: FairseqTask, stored: Description | None) -> "DrnmtModel":
        is_from_example = stored is not None and "settings" not in stored
        weights = task.weights_to_restore() if is_from_example else None
        self._add_network(flags, task, None if is_from_example else stored, weights)

        embeddings, layers = flags["freeze_embeddings"], flags["n_trans_layers_to_freeze"]
        if not self.network.drnmt.encoder.is_pretrained:
            if embeddings or layers:
                logger.warning("nothing is frozen, because there is no --pretrained-model")
            return self
        check_range("--n-trans-layers-to-freeze", layers, 0, flags["encoder_layers"])
        self.network.freeze(embeddings, layers)
        # An optimizer state from the example has no place for the segments, which it freezes too.
        had_frozen_segments = is_from_example or (stored or {}).get("frozen_segments")
        if embeddings and had_frozen_segments and task.restores_optimizer:
            logger.warning("segment embeddings stay frozen until --reset-optimizer is given")
            self.network.encoder.embeddings.requires_grad_(False)
        return self

    def _add_network(
        self,
        flags: Flags,
        task: FairseqTask,
        stored: Description | None,
        example_weights: NamedTensors | None,
    ) -> None:
        network = _build_network(flags, task, stored, example_weights)
        if not flags["no_fused_encoder"]:
            network.fuse()
        self.__dict__["network"] = network.train(self.training)  # Not as a child: see the class.
        add_under_example_names(self, network, network.drnmt)
        task.layout = network.layout

    def load_state_dict(self, state_dict: NamedTensors, *args: Any, **kwargs: Any) -> Any:
        if self._build_on_load:
            self._build_on_load(state_dict)
            self._build_on_load = None
        return super().load_state_dict(state_dict, *args, **kwargs)

    def description(self) -> Description:
        segments = self.network.encoder.embeddings.token_type_embeddings.weight
        return {**self.network.description(), "frozen_segments": not segments.requires_grad}

    def train(self, mode: bool = True) -> "DrnmtModel":
        self.network.train(mode)
        return super().train(mode)

    def forward(self, batch: object) -> Tensor:
        # Within an update, later batches add a few rows to the first one's dense gradient.
        # On a CPU, filling and adding XLM-R's whole table again takes as long as several layers.
        words = self.network.encoder.embeddings.word_embeddings
        gradient = words.weight.grad  # torch cannot add sparse rows in fp16.
        words.sparse = gradient is not None and gradient.is_cpu and gradient.dtype != torch.half
        return self.network(batch)


def _build_network(
    flags: Flags,
    task: FairseqTask,
    stored: Description | None,
    example_weights: NamedTensors | None,
) -> "DrnmtReranker":
    """For our checkpoint with the description `stored`, the example's with its weights, or anew."""
    from fairseq_ext.models.drnmt.network import DrnmtReranker, describe_network
    from fairseq_ext.models.drnmt.pretrained import load_encoder
    from fairseq_ext.models.drnmt.stored import recover_shape

    shape, weights = EncoderShape.from_flags(flags, task.network_flags), {}
    if stored is not None:
        trained = DrnmtSettings.from_description(stored).encoder
        shape = trained if trained.is_pretrained else shape
    elif example_weights is not None:
        shape = recover_shape(example_weights, flags, task.network_flags)
    elif name := flags["pretrained_model"]:
        encoder = load_encoder(name, task.vocabulary.symbols)
        shape, weights = encoder.shape, encoder.weights
        if encoder.layers != flags["encoder_layers"]:
            logger.warning(
                f"{name} has {encoder.layers} layers and --encoder-layers is "
                f"{flags['encoder_layers']}: the rest are "
                + ("left out" if encoder.layers > flags["encoder_layers"] else "drawn at random")
            )
    settings = DrnmtSettings.from_flags(shape, flags, task.network_flags)
    network = DrnmtReranker(describe_network(settings, task.vocabulary))
    if stored is None and example_weights is None:
        network.initialize(weights, bert_init=shape.is_pretrained or flags["apply_bert_init"])
    return network
