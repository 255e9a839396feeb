"""The plan of `fit`: which models it trains, which features it tunes, and in what order."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path

from fairseq_ext.api.weighting import default_features
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.result import Evaluation
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import real_path
from fairseq_ext.fitting.countdown import Countdown, Task, steps_of
from fairseq_ext.fitting.data import NAMES, SPLIT, Data, Split, find_glossary
from fairseq_ext.fitting.deciding import deciding_step, tuned_folder, tuning_step
from fairseq_ext.fitting.earning import sparing_step, without_spared
from fairseq_ext.fitting.judging import REPORT, Verdict, judge_metric, stored_evaluation
from fairseq_ext.fitting.neural import neural_models
from fairseq_ext.fitting.remembering import MEMORY_FOLDER, Memories, cross_matching_step
from fairseq_ext.fitting.room import check_room
from fairseq_ext.fitting.routes import Routes, only_compared, possible_routes
from fairseq_ext.fitting.scoring import for_split
from fairseq_ext.fitting.screening.outcome import screen
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.fitting.teaching import Teaching, student_feature
from fairseq_ext.fitting.trainings import BY_MEMORY, Trained, Trainings, reverse_updates
from fairseq_ext.fitting.writing import learning_step
from fairseq_ext.lists.merging import WRITER
from fairseq_ext.models import FAMILIES
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.routes.proposer import Learner, Materials
from fairseq_ext.routes.student import STUDENT
from fairseq_ext.routes.table import may_compare, proposer_kinds
from fairseq_ext.tuning.checks import find_faults
from fairseq_ext.tuning.metrics.scripts import tokenizer_for
from fairseq_ext.weights import Weights

logger = logging.getLogger(__name__)

_PAIRS_FOR_A_TRANSLATOR, _TRANSLATOR_UPDATES = 10_000, 3000
_TUNING = "Tune the reranking on the validation split"


@dataclass(frozen=True)
class Fitted:
    weights: Weights
    evaluation: Evaluation | None  # Of the test split, if there is one.


def carry_out(settings: FitSettings) -> Fitted:
    """Make the plan, and run those of its steps that are not up to date."""
    space, countdown = settings.space, Countdown(settings.space, settings.progress)
    settings = replace(settings, progress=countdown.watch)
    valid, test, train = (settings.data.split(name, settings.target, space) for name in NAMES)
    sample = valid or train  # Without `valid`, the screening draws it from `train`.
    assert sample is not None
    settings = _with_tokenizer(settings, sample)
    for split in filter(None, (valid, test, train)):
        _warn_of_faults(settings, split)
    _warn_of_unused_terms(settings.data)
    paths = [path for split in (train, valid, test) if split for path in split.files.paths]
    valid, test, train = screen(settings, valid, test, train)
    judged = [valid, test] if test else [valid]
    routes, training, teaching = _routes(settings, train, judged)
    proposing = _proposing_tasks(routes, training, valid)

    def later_tasks() -> tuple[list[Task], list[Task]]:
        """Return the tasks that tune, and the rest. They spare what is known to be needless."""
        is_spared = not space.outdated(steps_of(proposing))
        kept = without_spared(routes) if is_spared else routes
        tuning = [Task(_TUNING, _tuning_steps(kept, valid, steps_of(proposing)))]
        is_tuned = is_spared and not space.outdated(steps_of(tuning))
        unused = _unused_features(kept, is_tuned=is_tuned)
        return tuning, _last_tasks(kept, valid, test, teaching, unused)

    tasks = [*proposing, *chain(*later_tasks())]
    plan = steps_of(tasks)
    given = [for_split(s, name).value for s in settings.features for name in ("valid", "test")]
    given += [settings.training.model or "", *map(str, settings.training.student or ())]
    space.protect([*paths, *(Path(value) for value in given if value)], plan)
    to_do = space.outdated(plan)
    countdown.announce(tasks)
    if to_do:
        check_room(routes, to_do)
    current = [step.output for step in plan if step not in to_do]
    for path in [
        path for pattern in ("test.*", "valid.*", REPORT) for path in space.folder.glob(pattern)
    ]:
        if path not in current and space.has_made(path):  # It must not outlive its weights.
            space.discard(path)
    if not routes.memories and space.has_made(space.models / MEMORY_FOLDER):
        space.discard(space.models / MEMORY_FOLDER)  # Or the pairs would go where models/ goes.
    countdown.run(proposing)
    tuning, last = later_tasks()
    countdown.expect([*tuning, *last])
    countdown.run(tuning)
    _, last = later_tasks()
    countdown.expect(last)
    countdown.run(last)
    return Fitted(Weights.load(space.folder), stored_evaluation(space) if test else None)


def _routes(
    settings: FitSettings, train: Split | None, judged: list[Split]
) -> tuple[Routes, list[Task], Teaching | None]:
    """Return the routes, the tasks that train their models and other proposers, and a student's."""
    valid = judged[0]
    # People's scores say nothing of a new hypothesis.
    can_propose = not settings.target.is_given and all(split.has_sources for split in judged)
    has_pairs = bool(train and train.has_sources and train.reference_tokens)
    remembers = can_propose and has_pairs and not settings.training.no_memory
    memories = Memories.of(settings, train, valid) if train and remembers else None
    features = _with_defaults(settings.features, settings.data, judged, has_memory=remembers)
    wanted = [kind for route in may_compare(settings.routes) for kind in route.kinds]
    needs_writer = not valid.has_lists or any(issubclass(kind, ModelProposer) for kind in wanted)
    trained = _trained(
        settings, train, valid, writes=can_propose and needs_writer, remembers=remembers
    )
    # A stand-in doubles the time of every route that takes all models, so it can be left out.
    trained = [t for t in trained if not t.stands_in or settings.compares(t.feature.name)]
    writers = [each.feature for each in trained if each.writes]
    writers += [spec for spec in features if spec.feature.can_write]
    models, further = settings.space.models, _student_training(settings, trained)
    student = student_feature(models) if further else None
    stand_ins = [each.feature.name for each in trained if each.stands_in]
    has_judge = any(spec.model for spec in features) or any(t.is_neural_judge for t in trained)
    materials = Materials(
        valid.has_lists, has_pairs, writers, models, remembers, student, stand_ins, has_judge
    )
    kinds = [kind for kind in proposer_kinds().values() if can_propose or kind.is_given]
    specs = name_features([*(each.feature for each in trained), *features])
    lineups = possible_routes(settings, [p for kind in kinds for p in kind.offered(materials)])
    origins = {each.feature.name: each.origin for each in trained}
    ranks = {each.feature.name: each.rank for each in trained if each.rank is not None}
    if student:
        origins[STUDENT] = str(settings.training.model)
        if WRITER in ranks:
            ranks[STUDENT] = ranks[WRITER]
    lineups = only_compared(settings, lineups)
    routes = Routes(settings, lineups, specs, origins, None, memories, ranks)
    if not valid.has_lists:
        plain = [each for each in routes.own if not each.reads_memory]
        plain = plain or [
            p for kind in kinds for p in kind.offered(materials) if not p.reads_memory
        ]
        routes = replace(routes, stand_in=max(plain, key=lambda each: each.name in stand_ins))
    tasks = [Task(each.title, each.steps) for each in trained]
    if train:
        learners = [each for each in routes.own if isinstance(each, Learner)]
        tasks += [Task(step.title, [step]) for step in map(learning_step, learners, repeat(train))]
        _tell_of_unused_text(settings, train, trained, remembers=remembers)
    teaching = Teaching(train, judged, further, settings, remembers) if train and further else None
    return routes, tasks, teaching


