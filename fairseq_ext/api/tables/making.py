"""`make_table`, which compares features and list sizes in a table for a paper."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike

from fairseq_ext.api.arguments import Features
from fairseq_ext.api.tables.completing import Completer
from fairseq_ext.api.tables.experiments import Experiment, open_experiments
from fairseq_ext.api.tables.rows import tabulate_studies
from fairseq_ext.api.tables.study import Study
from fairseq_ext.api.tuning import ASKED
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.evaluation.preparing import check_stand_beside, default_metrics
from fairseq_ext.evaluation.tables.table import Table
from fairseq_ext.features.spec import name_features
from fairseq_ext.files import StrPath
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.models.learned_metrics import load_metric
from fairseq_ext.tuning.checks import warn_of_faults
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.scripts import tokenizer_for
from fairseq_ext.tuning.tuner import TuningSettings

logger = logging.getLogger(__name__)

Paths = StrPath | Sequence[StrPath]


def make_table(
    out: Paths = (),
    *,
    route: str | None = None,
    valid: Paths = (),
    test: Paths = (),
    features: Features = (),
    groups: Mapping[str, Sequence[str]] | None = None,
    exclude: Sequence[str] = (),
    sizes: Sequence[int] | None = None,
    seeds: int = 1,
    metric: str | None = None,
    metrics: Sequence[str] | None = None,
    tokenize: str | None = None,
    baseline: str | None = None,
    keep_length: bool | None = None,
    allow_faults: bool = False,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Table:
    """Compare the decoder, each feature alone, all features, all but each, and the oracle.

    The lists are those of a `route` in the folder `out` that `fit` wrote, or files of scored lists
    with references. Each row is tuned on `valid`, as by `tune`, and scored on `test`. What `fit`
    was told of tuning holds here too, unless an argument says otherwise. Several folders or pairs
    of files are several runs, and so are the tuning `seeds` of each.

    `features` are further ones, or say where a stored one's model is. `groups` names sets of
    features to leave out together, and `exclude` those to ignore. `sizes` are the list sizes of the
    sweep, by default the powers of 2. `save_table` writes the result.
    """
    check_range("--seeds", seeds, 1)
    experiments = open_experiments(_several(out), route, _several(valid), _several(test))
    first, options = experiments[0], options or ScoringOptions()
    tuned = first.weights.tuning
    tokenize = tokenize or tuned.get("tokenize") or tokenizer_for(first.valid.lists)
    target = load_metric(metric or tuned.get("metric", "bleu"), tokenize, options)
    if target.is_learned and not metric and not _has_signature(target, first):
        logger.warning(f"`fit` tuned for {tuned.get('signature')}. Give --metric and its model.")
    for experiment in experiments:
        experiment.check_suits(target)
    shown = _shown_metrics(first, target, metrics, options)
    warn_of_faults(first.test.lists, [each.name for each in shown], tokenize)

    studies = []
    for experiment in experiments:
        completer = Completer(experiment, name_features(features, tokenize), options, progress)
        given = {"keep_length": keep_length, "allow_faults": allow_faults or None}
        tuning = _tuning(experiment, {**given, "baseline": baseline, "exclude": exclude})
        studies.append(Study.of(completer, target, tuning, seeds))
        if odd := studies[0].features.keys() ^ studies[-1].features.keys():
            cause = f"only one of this and {first.valid.path} has the feature {min(odd)}"
            remedy = "Give runs that differ only in their seeds"
            raise InputError(cause, remedy, path=experiment.valid.path)
    return tabulate_studies(studies, groups or {}, sizes, shown)


def _several(paths: Paths) -> Sequence[StrPath]:
    return [paths] if isinstance(paths, str | PathLike) else paths


def _has_signature(target: Metric, experiment: Experiment) -> bool:
    references = len(experiment.valid.lists[0].references)
    return target.signature(references) == experiment.weights.tuning.get("signature")


def _tuning(experiment: Experiment, given: Mapping[str, object]) -> TuningSettings:
    """Return the settings that `fit` tuned with, but for those `given` that are not None."""
    record = experiment.weights.tuning
    settings = {key: value for key, value in record.get("asked", {}).items() if key in ASKED}
    settings |= {key: value for key, value in given.items() if value is not None}
    return TuningSettings(seed=record.get("seed", 1), **settings)


def _shown_metrics(
    experiment: Experiment, target: Metric, asked: Sequence[str] | None, options: ScoringOptions
) -> list[Metric]:
    """Return the table's metrics, starting with the one that picks the oracle.

    As in `fit`'s verdict, BLEU stands in for BLEU+chrF.
    """
    judge = load_metric("bleu", target.tokenize) if target.name == "bleu+chrf" else target
    if asked is None and experiment.test.sample.references:
        asked, _ = default_metrics(experiment.test.lists, judge.name, target.tokenize)
    by_name = {name.partition("=")[0]: name for name in asked or ()}
    others = [
        load_metric(n, target.tokenize, options) for k, n in by_name.items() if k != judge.name
    ]
    check_stand_beside(others)
    for other in others:
        experiment.check_suits(other)
    return [judge, *others]
