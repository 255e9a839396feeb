"""weights.json: a weight for each column, and how to compute the columns again."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError, check_known, check_version, located
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath, real_path, write_lines
from fairseq_ext.lists.json_fields import as_dataclass
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import parse_json, read_lines
from fairseq_ext.migrations import migrate_routes, migrate_weights
from fairseq_ext.models.identity import WEIGHTS_FORMAT as FORMAT
from fairseq_ext.models.identity import recorded_hash
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.routes.given import GIVEN
from fairseq_ext.routes.lineup import Lineup
from fairseq_ext.routes.proposer import Learner, Proposer
from fairseq_ext.routes.table import proposer_kinds
from fairseq_ext.tuning.metrics import METRICS
from fairseq_ext.tuning.risk import RiskModel

VERSION = 3
FILE_NAME, MODELS_FOLDER = "weights.json", "models"
MAX_CHARACTERS = 1_000_000
_REMEDY = "Give a file that `fairseq-ext tune` wrote, or a folder that `fit` wrote"


@dataclass
class _StoredFeature:
    """A local model's relative paths survive moving its folder, the absolute moving the weights."""

    __pydantic_config__ = {"coerce_numbers_to_str": True}

    name: str
    kind: str
    value: str = ""
    options: dict[str, str] = field(default_factory=dict)
    absolute_path: str = ""
    absolute_options: dict[str, str] = field(default_factory=dict)
    sha256: str = ""


@dataclass
class _StoredColumns:
    __pydantic_config__ = {"allow_inf_nan": False}

    weights: dict[str, float]
    features: list[_StoredFeature] = field(default_factory=list)
    tuning: dict[str, Any] = field(default_factory=dict)
    risk: RiskModel | None = None
    unused_features: list[_StoredFeature] = field(default_factory=list)


@dataclass
class _StoredProposer:
    kind: str
    name: str
    size: int
    feature: _StoredFeature | None = None
    folder: str = ""  # A learner's, relative to the weights.


@dataclass(kw_only=True)
class _StoredRoute(_StoredColumns):
    proposers: list[_StoredProposer]
    reranks: bool
    score: float
    p_value: float
    seconds: float


@dataclass
class _StoredReading:
    remove_bpe: str | None = None
    unescape: bool = False


@dataclass
class _StoredWeights(_StoredColumns):
    reading: _StoredReading = field(default_factory=_StoredReading)
    routes: dict[str, _StoredRoute] = field(default_factory=dict)
    languages: LanguagePair = LanguagePair()
    memory: str = ""  # Its folder, relative to the weights.


@dataclass
class FittedRoute(Lineup):
    """A route as `fit` left it: its proposers, and the weights that choose among their hypotheses.

    Without any column, the first hypothesis is taken. `score` is on the validation split and
    `p_value` that of the difference from the kept route. `seconds` is for a sentence, without the
    user's decoder. It is for people to read, and decides nothing.
    """

    weights: "Weights"
    score: float = 0.0
    p_value: float = 1.0
    seconds: float = 0.0


