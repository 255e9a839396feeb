"""weights.json: a weight for each column, and how to compute the columns again."""

import hashlib
import json
import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError, check_version
from fairseq_ext.features.base import ensemble_members
from fairseq_ext.features.spec import FeatureSpec, model_of, models_of, name_features, with_model
from fairseq_ext.files import StrPath, atomic_output, content_hash, real_path
from fairseq_ext.lists.text import parse_json, read_lines

FORMAT = "fairseq-ext weights"
VERSION = 1
FILE_NAME = "weights.json"
MAX_CHARACTERS = 1_000_000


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
            file.write(self.to_json(real_path(path).parent).encode())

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
        places = _places(model_of(spec), folder) if spec.name in self.hashes else None
        spec = with_model(spec, places[0]) if places else spec
        record: dict[str, Any] = {"name": spec.name, "kind": spec.kind, "value": spec.value}
        if spec.options:
            record["options"] = dict(spec.options)
        if places:
            record["absolute_path"] = places[1]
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
            record = parse_json(_read_whole(path))
        except json.JSONDecodeError as error:
            cause = f"this is not valid JSON ({error.msg})"
            raise InputError(cause, remedy, path=path, line=error.lineno) from None
        except InputError as error:
            raise InputError(error.cause, error.remedy, path=path, line=error.line) from None
        if not isinstance(record, dict) or not {"version", "weights"} <= record.keys():
            raise InputError("this is not a weights file", remedy, path=path)
        check_version(record["version"], VERSION, path)
        try:
            return cls._from_record(record, real_path(path).parent)
        except InputError as error:
            raise InputError(error.cause, error.remedy, path=path) from None
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            cause = f"the weights are damaged ({type(error).__name__}: {error!s:.200})"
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
                    options[option] = _find(folder, path, absolute)
                model = _find(folder, model_of(spec), entry.get("absolute_path"))
                spec = with_model(replace(spec, options=options), model)
            weights.features.append(spec)
        return weights


def _read_whole(path: StrPath) -> str:
    lines, size = [], 0
    for line in read_lines(path, limit=MAX_CHARACTERS):
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            cause = f"this is longer than the limit of {MAX_CHARACTERS:,} characters for weights"
            raise InputError(cause, "Check that this is the right file")
    return "\n".join(lines)


def _places(value: str, folder: Path) -> tuple[str, str]:
    """The first survives moving the whole folder, the second moving the weights alone."""
    paths = [real_path(Path(p).parent) / Path(p).name for p in ensemble_members(value)]
    relative = (Path(os.path.relpath(path, folder)).as_posix() for path in paths)
    return ":".join(relative), ":".join(map(str, paths))


def _find(folder: Path, relative: str, absolute: str | None) -> str:
    nearby = ":".join(os.path.normpath(folder / path) for path in ensemble_members(relative))
    return absolute if absolute and _exists(absolute) and not _exists(nearby) else nearby


def _exists(value: str) -> bool:
    return all(Path(path).exists() for path in ensemble_members(value))


def model_hash(spec: FeatureSpec) -> str | None:
    """The hash of a feature's model and files, if the model is a path and not a hub name."""
    if not models_of(spec) or not _exists(model_of(spec)):
        return None
    try:
        first, *others = models_of(spec)
        digest = content_hash(first, ignore=is_weights_file)
        for path in others + [path for _, path in sorted(spec.files.items())]:
            if Path(path).is_file():  # A missing one is reported by whoever needs it.
                digest = hashlib.sha256(f"{digest} {content_hash(path)}".encode()).hexdigest()
        return digest
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
        raise InputError(cause, "Check its permissions", path=error.filename) from None


def is_weights_file(path: Path) -> bool:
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
