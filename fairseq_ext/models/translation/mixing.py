"""A trained model with a share of the weights that it started from, which undoes overfitting."""

from pathlib import Path

from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.opening import open_model
from fairseq_ext.models.translation.stored import open_translator


def export_mixed(checkpoint: Path, start: ModelSpec, share: float, folder: Path) -> None:
    """Export a checkpoint with each weight moved by `share` of the way back to that of `start`.

    The rows of new characters learn apart from the embeddings, and so keep all they have learned.
    """
    stored = open_model(checkpoint)
    assert stored.checkpoint is not None
    trained = stored.checkpoint["model"]
    for name, first in open_translator(start).load().state_dict().items():
        if first.is_floating_point():
            trained[f"network.{name}"] = trained[f"network.{name}"].float().lerp(first, share)
    stored.export(folder)
