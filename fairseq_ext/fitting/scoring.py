"""The steps that compute a feature's columns for a split, and that store them with its lists."""

from collections import deque
from collections.abc import Container, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from fairseq_ext.api.provenance import makers, with_makers
from fairseq_ext.features.cutting import cutting
from fairseq_ext.features.ranks import release_models
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import atomic_output, write_lines
from fairseq_ext.fitting.data import SPLIT, Split
from fairseq_ext.fitting.pretrained import measure_model, model_identity
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.nbest import EXAMPLES, NBestList, without_keys
from fairseq_ext.lists.reading import Shard
from fairseq_ext.lists.scorer import Lists

_HYPOTHESES_A_SECOND, _LOADING_SECONDS = 20_000, 5


def for_split(spec: FeatureSpec, split: str) -> FeatureSpec:
    return replace(spec, value=spec.value.replace(SPLIT, split))


def identity_of(
    spec: FeatureSpec, settings: FitSettings, trained: Container[str]
) -> tuple[list[Path], list[object]]:
    """Return the inputs and the settings that a feature adds to a step that runs it."""
    files, model, value = list(map(Path, spec.feature.list_files)), spec.model, Path(spec.value)
    identity, paths = None if files else spec.value, ["model", *(model.files if model else ())]
    if spec.name in trained:
        files, identity = [value.parent if value.suffix == ".pt" else value], None
    elif model:
        files, identity = model_identity(model)
    options = {name: text for name, text in spec.options.items() if name not in paths}
    precision = settings.options.precision if model else None
    if model and settings.options.cut_long_texts:
        options["cut long texts"] = "yes"
    return files, [spec.kind, spec.feature.metric_name, identity, options, precision]


