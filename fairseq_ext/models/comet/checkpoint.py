"""A COMET checkpoint's settings and weights, read without running any of its code."""

from dataclasses import dataclass, fields
from typing import Any

import yaml

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import read_lines
from fairseq_ext.models.learned_metrics.published import (
    COMET_SETTINGS,
    COMET_WEIGHTS,
    ELSEWHERE,
    Published,
)
from fairseq_ext.training.checkpoint import NamedTensors, load_safely

REGRESSION, REFERENCE_FREE, UNIFIED = CLASSES = (
    "regression_metric",
    "referenceless_regression_metric",
    "unified_metric",
)
_UNIFIED_DEFAULTS = {
    "pretrained_model": "microsoft/infoxlm-large",
    "layer_transformation": "sparsemax",
}
_REMEDY = "Download the model again"


class _Callback:
    """Stands in for the classes by which early versions of Lightning keyed their callbacks."""


_STAND_INS: list[Any] = [
    (dict, "pytorch_lightning.utilities.parsing.AttributeDict"),
    (dict, "lightning_fabric.utilities.data.AttributeDict"),
    (dict, "lightning.fabric.utilities.data.AttributeDict"),
    (_Callback, "pytorch_lightning.callbacks.early_stopping.EarlyStopping"),
    (_Callback, "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"),
]


@dataclass(frozen=True)
class CometSettings:
    """The settings of a COMET model.

    The defaults are those of unbabel-comet 2.2.7, which old checkpoints rely on.
    """

    class_identifier: str
    encoder_model: str = "XLM-RoBERTa"
    pretrained_model: str = "xlm-roberta-large"
    pool: str = "avg"
    layer: int | str = "mix"
    layer_transformation: str = "softmax"
    layer_norm: bool = True
    activations: str = "Tanh"
    final_activation: str | None = None
    input_segments: tuple[str, ...] = ("mt", "src", "ref")

    @property
    def is_like_bert(self) -> bool:
        """Whether the encoder has a pooler and a second segment."""
        return self.encoder_model in ("BERT", "RemBERT")


def read_comet(published: Published) -> tuple[CometSettings, NamedTensors]:
    """Read a COMET model's settings and weights.

    As in unbabel-comet, the checkpoint's settings count, and the YAML file names the class.
    """
    path = published.folder / COMET_SETTINGS
    try:
        # The base loader makes nothing but strings, whatever tags the file has.
        listed = yaml.load("\n".join(read_lines(path)), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        listed = None
    if not isinstance(listed, dict) or not isinstance(kind := listed.get("class_identifier"), str):
        raise InputError("these are not COMET's settings", _REMEDY, path=path)
    if kind not in CLASSES:
        label = "xCOMET" if "xcomet" in kind else f"the class {kind:.60}"
        raise InputError(f"{label} is not supported", ELSEWHERE, path=path)
    state = load_safely(path := published.folder / COMET_WEIGHTS, _REMEDY, _STAND_INS)
    state = state if isinstance(state, dict) else {}
    if not all(isinstance(state.get(key), dict) for key in ("hyper_parameters", "state_dict")):
        raise InputError("this is not a COMET checkpoint", _REMEDY, path=path)

    own, weights = state["hyper_parameters"] | {"class_identifier": kind}, state["state_dict"]
    if kind == UNIFIED:
        own = _UNIFIED_DEFAULTS | own | {"layer": own.get("sent_layer", "mix"), "pool": "cls"}
    if listed.get("layer_transformation") == "sparsemax_patch":
        own["layer_transformation"] = "softmax"
    encoder = listed.get("pretrained_model")
    if isinstance(encoder, str):  # Offline, users point it at a folder.
        nearby = published.folder / encoder
        own["pretrained_model"] = str(nearby) if nearby.is_dir() else encoder
    known = {field.name: own[field.name] for field in fields(CometSettings) if field.name in own}
    return CometSettings(**known), weights