def _student_training(
    settings: FitSettings, trained: list[Trained]
) -> Callable[[Split, Path], Step] | None:
    if settings.training.student is None and STUDENT not in (settings.routes or ()):
        return None
    further = next((each.train_further for each in trained if each.train_further), None)
    if not (further and settings.compares(STUDENT)):
        remedy = f"Give a translation model as --model, and {STUDENT} among any --routes"
        raise InputError("a student needs a writer that `fit` trains", remedy)
    return further


def _tell_of_unused_text(
    settings: FitSettings, train: Split, trained: list[Trained], *, remembers: bool
) -> None:
    """Say so if nothing learns to translate from the training pairs."""
    if not train.reference_tokens or any(each.origin or each.writes for each in trained):
        return
    uses = ["train a light reranker"] if trained else []
    uses += ["fill the translation memory"] if remembers else []
    use = f"only {' and '.join(uses)}" if uses else "are not used"
    writers = [spec.value for spec in settings.features if spec.feature.can_write]
    remedy = f"give {writers[0]} as --model" if writers else "give one as --model"
    message = f"The {train.lists:,} training pairs {use}. To train a translation model on them,"
    logger.log(logging.INFO if trained else logging.WARNING, f"{message} {remedy}.")


def _proposing_tasks(routes: Routes, training: list[Task], valid: Split) -> list[Task]:
    """Return the tasks up to the proposers' lists for `valid`, and the choice among them.

    The user's own features come first, so that a mistake in one shows before any training.
    """
    early = []
    if not routes.lineups[routes.for_rerank].own:
        given = routes.scored(valid, routes.for_rerank)
        early = [given.feature_step(s) for s in routes.specs if s.name not in routes.origins]
    proposers = routes.with_stand_in([name for name in routes.needed if name != STUDENT])
    return [
        Task("Keep your pairs as a memory", routes.memories.steps() if routes.memories else []),
        Task("Score the validation lists", early),
        *training,
        Task("Translate the validation sentences", routes.proposing_steps(valid, proposers)),
        Task(_TUNING, [sparing_step(routes, valid)]),
    ]


