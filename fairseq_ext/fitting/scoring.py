"""The steps that compute a feature's columns for a split, and that store them with its lists."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairseq_ext.features import FEATURES
from fairseq_ext.features.ranks import release_models
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec, models_of
from fairseq_ext.files import atomic_output
from fairseq_ext.fitting.data import SPLIT, Split
from fairseq_ext.fitting.hardware import Hardware
from fairseq_ext.fitting.pretrained import measure_model, model_identity
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.reading import Shard
from fairseq_ext.lists.scorer import Progress

_HYPOTHESES_A_SECOND, _LOADING_SECONDS = 10_000, 10


def for_split(spec: FeatureSpec, split: str) -> FeatureSpec:
    is_own = FEATURES[spec.kind].belongs_to_lists
    return replace(spec, value=spec.value.replace(SPLIT, split)) if is_own else spec


@dataclass(frozen=True)
class Scorings:
    space: Workspace
    hardware: Hardware
    progress: Progress

    def feature(self, split: Split, spec: FeatureSpec, trained_from: str | None) -> Step:
        """`trained_from` is set for a model of this run: to its pretrained model, or to nothing."""
        spec, output = for_split(spec, split.name), self._columns(split, spec)
        feature, value, models = FEATURES[spec.kind], Path(spec.value), models_of(spec)
        if trained_from is not None:
            files, identity = [value.parent if value.suffix == ".pt" else value], None
        elif models:
            files, identity = model_identity(":".join(models))
        else:
            files, identity = ([value], None) if feature.belongs_to_lists else ([], spec.value)
        options = {
            name: None if name in [*spec.files, "model"] else v for name, v in spec.options.items()
        }
        precision = self.hardware.options.precision if models else None
        settings = [
            spec.kind,
            "" if feature.is_model else feature.metric(spec.value),
            identity,
            options,
            precision,
            split.files.settings,
        ]
        inputs = [*split.files.paths, *files, *map(Path, spec.files.values())]

        def seconds() -> float:
            reading, model = 1 + split.hypotheses / _HYPOTHESES_A_SECOND, trained_from
            if not models or model == "":
                return reading
            size = measure_model(model or models[0])
            tokens = split.source_tokens + split.hypothesis_tokens
            work = self.hardware.seconds(size.layers + size.head, tokens, learning=False)
            return reading + _LOADING_SECONDS + work

        def make(unfinished: Path) -> None:
            """Each chunk is saved under the number of the list after it, so a kill costs one."""
            ends = sorted(int(path.stem) for path in unfinished.glob("[0-9]*.npy"))
            rest = Shard(split.files.lists, max(ends, default=0), len(split.files.lists))
            release_models()
            loaded = LoadedFeatures([spec], self.hardware.options)

            def scored_lists() -> Iterator[object]:
                for chunk in loaded.chunks(rest):
                    ends.append(max(ends[-1:], default=0) + len(chunk))
                    rows = [scored.matrix(spec.columns) for scored in chunk]
                    _save(unfinished / f"{ends[-1]}.npy", np.concatenate(rows))
                    yield from chunk

            deque(self.progress(scored_lists(), "lists", len(rest)), maxlen=0)
            _save(output, np.concatenate([np.load(unfinished / f"{end}.npy") for end in ends]))

        return Step(f"Score {split.name} with {spec.name}", output, inputs, settings, make, seconds)

    def stored_lists(self, split: Split, specs: Sequence[FeatureSpec]) -> Step:
        output = self.space.folder / f"{split.name}.jsonl"
        paths = [self._columns(split, spec) for spec in specs]
        names = [column for spec in specs for column in spec.columns]

        def make(unfinished: Path) -> None:
            rows = iter(np.hstack([np.zeros((split.hypotheses, 0)), *map(np.load, paths)]))
            with atomic_output(output) as file:
                for nbest in split.files.with_scores(split.files.lists):
                    for hypothesis in nbest.hypotheses:
                        hypothesis.features.update(zip(names, next(rows).tolist(), strict=True))
                    file.write(f"{to_json(nbest)}\n".encode())

        settings = [names, split.files.settings]
        return Step("", output, [*split.files.paths, *paths], settings, make)

    def _columns(self, split: Split, spec: FeatureSpec) -> Path:
        return self.space.work / "scores" / f"{split.name}.{spec.name}.npy"


def _save(path: Path, array: np.ndarray) -> None:
    with atomic_output(path) as file:
        np.save(file, array)
