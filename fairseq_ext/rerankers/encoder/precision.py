"""Lowering the precision of a reranker's encoder layers, as far as its scores allow."""

import copy
import logging

import torch
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nn.encoder.fused import FusedEncoder
from fairseq_ext.nn.int8.encoder import quantize_stack
from fairseq_ext.nn.int8.linear import record_input_peaks
from fairseq_ext.nn.precision import DTYPES, fast_precisions
from fairseq_ext.rerankers.encoder.network import EncoderReranker

logger = logging.getLogger(__name__)

# Noise of this size, relative to the spread of scores within a list, costs about 1% of a
# reranker's gain: it scales the correlation with quality by 1 / sqrt(1 + noise^2).
MAX_NOISE = 0.15


@torch.no_grad()
def set_precision(network: EncoderReranker, precision: str, *, fused: bool) -> str:
    """Change a float32 network with stock layers in place, and say what `auto` came to.

    Embeddings, joint layers and the head stay in float32: they are cheap, and errors there count.
    """
    device = network.head.dense.weight.device
    native = fast_precisions(device)
    if precision == "int8" and precision not in native:
        raise InputError("int8 runs only on a CPU with AVX-512 VNNI", "Use --precision auto")
    stock = network.encoder.encoder
    *candidates, last = native if precision == "auto" else [precision]
    expected = _check_scores(network) if candidates else None
    for name in (*candidates, last):
        network.encoder.encoder = stock
        network.encoder.encoder = _convert(network, name, fused)
        if expected is None or name == last:
            break
        noise = (_check_scores(network) - expected).norm() / expected.norm()
        if noise <= MAX_NOISE:
            break
        logger.info(
            "%s would move this model's scores by %.0f%% of their spread", name, 100 * noise
        )
    return name


def _convert(network: EncoderReranker, precision: str, fused: bool) -> torch.nn.Module:
    stack = network.encoder.encoder
    if precision == "int8":
        batch = network.layout.collate(network.layout.tokenize(CALIBRATION_LISTS))
        return quantize_stack(stack, record_input_peaks(stack, lambda: network(batch)), fused=fused)
    if precision != "fp32":
        stack = copy.deepcopy(stack).to(DTYPES[precision])
    return FusedEncoder(stack) if fused else stack


def _check_scores(network: EncoderReranker) -> Tensor:
    """Less each list's mean, which changes no pick."""
    batch = network.layout.collate(network.layout.tokenize(CHECK_LISTS))
    return torch.cat([row - row.mean() for row in network(batch).split(batch.sizes)])


# Model-written lists on which a precision is set up, and then checked. They are fixed, so that a
# model scores the same whatever input or shard it is given.
def _lists(*rows: tuple[str, ...]) -> list[NBestList]:
    return [
        NBestList(index, [Hypothesis(text) for text in texts], source)
        for index, (source, *texts) in enumerate(rows)
    ]


CALIBRATION_LISTS = _lists(
    (
        'In 2019, the council said: "We won\'t close the bridge (yet)."',
        '2019 sagte der Stadtrat: "Wir werden die Brücke (noch) nicht schließen."',
        "En 2019, le conseil a déclaré qu'il ne fermerait pas le pont.",
        "В 2019 году совет заявил, что не закроет мост.",
        "2019年，市议会表示不会关闭这座桥。",
    ),
    ("Wo ist mein Koffer?", "Where is my suitcase?", "Where's the case of mine"),
)

CHECK_LISTS = _lists(
    (
        "A girl is feeding ducks by the pond.",
        "Ein Mädchen füttert Enten am Teich.",
        "Ein Mädchen füttert am Teich Enten.",
        "Ein Mädchen ist Fütterung Enten am Teich.",
        "Eine Mädchen ernährt Enten durch den Teich.",
        "Ein Mädchen füttert die Enten beim Teich",
    ),
    (
        "Die Preise sind im März leicht gestiegen.",
        "Prices rose slightly in March.",
        "Prices have risen easily in March.",
        "The prices are slightly increased in March.",
        "In March, prices went up a little.",
        "The prizes rose in the March.",
    ),
    (
        "He left the keys on the table.",
        "Er ließ die Schlüssel auf dem Tisch.",
        "Er hat die Schlüssel auf dem Tisch liegen lassen.",
        "Er verließ die Tasten auf der Tabelle.",
        "Il a laissé les clés sur la table.",
        "Er hinterließ den Schlüssel am Tisch.",
    ),
)
