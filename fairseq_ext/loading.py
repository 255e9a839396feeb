"""A checkpoint or an export in, a scorer out. None of this imports fairseq."""

import logging
from pathlib import Path
from typing import Any

from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.nn import export
from fairseq_ext.nn.checkpoint import check_weights, checkpoint_description, read_checkpoint
from fairseq_ext.nn.network import RerankerNetwork
from fairseq_ext.nn.ngram_reranker import NgramReranker
from fairseq_ext.nn.precision import resolve_device
from fairseq_ext.nn.scoring import RerankerScorer
from fairseq_ext.rerank.scorer import PRECISIONS, ScoringOptions

logger = logging.getLogger(__name__)

RERANKER_KINDS = ("hf_reranker", "ngram_reranker")


def load_reranker(path: StrPath, options: ScoringOptions | None = None) -> RerankerScorer:
    """`path` is a checkpoint of `fairseq-train` or a folder of `fairseq-ext export`."""
    options = options or ScoringOptions()
    if options.precision not in PRECISIONS:
        raise InputError(
            f"unknown precision {options.precision!r}", f"Choose from {', '.join(PRECISIONS)}"
        )
    device = resolve_device(options.device)
    network: Any = load_network(path).to(device)
    if not isinstance(network, NgramReranker):  # That one only adds numbers up.
        from fairseq_ext.nn.reranker_precision import set_precision

        precision = set_precision(network, options.precision, fused=options.fused)
        logger.info("%s: scoring in %s on %s", path, precision, device)
    return RerankerScorer(network)


def load_network(path: StrPath) -> RerankerNetwork:
    """The network in float32 on the CPU, with stock layers, ready to score."""
    description, weights = _read_reranker(path)
    network: RerankerNetwork
    if description["kind"] == "ngram_reranker":
        network = NgramReranker.from_description(description)
    else:
        from fairseq_ext.nn.encoder_reranker import EncoderReranker  # transformers takes seconds.

        network = EncoderReranker.from_description(description)
    check_weights(network, weights, path)
    network.load_state_dict(weights)
    return network.eval()


def export_model(checkpoint: StrPath, folder: StrPath) -> None:
    export.write_reranker(folder, *_read_reranker(checkpoint))


def _read_reranker(path: StrPath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if Path(path).is_dir():
        return export.read_reranker(path, *RERANKER_KINDS)
    state = read_checkpoint(path)
    description = checkpoint_description(state, path, *RERANKER_KINDS)
    return description, {k.removeprefix("network."): v for k, v in state["model"].items()}