@dataclass(frozen=True)
class ScoredSplit:
    """A split's lists with the features' columns, which can be read once its steps have run.

    `origins` has the models that this run trains: for each, the pretrained one or nothing.
    """

    settings: FitSettings
    split: Split
    specs: list[FeatureSpec]
    origins: Mapping[str, str]
    route: str = ""  # The one that the lists are made for, unless they are the user's.
    earlier: tuple["ScoredSplit", ...] = ()  # Other routes' lists, whose scores need no repeating.
    has_writers: bool = False  # Then no feature may refuse a text for its length.

    def __len__(self) -> int:
        return len(self.split.files.lists)

    def __iter__(self) -> Iterator[NBestList]:
        files, names = self.split.files, [name for spec in self.specs for name in spec.columns]
        arrays = [np.load(self._columns(spec)) for spec in self.specs]
        rows = iter(np.hstack(arrays)) if arrays else repeat(np.zeros(0))
        for nbest in files.with_scores(files.lists):
            with_makers(nbest, {}, [spec.name for spec in self.specs])
            for hypothesis in nbest.hypotheses:
                hypothesis.features.update(zip(names, next(rows).tolist(), strict=True))
            yield nbest

    @property
    def path(self) -> Path:
        """Where the scored lists are written, for the user and to tell when they have changed."""
        return self.settings.space.folder / f"{self._stem}.jsonl"

    @property
    def _stem(self) -> str:
        return f"{self.split.name}.{self.route}" if self.route else self.split.name

    def seconds_for_a_list(self, specs: list[FeatureSpec]) -> float:
        """Return what these features took without their loading, in the earlier routes too."""
        steps = (each._columns(s) for s in specs for each in (self, *self._lenders(s)))
        return sum(map(self.settings.space.seconds_for_a_list, steps))

    def _lenders(self, spec: FeatureSpec) -> list["ScoredSplit"]:
        """Return the earlier routes' lists from which a feature's scores can be taken."""
        if not (spec.name in self.origins or spec.feature.scores_each_alone):
            return []
        return [
            replace(each, specs=[spec])
            for each in self.earlier
            if spec.name in {other.name for other in each.specs}
        ]

    def steps(self) -> list[Step]:
        return [*map(self.feature_step, self.specs), self._storing_step()]

    def _storing_step(self) -> Step:
        inputs = [*self.split.files.paths, *map(self._columns, self.specs)]
        known_by = [[spec.columns for spec in self.specs], self.split.files.settings]
        for spec in self.specs:  # The lists record each model's hash.
            if spec.model and spec.name not in self.origins:
                inputs += model_identity(spec.model)[0]

        def lines() -> Iterator[str]:
            made_by = makers(self.specs)
            for nbest in self:
                with_makers(nbest, made_by, ())
                yield f"{to_json(without_keys(nbest, [EXAMPLES]))}\n"

        return Step("", self.path, inputs, known_by, lambda _: write_lines(self.path, lines()))

    def feature_step(self, spec: FeatureSpec) -> Step:
        split, spec = self.split, for_split(spec, self.split.name)
        files, known_by = identity_of(spec, self.settings, self.origins)
        for each in self._lenders(spec):
            files += [*each.split.files.paths, each._columns(spec)]
        return Step(
            f"Score {split.name} with {spec.name}" + (f" for {self.route}" if self.route else ""),
            self._columns(spec),
            [*split.files.paths, *files],
            [*known_by, split.files.settings],
            partial(self._score, spec),
            partial(self._seconds, spec),
        )

    def _score(self, spec: FeatureSpec, unfinished: Path) -> None:
        """Score the texts that no earlier route has, and save the columns for all texts."""
        lists, lenders = self.split.files.lists, self._lenders(spec)
        if not lenders:
            _save(self._columns(spec), self._run(spec, lists, unfinished))
            return
        known = [
            {h.text: [h.features[c] for c in spec.columns] for own in row for h in own.hypotheses}
            for row in zip(*lenders, strict=True)
        ]
        new = [
            replace(nbest, hypotheses=[h for h in nbest.hypotheses if h.text not in own])
            for nbest, own in zip(lists, known, strict=True)
        ]
        wanted = [nbest for nbest in new if nbest.hypotheses]
        found = chain.from_iterable(self._run(spec, wanted, unfinished) if wanted else ())
        for nbest, own in zip(new, known, strict=True):
            own.update((text, next(found)) for text in nbest.texts)
        rows = [own[text] for n, own in zip(lists, known, strict=True) for text in n.texts]
        _save(self._columns(spec), [np.reshape(rows, (-1, len(spec.columns)))])

    def _run(self, spec: FeatureSpec, lists: Lists, unfinished: Path) -> list[np.ndarray]:
        """Return a feature's rows in chunks. Each is saved at once, so that a kill costs one."""
        ends = sorted(int(path.stem) for path in unfinished.glob("[0-9]*.npy"))
        rest = Shard(lists, max(ends, default=0), len(lists))
        if spec.model:
            release_models()
        options = self.settings.options
        features = LoadedFeatures([spec], cutting(options) if self.has_writers else options)
        features.load()  # Loading is not timed.

        def scored_lists() -> Iterator[object]:
            for chunk in features.chunks(rest):
                ends.append(max(ends[-1:], default=0) + len(chunk))
                _save(unfinished / f"{ends[-1]}.npy", [each.matrix(spec.columns) for each in chunk])
                yield from chunk

        timed = self.settings.space.timed(
            self._columns(spec), scored_lists(), len(lists) / len(self)
        )
        with self.settings.cut_warning.at_most_once() if self.has_writers else nullcontext():
            deque(self.settings.progress(timed, "lists", len(rest)), maxlen=0)
        return [np.load(unfinished / f"{end}.npy") for end in ends]

    def _seconds(self, spec: FeatureSpec) -> float:
        split, name = self.split, self.origins.get(spec.name, spec.model and spec.model.members[0])
        reading = 1 + split.hypotheses / _HYPOTHESES_A_SECOND
        if not name:
            return reading
        size, tokens = measure_model(name), split.source_tokens + split.hypothesis_tokens
        tokens -= sum(each.split.hypothesis_tokens for each in self._lenders(spec))
        work = self.settings.hardware.seconds(
            size.layers + size.head, max(tokens, 0), learning=False
        )
        return reading + (_LOADING_SECONDS + work if size.total else 0)

    def _columns(self, spec: FeatureSpec) -> Path:
        return self.settings.space.work / "scores" / f"{self._stem}-{spec.name}.npy"


def _save(path: Path, parts: list[np.ndarray]) -> None:
    with atomic_output(path) as file:
        np.save(file, np.concatenate(parts))
