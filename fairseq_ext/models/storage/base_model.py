"""The pretrained model under LoRA's adapters, which a checkpoint names and does not hold."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from fairseq_ext.errors import InputError
from fairseq_ext.files import content_hash

_MODEL_FILES = ("*.safetensors", "*.bin", "config.json")


@dataclass(frozen=True)
class BaseModel:
    name: str  # As the user gave it.
    revision: str  # A hub model's commit, or the SHA-256 of a folder's weights.
    folder: str | None = None  # Its absolute path, if it is no hub model.

    @classmethod
    def of(cls, name: str) -> "BaseModel | None":
        """For a model that was just loaded. None for what may change, such as a checkpoint."""
        path = Path(name)
        if path.is_dir():
            return cls(name, _hash(path), str(path.resolve()))
        cached = None if path.exists() else try_to_load_from_cache(name, "config.json")
        return cls(name, Path(cached).parent.name) if isinstance(cached, str) else None

    def find(self, moved_to: str | None = None) -> tuple[str, str | None]:
        """A name and a revision to load it by."""
        if self.folder is None:
            return self.name, self.revision
        folders = [
            name for name in (moved_to, self.folder, self.name) if name and Path(name).is_dir()
        ]
        for name in folders:
            if _hash(Path(name)) == self.revision:
                return name, None
        problem = "has changed since" if folders else "is missing"
        raise InputError(
            f"the checkpoint holds only adapters for this model, which {problem}",
            "Put it back, or say where it is: with --hf-model to go on training, or with "
            "`fairseq-ext export CHECKPOINT DIR --pretrained-model FOLDER`",
            path=folders[0] if folders else self.folder,
        )


def _hash(folder: Path) -> str:
    files = sorted(file for pattern in _MODEL_FILES for file in folder.glob(pattern))
    return hashlib.sha256(" ".join(map(content_hash, files)).encode()).hexdigest()
