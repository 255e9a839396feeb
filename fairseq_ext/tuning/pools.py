"""The systems of a pool: how good each is, which is the baseline, and whose weight is whose."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairseq_ext.errors import InputError, check_known
from fairseq_ext.lists.nbest import NBestList, decoder_order
from fairseq_ext.tuning.columns import SYSTEM
from fairseq_ext.tuning.metrics.base import Metric

logger = logging.getLogger(__name__)

MAX_SYSTEMS = 500
_SPLIT = re.compile(
    r"(?i)(?:news)?(?:train|dev|devtest|val|valid|validation|tune|test|tst|eval|new)(?:set)?\d*|wmt\d+"
)


@dataclass(frozen=True)
class SystemScore:
    """Its score on the `lists` where it has one. Each pick counts for one system."""

    score: float | None
    lists: int
    picked: int = 0


def pool_systems(lists: Iterable[NBestList], baseline: str | None = None) -> list[str]:
    """Their names in order, or none unless there are several."""
    names: set[str] = set()
    for nbest in lists:
        own = {hypothesis.system for hypothesis in nbest.hypotheses}
        if own == {None} and not names:  # This spares a pass over lists from a decoder.
            break
        names.update(filter(None, own))
        if len(names) > MAX_SYSTEMS:
            cause = f"the pool has more than the limit of {MAX_SYSTEMS:,} systems"
            raise InputError(cause, "Check that a system has the same name in every list")
    if baseline is not None and len(names) < 2:
        raise InputError(
            "--baseline names a system of a pool, and these lists are none", "Leave it out"
        )
    if baseline is not None:
        check_known("system", baseline, sorted(names))
    return sorted(names) if len(names) > 1 else []


def pool_order(nbest: NBestList, first: str | None = None) -> list[int]:
    """Indices by the systems' names, and within a system as its decoder ranks them."""
    systems = [hypothesis.system or "" for hypothesis in nbest.hypotheses]
    return sorted(decoder_order(nbest), key=lambda index: (systems[index] != first, systems[index]))


def reordered(nbest: NBestList, order: Sequence[int]) -> NBestList:
    """Those hypotheses, so that the first is the decoder's pick."""
    hypotheses = [replace(nbest.hypotheses[index], score=None, extra={}) for index in order]
    return replace(nbest, hypotheses=hypotheses)


def score_systems(
    lists: Iterable[tuple[Sequence[str | None], np.ndarray]], metric: Metric
) -> dict[str, SystemScore]:
    """The best first. A list is its hypotheses' systems, in `pool_order`, and their statistics.

    Means over different lists cannot be compared. So where some scores are missing, a system is
    ranked by its lead over the others of each list, and last if it has few.
    """
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(metric.width))
    leads: dict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    total = 0
    for systems, statistics in lists:
        rows = {name: row for row, name in reversed(list(enumerate(systems))) if name}
        if rows:
            total += 1
            scores = metric.sign * metric.sentence_scores(statistics[list(rows.values())])
            for (name, row), lead in zip(rows.items(), scores - scores.mean(), strict=True):
                sums[name] += statistics[row]
                leads[name] += lead
                counts[name] += 1
    table = {name: SystemScore(metric.score(sums[name]), counts[name]) for name in sorted(counts)}
    is_whole = all(count == total for count in counts.values())
    most = max(counts.values(), default=0)

    def merit(name: str) -> tuple[bool, float]:
        whole = metric.sign * metric.score(sums[name])
        return 2 * counts[name] >= most, whole if is_whole else leads[name] / counts[name]

    return {name: table[name] for name in sorted(table, key=merit, reverse=True)}


def with_picks(
    scores: Mapping[str, SystemScore], systems: Collection[str], picked: Mapping[str, int]
) -> dict[str, SystemScore]:
    """A row for every system, also for one without any score."""
    rows = {**scores, **{name: SystemScore(None, 0) for name in systems if name not in scores}}
    return {name: replace(row, picked=picked.get(name, 0)) for name, row in rows.items()}


def writer_of(nbest: NBestList, text: str) -> list[str]:
    """The first system with that text, if any. The baseline stands first in a judged list."""
    words = text.split()
    return [h.system for h in nbest.hypotheses if h.system and h.text.split() == words][:1]


def renamed_systems(columns: Collection[str], present: Collection[str]) -> dict[str, str]:
    """For the weights' columns of systems, what these lists call them if that differs."""
    tuned = [name.removeprefix(SYSTEM) for name in columns if name.startswith(SYSTEM)]
    if set(tuned) == set(present) or (len(tuned) < 2 and set(tuned) <= set(present)):
        return {}
    then, now = ({_without_split(name): name for name in names} for names in (tuned, present))
    if then.keys() == now.keys() and len(tuned) == len(then) == len(present):
        logger.info(
            "The systems are taken to be: %s.",
            ", ".join(f"{now[k]} = {then[k]}" for k in sorted(now)),
        )
        return {SYSTEM + then[key]: SYSTEM + now[key] for key in now}
    problems = []
    if unknown := sorted(set(present).difference(tuned)):
        problems.append(f"the weights do not know the system {', '.join(unknown[:10])}")
    if missing := sorted(set(tuned).difference(present)):
        problems.append(
            f"the lists lack the system {', '.join(missing[:10])}, which the weights expect"
        )
    remedy = (
        "Give the same systems, as --systems NAME=FILE if a file has another name, or tune again"
    )
    raise InputError(", and ".join(problems), remedy)


def _without_split(name: str) -> tuple[str, ...]:
    """`valid.a` and `test.a` are one system. `gpt-a` and `llama-a` are two."""
    return tuple(part for part in re.split(r"[./_-]", name) if not _SPLIT.fullmatch(part))
