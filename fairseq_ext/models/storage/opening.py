"""A checkpoint, an export or a Hugging Face model, opened once."""

import pkgutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models import KINDS
from fairseq_ext.models.storage.export import DESCRIPTION_FILE, read_description
from fairseq_ext.training.checkpoint import (
    Checkpoint,
    Description,
    checkpoint_description,
    read_checkpoint,
)


@dataclass(frozen=True)
class StoredModel:
    """Each kind is a subclass. Without a description, this is a stock Hugging Face model."""

    name: str
    options: Mapping[str, str]  # Those of the feature that names it.
    description: Description
    checkpoint: Checkpoint | None = None

    def scorer(self, scoring: ScoringOptions) -> Scorer:
        raise InputError("this kind of model scores no lists", path=self.name)

    def export(self, folder: StrPath) -> None:
        raise NotImplementedError

    def export_adapter(self, folder: StrPath) -> None:
        raise InputError("holds no causal LM", "Export it without --adapter", path=self.name)

    @contextmanager
    def as_pretrained(self) -> Iterator[str]:
        """A name that transformers can load: a checkpoint is exported for the time being."""
        if self.checkpoint is None:
            yield self.name
            return
        with tempfile.TemporaryDirectory() as folder:
            self.export(folder)
            yield folder


def open_model(
    name: StrPath,
    use: str | None = None,
    options: Mapping[str, str] | None = None,
    *,
    stock: type[StoredModel] | None = None,
) -> StoredModel:
    """One of our models, which must have this `use`. With `stock`, any other is opened as that."""
    path, checkpoint = Path(name), None
    kinds = [arch for arch, kind in KINDS.items() if use in (None, *kind.uses)]
    if path.is_file() or (not path.is_dir() and (path.suffix == ".pt" or not stock)):
        checkpoint = read_checkpoint(name)
        description = checkpoint_description(checkpoint, name, *kinds)
    elif not stock:
        description = read_description(name, *kinds)
    else:
        description = read_description(name) if (path / DESCRIPTION_FILE).exists() else {}
        if description.get("kind") not in kinds:
            return stock(str(name), options or {}, {})
    stored_class = pkgutil.resolve_name(
        f"fairseq_ext.models.{KINDS[description['kind']].stored_class}"
    )
    return stored_class(str(name), options or {}, description, checkpoint)
