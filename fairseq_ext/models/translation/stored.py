"""A translation reranker from a checkpoint, an export or a pretrained model, and its export."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.onednn_layers import use_onednn
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.lm.lora import LoraSettings
from fairseq_ext.models.lm.network import CausalLM
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.export import writing_export
from fairseq_ext.models.storage.opening import StoredModel
from fairseq_ext.models.translation.network import (
    TranslationReranker,
    TranslatorSettings,
    write_raw_files,
)
from fairseq_ext.training.checkpoint import Description, describe, load_weights, network_weights

logger = logging.getLogger(__name__)


def stored_settings(description: Description, **changes: Any) -> TranslatorSettings:
    stored = {name: v for name, v in description.get("settings", {}).items() if name != "lora"}
    return replace(TranslatorSettings(**stored), **changes)


class StoredTranslator(StoredModel):
    def load(self, dtype: torch.dtype = torch.float32, **changes: Any) -> TranslationReranker:
        """On the CPU, with any adapter merged. `changes` replace stored settings."""
        settings = stored_settings(self.description, **changes)
        if self.checkpoint is None:
            return TranslationReranker.from_pretrained(self.name, settings, dtype).eval()
        network = TranslationReranker.from_description(
            self.name, self.description, settings, moved_to=self.options.get("pretrained-model")
        )
        if lora := self.description["settings"]["lora"]:
            network.add_lora(LoraSettings(**lora))
        load_weights(network, network_weights(self.checkpoint), self.name)
        network.merge_lora()
        return network.to(dtype).eval()

    def scorer(self, scoring: ScoringOptions) -> RerankerScorer:
        device, dtype = device_and_dtype(scoring)
        network = self.load(dtype).to(device)
        use_onednn(network)
        translator = network.translator
        scorer = RerankerScorer(network, translator.batch_tokens)

        def sums(lists: Sequence[NBestList]) -> list[np.ndarray]:
            """The limit on the error is for whole log-probabilities, and scores are means."""
            batches = (network.layout.collate([item]) for item in network.layout.tokenize(lists))
            return [network(batch).cpu().numpy() * batch.lengths.numpy() for batch in batches]

        layers = (
            translator.model if isinstance(translator, CausalLM) else translator.scoring_layers()
        )
        precision = lower_precision(layers, scoring.precision, sums)
        logger.info("%s: scoring in %s on %s", self.name, precision, device)
        return scorer

    def export(self, folder: StrPath) -> None:
        network = self.load()
        description = describe("translation_reranker", network.description())
        raw_files = description.pop("raw_files")
        with writing_export(folder, description) as draft, pretrained.quietly():
            write_raw_files(raw_files, draft)
            network.translator.model.save_pretrained(draft)
