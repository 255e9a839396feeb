"""The plan of `fit`: which models it trains, which features it tunes, and in what order."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from fairseq_ext.api.translating import LISTS
from fairseq_ext.api.weighting import default_features
from fairseq_ext.errors import InputError, check_range, describe_time
from fairseq_ext.evaluation.result import Evaluation
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath, real_path
from fairseq_ext.fitting.data import NAMES, SPLIT, Data, Split
from fairseq_ext.fitting.deciding import deciding_step, tuned_folder, tuning_step
from fairseq_ext.fitting.judging import REPORT, Verdict, judge_metric, stored_evaluation
from fairseq_ext.fitting.neural import neural_models
from fairseq_ext.fitting.routes import ALL, OWN, Routes, choose_routes
from fairseq_ext.fitting.scoring import for_split, scores_each_alone
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.fitting.trainings import Trained, Trainings
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.merging import DECODER
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.models import FAMILIES
from fairseq_ext.tuning.checks import find_faults
from fairseq_ext.tuning.metrics.scripts import tokenizer_for
from fairseq_ext.tuning.tuner import TuningSettings
from fairseq_ext.weights import Weights

logger = logging.getLogger(__name__)

_PAIRS_FOR_A_TRANSLATOR, _TRANSLATOR_UPDATES = 10_000, 3000


@dataclass(frozen=True)
class Fitted:
    weights: Weights
    evaluation: Evaluation | None  # Of the test split, if there is one.


def fit(
    data: StrPath,
    out: StrPath,
    model: StrPath | None = None,
    features: Sequence[FeatureSpec | str] = (),
    *,
    model_options: Mapping[str, str] | None = None,
    translator_updates: int | None = None,
    metric: str | None = None,
    metrics: Sequence[str] | None = None,
    tokenize: str | None = None,
    target_scores: StrPath | None = None,
    documents: StrPath | None = None,
    baseline: str | None = None,
    keep_length: bool | None = None,
    allow_faults: bool = False,
    bad_at: float | None = None,
    glossary: StrPath | None = None,
    seed: int = 1,
    format: str | None = None,
    beam: int | None = None,
    remove_bpe: str | None = None,
    unescape: bool = False,
    text_key: str | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
    routes: Sequence[str] | None = None,
    command: str | None = None,
) -> Fitted:
    """Train on the split `train` of the folder `data`, tune on `valid` and judge on `test`.

    The metric is by default the target scores, if there are any, or else `bleu+chrf`. The weights
    are `out`/weights.json. What an earlier call left in `out` is reused if it is up to date, and
    an interrupted call goes on where it stopped. `routes` limits those that are compared. The
    report shows `command`.
    """
    reading = ReadingOptions(format, beam, remove_bpe, unescape, text_key)
    files = (None if path is None else str(path) for path in (target_scores, documents, glossary))
    folder = Data(Path(data), reading, *files)
    if model_options and model is None:
        raise InputError("there are options for a model, but no model", "Give one")
    check_range("--translator-updates", translator_updates or 0, 0)
    settings = FitSettings(
        data=folder,
        space=Workspace(Path(out)),
        model=None if model is None else str(model),
        model_options=model_options or {},
        translator_updates=translator_updates,
        features=name_features(features, tokenize),
        metric=metric or ("file" if folder.has_scores else "bleu+chrf"),
        metrics=metrics,
        tokenize=tokenize,
        tuning=TuningSettings(keep_length, (), baseline, seed, allow_faults, bad_at),
        options=options or ScoringOptions(),
        progress=progress,
        routes=[routes] if isinstance(routes, str) else routes,
        command=command,
    )
    with settings.space.locked():
        return _fit(settings)


def _fit(settings: FitSettings) -> Fitted:
    space = settings.space
    valid, test, train = (settings.data.split(name, settings.target, space) for name in NAMES)
    assert valid is not None
    settings = _with_tokenizer(settings, valid)
    for split in filter(None, (valid, test, train)):
        _warn_of_faults(settings, split)
    judged = [valid, test] if test else [valid]
    features = _with_defaults(settings.features, settings.data, judged)
    # People's scores say nothing of a new hypothesis.
    can_write = not settings.target.is_given and all(split.has_sources for split in judged)
    only_lists = valid.has_lists and set(settings.routes or [OWN]) <= {DECODER, LISTS}
    trained = _trained(settings, train, valid, writes=can_write and not only_lists)
    specs = name_features([*(each.feature for each in trained), *features])
    origins = {each.feature.name: each.origin for each in trained}
    writers = [each.feature for each in trained if each.writes]
    writers = writers + [spec for spec in features if spec.feature.can_write] if can_write else []
    names = choose_routes(settings, [spec.name for spec in writers])
    routes = Routes(settings, names, writers, specs, origins)
    steps = _validation_steps(routes, trained, valid)

    plan = steps + (_test_steps(routes, test, is_tuned=not space.outdated(steps)) if test else [])
    given = [for_split(s, name).value for s in settings.features for name in ("valid", "test")]
    paths = [path for split in (train, valid, test) if split for path in split.files.paths]
    space.protect([*paths, *(Path(value) for value in (settings.model, *given) if value)], plan)
    to_do = space.outdated(plan)
    _announce(plan, to_do)
    current = [step.output for step in plan if step not in to_do]
    for path in [
        path for pattern in ("test.*", "valid.*", REPORT) for path in space.folder.glob(pattern)
    ]:
        if path not in current and space.has_made(path):  # It must not outlive its weights.
            space.discard(path)
    _run(space, steps)
    if test:
        _run(space, _test_steps(routes, test, is_tuned=True))
    return Fitted(Weights.load(space.folder), stored_evaluation(space) if test else None)


def _validation_steps(routes: Routes, trained: list[Trained], valid: Split) -> list[Step]:
    """The user's own features come first, so that a mistake in one shows before any training."""
    scored = [routes.scored(valid, route) for route in routes.tuned]
    early = []
    if valid.has_lists:
        early = [scored[0].feature_step(s) for s in routes.specs if s.name not in routes.origins]
    steps = [*early, *(step for each in trained for step in each.steps), *routes.list_steps(valid)]
    done = {step.output for step in early}
    for each in scored:
        steps += [step for step in each.steps() if step.output not in done]
        steps.append(tuning_step(each))
    return [*steps, deciding_step(routes, valid)]


