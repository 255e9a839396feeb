"""What is in a set of lists, how much a reranker could gain, and whether the files line up."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fairseq_ext.evaluation.comparing import Measured, has_baseline, measure, measure_pool
from fairseq_ext.evaluation.misalignment import ReferenceCheck, SystemCheck
from fairseq_ext.evaluation.oracle import OracleCurve
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.text.words import split_words
from fairseq_ext.tuning import pools
from fairseq_ext.tuning.checks import decoder_text
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.from_file import TARGET_COLUMN


@dataclass
class Inspection:
    """What `inspect` found: counts, and with references the oracle and any sign of a slip.

    In a pool, `systems` has each one's score and how often the oracle picks its text.
    """

    metric: str | None = None
    lists: int = 0
    hypotheses: int = 0
    smallest_list: int = 0
    largest_list: int = 0
    empty_lists: int = 0
    duplicates: int = 0
    empty_hypotheses: int = 0
    scored_lists: int = 0
    unsorted_lists: int = 0
    columns: list[str] = field(default_factory=list)
    oracle_curve: dict[int, float] = field(default_factory=dict)
    length_ratio: float | None = None
    misalignment: list[str] = field(default_factory=list)
    baseline: str | None = None
    systems: dict[str, pools.SystemScore] = field(default_factory=dict)


def count_and_compare(
    lists: Iterable[NBestList],
    metric: Metric | None,
    systems: Sequence[str] = (),
    baseline: str | None = None,
) -> Inspection:
    """Count what the lists hold, and with a metric also score their oracle and their systems."""
    result = Inspection(metric.name if metric else None, baseline=baseline)
    scores: dict[str, pools.SystemScore] = {}
    items: Iterable[Measured]
    if metric is None:
        items = (Measured(nbest, [], np.zeros(0)) for nbest in lists)
    elif systems:
        items, scores, result.baseline = measure_pool(lists, metric, baseline)
    else:
        items = (measure(nbest, metric) for nbest in lists)

    sizes: Counter[int] = Counter()
    picked: Counter[str] = Counter()
    columns: dict[str, float] = {}
    curve = None if metric is None else OracleCurve(metric)
    reference_check, system_check = ReferenceCheck(), None
    words = reference_words = 0.0
    for item in items:
        nbest = item.nbest
        _count(result, nbest)
        sizes[len(nbest.hypotheses)] += 1
        for hypothesis in nbest.hypotheses:
            columns |= hypothesis.features
        if curve and metric and has_baseline(item, metric, result.baseline):
            judged = replace(nbest, hypotheses=[nbest.hypotheses[i] for i in item.judged])
            best = curve.add(judged, item.statistics)
            picked.update(pools.writer_of(nbest, judged.texts[best]) if item.judged else ())
        if nbest.references:
            words += len(split_words(decoder_text(nbest)))
            reference_words += np.mean([len(split_words(text)) for text in nbest.references])
            reference_check.add(decoder_text(nbest), nbest.references)
        if systems:
            system_check = system_check or SystemCheck(systems, bool(nbest.references))
            texts = {hypothesis.system: hypothesis.text for hypothesis in nbest.hypotheses}
            system_check.add(texts, "".join(nbest.references[:1]))

    result.lists, result.empty_lists = sizes.total(), sizes[0]
    result.hypotheses = sum(size * count for size, count in sizes.items())
    result.smallest_list, result.largest_list = min(sizes), max(sizes)
    result.columns = [name for name in columns if name != TARGET_COLUMN]
    result.oracle_curve = {} if curve is None else curve.scores()
    result.length_ratio = float(words / reference_words) if reference_words else None
    result.systems = pools.with_picks(scores, systems, picked)
    slipped = system_check.problems() if system_check else {}
    result.misalignment = list(slipped.values())
    if not slipped or (result.baseline and result.baseline not in slipped):
        result.misalignment += reference_check.problems()
    return result


def _count(result: Inspection, nbest: NBestList) -> None:
    texts = nbest.texts
    result.duplicates += len(texts) - len(set(texts))
    result.empty_hypotheses += sum(not text.strip() for text in texts)
    result.scored_lists += any(h.score is not None for h in nbest.hypotheses)
    result.unsorted_lists += nbest.decoder_pick != 0
