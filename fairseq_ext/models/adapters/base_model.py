"""The pretrained model under LoRA's adapters, which a checkpoint names and does not hold."""

from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.models.identity import base_hash
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.training.checkpoint import Description


@dataclass(frozen=True)
class BaseModel:
    name: str  # As the user gave it.
    revision: str  # A hub model's commit, or the SHA-256 of a folder's weights.
    folder: str | None = None  # Its absolute path, if it is no hub model.

    @classmethod
    def of(cls, name: str) -> "BaseModel | None":
        """Identify a model that was just loaded, or return None if it may change unnoticed."""
        spec, path = ModelSpec.parse(name).pinned(), Path(name)
        if path.is_dir():
            return cls(name, base_hash(path), str(path.resolve()))
        return cls(spec.name, spec.revision) if spec.revision else None

    @classmethod
    def described_in(cls, description: Description) -> "BaseModel | None":
        return cls(**description["base_model"]) if "base_model" in description else None

    def find(self, moved_to: str | None = None) -> ModelSpec:
        if self.folder is None:
            return ModelSpec(self.name, self.revision)
        folders = [
            name for name in (moved_to, self.folder, self.name) if name and Path(name).is_dir()
        ]
        for name in folders:
            if base_hash(Path(name)) == self.revision:
                return ModelSpec(name)
        problem = "has changed since" if folders else "is missing"
        raise InputError(
            f"the checkpoint holds only adapters for this model, which {problem}",
            "Put it back, or say where it is: with --hf-model to go on training, or with "
            "`fairseq-ext export CHECKPOINT DIR --pretrained-model FOLDER`",
            path=folders[0] if folders else self.folder,
        )
