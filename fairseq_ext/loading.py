"""A checkpoint or an export in, a scorer out. None of this imports fairseq."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.nn import export
from fairseq_ext.nn.checkpoint import (
    BERT_KIND,
    ENCODER_KIND,
    LM_KINDS,
    NGRAM_KIND,
    checkpoint_description,
    load_weights,
    network_weights,
    read_checkpoint,
)
from fairseq_ext.nn.drnmt.settings import KIND as DRNMT_KIND
from fairseq_ext.nn.network import RerankerNetwork
from fairseq_ext.nn.ngram_reranker import NgramReranker
from fairseq_ext.nn.precision import scoring_device
from fairseq_ext.nn.scoring import RerankerScorer
from fairseq_ext.rerank.scorer import ScoringOptions

logger = logging.getLogger(__name__)

RERANKER_KINDS = (ENCODER_KIND, NGRAM_KIND, DRNMT_KIND)

# What a DrNMT checkpoint lacks, by the name of the option that gives it.
Files = Mapping[str, str] | None


def load_reranker(
    path: StrPath, options: ScoringOptions | None = None, files: Files = None
) -> RerankerScorer:
    """`path` is a checkpoint of `fairseq-train` or a folder of `fairseq-ext export`."""
    options = options or ScoringOptions()
    device = scoring_device(options)
    network: Any = load_network(path, files).to(device)
    if not isinstance(network, NgramReranker):  # That one only adds numbers up.
        from fairseq_ext.nn.reranker_precision import set_precision

        precision = set_precision(network, options.precision, fused=options.fused)
        logger.info("%s: scoring in %s on %s", path, precision, device)
    return RerankerScorer(network)


def load_network(path: StrPath, files: Files = None) -> RerankerNetwork:
    """The network in float32 on the CPU, with stock layers, ready to score."""
    description, weights = _read_reranker(path, files)
    network: RerankerNetwork
    if description["kind"] == NGRAM_KIND:
        network = NgramReranker.from_description(description)
    elif description["kind"] == DRNMT_KIND:
        from fairseq_ext.nn.drnmt.network import DrnmtReranker

        network = DrnmtReranker(description)
    else:
        from fairseq_ext.nn.encoder_reranker import EncoderReranker  # transformers takes seconds.

        network = EncoderReranker.from_description(description)
    load_weights(network, weights, path)
    return network.eval()


def load_causal_lm(path: StrPath) -> Any:
    """An export, a checkpoint or a hub name as a transformers model, in float32 on the CPU."""
    from fairseq_ext.nn.lm import storage

    return storage.load(path).model


def export_model(
    checkpoint: StrPath, folder: StrPath, files: Files = None, *, adapter: bool = False
) -> None:
    kind = None
    if Path(checkpoint).is_file():
        state = read_checkpoint(checkpoint)
        kinds = (*RERANKER_KINDS, BERT_KIND, *LM_KINDS)
        kind = checkpoint_description(state, checkpoint, *kinds)["kind"]
    if kind in LM_KINDS:
        from fairseq_ext.nn.lm import storage

        storage.write_export(storage.from_checkpoint(state, checkpoint), folder, adapter=adapter)
    elif adapter and kind:
        raise InputError("holds no causal LM", "Export it without --adapter", path=checkpoint)
    elif kind == BERT_KIND:
        from fairseq_ext.nn.masked_lm import MaskedLM

        MaskedLM.from_checkpoint(checkpoint).export(folder)
    else:
        export.write_reranker(folder, *_read_reranker(checkpoint, files))


def _read_reranker(path: StrPath, files: Files) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if Path(path).is_dir():
        description, weights = export.read_reranker(path, *RERANKER_KINDS)
    else:
        state = read_checkpoint(path)
        description = checkpoint_description(state, path, *RERANKER_KINDS)
        if description["kind"] == DRNMT_KIND:
            from fairseq_ext.nn.drnmt.checkpoints import read_for_scoring

            return read_for_scoring(state, description, path, files or {})
        weights = network_weights(state)
    if files:
        logger.warning("%s holds all that it needs, so %s is not read", path, ", ".join(files))
    return description, weights
