"""What `fit` has to know of a model before it runs it."""

from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError

_ENCODER_TYPES = ("bert", "roberta", "xlm-roberta")
# What a checkpoint of fairseq's reads from its own folder.
_VOCABULARIES = ("dict*.txt", "sentencepiece.bpe.model", "bpecodes", "code")
_LARGEST_FULLY_TRAINED = 500_000_000


def count_parameters(name: str) -> tuple[int, float]:
    """A model's weights, and how many of them a token meets, without loading them."""
    if Path(name).is_file():
        return (size := Path(name).stat().st_size // 4), size / 3  # Adam's state is two thirds.
    import torch
    from transformers import AutoModel

    from fairseq_ext.storage.pretrained import load_config, loading

    try:
        with loading(name, "model"), torch.device("meta"):
            model = AutoModel.from_config(load_config(name))
    except InputError:  # It may be an export without a configuration. If not, loading will say.
        return 0, 0
    total, words = model.num_parameters(), model.get_input_embeddings().weight.numel()
    if model.config.is_encoder_decoder:  # A token is in the encoder or in the decoder.
        return total, (total - words) / 2 + words
    return total, total if model.config.model_type not in _ENCODER_TYPES else total - words


def model_identity(name: str) -> tuple[list[Path], str | None]:
    """A step's inputs and settings for a model: its files, or else its name and revision."""
    path = Path(name)
    if path.is_file():
        return [path, *sorted(f for each in _VOCABULARIES for f in path.parent.glob(each))], None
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

    from fairseq_ext.storage import pretrained
    from fairseq_ext.storage.stored_model import StoredModel, open_model

    with open_model(name, stock=StoredModel).as_pretrained() as folder:
        is_encoder = pretrained.load_config(folder).model_type in _ENCODER_TYPES
        (total, used), weight_size = count_parameters(folder), None
        if not is_encoder and total <= _LARGEST_FULLY_TRAINED:
            weights = pretrained.load_model(AutoModel, folder).parameters()
            sizes = [
                weight.detach().square().mean().sqrt() for weight in weights if weight.ndim == 2
            ]
            weight_size = torch.stack(sizes).median().item()
    return {"is_encoder": is_encoder, "parameters": used, "weight_size": weight_size}