def _test_steps(routes: Routes, test: Split, *, is_tuned: bool) -> list[Step]:
    """Once the weights are known, the features that they leave out are not run."""
    unused: dict[str, set[str]] = {route: set() for route in routes.tuned}
    for route in routes.tuned if is_tuned else ():
        unused[route] = set(
            Weights.load(tuned_folder(routes.settings.space, route)).tuning["left_out"]
        )
    if ALL in unused and OWN in unused:  # It takes its models' scores from the other two.
        shared = {spec.name for spec in routes.specs if scores_each_alone(spec, routes.origins)}
        unused = {route: names - (shared - unused[ALL]) for route, names in unused.items()}
    scored = {route: routes.scored(test, route, names) for route, names in unused.items()}
    scoring = [step for each in scored.values() for step in each.steps()]
    return [*routes.list_steps(test), *scoring, *Verdict(routes, test, scored).steps()]


def _with_tokenizer(settings: FitSettings, valid: Split) -> FitSettings:
    """Unless one is given, the validation split's script chooses it for every step."""
    files = valid.files
    suited = settings.tokenize or settings.space.remember(
        "tokenizer", files.paths, files.settings, lambda: tokenizer_for(files.lists)
    )
    return settings if suited == settings.tokenize else replace(settings, tokenize=suited)


def _warn_of_faults(settings: FitSettings, split: Split) -> None:
    """In every run, also in one that reuses all its steps."""
    name, files, metrics, tokenize = (
        split.name,
        split.files,
        [settings.target.name],
        settings.tokenize,
    )
    if name == "test":
        others = ["bleu", "ter"] if settings.metrics is None else settings.metrics
        metrics = [judge_metric(settings), *others]
    known_by = [files.settings, metrics, tokenize]
    find = partial(find_faults, files.lists, metrics, tokenize)
    for fault in settings.space.remember(f"{name}.faults", files.paths, known_by, find):
        logger.warning(f"{name}: {fault}")


def _trained(
    settings: FitSettings, train: Split | None, valid: Split, *, writes: bool
) -> list[Trained]:
    model, updates = settings.model, settings.translator_updates
    if train is None:
        if model is not None or updates:
            remedy = "Put train.src and train.ref there, or give it as --feature"
            raise InputError("has no split to train a model on", remedy, path=settings.data.folder)
        return []
    trainings, trained = Trainings(settings, train, valid), []
    has_pairs = train.has_sources and valid.has_sources and train.reference_tokens
    if updates is None and model is None and has_pairs and "translation" in FAMILIES:
        updates = _TRANSLATOR_UPDATES if train.lists >= _PAIRS_FOR_A_TRANSLATOR else 0
    if train.has_lists and "ngram" in FAMILIES:
        trained.append(trainings.ngram())
    if updates:
        trained.append(trainings.translator(updates))
    if model is not None:
        trained = neural_models(trainings, model, writes=writes) + trained
    return trained


def _with_defaults(given: list[FeatureSpec], data: Data, splits: list[Split]) -> list[FeatureSpec]:
    """The user's features, the two that cost almost nothing, and a pool's tables."""
    patterns = [path for spec in given for path in spec.feature.list_files]
    data.check_patterns(patterns)
    largest = max(split.largest_list for split in splits)
    defaults = default_features(largest, has_source=all(split.has_sources for split in splits))
    taken = {str(spec) for spec in given} | {spec.name for spec in given}
    files = {real_path(pattern.replace(SPLIT, "valid")) for pattern in patterns}
    tables = data.tables(splits)
    defaults += [spec for spec in tables if real_path(for_split(spec, "valid").value) not in files]
    return name_features([*given, *(d for d in defaults if not {str(d), d.name} & taken)])


def _announce(plan: list[Step], to_do: list[Step]) -> None:
    seconds = {step.output: step.seconds() for step in to_do}
    if not to_do:
        logger.info("Nothing has changed, so every step is reused.")
        return
    logger.info("The plan, which takes %s:", describe_time(sum(seconds.values())))
    for line, steps in groupby(filter(attrgetter("title"), plan), lambda s: s.heading or s.title):
        costs = [seconds[step.output] for step in steps if step in to_do]
        logger.info("  %s (%s)", line, describe_time(sum(costs)) if costs else "reused")


def _run(space: Workspace, steps: list[Step]) -> None:
    for step in steps:
        is_shown = step.title and not space.is_current(step)
        if is_shown:
            logger.info("%s ...", step.title)
        start = time.monotonic()
        space.run(step)
        if is_shown and (seconds := time.monotonic() - start) >= 60:
            logger.info("That took %s.", describe_time(seconds))
