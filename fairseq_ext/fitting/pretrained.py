"""What `fit` has to know of a model before it runs it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_ext.engine.architectures import is_encoder
from fairseq_ext.errors import InputError
from fairseq_ext.files import drafted
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models import family_part
from fairseq_ext.models.identity import identify
from fairseq_ext.models.spec import ModelSpec

_LARGEST_FULLY_TRAINED = 500_000_000
_SHARE_OF_WORK_WITH_SPARSE_RELU = 0.7


class Size(NamedTuple):
    """A model's weights: all of them, those that a token meets in the layers, and the head's."""

    total: int
    layers: float
    head: int = 0


def measure_model(name: str) -> Size:
    """Count a model's weights without loading them."""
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
    return Size(total, layers, 0 if is_encoder(config.model_type) else words)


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
    folder = Path(model.name) if model.is_local else model.fetch_snapshot()
    with drafted(output, output.with_suffix(".tmp")) as draft:
        draft.mkdir()
        for path in filter(Path.is_file, folder.glob("[!.]*")):
            shutil.copyfile(path, draft / path.name)


def extend_model(model: ModelSpec, pairs: Sequence[NBestList], output: Path) -> None:
    """The model with the characters that it lacks. The folder stays empty if it needs nothing."""
    extend = family_part("translation", "vocabulary.extending:extend_for_training")
    if not extend(model, [pair.source or "" for pair in pairs], _references(pairs), output):
        output.mkdir()


def copy_with_letters(model: ModelSpec, pairs: Sequence[NBestList], output: Path) -> None:
    """The model as it came, but for the letters of the target language that it lacks."""
    extend = family_part("translation", "vocabulary.extending:extend_with_letters")
    if not extend(model, _references(pairs), output):
        copy_model(model, output)


def _references(pairs: Sequence[NBestList]) -> list[str]:
    return [reference for pair in pairs for reference in pair.references]


def survey_writer(model: ModelSpec) -> dict[str, bool]:
    """Facts about a model that is to write as it came."""
    from fairseq_ext.models.storage.export import DESCRIPTION_FILE
    from fairseq_ext.models.writer import model_family

    is_export = Path(model.name, DESCRIPTION_FILE).exists()
    return {"is_lm": model_family(model) == "lm", "is_export": is_export}


def survey_model(name: str) -> dict[str, Any]:
    """Facts about a model to train. Unless it is large, `weight_size` is a weight's usual size."""
    import torch
    from transformers import AutoModel

    from fairseq_ext.models.storage import pretrained
    from fairseq_ext.models.storage.opening import StoredModel, open_model

    with open_model(name, stock=StoredModel).as_pretrained() as folder:
        encodes = is_encoder(pretrained.load_config(folder).model_type)
        size, weight_size = measure_model(folder), None
        if not encodes and size.total <= _LARGEST_FULLY_TRAINED:
            weights = pretrained.load_model(AutoModel, folder).parameters()
            sizes = [each.detach().square().mean().sqrt() for each in weights if each.ndim == 2]
            weight_size = torch.stack(sizes).median().item()
    return {"is_encoder": encodes, "weight_size": weight_size, **size._asdict()}
