"""The steps on the validation split: tuning each route's weights, and keeping the best route."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from fairseq_ext.api import Reranker
from fairseq_ext.api.tuning import fixed_in_place, risk_without_tuning, tune_for
from fairseq_ext.evaluation.choosing import Outputs
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.files import write_lines
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.earning import spared_judges, worth_of
from fairseq_ext.fitting.room import loadable, route_memory
from fairseq_ext.fitting.routes import Routes
from fairseq_ext.fitting.scoring import ScoredSplit, for_split
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.fitting.work import Work
from fairseq_ext.fitting.writing import proposer_identity
from fairseq_ext.lists.merging import BY, MARGIN, RANK
from fairseq_ext.routes.proposer import Proposer
from fairseq_ext.tuning.columns import SYSTEM, WithApproved
from fairseq_ext.tuning.risk import RiskModel
from fairseq_ext.tuning.tuner import TuningSettings
from fairseq_ext.weights import FILE_NAME, FittedRoute, Weights, model_hash

_HYPOTHESES_A_SECOND = 2500
_HELD_OUT = "held_out.json"  # Each list's pick under weights that were tuned without it.


def tuned_folder(space: Workspace, route: str) -> Path:
    return space.work / "tuned" / route


def tuning_step(routes: Routes, route: str, split: Split) -> Step:
    """Return the step that tunes a route, without the judges that do not earn their time."""
    settings, space, valid = routes.settings, routes.settings.space, routes.scored(split, route)
    output = tuned_folder(space, route)
    # --baseline names one of the user's systems, and merged lists have none.
    tuning = replace(settings.tuning, baseline=None) if valid.route else settings.tuning

    def make(unfinished: Path) -> None:
        spared = spared_judges(routes, route, split)
        columns = [column for spec in spared for column in spec.columns]
        weights, picks = _tune(valid, replace(tuning, exclude=columns))
        if spared:
            weights.tuning["spared_judges"] = [spec.name for spec in spared]
        if proposers := routes.spared.get(route):
            weights.tuning["spared_proposers"] = list(proposers)
        texts = [
            (nbest.texts or [""])[picks.get(line, nbest.decoder_pick)]
            for line, nbest in enumerate(WithApproved(valid))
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
    """Return the step that writes weights.json, with routes if we propose any hypotheses."""
    space = routes.settings.space
    output = space.folder / FILE_NAME

    def make(unfinished: Path) -> None:
        weights = Weights.load(tuned_folder(space, routes.for_rerank))
        if routes.lineups[routes.for_rerank].merges:
            proposed = [name for name in weights.columns if name.startswith((BY, RANK, MARGIN))]
            # The lists that `rerank` gets do not say which of our proposers gave what.
            tuning = replace(routes.settings.tuning, exclude=proposed, baseline=None)
            weights, _ = _tune(routes.scored(valid, routes.for_rerank), tuning)
        if routes.own:
            weights.routes = _compare(routes, valid, weights)
        else:  # It refuses the only route, if that is too large.
            name = routes.for_rerank
            loadable(routes, {name: route_memory(routes, name, weights.features)})
        weights.reading = routes.settings.data.reading.lasting
        weights.languages = routes.settings.data.languages
        weights.memory = routes.memories.shipped.folder if routes.memories else None
        weights.save(output)

    inputs = [tuned_folder(space, route) for route in routes.tuned]
    known_by: list[object] = [asdict(routes.settings.data.languages), bool(routes.memories)]
    for name in routes.compared:
        lineup = routes.lineups[name]
        inputs += routes.lists_of(valid, name).files.paths
        known_by.append([name, [[p.kind, p.name] for p in lineup.proposers], lineup.reranks])
    for each in routes.own:
        files, identity = proposer_identity(each, routes.settings, routes.origins)
        inputs += [*routes.proposed(valid, each).files.paths, *files]
        known_by.append([identity, each.feature and _place(space, each.feature.value)])
    title = "Compare the routes on valid" if routes.own else ""
    return Step(title, output, inputs, known_by, make)


def _tune(valid: ScoredSplit, tuning: TuningSettings) -> tuple[Weights, dict[int, int]]:
    settings, specs = valid.settings, [for_split(spec, "valid") for spec in valid.specs]
    features = LoadedFeatures(specs, settings.options, reuse_scores=True)
    weights, picks = tune_for(settings.target, valid, features, tuning, settings.metric_progress)
    _leave_out_unused(weights)
    return weights, picks


def _compare(routes: Routes, valid: Split, for_rerank: Weights) -> dict[str, FittedRoute]:
    """Return the routes: the kept one, the best that needs no lists, and then the rest."""
    settings, work = routes.settings, Work(routes, valid)
    found = {name: _route(routes, name, valid, for_rerank) for name in routes.compared}
    needs = {n: route_memory(routes, n, route.weights.features) for n, route in found.items()}
    found = {name: found[name] for name in loadable(routes, needs)}
    texts = {name: _held_out_texts(routes, name, route, valid) for name, route in found.items()}
    lists = routes.baseline(valid).files.lists
    outputs = Outputs.measure(lists, texts, settings.target, settings.tuning.seed)
    costs = {name: work.of_route(route, route.weights.features) for name, route in found.items()}
    worth = {  # Only routes with a search have work that can be compared by its ratio.
        n: worth_of(settings.target, outputs.score(n), work.charged(route, route.weights.features))
        for n, route in found.items()
        if route.own
    }

    def choose(names: list[str]) -> str:
        """Choose among the memory's routes if there are any, since approved texts are due."""
        remembering = [name for name in names if routes.memories and found[name].remembers]
        names = remembering or names
        rivals = worth.keys() & names
        too_costly = {
            n for n in rivals if any(worth[m] > worth[n] and costs[m] < costs[n] for m in rivals)
        }
        return outputs.choose({name: costs[name] for name in names if name not in too_costly})

    kept, alone = choose(list(found)), [name for name in found if not found[name].needs_lists]
    first = [kept, choose(alone)] if alone and kept not in alone else [kept]
    for name, route in found.items():
        route.score, route.p_value = outputs.score(name), outputs.p_value(name, kept)
        if not route.reranks:
            route.weights.risk = _untuned_risk(routes, name, route, valid)
    rest = sorted(found, key=lambda name: -settings.target.sign * found[name].score)
    return {name: found[name] for name in first + rest}


