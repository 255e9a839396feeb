"""An encoder reranker from a checkpoint or an export, or from a pretrained encoder."""

import logging
from typing import cast

from fairseq_ext.engine.encoder import lower_encoder_precision
from fairseq_ext.engine.lower_precision import Tolerance
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.models.storage.reranker import StoredReranker
from fairseq_ext.training.checkpoint import Description, load_weights

logger = logging.getLogger(__name__)

# Noise of this size, relative to the spread of scores within a list, costs about 1% of a
# reranker's gain: it scales the correlation with quality by 1 / sqrt(1 + noise^2).
TOLERANCE = Tolerance(0.15)


class StoredEncoder(StoredReranker):
    def build(self, description: Description) -> EncoderReranker:
        return EncoderReranker.from_description(description)

    def scorer(self, scoring: ScoringOptions) -> RerankerScorer:
        scorer = super().scorer(scoring)
        network = cast(EncoderReranker, scorer.network)
        precision = lower_encoder_precision(
            self.name, network.encoder, scoring, scorer.score, TOLERANCE
        )
        network.layout.makes_blocks = precision != "int8"
        scorer.runs_in_threads = precision == "int8"
        return scorer


def starting_network(name: str, settings: EncoderSettings) -> EncoderReranker:
    """The network for --hf-model. A reranker keeps its head and the joint layers that fit."""
    stored = open_model(name, "encoder", stock=StoredModel)
    if not isinstance(stored, StoredEncoder):
        with stored.as_pretrained() as folder:
            return EncoderReranker.from_pretrained(folder, settings)
    description, weights = stored.read()
    network = EncoderReranker.from_description(description, settings)
    if (trained := description["settings"]["joint_layers"]) != settings.joint_layers:
        fate = "left out" if trained > settings.joint_layers else "drawn at random"
        logger.warning("%s has %d joint layers: those that differ are %s", name, trained, fate)
        own = {key: tensor for key, tensor in network.state_dict().items() if "joint." in key}
        weights = own | {k: v for k, v in weights.items() if k in own or "joint." not in k}
    load_weights(network, weights, name)
    return network
