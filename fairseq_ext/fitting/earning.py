"""Which searches and which judges of a reranked route earn their time on the validation split."""

import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, partial, reduce
from pathlib import Path

import numpy as np

from fairseq_ext.api.picking import score_lists
from fairseq_ext.api.shortening import shortened
from fairseq_ext.api.tuning import penalty_columns
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import write_lines
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.routes import Routes
from fairseq_ext.fitting.scoring import identity_of
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.fitting.work import Work
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.routes.lineup import Lineup
from fairseq_ext.tuning.columns import WithApproved
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.tuner import Tuner, choose_columns
from fairseq_ext.tuning.tuning_set import TuningSet, tuning_set

logger = logging.getLogger(__name__)

# What twice the work has to gain, in a metric's last digit that is shown: 0.4 BLEU. On a thousand
# sentences, chance alone gives half of that.
PRICE_OF_A_DOUBLING = 40
_HYPOTHESES_A_SECOND = 2500

Names = tuple[str, ...]


def sparing_step(routes: Routes, valid: Split) -> Step:
    """Return the step that finds the proposers that each reranked route can do without."""
    settings, output = routes.settings, _spared_path(routes)
    lineups = {n: routes.lineups[n] for n in routes.tuned if len(routes.lineups[n].own) > 1}
    parts = [routes.with_matches(routes.proposed(valid, p)) for p in routes.proposers_of(lineups)]

    def make(unfinished: Path) -> None:
        spared = {n: _spared_proposers(routes, valid, each) for n, each in lineups.items()}
        write_lines(output, [json.dumps(spared)])

    files, target = settings.target_identity
    inputs = [*files, *(path for part in parts for path in part.files.paths)]
    specs = [spec for spec in routes.specs if lineups and not spec.feature.needs_given_lists]
    features = [identity_of(spec, settings, routes.origins) for spec in specs]
    inputs += [path for paths, _ in features for path in paths]
    members = {name: [[p.kind, p.name] for p in each.proposers] for name, each in lineups.items()}
    reading = [part.files.settings for part in parts]
    known_by = [target, asdict(settings.tuning), members, [own for _, own in features], reading]
    title = "Find the searches that earn their time" if lineups else ""
    seconds = len(lineups) * sum(part.hypotheses for part in parts) / _HYPOTHESES_A_SECOND
    return Step(title, output, inputs, known_by, make, lambda: seconds)


def without_spared(routes: Routes) -> Routes:
    """Return the routes as `sparing_step` has left them, once it has run."""
    spared = json.loads(_spared_path(routes).read_bytes())
    lineups = {n: _without(each, spared.get(n, ())) for n, each in routes.lineups.items()}
    return replace(routes, lineups=lineups, spared=spared)


def spared_judges(routes: Routes, route: str, split: Split) -> list[FeatureSpec]:
    """Return the models that add too little as judges, for what they add to the route's work."""
    work, lineup, valid = Work(routes, split), routes.lineups[route], routes.scored(split, route)
    costly = {spec.name: spec for spec in valid.specs if work.weights_met(spec)}
    if not (costly and lineup.own):  # Without a search, there is no work to compare with.
        return []
    tuner, data = _ready_to_tune(routes.settings, valid, valid.specs)

    def worth(names: Names) -> float | None:
        columns = [column for name in names for column in costly[name].columns]
        values = data.values * ~np.isin(tuner.names, columns)
        features = [spec for spec in valid.specs if spec.name not in names]
        return _worth(tuner, replace(data, values=values), work.charged(lineup, features), names)

    return [costly[name] for name in _spared(costly, worth)]


def _spared_proposers(routes: Routes, valid: Split, whole: Lineup) -> Names:
    """Return the proposers that add too little, beside the features that cost almost nothing."""
    settings, work = routes.settings, Work(routes, valid)
    specs = [s for s in routes.specs if not (s.feature.needs_given_lists or s.feature.is_penalty)]
    specs = [spec for spec in specs if not work.weights_met(spec)]
    parts = [routes.with_matches(routes.proposed(valid, each)) for each in whole.proposers]
    proposed = {p.name: list(s.files.lists) for p, s in zip(whole.proposers, parts, strict=True)}

    def lists_of(lineup: Lineup) -> Iterator[NBestList]:
        return map(lineup.combine, zip(*(proposed[p.name] for p in lineup.proposers), strict=True))

    scored = list(score_lists(list(lists_of(whole)), specs, options=settings.options))

    def worth(names: Names) -> float | None:
        lineup = _without(whole, names)
        if all(each.is_selective for each in lineup.own):
            return None
        lists = list(map(partial(_with_columns, specs), lists_of(lineup), scored))
        return _worth(*_ready_to_tune(settings, lists, specs), work.charged(lineup), names)

    return _spared([each.name for each in whole.own], worth)


def _with_columns(specs: list[FeatureSpec], short: NBestList, whole: NBestList) -> NBestList:
    """Return a list with the features' columns, from a scored list that has all its texts."""
    known = {each.text.strip(): each.features for each in whole.hypotheses}
    columns = [column for spec in specs for column in spec.columns]
    for each in short.hypotheses:
        each.features |= {column: known[each.text.strip()][column] for column in columns}
    return shortened(whole, short.hypotheses, specs)[0]


def _spared(names: Iterable[str], worth: Callable[[Names], float | None]) -> Names:
    """Leave out one part after another, for as long as that is worth more than keeping it."""
    spared: Names = ()
    worth, rest = cache(worth), list(names)
    while (now := worth(spared)) is not None:
        found = {name: value for name in rest if (value := worth((*spared, name))) is not None}
        if not found or found[best := max(found, key=found.__getitem__)] < now:
            break
        spared = (*spared, best)
        rest.remove(best)
    return spared


def worth_of(metric: Metric, score: float, work: float) -> float:
    """Return a score less the price of its work, so that higher is better."""
    return metric.sign * score - PRICE_OF_A_DOUBLING * 10**-metric.digits * math.log2(work)


def _worth(tuner: Tuner, data: TuningSet, work: float, spared: Names) -> float | None:
    """Return the worth of the cross-validated score, if there are enough lists for one."""
    score = tuner.held_out_score(data)
    logger.debug("Without %s: %s, for work of %.2g.", ", ".join(spared) or "nothing", score, work)
    return None if score is None else worth_of(tuner.metric, score, work)


def _ready_to_tune(
    settings: FitSettings, lists: Lists, specs: Sequence[FeatureSpec]
) -> tuple[Tuner, TuningSet]:
    lists, tuning = WithApproved(lists), replace(settings.tuning, baseline=None)
    names = choose_columns(lists, [column for spec in specs for column in spec.columns])
    settings.target.prepare(lists, settings.metric_progress)
    scored = LoadedFeatures(list(specs), settings.options, reuse_scores=True).run(lists)
    data = tuning_set(scored, names, settings.target, allow_faults=tuning.allow_faults)
    return Tuner(names, settings.target, tuning, penalty_columns(specs)), data


def _without(lineup: Lineup, names: Iterable[str]) -> Lineup:
    return reduce(Lineup.without, names, lineup)


def _spared_path(routes: Routes) -> Path:
    return routes.settings.space.work / "spared.json"
