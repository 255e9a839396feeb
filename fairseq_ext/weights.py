"""weights.json: a weight for each column, and how to compute the columns again."""

import hashlib
import json
import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.features import FEATURES
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath, atomic_output, content_hash
from fairseq_ext.nbest.text import MAX_LINE_CHARACTERS, read_lines

FORMAT = "fairseq-ext weights"
VERSION = 1
FILE_NAME = "weights.json"


@dataclass
class Weights:
    """`columns` maps a column to its weight, and `hashes` a feature to its model's SHA-256.

    `tuning` records how the weights did. It is for people to read; reranking ignores it.
    """

    columns: dict[str, float]
    features: list[FeatureSpec] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)

    def save(self, path: StrPath) -> None:
        with atomic_output(path) as file:
            file.write(self.to_json(Path(path).resolve().parent).encode())

    def to_json(self, folder: Path) -> str:
        """The text of a weights file that is to lie in `folder`."""
        record = {
            "format": FORMAT,
            "version": VERSION,
            "weights": self.columns,
            "features": [self._feature_record(spec, folder) for spec in self.features],
            "tuning": self.tuning,
        }
        return json.dumps(record, indent=2, ensure_ascii=False) + "\n"

    def _feature_record(self, spec: FeatureSpec, folder: Path) -> dict[str, Any]:
        record: dict[str, Any] = {"name": spec.name, "kind": spec.kind, "value": spec.value}
        if spec.options:
            record["options"] = dict(spec.options)
        if spec.name in self.hashes:
            record["value"], record["absolute_path"] = _places(spec.value, folder)
            for option, path in spec.files.items():
                record["options"][option], absolute = _places(path, folder)
                record.setdefault("absolute_options", {})[option] = absolute
            record["sha256"] = self.hashes[spec.name]
        return record

    @classmethod
    def load(cls, path: StrPath) -> "Weights":
        """From a file, or from the folder that `fit` wrote."""
        remedy = "Give a file that `fairseq-ext tune` wrote, or a folder that `fit` wrote"
        path = Path(path, FILE_NAME) if Path(path).is_dir() else path
        try:
            record = json.loads("\n".join(read_lines(path, limit=MAX_LINE_CHARACTERS)))
        except json.JSONDecodeError as error:
            cause = f"this is not valid JSON ({error.msg})"
            raise InputError(cause, remedy, path=path, line=error.lineno) from None
        if not isinstance(record, dict) or not {"version", "weights"} <= record.keys():
            raise InputError("this is not a weights file", remedy, path=path)
        if record["version"] != VERSION:
            cause = (
                f"the weights have version {record['version']}, and this release reads {VERSION}"
            )
            raise InputError(cause, "Upgrade fairseq-ext", path=path)
        try:
            return cls._from_record(record, Path(path).resolve().parent)
        except InputError as error:
            raise InputError(error.cause, error.remedy, path=path) from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"the weights are damaged ({type(error).__name__}: {error})"
            raise InputError(cause, remedy, path=path) from None

    @classmethod
    def _from_record(cls, record: dict[str, Any], folder: Path) -> "Weights":
        columns = {name: float(weight) for name, weight in record["weights"].items()}
        if not all(map(math.isfinite, columns.values())):
            raise InputError("a weight is NaN or infinite", "Tune again")
        weights = cls(columns, tuning=record.get("tuning", {}))
        for entry in record.get("features", []):
            options = {key: str(value) for key, value in entry.get("options", {}).items()}
            value = os.fspath(entry.get("value", ""))
            spec = FeatureSpec(entry["kind"], value, name=entry["name"], options=options)
            if "sha256" in entry:
                weights.hashes[spec.name] = entry["sha256"]
                for option, path in spec.files.items():
                    absolute = entry.get("absolute_options", {}).get(option)
                    options[option] = _find(folder / path, absolute)
                value = _find(folder / value, entry.get("absolute_path"))
                spec = replace(spec, value=value, options=options)
            weights.features.append(spec)
        return weights


def _places(path: str, folder: Path) -> tuple[str, str]:
    """The first survives moving the whole folder, the second moving the weights alone."""
    absolute = Path(path).parent.resolve() / Path(path).name
    return Path(os.path.relpath(absolute, folder)).as_posix(), str(absolute)


def _find(nearby: Path, absolute: str | None) -> str:
    place = os.path.normpath(nearby)
    return absolute if absolute and Path(absolute).exists() and not Path(place).exists() else place


def model_hash(spec: FeatureSpec) -> str | None:
    """The hash of a feature's model and files, if the model is a path and not a hub name."""
    if not FEATURES[spec.kind].is_model or not Path(spec.value).exists():
        return None
    try:
        digest = content_hash(spec.value, ignore=_is_weights_file)
        for _, path in sorted(spec.files.items()):
            if Path(path).is_file():  # A missing one is reported by whoever needs it.
                digest = hashlib.sha256(f"{digest} {content_hash(path)}".encode()).hexdigest()
        return digest
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
        raise InputError(cause, "Check its permissions", path=error.filename) from None


def _is_weights_file(path: Path) -> bool:
    """Weights saved inside a model's folder do not change the model."""
    with path.open("rb") as file:
        return f'"{FORMAT}"'.encode() in file.read(64)


def drnmt_weights(features: list[FeatureSpec], fw_weight: float, lenpen: float) -> Weights:
    """For `fw_weight * decoder score / words ** lenpen + reranker score`."""
    if [spec.kind for spec in features] != ["reranker"]:
        raise InputError("--fw-weight is for one reranker", "Give one --feature reranker=MODEL")
    if not math.isfinite(fw_weight):
        raise InputError(f"--fw-weight is {fw_weight}", "Give a finite number")
    reranker, normalized = name_features([*features, FeatureSpec("normalized", str(lenpen))])
    # That weight multiplies fairseq's base-2 scores, which our readers turn into nats.
    columns = {normalized.name: fw_weight / math.log(2), reranker.name: 1.0}
    return Weights(columns, [normalized, reranker])