@dataclass
class Weights:
    """The result of tuning: what `rerank` and `translate` need to choose among hypotheses.

    `columns` maps a column to its weight, and `hashes` a feature to its model's SHA-256.
    `tuning` records how the weights did. It is for people to read; reranking ignores it.
    `routes` are those that `fit` compared. `translate` takes the first that its input allows.
    `reading` has the arguments of `read_lists` with which the tuning lists were cleaned.
    `risk` gives each pick's, if the tuning lists were enough to learn it.
    `languages` are those of the text that `fit` learned from, and `memory` the folder of its pairs.
    `tried` has features that tuning saw, each with its model's hash. Those that `fit` left out of
    `features` are stored apart, so that `table` can find their models.
    """

    columns: dict[str, float]
    features: list[FeatureSpec] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    tuning: dict[str, Any] = field(default_factory=dict)
    routes: dict[str, FittedRoute] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)
    risk: RiskModel | None = None
    languages: LanguagePair = LanguagePair()
    memory: Path | None = None
    tried: list[tuple[FeatureSpec, str]] = field(default_factory=list, compare=False, repr=False)

    def uses(self, spec: FeatureSpec) -> bool:
        """Whether picks or their risks depend on a feature."""
        for_risk = self.risk.columns if self.risk else []
        return any(self.columns.get(column) or column in for_risk for column in spec.columns)

    @property
    def models(self) -> list[FeatureSpec]:
        """Every feature and writer, of the routes too."""
        specs = list(self.features)
        for route in self.routes.values():
            specs += [each.feature for each in route.proposers if each.feature]
            specs += route.weights.features
        return specs

    @property
    def plain_route(self) -> FittedRoute:
        """The route that reranks the user's lists by these weights."""
        return FittedRoute([GIVEN], True, self)

    def save(self, path: StrPath) -> None:
        write_lines(path, [self.to_json(real_path(path).parent)])

    def to_json(self, folder: Path) -> str:
        """The text of a weights file that is to lie in `folder`."""
        record: dict[str, Any] = {"format": FORMAT, "version": VERSION, **self._record(folder)}
        if self.reading:
            record["reading"] = self.reading
        if self.languages != LanguagePair():
            record["languages"] = asdict(self.languages)
        if self.memory:
            record["memory"] = _relative(self.memory, folder)
        for name, route in self.routes.items():
            own = route.weights
            proposers = [own._proposer_record(each, folder) for each in route.proposers]
            facts = {key: value for key, value in vars(route).items() if key != "weights"}
            record.setdefault("routes", {})[name] = (
                facts | {"proposers": proposers} | own._record(folder)
            )
        return json.dumps(record, indent=2, ensure_ascii=False) + "\n"

    def _record(self, folder: Path) -> dict[str, Any]:
        features = [_feature_record(s, self.hashes.get(s.name), folder) for s in self.features]
        used = {spec.name for spec in self.features}
        record = {"weights": self.columns, "features": features, "tuning": self.tuning}
        if unused := [(spec, digest) for spec, digest in self.tried if spec.name not in used]:
            record["unused_features"] = [_unused_record(*each, folder) for each in unused]
        return record | ({"risk": asdict(self.risk)} if self.risk else {})

    def _proposer_record(self, proposer: Proposer, folder: Path) -> dict[str, Any]:
        record: dict[str, Any] = {
            "kind": proposer.kind,
            "name": proposer.name,
            "size": proposer.size,
        }
        if proposer.feature:
            digest = self.hashes.get(proposer.feature.name)
            record["feature"] = _feature_record(proposer.feature, digest, folder)
        if isinstance(proposer, Learner):
            record["folder"] = _relative(proposer.folder, folder)
        return record

    @classmethod
    def load(cls, path: StrPath) -> "Weights":
        """Read weights from a file, or from the folder that `fit` wrote."""
        path = Path(path, FILE_NAME) if Path(path).is_dir() else path
        with located(path):
            try:
                record = parse_json(_read_whole(path))
            except json.JSONDecodeError as error:
                cause = f"this is not valid JSON ({error.msg})"
                raise InputError(cause, _REMEDY, line=error.lineno) from None
            if not isinstance(record, dict) or not {"version", "weights"} <= record.keys():
                raise InputError("this is not a weights file", _REMEDY)
            check_version(record["version"], VERSION)
            if record["version"] < 3:
                migrate_routes(record)
            stored = as_dataclass(_StoredWeights, record, _REMEDY)
            if record["version"] == 1:
                migrate_weights(stored)
            folder = real_path(path).parent
            routes = {name: _route(route, folder) for name, route in stored.routes.items()}
            reading = {name: value for name, value in vars(stored.reading).items() if value}
            weights = _weights(stored, folder)
            weights.memory = folder / stored.memory if stored.memory else None
            return replace(weights, routes=routes, reading=reading, languages=stored.languages)


def _feature_record(spec: FeatureSpec, digest: str | None, folder: Path) -> dict[str, Any]:
    about: dict[str, Any] = {}
    if spec.model and digest:
        model = spec.model.moved(lambda path: str(real_path(Path(path).parent) / Path(path).name))
        if not Path(model.name).is_relative_to(folder / MODELS_FOLDER):  # Those move with it.
            about = {"absolute_path": model.name, "absolute_options": model.files}
        about["sha256"] = digest
        spec = spec.with_model(model.moved(lambda p: Path(os.path.relpath(p, folder)).as_posix()))
    if spec.feature.list_files:  # No later run reads them.
        spec = replace(spec, value=Path(spec.value).name)
    record = asdict(_StoredFeature(spec.name, spec.kind, spec.value, dict(spec.options), **about))
    return {key: value for key, value in record.items() if value or key == "value"}


