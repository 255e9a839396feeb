"""The plan of `fit`: which models it trains, which features it tunes, and in what order."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.features import FEATURES
from fairseq_ext.features.mbr import MAX_EXACT_HYPOTHESES
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath, real_path
from fairseq_ext.fitting.data import SPLIT, Data, Split, warn_of_faults
from fairseq_ext.fitting.hardware import Hardware
from fairseq_ext.fitting.judging import TEST_FILES, Judging
from fairseq_ext.fitting.neural import neural_reranker
from fairseq_ext.fitting.scoring import Scorings, for_split
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.fitting.target import Target
from fairseq_ext.fitting.trainings import Trainings
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.training.reranking.split import ReadingOptions
from fairseq_ext.tuning.evaluation import Evaluation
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
    keep_length: bool = False,
    seed: int = 1,
    format: str | None = None,
    beam: int | None = None,
    remove_bpe: str | None = None,
    unescape: bool = False,
    text_key: str | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Fitted:
    """Train on the split `train` of the folder `data`, tune on `valid` and judge on `test`.

    The metric is by default the target scores, if there are any, or else `bleu+chrf`. The weights
    are `out`/weights.json. What an earlier call left in `out` is reused if it is up to date, and
    an interrupted call goes on where it stopped.
    """
    reading, space = (
        ReadingOptions(format, beam, remove_bpe, unescape, text_key),
        Workspace(Path(out)),
    )
    scores, groups = (None if path is None else str(path) for path in (target_scores, documents))
    folder = Data(Path(data), reading, scores, groups)
    if model_options and model is None:
        raise InputError("there are options for a model, but no model", "Give one")
    check_range("--translator-updates", translator_updates or 0, 0)
    given, hardware = name_features(features, tokenize), Hardware(options or ScoringOptions())
    metric = metric or ("file" if folder.has_scores else "bleu+chrf")
    target = Target(metric, tokenize, hardware.options)
    judging = Judging(space, target, metrics, baseline, seed, progress)
    with space.locked():
        valid, test, train = (
            folder.split(n, target.metric, space) for n in ("valid", "test", "train")
        )
        assert valid is not None
        for split in filter(None, (train, valid, test)):
            shown = judging.shown_metrics if split is test else [target.metric.name]
            warn_of_faults(split, shown, tokenize, space)
        untrained = _with_defaults(given, folder, [valid, test] if test else [valid])

        trained = []
        if train:
            trainings = Trainings(
                folder.folder, train, valid, space, hardware, target, seed, progress
            )
            trained = _trained(trainings, model, model_options or {}, translator_updates)
        elif model is not None or translator_updates:
            remedy = "Put train.nbest, train.src and train.ref there, or give it as --feature"
            raise InputError("has no split to train a model on", remedy, path=data)
        specs = name_features([*(spec for _, spec, _ in trained), *untrained])
        origins = {spec.name: origin for _, spec, origin in trained}

        scorings = Scorings(space, hardware, progress)
        # The user's own features come first, so that a mistake in one shows before any training.
        steps = [scorings.feature(valid, spec, None) for spec in untrained]
        for training, spec, origin in trained:
            steps += [*training, scorings.feature(valid, spec, origin)]
        steps += [scorings.stored_lists(valid, specs), judging.tuning(valid, specs, keep_length)]

        def test_steps(is_tuned: bool) -> list[Step]:
            if test is None:
                return []
            unused = Weights.load(judging.weights).tuning["left_out"] if is_tuned else []
            used = [spec for spec in specs if spec.name not in unused]
            scores = [scorings.feature(test, spec, origins.get(spec.name)) for spec in used]
            return [*scores, scorings.stored_lists(test, used), *judging.verdict(test)]

        plan = steps + test_steps(is_tuned=not space.outdated(steps))
        values = [model, *(for_split(spec, n).value for spec in given for n in ("valid", "test"))]
        paths = [path for split in (train, valid, test) if split for path in split.files.paths]
        space.protect([*paths, *(Path(value) for value in values if value)], plan)
        to_do = space.outdated(plan)
        _announce(plan, to_do)
        current = [step.output for step in plan if step not in to_do]
        for path in (space.folder / name for name in TEST_FILES):
            if path not in current and space.has_made(path):  # It must not outlive its weights.
                space.discard(path)
        _run(space, steps)
        _run(space, test_steps(is_tuned=True))
        return Fitted(Weights.load(judging.weights), judging.evaluation() if test else None)


def _trained(
    trainings: Trainings, model: StrPath | None, options: Mapping[str, str], updates: int | None
) -> list[tuple[list[Step], FeatureSpec, str]]:
    """For each model to train: its steps, its feature, and any model that it starts from."""
    train, trained = trainings.train, []
    has_pairs = train.has_sources and trainings.valid.has_sources and train.reference_tokens
    if updates is None and model is None and has_pairs:
        updates = _TRANSLATOR_UPDATES * (train.lists >= _PAIRS_FOR_A_TRANSLATOR)
    if train.has_lists:
        trained.append((*trainings.ngram(), ""))
    if updates:
        trained.append((*trainings.translator(updates), ""))
    if model is not None:
        options = {name: str(value) for name, value in options.items()}
        trained.append((*neural_reranker(trainings, str(model), options), str(model)))
    return trained


def _with_defaults(given: list[FeatureSpec], data: Data, splits: list[Split]) -> list[FeatureSpec]:
    """The user's features, the two that cost almost nothing, and a pool's tables."""
    for spec in given:
        if len(splits) > 1 and FEATURES[spec.kind].belongs_to_lists and SPLIT not in spec.value:
            raise InputError(
                f"the feature {spec} fits one split, and there are two",
                f"Write {SPLIT} in its name where valid and test stand",
            )
    is_large = max(split.largest_list for split in splits) > MAX_EXACT_HYPOTHESES
    defaults = [FeatureSpec("mbr", "chrf", options={"aggregate": "yes"} if is_large else {})]
    defaults += [FeatureSpec("guards")] * all(split.has_sources for split in splits)
    taken = {str(spec) for spec in given} | {spec.name for spec in given}
    files = {real_path(for_split(spec, "valid").value) for spec in given if spec.kind == "column"}
    defaults += [
        s for s in data.tables(splits) if real_path(for_split(s, "valid").value) not in files
    ]
    return name_features([*given, *(d for d in defaults if not {str(d), d.name} & taken)])


def _announce(plan: list[Step], to_do: list[Step]) -> None:
    seconds = {step.output: step.seconds() for step in to_do}
    if not to_do:
        logger.info("Nothing has changed, so every step is reused.")
        return
    logger.info("The plan, which takes %s:", describe_time(sum(seconds.values())))
    for step in (step for step in plan if step.title):
        cost = describe_time(seconds[step.output]) if step in to_do else "reused"
        logger.info("  %s (%s)", step.title, cost)


def _run(space: Workspace, steps: list[Step]) -> None:
    for step in steps:
        is_shown = step.title and not space.is_current(step)
        if is_shown:
            logger.info("%s ...", step.title)
        start = time.monotonic()
        space.run(step)
        if is_shown and (seconds := time.monotonic() - start) >= 60:
            logger.info("That took %s.", describe_time(seconds))


def describe_time(seconds: float) -> str:
    if seconds < 50:
        return "under a minute"
    minutes = round(seconds / 60)
    if minutes >= 150:
        return f"about {minutes / 60:.0f} hours"
    return f"about {minutes} minutes" if minutes > 1 else "about a minute"
