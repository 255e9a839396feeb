"""The precision of a reranker's encoder layers."""

from collections.abc import Sequence

from torch import Tensor

from fairseq_ext.engine.encoder.precision import lower_encoder_precision
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models.encoder.network import EncoderReranker

# Noise of this size, relative to the spread of scores within a list, costs about 1% of a
# reranker's gain: it scales the correlation with quality by 1 / sqrt(1 + noise^2).
MAX_NOISE = 0.15


def set_precision(network: EncoderReranker, precision: str, *, fused: bool) -> str:
    """Change a float32 network with stock layers in place, and say what `auto` came to."""

    def score(lists: Sequence[NBestList]) -> Tensor:
        return network(network.layout.collate(network.layout.tokenize(lists)))

    return lower_encoder_precision(
        network.encoder, precision, score, fused=fused, max_noise=MAX_NOISE
    )
