"""A fairseq translation model as a network to train. Its export is a stock checkpoint again."""

import hashlib
import json
from pathlib import Path
from typing import NoReturn

import torch
from torch import nn

from fairseq_ext.errors import InputError
from fairseq_ext.models.identity import TRANSLATION
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.from_fairseq.checkpoint import Blueprint
from fairseq_ext.models.translation.from_fairseq.network import FairseqNetwork
from fairseq_ext.models.translation.layout import TreeLayout
from fairseq_ext.models.translation.network import TreeReranker
from fairseq_ext.training.checkpoint import Description


class FairseqReranker(TreeReranker):
    """A fairseq translation model as a reranker.

    Its dictionaries never change, so the trained model still fits the user's binarized data.
    """

    translator: FairseqNetwork

    def __init__(self, translator: FairseqNetwork, limit: int) -> None:
        super().__init__()
        self.translator, reader = translator, translator.reader
        reader.max_length = min(reader.max_length, limit)
        self.settings = {"text_tokenizer": reader.tokenizer, "max_positions": limit, "lora": None}
        known_by = [self.settings, reader.languages, translator.blueprint.files]
        identity = hashlib.sha256(json.dumps(known_by, sort_keys=True).encode())
        self.layout = TreeLayout(identity.hexdigest(), reader, translator.has_table)

    @classmethod
    def from_pretrained(
        cls, spec: ModelSpec, limit: int, dtype: torch.dtype, meant_for: torch.device | None = None
    ) -> "FairseqReranker":
        """Load a stock checkpoint to train. It has no adapters, so `meant_for` changes nothing."""
        if len(spec.members) > 1:
            remedy = "Train one of its members, and give the ensemble as --feature forward="
            raise InputError("an ensemble cannot be trained", remedy, path=spec.name)
        return cls(FairseqNetwork.read(spec, TRANSLATION).to(dtype), limit)

    @classmethod
    def from_description(
        cls, spec: ModelSpec, description: Description, limit: int, dtype: torch.dtype
    ) -> "FairseqReranker":
        blueprint = Blueprint(description["fairseq_config"], description["raw_files"])
        return cls(FairseqNetwork(spec, blueprint, [blueprint.build(spec.name)]).to(dtype), limit)

    @property
    def stock_model(self) -> NoReturn:
        """Refuse adapters and gradient checkpointing, which need a model of transformers."""
        cause = "a fairseq model trains all its weights, and computes each layer once"
        raise InputError(cause, "Leave out the LoRA rank and --gradient-checkpointing")

    @property
    def heads(self) -> list[nn.Module]:
        decoder = self.translator.members[0].decoder
        return [each for name, each in decoder.named_children() if name == "output_projection"]

    def description(self) -> Description:
        blueprint = self.translator.blueprint
        return Description(
            settings=self.settings,
            files={},
            raw_files=blueprint.files,
            fairseq_config=blueprint.config,
        )

    def save_stock_model(self, folder: Path) -> None:
        self.translator.blueprint.write_checkpoint(self.translator.members[0], folder)
