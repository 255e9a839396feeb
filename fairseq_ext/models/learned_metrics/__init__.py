"""COMET and MetricX. Importing this needs no torch."""

from typing import TYPE_CHECKING

from fairseq_ext.errors import InputError
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models import family_part
from fairseq_ext.tuning.metrics import METRICS, get_metric
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.learned import LearnedMetric
from fairseq_ext.turns import taking_turn

if TYPE_CHECKING:
    from fairseq_ext.models.learned_metrics.base import MetricModel

DEFAULT_MODELS = {
    name: metric.default_model
    for name, metric in METRICS.items()
    if issubclass(metric, LearnedMetric)
}


def load_metric(
    spec: str, tokenize: str | None = None, options: ScoringOptions | None = None
) -> Metric:
    """Load any metric by its name. A learned one may name its model, as `comet=MODEL`."""
    name, _, model = spec.partition("=")
    metric = get_metric(name, tokenize)
    if isinstance(metric, LearnedMetric):
        from fairseq_ext.models.learned_metrics.cache import CachedJudge

        metric.use(CachedJudge(open_metric_model(model or metric.default_model, options, name)))
    elif model:
        raise InputError(
            f"the metric {name} takes no model", f"Choose {' or '.join(DEFAULT_MODELS)}"
        )
    return metric


@taking_turn()
def open_metric_model(
    name: str, options: ScoringOptions | None, family: str | None = None
) -> "MetricModel":
    """Open a learned metric's model from a hub name or a folder. Its weights load on first use."""
    from fairseq_ext.models.learned_metrics.published import find_model

    published, options = find_model(name), options or ScoringOptions()
    if family not in (None, published.family):
        remedy = f"Write {published.family} in the place of {family}"
        raise InputError(f"this is no {METRICS[str(family)].label} model", remedy, path=name)
    return family_part(published.family, "metric:open_metric")(published, options)
