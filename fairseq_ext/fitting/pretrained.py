"""What `fit` has to know of a model before it runs it."""

import re
import shutil
import statistics
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fairseq_ext.engine.architectures import is_encoder
from fairseq_ext.errors import InputError
from fairseq_ext.files import drafted
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models import family_part
from fairseq_ext.models.identity import (
    base_folder,
    fairseq_task,
    identify,
    model_stamp,
    stock_checkpoint,
)
from fairseq_ext.models.spec import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST_FULLY_TRAINED = 500_000_000
_SHARE_OF_WORK_WITH_SPARSE_RELU = 0.7


class Size(NamedTuple):
    """A model's weights: all of them, those that a token meets in the layers, and the head's."""

    total: int
    layers: float
    head: int = 0
    stored: int = 0  # As in its files, which may also have an output layer of its own.
    bytes_in_files: int = 4  # Of each weight.
    adapters: int = 0  # What LoRA adds to all its linear layers, for each unit of rank.
    changed_tables: int = 0  # Its embeddings and its head, if they can get new characters.


def measure_model(name: str) -> Size:
    """Count a model's weights without loading them."""
    return _measure_once(name, model_stamp(ModelSpec.parse(name)))


@lru_cache(maxsize=16)
def _measure_once(name: str, _stamp: Hashable) -> Size:
    """Measure a model once for each state of its files, since that may read a checkpoint."""
    if fairseq_task(ModelSpec(name)):
        return _measure_weights(_fairseq_weights(name))
    if Path(name).is_file():
        total = Path(name).stat().st_size // 4
        return Size(total, total / 3, stored=total // 3)  # The rest is Adam's state.
    import torch
    from transformers import AutoModel

    from fairseq_ext.engine.linear import is_linear
    from fairseq_ext.models.storage.pretrained import load_config, loading, stored_dtype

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
    head = 0 if is_encoder(config.model_type) else words
    # A T5 with a head of its own claims to share it too, but does not scale its outputs.
    ties = (
        getattr(config, each, True) for each in ("tie_word_embeddings", "scale_decoder_outputs")
    )
    own_head = 0 if all(ties) else head
    return Size(
        total,
        layers,
        head,
        stored=total + own_head,
        bytes_in_files=stored_dtype(name).itemsize,
        adapters=sum(sum(each.weight.shape) for each in model.modules() if is_linear(each))
        + sum(_adapters_of_experts(*each) for each in model.named_parameters()),
        changed_tables=words + own_head if config.is_encoder_decoder else 0,
    )


def _adapters_of_experts(name: str, weight: "Tensor") -> int:
    """Count them for a unit of rank. peft doubles the rank where two layers share one tensor."""
    if weight.ndim != 3 or ".experts." not in name:
        return 0
    return len(weight) * sum(weight.shape[1:]) * (2 if "gate_up" in name else 1)


def _fairseq_weights(name: str) -> dict[str, "Tensor"]:
    from fairseq_ext.training.checkpoint import read_checkpoint

    path = Path(ModelSpec(name).members[0])
    weights = read_checkpoint(stock_checkpoint(path))["model"]
    return {key: each for key, each in weights.items() if each.ndim > 1}


def _measure_weights(weights: dict[str, "Tensor"]) -> Size:
    sizes = {name: each.numel() for name, each in weights.items()}
    layers = sum(n for name, n in sizes.items() if not re.search("embed|output_projection", name))
    head = sizes.get("decoder.embed_tokens.weight", 0)
    halves = len({name.partition(".")[0] for name in sizes}) or 1  # A token is in one of them.
    return Size(layers + head, layers / halves, head, stored=layers + head)


def model_identity(model: ModelSpec) -> tuple[list[Path], str | None]:
    """The inputs and the setting that a model adds to a step.

    A folder counts whole, because the hash that the weights record for it does.
    """
    identity = identify(model)
    given = list(map(Path, [*model.members, *model.files.values()])) if model.is_local else []
    elsewhere = [file for file in identity.files if not any(map(file.is_relative_to, given))]
    return given + elsewhere, identity.names


def copy_model(model: ModelSpec, output: Path) -> None:
    """The files of a model's folder. Of a hub model, those that its training has fetched."""
    if base_folder(Path(model.name)):  # Its files are only adapters.
        save_whole(model, output)
        return
    folder = Path(model.name) if model.is_local else model.fetch_snapshot()
    with drafted(output, output.with_suffix(".tmp")) as draft:
        draft.mkdir()
        for path in filter(Path.is_file, folder.glob("[!.]*")):
            shutil.copyfile(path, draft / path.name)


def save_whole(model: ModelSpec, output: Path) -> None:
    """The model as a folder that has its weights once, whatever else lay beside them."""
    family_part("translation", "copying:save_whole")(model, output)


def copy_as_base(model: ModelSpec, pairs: Sequence[NBestList], output: Path) -> None:
    """The model for all adapters to lie over, with the characters that it lacks."""
    extend_model(model, pairs, output)
    if not any(output.iterdir()):
        output.rmdir()
        save_whole(model, output)


def extend_model(model: ModelSpec, pairs: Sequence[NBestList], output: Path) -> None:
    """The model with the characters that it lacks. The folder stays empty if it needs nothing.

    A fairseq model keeps its dictionaries, so that it still fits its binarized data.
    """
    extend = family_part("translation", "vocabulary.extending:extend_for_training")
    sources = [pair.source or "" for pair in pairs]
    if fairseq_task(model) or not extend(model, sources, _references(pairs), output):
        output.mkdir()


def copy_with_letters(model: ModelSpec, pairs: Sequence[NBestList], output: Path) -> None:
    """The model as it came, but for the letters of the target language that it lacks."""
    extend = family_part("translation", "vocabulary.extending:extend_with_letters")
    if fairseq_task(model):
        family_part("translation", "stored:open_translator")(model).export(output)
    elif not extend(model, _references(pairs), output):
        copy_model(model, output)


def _references(pairs: Sequence[NBestList]) -> list[str]:
    return [reference for pair in pairs for reference in pair.references]


def survey_writer(model: ModelSpec) -> dict[str, bool]:
    """Facts about a model that is to write as it came."""
    from fairseq_ext.models.storage.export import DESCRIPTION_FILE
    from fairseq_ext.models.writer import model_family

    is_export = Path(model.name, DESCRIPTION_FILE).exists()
    return {"is_lm": model_family(model) == "lm", "is_export": is_export}


def survey_model(model: ModelSpec) -> dict[str, Any]:
    """Facts about a model to train. Unless it is large, `weight_size` is a weight's usual size."""
    from transformers import AutoModel

    from fairseq_ext.models.storage import pretrained
    from fairseq_ext.models.storage.opening import StoredModel, open_model

    if fairseq_task(model):  # Loading it shows now what would stop its training.
        network = family_part("translation", "stored:open_translator")(model).load()
        size = measure_model(model.name)._asdict()
        return {"is_encoder": False, "weight_size": _usual_size(network.parameters()), **size}
    with open_model(str(model), stock=StoredModel).as_pretrained() as folder:
        encodes = is_encoder(pretrained.load_config(folder).model_type)
        size, weight_size = measure_model(folder)._asdict(), None
        if not encodes and size["total"] <= _LARGEST_FULLY_TRAINED:
            whole = str(base_folder(Path(folder)) or folder)
            weight_size = _usual_size(pretrained.load_model(AutoModel, whole).parameters())
    return {"is_encoder": encodes, "weight_size": weight_size, **size}


def _usual_size(weights: Iterable["Tensor"]) -> float:
    matrices = (each.detach() for each in weights if each.ndim == 2)
    return statistics.median_low(each.square().mean().sqrt().item() for each in matrices)