def _tuning_steps(routes: Routes, valid: Split, earlier: list[Step]) -> list[Step]:
    steps, done = routes.merging_steps(valid, routes.needed), {step.output for step in earlier}
    for route in routes.tuned:
        steps += [step for step in routes.scored(valid, route).steps() if step.output not in done]
        steps.append(tuning_step(routes, route, valid))
    return steps


def _last_tasks(
    routes: Routes,
    valid: Split,
    test: Split | None,
    teaching: Teaching | None,
    unused: dict[str, list[str]],
) -> list[Task]:
    """Return the tasks after tuning, which do not run the `unused` features of each route."""
    tasks = [Task(_TUNING, [deciding_step(routes, valid)])]
    if teaching:
        steps = teaching.steps(routes, unused) + routes.list_steps(valid, [STUDENT])
        tasks = [Task("Train a student on reranked translations", steps + tasks[0].steps)]
    if test:
        scored = {route: routes.scored(test, route, unused) for route in unused}
        steps = routes.proposing_steps(test, routes.with_stand_in(routes.needed))
        steps += routes.merging_steps(test, routes.needed)
        steps += [step for each in scored.values() for step in each.steps()]
        doing = "Translate the test sentences" if routes.own else "Rerank the test lists"
        tasks.append(
            Task(f"{doing} for the verdict", steps + Verdict(routes, test, scored).steps())
        )
    return tasks


def _unused_features(routes: Routes, *, is_tuned: bool) -> dict[str, list[str]]:
    """Return for each tuned route the features that it does without, once that is known."""
    folders = {route: tuned_folder(routes.settings.space, route) for route in routes.tuned}
    return {n: Weights.load(f).tuning["left_out"] if is_tuned else [] for n, f in folders.items()}