def _route(routes: Routes, name: str, valid: Split, for_rerank: Weights) -> FittedRoute:
    space, lineup = routes.settings.space, routes.lineups[name]
    weights, seconds = Weights({}), 0.0
    if lineup.reranks:
        weights = Weights.load(tuned_folder(space, name))
        seconds = routes.scored(valid, name).seconds_for_a_list(weights.features)
    elif not lineup.own and (baseline := for_rerank.tuning["baseline"]):
        # A pool has no first hypothesis, so its baseline takes the decoder's part.
        systems = {column: 0.0 for column in for_rerank.columns if column.startswith(SYSTEM)}
        weights = Weights(systems | {SYSTEM + baseline: 1.0})
    route = FittedRoute(
        list(map(_fixed_in_place, lineup.proposers)), lineup.reranks, weights, seconds=seconds
    )
    for each in route.own:
        pace = space.seconds_for_a_list(routes.proposed(valid, each).files.paths[0])
        route.seconds += pace * Work(routes, valid).share_wanted(each)
        if each.feature and (digest := model_hash(each.feature)):
            weights.hashes[each.feature.name] = digest
    return route


def _fixed_in_place(proposer: Proposer) -> Proposer:
    return replace(proposer, feature=proposer.feature and fixed_in_place(proposer.feature))


def _held_out_texts(routes: Routes, name: str, route: FittedRoute, valid: Split) -> list[str]:
    """Return a route's picks on `valid`, each by weights that were tuned without its list."""
    if route.reranks:
        return json.loads((tuned_folder(routes.settings.space, name) / _HELD_OUT).read_bytes())
    return _reranker(routes, route).rerank(routes.lists_of(valid, name).files.lists)


def _untuned_risk(routes: Routes, name: str, route: FittedRoute, valid: Split) -> RiskModel | None:
    lists = routes.lists_of(valid, name).files.lists
    picks = [index for _, index in _reranker(routes, route).pick(lists)]
    return risk_without_tuning(routes.settings.target, lists, picks, routes.settings.tuning)


def _reranker(routes: Routes, route: FittedRoute) -> Reranker:
    return Reranker(route.weights, allow_faults=routes.settings.tuning.allow_faults)


def _place(space: Workspace, value: str) -> str:
    """Return a feature's value in a form that stays the same when OUT moves."""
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
            weights.columns.pop(column, None)