def _unused_record(spec: FeatureSpec, digest: str, folder: Path) -> dict[str, Any]:
    """A column's file keeps its whole path here, from which `table` finds the test split's."""
    files = {"value": str(Path(spec.value).absolute())} if spec.feature.list_files else {}
    return _feature_record(spec, digest, folder) | files


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(real_path(path.parent) / path.name, folder)).as_posix()


def _weights(
    stored: _StoredColumns, folder: Path, writers: Sequence[_StoredFeature] = ()
) -> Weights:
    hashes = {entry.name: entry.sha256 for entry in (*stored.features, *writers) if entry.sha256}
    specs = [_feature(entry, folder) for entry in stored.features]
    if stored.risk:
        check_known("metric", stored.risk.metric, METRICS)
    tried = [(_feature(entry, folder), entry.sha256) for entry in stored.unused_features]
    return Weights(stored.weights, specs, hashes, stored.tuning, risk=stored.risk, tried=tried)


def _route(stored: _StoredRoute, folder: Path) -> FittedRoute:
    if not stored.proposers:
        raise InputError("a route has nothing that proposes its hypotheses", _REMEDY)
    proposers = [_proposer(entry, folder) for entry in stored.proposers]
    weights = _weights(stored, folder, [each.feature for each in stored.proposers if each.feature])
    facts = (stored.score, stored.p_value, stored.seconds)
    return FittedRoute(proposers, stored.reranks, weights, *facts)


def _proposer(entry: _StoredProposer, folder: Path) -> Proposer:
    if (kind := proposer_kinds().get(entry.kind)) is None:
        cause = f"a route has a proposer of the kind {entry.kind!r}, which this release lacks"
        raise InputError(cause, "Upgrade fairseq-ext, or run `fit` again")
    feature = _feature(entry.feature, folder) if entry.feature else None
    if not issubclass(kind, Learner):
        return kind(entry.name, entry.size, feature=feature)
    if not entry.folder:
        raise InputError(f"the proposer {entry.name} has no folder", _REMEDY)
    return kind(entry.name, entry.size, feature=feature, folder=folder / entry.folder)


def _feature(entry: _StoredFeature, folder: Path) -> FeatureSpec:
    """Return a stored feature. A local model is sought beside the weights, then where it was."""
    spec = FeatureSpec(entry.kind, entry.value, name=entry.name, options=entry.options)
    if not (entry.sha256 and (model := spec.model)):
        return spec
    were = dict(zip(model.members, ModelSpec(entry.absolute_path).members, strict=False))
    were |= {path: entry.absolute_options.get(option, "") for option, path in model.files.items()}

    def find(path: str) -> str:
        places = [os.path.normpath(folder / path), were.get(path)]
        return next((place for place in places if place and Path(place).exists()), str(places[0]))

    return spec.with_model(model.moved(find))


def _read_whole(path: StrPath) -> str:
    lines, size = [], 0
    for line in read_lines(path, limit=MAX_CHARACTERS):
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            cause = f"this is longer than the limit of {MAX_CHARACTERS:,} characters for weights"
            raise InputError(cause, "Check that this is the right file")
    return "\n".join(lines)


def model_hash(spec: FeatureSpec) -> str | None:
    """The hash of a feature's model and files, if the model is a path and not a hub name."""
    return recorded_hash(spec.model) if spec.model else None


def drnmt_weights(features: list[FeatureSpec], fw_weight: float, lenpen: float) -> Weights:
    """The weights for `fw_weight * decoder score / words ** lenpen + reranker score`."""
    if len(features) != 1 or not features[0].feature.is_reranker:
        raise InputError("--fw-weight is for one reranker", "Give one --feature reranker=MODEL")
    if not math.isfinite(fw_weight):
        raise InputError(f"--fw-weight is {fw_weight}", "Give a finite number")
    reranker, normalized = name_features([*features, FeatureSpec("normalized", str(lenpen))])
    # That weight multiplies fairseq's base-2 scores, which our readers turn into nats.
    columns = {normalized.name: fw_weight / math.log(2), reranker.name: 1.0}
    return Weights(columns, [normalized, reranker])