def _with_tokenizer(settings: FitSettings, valid: Split) -> FitSettings:
    """Return the settings with the metric's tokenizer, which `valid`'s script chooses if unset."""
    files = valid.files
    suited = settings.measuring.tokenize or settings.space.remember(
        "tokenizer", files.paths, files.settings, lambda: tokenizer_for(files.lists)
    )
    if suited == settings.measuring.tokenize:
        return settings
    return replace(settings, measuring=replace(settings.measuring, tokenize=suited))


def _warn_of_faults(settings: FitSettings, split: Split) -> None:
    """Warn of what would mislead the metrics on a split, also in a run that reuses all steps."""
    name, files = split.name, split.files
    metrics, tokenize = [settings.target.name], settings.measuring.tokenize
    if name == "test":
        others = (
            ["bleu", "ter"] if settings.measuring.metrics is None else settings.measuring.metrics
        )
        metrics = [judge_metric(settings), *others]
    known_by = [files.settings, metrics, tokenize]
    find = partial(find_faults, files.lists, metrics, tokenize)
    for fault in settings.space.remember(f"{name}.faults", files.paths, known_by, find):
        logger.warning(f"{name}: {fault}")


def _warn_of_unused_terms(data: Data) -> None:
    if not data.side_files.glossary and (pattern := find_glossary(data.folder)):
        logger.warning(
            f"{pattern.replace(SPLIT, 'valid')} is not used, so no term is checked. "
            f"To use each split's terms, add --glossary {shlex.quote(pattern)}."
        )


def _trained(
    settings: FitSettings, train: Split | None, valid: Split, *, writes: bool, remembers: bool
) -> list[Trained]:
    model, updates = settings.training.model, settings.training.translator_updates
    if train is None:
        if model is not None or updates or settings.training.reverse_updates:
            remedy = "Put train.src and train.ref there, or give it as --feature"
            raise InputError("has no split to train a model on", remedy, path=settings.data.folder)
        return []
    trainings, trained = Trainings(settings, train, valid, remembers), []
    has_pairs = train.has_sources and valid.has_sources and train.reference_tokens
    if updates is None and model is None and has_pairs and "translation" in FAMILIES:
        updates = _TRANSLATOR_UPDATES if train.lists >= _PAIRS_FOR_A_TRANSLATOR else 0
    reranks = any(route.reranks for route in may_compare(settings.routes)) or settings.compares(
        STUDENT
    )
    if train.has_lists and reranks and "ngram" in FAMILIES:
        trained.append(trainings.ngram())
    if updates:
        trained.append(trainings.translator(updates))
    if reranks and (reverse := reverse_updates(settings, train)):
        trained.append(trainings.translator(reverse, reverse=True))
    if model is not None:
        trained = neural_models(trainings, model, writes=writes, judges=reranks) + trained
    if train.has_lists and reranks and not any(each.feature.name == BY_MEMORY for each in trained):
        matched = train.made(
            settings.space.work / "text" / "matched.jsonl", beam=train.largest_list
        )
        matching = cross_matching_step(train, matched)
        trained += replace(trainings, train=matched).memory_reranker([matching])
    return trained


def _with_defaults(
    given: list[FeatureSpec], data: Data, splits: list[Split], *, has_memory: bool
) -> list[FeatureSpec]:
    """Return the user's features, those that cost almost nothing, and a pool's tables."""
    patterns = [path for spec in given for path in spec.feature.list_files]
    data.check_patterns(patterns)
    largest = max(split.largest_list for split in splits)
    has_source = all(split.has_sources for split in splits)
    defaults = default_features(largest, has_source=has_source, has_memory=has_memory)
    taken = {str(spec) for spec in given} | {spec.name for spec in given}
    files = {real_path(pattern.replace(SPLIT, "valid")) for pattern in patterns}
    tables = data.tables(splits)
    defaults += [spec for spec in tables if real_path(for_split(spec, "valid").value) not in files]
    return name_features([*given, *(d for d in defaults if not {str(d), d.name} & taken)])
