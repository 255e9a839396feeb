"""A checkpoint, an export or a Hugging Face model, opened once."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models import FAMILIES, family_part
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.export import DESCRIPTION_FILE, read_description
from fairseq_ext.training.checkpoint import (
    Checkpoint,
    Description,
    checkpoint_description,
    described_dtype,
    read_checkpoint,
)


@dataclass(frozen=True)
class StoredModel:
    """A model that has been found and described, and can be loaded or exported.

    Each family has a subclass. Without a description, this is a stock Hugging Face model.
    """

    spec: ModelSpec
    description: Description
    checkpoint: Checkpoint | None = None

    @property
    def name(self) -> str:
        return str(self.spec)

    def stored_dtype(self) -> torch.dtype:
        """Return the precision of the model's files, or of those that its training started from."""
        from fairseq_ext.models.adapters.base_model import BaseModel
        from fairseq_ext.models.storage.pretrained import stored_dtype  # It imports transformers.

        if "files_dtype" in self.description:
            return described_dtype(self.description)
        name, adapter = self.name, Path(self.name, "adapter_config.json")
        if adapter.is_file():
            name = json.loads(adapter.read_bytes()).get("base_model_name_or_path", name)
        elif base := BaseModel.described_in(self.description):
            name = str(base.find(self.spec.files.get("pretrained-model")))
        return torch.float32 if Path(name).is_file() else stored_dtype(name)

    def scorer(self, scoring: ScoringOptions) -> Scorer:
        raise InputError("this kind of model scores no lists", path=self.name)

    def export(self, folder: StrPath) -> None:
        raise NotImplementedError

    def export_adapter(self, folder: StrPath) -> None:
        raise InputError("holds no causal LM", "Export it without --adapter", path=self.name)

    def export_over(self, base: Path, folder: Path) -> None:
        """Write only the adapters of a checkpoint, whose base model is the folder `base`."""
        raise NotImplementedError

    @contextmanager
    def as_pretrained(self) -> Iterator[str]:
        """Yield a name that transformers can load. A checkpoint gets a temporary export."""
        if self.checkpoint is None:
            yield self.name
            return
        with tempfile.TemporaryDirectory() as folder:
            self.export(folder)
            yield folder


def open_mean(checkpoints: Sequence[Path]) -> StoredModel:
    """Open checkpoints of one training as a single model, with the mean of their weights."""
    stored, *others = map(open_model, checkpoints)
    if others and stored.checkpoint:
        states = [each.checkpoint["model"] for each in (stored, *others) if each.checkpoint]
        stored.checkpoint["model"] = {
            name: torch.stack([state[name].float() for state in states]).mean(0)
            for name in states[0]
        }
    return stored


def open_model(
    model: ModelSpec | StrPath, use: str | None = None, *, stock: type[StoredModel] | None = None
) -> StoredModel:
    """Open a checkpoint or an export as its family's `StoredModel`.

    Its family must have this `use`, or else the model is opened as the class `stock`, if given.
    Whatever it is opened as, a model of ours brings the prompt and languages of its training.
    """
    spec = model if isinstance(model, ModelSpec) else ModelSpec.parse(model)
    name, path, checkpoint = spec.name, Path(spec.name), None
    usable = {family: row for family, row in FAMILIES.items() if use in (None, *row.uses)}
    families = {arch: family for family, row in usable.items() for arch in row.archs}
    if path.is_file() or (not path.is_dir() and (path.suffix == ".pt" or not stock)):
        checkpoint = read_checkpoint(name)
        description = checkpoint_description(checkpoint, name, *families)
    elif not stock:
        description = read_description(name, *families)
    else:
        description = read_description(name) if (path / DESCRIPTION_FILE).exists() else {}
    spec = spec.completed(description.get("settings", {}))
    if stock and description.get("kind") not in families:
        return stock(spec, {})
    family = families[description["kind"]]
    return family_part(family, FAMILIES[family].stored_class)(spec, description, checkpoint)
