"""The metrics by name. A new one is a `Metric` and a row here."""

from fairseq_ext.errors import check_known
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.from_file import FileMetric
from fairseq_ext.tuning.metrics.learned import Comet, MetricX
from fairseq_ext.tuning.metrics.overlap import Bleu, BleuAndChrf, Chrf, Ter, sacrebleu_metric

METRICS: dict[str, type[Metric]] = {
    "bleu": Bleu,
    "chrf": Chrf,
    "ter": Ter,
    "bleu+chrf": BleuAndChrf,
    "file": FileMetric,
    "comet": Comet,
    "metricx": MetricX,
}


def get_metric(name: str, tokenize: str | None = None) -> Metric:
    """`tokenize` names a sacrebleu tokenizer."""
    check_known("metric", name, METRICS)
    if tokenize is not None:
        sacrebleu_metric("bleu", tokenize)  # Fail now, not in a worker.
    return METRICS[name](tokenize)


def format_score(score: float, metric: str, sign: str = "") -> str:
    return f"{score:{sign}.{METRICS[metric].digits}f}"


def unit(metric: str) -> str:
    """What follows an amount of it."""
    return "points" if METRICS[metric].is_given else METRICS[metric].label
