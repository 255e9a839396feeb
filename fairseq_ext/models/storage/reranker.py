"""Loading and exporting, for every kind of reranker."""

import logging
from pathlib import Path

from safetensors.torch import load_file

from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.files import StrPath
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.storage.export import (
    MODEL_FILE,
    reading_export,
    save_weights,
    writing_export,
)
from fairseq_ext.models.storage.opening import StoredModel
from fairseq_ext.training.checkpoint import Description, NamedTensors, load_weights, network_weights
from fairseq_ext.training.reranking.network import RerankerNetwork

logger = logging.getLogger(__name__)

# An export has its encoder apart, where stock transformers finds it, and the rest in this file.
_RERANKER_FILE = "reranker.safetensors"
_ENCODER = "encoder."


class StoredReranker(StoredModel):
    def build(self, description: Description) -> RerankerNetwork:
        """Build the network, with weights that are yet to be loaded."""
        raise NotImplementedError

    def read(self) -> tuple[Description, NamedTensors]:
        if unread := ", ".join(self.spec.files):
            logger.warning("%s holds all that it needs, so %s is not read", self.name, unread)
        if self.checkpoint is not None:
            return self.description, network_weights(self.checkpoint)
        with reading_export(self.name):
            weights = load_file(Path(self.name, _RERANKER_FILE))
            if "config.json" in self.description["files"]:
                encoder = load_file(Path(self.name, MODEL_FILE))
                weights |= {_ENCODER + name: tensor for name, tensor in encoder.items()}
        return self.description, weights

    def load(self) -> RerankerNetwork:
        """Load the network for scoring: in float32 on the CPU, with its stock layers."""
        description, weights = self.read()
        network = self.build(description)
        load_weights(network, weights, self.name)
        return network.eval()

    def scorer(self, scoring: ScoringOptions) -> RerankerScorer:
        device = scoring_device(scoring)
        return RerankerScorer(self.load().to(device), cuts=scoring.cut_long_texts)

    def export(self, folder: StrPath) -> None:
        write_reranker(folder, *self.read())


def write_reranker(folder: StrPath, description: Description, weights: NamedTensors) -> None:
    encoder = {k.removeprefix(_ENCODER): v for k, v in weights.items() if k.startswith(_ENCODER)}
    rest = {k: v for k, v in weights.items() if not k.startswith(_ENCODER)}
    with writing_export(folder, description) as draft:
        save_weights(rest, draft / _RERANKER_FILE)
        if encoder:
            save_weights(encoder, draft / MODEL_FILE)
