"""The steps on the validation split: tuning each route's weights, and keeping the best route."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from fairseq_ext.api import Reranker
from fairseq_ext.api.translating import LISTS
from fairseq_ext.api.tuning import fixed_in_place, tune_for
from fairseq_ext.evaluation.choosing import Outputs
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.files import write_lines
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.routes import Routes
from fairseq_ext.fitting.scoring import ScoredSplit, for_split, identity_of
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.fitting.writing import BEAM
from fairseq_ext.lists.merging import BY, DECODER, RANK
from fairseq_ext.tuning.columns import SYSTEM
from fairseq_ext.tuning.tuner import TuningSettings
from fairseq_ext.weights import FILE_NAME, Route, Weights, model_hash

_HYPOTHESES_A_SECOND = 1500
_HELD_OUT = "held_out.json"  # Each list's pick under weights that were tuned without it.


def tuned_folder(space: Workspace, route: str) -> Path:
    return space.work / "tuned" / route


def tuning_step(valid: ScoredSplit) -> Step:
    settings, space, route = valid.settings, valid.settings.space, valid.route or LISTS
    output = tuned_folder(space, route)
    # --baseline names one of the user's systems, and merged lists have none.
    tuning = replace(settings.tuning, baseline=None) if valid.route else settings.tuning

    def make(unfinished: Path) -> None:
        weights, picks = _tune(valid, tuning)
        texts = [
            (nbest.texts or [""])[picks.get(line, nbest.decoder_pick)]
            for line, nbest in enumerate(valid)
        ]
        output.mkdir()
        weights.save(output / FILE_NAME)
        write_lines(output / _HELD_OUT, [json.dumps(texts)])

    # The weights name each model and hold its hash.
    specs = [for_split(spec, "valid") for spec in valid.specs]
    models = [Path(path) for spec in specs if spec.model for path in spec.model.members]
    models = [path for path in models if path.exists() or path.is_relative_to(space.models)]
    places = [[spec.kind, _place(space, spec.value), spec.options] for spec in specs]
    files, target = settings.target_identity
    inputs, known_by = [valid.path, *files, *models], [target, asdict(tuning), places]
    seconds = valid.split.hypotheses / _HYPOTHESES_A_SECOND
    title = "Tune the weights on valid" + (f" for {valid.route}" if valid.route else "")
    return Step(title, output, inputs, known_by, make, lambda: seconds)


def deciding_step(routes: Routes, valid: Split) -> Step:
    """It writes weights.json, which has routes only if some model writes."""
    space = routes.settings.space
    output = space.folder / FILE_NAME

    def make(unfinished: Path) -> None:
        weights = Weights.load(tuned_folder(space, routes.for_rerank))
        if routes.for_rerank != LISTS and len(routes.writers) > 1:
            # The lists that `rerank` gets do not say which of our models proposed what.
            tuning = replace(routes.settings.tuning, exclude=[f"{BY}*", f"{RANK}*"], baseline=None)
            weights, _ = _tune(routes.scored(valid, routes.for_rerank), tuning)
        if routes.writing:
            weights.routes = _compare(routes, valid, weights)
        weights.reading = routes.settings.data.reading.lasting
        weights.save(output)

    inputs = [tuned_folder(space, route) for route in routes.tuned]
    known_by: list[object] = [routes.names]
    for writer in routes.writing:
        files, identity = identity_of(writer, routes.settings, routes.origins)
        inputs += [*routes.written(valid, writer.name).files.paths, *files]
        known_by.append([identity, _place(space, writer.value)])
    title = "Compare the routes on valid" if routes.writing else ""
    return Step(title, output, inputs, known_by, make)


def _tune(valid: ScoredSplit, tuning: TuningSettings) -> tuple[Weights, dict[int, int]]:
    settings, specs = valid.settings, [for_split(spec, "valid") for spec in valid.specs]
    features = LoadedFeatures(specs, settings.options, reuse_scores=True)
    weights, picks = tune_for(settings.target, valid, features, tuning, settings.metric_progress)
    _leave_out_unused(weights)
    return weights, picks


def _compare(routes: Routes, valid: Split, for_rerank: Weights) -> dict[str, Route]:
    """The kept route first, then the best that needs no lists, and then the rest."""
    settings = routes.settings
    found = {name: _route(routes, name, valid, for_rerank) for name in routes.names}
    texts = {name: _held_out_texts(routes, name, route, valid) for name, route in found.items()}
    lists = routes.baseline(valid).files.lists
    outputs = Outputs.measure(lists, texts, settings.target, settings.tuning.seed)
    costs = {name: route.seconds for name, route in found.items()}
    kept = outputs.choose(costs)
    alone = {name: cost for name, cost in costs.items() if not found[name].needs_lists}
    first = [kept, outputs.choose(alone)] if alone and kept not in alone else [kept]
    for name, route in found.items():
        route.score, route.p_value = outputs.score(name), outputs.p_value(name, kept)
    rest = sorted(found, key=lambda name: -settings.target.sign * found[name].score)
    return {name: found[name] for name in first + rest}


def _route(routes: Routes, name: str, valid: Split, for_rerank: Weights) -> Route:
    space, weights, seconds = routes.settings.space, Weights({}), 0.0
    if name in routes.tuned:
        weights = Weights.load(tuned_folder(space, name))
        seconds = routes.scored(valid, name).seconds_for_a_list(weights.features)
    elif name == DECODER and (baseline := for_rerank.tuning["baseline"]):
        systems = {column: 0.0 for column in for_rerank.columns if column.startswith(SYSTEM)}
        weights = Weights(systems | {SYSTEM + baseline: 1.0})
    writers = list(map(fixed_in_place, routes.writers_of(name)))
    for spec in writers:
        seconds += space.seconds_for_a_list(routes.written(valid, spec.name).files.paths[0])
        if digest := model_hash(spec):
            weights.hashes[spec.name] = digest
    return Route(
        weights, routes.needs_lists(name), writers, BEAM if writers else 0, seconds=seconds
    )


def _held_out_texts(routes: Routes, name: str, route: Route, valid: Split) -> list[str]:
    """Tuned weights would be flattered by the lists that they were tuned on."""
    if name in routes.tuned:
        return json.loads((tuned_folder(routes.settings.space, name) / _HELD_OUT).read_bytes())
    reranker = Reranker(route.weights, allow_faults=routes.settings.tuning.allow_faults)
    return reranker.rerank(routes.lists_of(valid, name))


def _place(space: Workspace, value: str) -> str:
    """A feature's value in a form that stays the same when OUT moves."""
    path = Path(value)
    if path.is_relative_to(space.models):
        return str(path.relative_to(space.models))
    return str(path.resolve()) if value and path.exists() else value


def _leave_out_unused(weights: Weights) -> None:
    """Drop the features without weight, so that they cost nothing and need no model later."""
    unused = [s for s in weights.features if not weights.uses(s)]
    weights.tuning["left_out"] = [spec.name for spec in unused]
    for spec in unused:
        weights.features.remove(spec)
        weights.hashes.pop(spec.name, None)
        for column in spec.columns:
            del weights.columns[column]
