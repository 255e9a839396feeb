"""Giving lists the columns that they lack. A model's scores are kept in the cache."""

import hashlib
import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairseq_ext.api.memories import open_memory
from fairseq_ext.api.provenance import Maker, check_makers, makers, stored_features, stored_makers
from fairseq_ext.api.tables.experiments import Experiment, Split
from fairseq_ext.api.weighting import check_model
from fairseq_ext.errors import InputError, located
from fairseq_ext.features.cutting import cutting
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import USAGES, FeatureSpec
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.nbest import SCORED_BY, Hypothesis, without_keys
from fairseq_ext.lists.scorer import Progress, ScoringOptions
from fairseq_ext.store import Entry
from fairseq_ext.weights import MODELS_FOLDER

logger = logging.getLogger(__name__)

_FILE = "columns.npy"


@dataclass(frozen=True)
class Completer:
    """Scores an experiment's lists. `given` are further features, or say where a model is."""

    experiment: Experiment
    given: Sequence[FeatureSpec]
    options: ScoringOptions
    progress: Progress

    @property
    def features(self) -> list[FeatureSpec]:
        """The table's features: the validation lists', those `fit` left out, and given ones."""
        specs = {spec.name: spec for spec in stored_features(self.experiment.valid.sample)}
        for spec, _ in self.experiment.weights.tried:
            if spec.feature.list_files and (path := _file_for_test(spec.value)):
                specs[spec.name] = replace(spec, value=path)
        for spec in self.given:
            if (old := specs.get(spec.name)) and old.kind == spec.kind:
                spec = replace(spec, options={**old.options, **spec.options})
            specs[spec.name] = spec
        return list(specs.values())

    def complete(self, split: Split, specs: Iterable[FeatureSpec]) -> None:
        """Add the columns of those `specs` that the split's lists lack."""
        hypotheses = split.hypotheses
        for spec in specs:
            if all(each.features.keys() >= set(spec.columns) for each in hypotheses):
                continue
            with located(split.path):
                rows = self._columns(split, spec).tolist()
            for each, row in zip(hypotheses, rows, strict=True):
                each.features.update(zip(spec.columns, row, strict=True))

    def _columns(self, split: Split, spec: FeatureSpec) -> np.ndarray:
        """Return a feature's scores for a split as [hypotheses, columns], cached if possible."""
        if not spec.model:
            return self._score(split, self._load(split, spec))
        is_whole_test = split is self.experiment.test
        if is_whole_test and self._scores_each_alone(spec) and self.experiment.test_parts:
            return self._look_up(split, spec, self.experiment.test_parts)
        # This needs no model, so a second run works where there is none.
        if folder := self._entry(split, spec).find():
            return np.load(folder / _FILE)
        loaded = self._load(split, spec)
        logger.info(f"Scoring {split.name} with {spec.name} ...")
        columns = self._score(split, loaded)
        with suppress(OSError):  # The cache is optional.
            self._entry(split, spec).make(lambda folder: np.save(folder / _FILE, columns))
        return columns

    def _scores_each_alone(self, spec: FeatureSpec) -> bool:
        """Whether a hypothesis scores the same in any list, as with all that `fit` trains."""
        return spec.feature.scores_each_alone or self._trained(spec) is not None

    def _trained(self, spec: FeatureSpec) -> Path | None:
        """Return where the feature's model is, if `fit` has trained it."""
        folder = self.experiment.folder
        path = folder / MODELS_FOLDER / spec.name if folder else None
        return path if path and path.exists() else None

    def _look_up(self, split: Split, spec: FeatureSpec, parts: Sequence[Split]) -> np.ndarray:
        """Take a merged route's scores from its parts, some of which may have them already."""
        known: dict[tuple[int, str], Hypothesis] = {}
        for part in parts:
            self.complete(part, [spec])
            known.update(zip(part.texts, part.hypotheses, strict=True))
        return np.array([[known[text].features[c] for c in spec.columns] for text in split.texts])

    def _score(self, split: Split, loaded: LoadedFeatures) -> np.ndarray:
        scored = loaded.run(split.lists, self.progress)
        return np.concatenate([each.matrix(loaded.specs[0].columns) for each in scored])

    def _load(self, split: Split, spec: FeatureSpec) -> LoadedFeatures:
        experiment, spec = self.experiment, self._runnable(spec)
        spec = replace(spec, value=spec.value.replace("{split}", split.name))
        # The memory that `fit` keeps may hold the validation pairs, but no test pair.
        memory = open_memory(None, experiment.fitted) if split.name == "test" else None
        loaded = LoadedFeatures([spec], self._scoring, memory=memory)
        loaded.load()  # A hub model's revision is known once it has loaded.
        with located(experiment.valid.path):
            check_makers(experiment.valid.sample, makers([spec]))
        return loaded

    @property
    def _scoring(self) -> ScoringOptions:
        """The scoring options. If `fit` had writers, they cut long texts, as `fit` did."""
        return cutting(self.options) if self.experiment.fitted.routes else self.options

    def _runnable(self, spec: FeatureSpec) -> FeatureSpec:
        """Return the feature with its model's path, since lists know only the model's hash."""
        folder, fitted = self.experiment.folder, self.experiment.fitted
        if spec.name in (each.name for each in self.given) or (folder and not spec.model):
            return spec
        for weights in (fitted, *(route.weights for route in fitted.routes.values())):
            used = [(each, weights.hashes.get(each.name, "")) for each in weights.features]
            for known, digest in [*used, *weights.tried]:
                if known.name == spec.name:
                    check_model(known, digest)
                    return known
        # Earlier releases kept no record of a feature without weight.
        if trained := self._trained(spec):
            return replace(spec, value=str(trained))
        usage = USAGES[spec.kind] if spec.feature.value_name == "MODEL" else str(spec)
        raise InputError(
            f"{spec.name} has to be computed for these lists, or anew for the sweep's shorter ones",
            f"Give `--feature {usage} name={spec.name}`, or `--exclude {spec.name}`",
        )

    def _entry(self, split: Split, spec: FeatureSpec) -> Entry:
        """The cache's entry, which goes by the model, the precision and what the model reads."""
        texts = hashlib.sha256()
        for nbest in split.lists:
            bare = [replace(each, features={}) for each in nbest.hypotheses]
            line = to_json(without_keys(replace(nbest, hypotheses=bare), [SCORED_BY]))
            texts.update(line.encode())
        stored = stored_makers(self.experiment.valid.sample.extra)
        maker: Maker = stored.get(spec.name) or makers([spec])[spec.name]
        scoring = self._scoring.precision, self._scoring.cut_long_texts
        return Entry("columns", (sorted(maker.items()), scoring, texts.hexdigest()))


def _file_for_test(path: str) -> str | None:
    """Return the file for `test` that corresponds to a column's file for `valid`, or None.

    `fit` has put `valid` for `{split}` in the column's path.
    """
    places = reversed(list(re.finditer("valid", path)))
    others = [f"{path[: each.start()]}test{path[each.end() :]}" for each in places]
    return next(filter(lambda other: Path(other).is_file(), others), None)
