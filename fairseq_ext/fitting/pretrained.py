"""What `fit` has to know of a model before it runs it."""

from pathlib import Path
from typing import Any, NamedTuple

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import ensemble_members
from fairseq_ext.models.translation import VOCABULARY_FILES

_ENCODER_TYPES = ("bert", "roberta", "xlm-roberta")
_LARGEST_FULLY_TRAINED = 500_000_000
_SHARE_OF_WORK_WITH_SPARSE_RELU = 0.7


class Size(NamedTuple):
    """A model's weights: all of them, those that a token meets in the layers, and the head's."""

    total: int
    layers: float
    head: int = 0


def measure_model(name: str) -> Size:
    """Without loading its weights."""
    if Path(name).is_file():
        return Size(total := Path(name).stat().st_size // 4, total / 3)  # The rest is Adam's state.
    import torch
    from transformers import AutoModel

    from fairseq_ext.models.storage.pretrained import load_config, loading

    try:
        with loading(name, "model"), torch.device("meta"):
            model = AutoModel.from_config(load_config(name))
    except InputError:  # It may be an export without a configuration. If not, loading will say.
        return Size(0, 0)
    config, total = model.config, model.num_parameters()
    words = model.get_input_embeddings().weight.numel()
    layers = (total - words) / (2 if config.is_encoder_decoder else 1)  # A token is in one half.
    if getattr(config, "feed_forward_proj", None) == "relu":
        layers *= _SHARE_OF_WORK_WITH_SPARSE_RELU
    return Size(total, layers, words * (config.model_type not in _ENCODER_TYPES))


def model_identity(name: str) -> tuple[list[Path], str | None]:
    """A step's inputs and settings for a model: its files, or else its name and revision."""
    members = [Path(member) for member in ensemble_members(name)]
    if (path := members[0]).is_file():
        return [
            *members,
            *sorted(f for each in VOCABULARY_FILES for f in path.parent.glob(each)),
        ], None
    if path.exists():
        return [path], None
    from huggingface_hub import hf_hub_download

    try:
        return [], f"{name} {Path(hf_hub_download(name, 'config.json')).parent.name}"
    except Exception:  # The hub client has many errors of its own. Loading the model reports them.
        return [], name


def survey_model(name: str) -> dict[str, Any]:
    """For a model to train. `weight_size` is the typical size of a weight, unless it is large."""
    import torch
    from transformers import AutoModel

    from fairseq_ext.models.storage import pretrained
    from fairseq_ext.models.storage.opening import StoredModel, open_model

    with open_model(name, stock=StoredModel).as_pretrained() as folder:
        is_encoder = pretrained.load_config(folder).model_type in _ENCODER_TYPES
        size, weight_size = measure_model(folder), None
        if not is_encoder and size.total <= _LARGEST_FULLY_TRAINED:
            weights = pretrained.load_model(AutoModel, folder).parameters()
            sizes = [
                weight.detach().square().mean().sqrt() for weight in weights if weight.ndim == 2
            ]
            weight_size = torch.stack(sizes).median().item()
    return {"is_encoder": is_encoder, "weight_size": weight_size, **size._asdict()}
