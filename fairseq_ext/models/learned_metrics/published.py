"""A learned metric's files, as its authors publish them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from huggingface_hub import snapshot_download

from fairseq_ext.errors import InputError
from fairseq_ext.models.identity import COMET_SETTINGS, COMET_WEIGHTS, identify
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import loading

_FILES = [COMET_SETTINGS, COMET_WEIGHTS, "*.json", "*.model", "*.safetensors", "pytorch_model*.bin"]
_UNSUPPORTED = {
    "xcomet": "xCOMET",
    "bleurt": "BLEURT",
    "metricx-23": "MetricX-23",
    "metricx-25": "MetricX-25",
}
ELSEWHERE = (
    "Compute its scores with its own package, and give them as column=FILE or --target-scores"
)


@dataclass(frozen=True)
class Published:
    name: str
    folder: Path
    commit: str | None = None

    @property
    def family(self) -> str:
        return "comet" if (self.folder / COMET_SETTINGS).is_file() else "metricx"

    @cached_property
    def revision(self) -> str:
        """The model's commit on the hub, or for a folder the digest of its identity."""
        return self.commit or identify(ModelSpec(str(self.folder))).digest()


def find_model(name: str) -> Published:
    path = Path(name)
    if path.is_file() and path.as_posix().endswith(COMET_WEIGHTS):  # What COMET's own loader takes.
        path = path.absolute().parents[1]
    last = re.sub(r"[_ ]", "-", path.name.lower())
    for mark, label in _UNSUPPORTED.items():
        if mark in last:
            raise InputError(f"{label} is not supported", ELSEWHERE, path=name)
    published = (
        Published(path.resolve().name, path) if path.is_dir() else _download(ModelSpec.parse(name))
    )
    if published.family == "metricx" and not (published.folder / "config.json").is_file():
        raise InputError(
            f"has neither COMET's {COMET_SETTINGS} nor MetricX's config.json",
            f"Give a hub name, or the folder that holds {COMET_SETTINGS} and {COMET_WEIGHTS}",
            path=name,
        )
    return published


def _download(spec: ModelSpec) -> Published:
    remedy = "Give a hub name that you can reach, or the model's folder"
    with loading(name := spec.name, "model", remedy):
        folder = Path(snapshot_download(name, revision=spec.revision, allow_patterns=_FILES))
    return Published(name, folder, folder.name)
