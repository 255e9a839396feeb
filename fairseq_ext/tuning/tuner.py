"""Tuning, and the checks that tell whether its gain will hold on other text."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.tuning.columns import (
    BUILT_IN,
    DECODER_RANK,
    DECODER_SCORE,
    LENGTH,
    SYSTEM,
    is_built_in,
)
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.from_file import TARGET_COLUMN
from fairseq_ext.tuning.optimizer import Optimizer
from fairseq_ext.tuning.pool_optimizer import PoolOptimizer
from fairseq_ext.tuning.pools import score_systems
from fairseq_ext.tuning.resampling import bootstrap, interval, shown_domains, sums_by_unit
from fairseq_ext.tuning.tuning_set import TuningSet

logger = logging.getLogger(__name__)

MAX_COLUMNS = 100
FOLDS = 5
NEGLIGIBLE_GAIN = 5  # In a metric's last digit that is shown: 0.05 BLEU.
# Translators differ in length by less than the larger share, so a greater change mends the decoder.
_LENGTH_CHANGES_TO_DISTRUST = (0.01, 0.1)
_NOTABLE_SHARE_OF_THE_GAIN = 0.25


@dataclass
class HeldOut:
    """Scores of lists under weights that were tuned without them.

    In a pool, each fold also chooses its own baseline, which would otherwise be flattered.
    `adds` is the gain that is lost without a column, and `domains` has each one's lists and gain.
    `picks` has the index of each list's pick, by the index of the list.
    """

    decoder: float
    tuned: float
    interval: tuple[float, float]
    adds: dict[str, float]
    domains: dict[str, dict[str, float]]
    picks: dict[int, int]

    def record(self) -> dict[str, object]:
        """Return these figures as entries for a weights file's `tuning`."""
        return {
            "cross_validated": self.tuned,
            "cross_validated_gain": self.tuned - self.decoder,
            "cross_validated_interval": list(self.interval),
            "adds": self.adds,
            "domains": self.domains,
        }


@dataclass
class Fit:
    """Tuned weights, with their scores on the tuning lists.

    `rows` is [2, lists]: the baseline's and the tuned picks.
    """

    weights: dict[str, float]
    decoder: float
    tuned: float
    rows: np.ndarray
    baseline: str | None = None
    held_out: HeldOut | None = None
    notes: list[str] = field(default_factory=list)
    keeps_length: bool = False
    follows_baseline: bool = False


@dataclass(frozen=True)
class TuningSettings:
    """The settings of tuning, each of which `tune` describes."""

    keep_length: bool | None = None
    exclude: Sequence[str] = ()
    baseline: str | None = None
    seed: int = 1
    allow_faults: bool = False
    bad_at: float | None = None


def choose_columns(
    lists: Lists, computed: Sequence[str], exclude: Sequence[str] = (), systems: Sequence[str] = ()
) -> list[str]:
    """Return the names of the columns to tune.

    The decoder's column is first, then come length, the systems, the lists' own and the computed
    ones. In a pool, the first only holds the place of the baseline's.
    """
    scored: set[bool] = set()
    stored: dict[str, float] = {}
    for nbest in lists:
        for hypothesis in nbest.hypotheses:
            scored.add(hypothesis.score is not None)
            stored |= hypothesis.features
    for name in stored.keys() & BUILT_IN:
        logger.warning(f"The lists' own column {name} is not used: a built-in one has that name.")
    names = list(dict.fromkeys([LENGTH, *(SYSTEM + name for name in systems), *stored, *computed]))
    for pattern in exclude:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(
                f"--exclude {pattern} matches no column", f"Choose from {', '.join(names[:30])}"
            )
    left_out = (TARGET_COLUMN, DECODER_SCORE, DECODER_RANK)
    names = [n for n in names if n not in left_out and not any(fnmatchcase(n, p) for p in exclude)]
    if sum(not name.startswith(SYSTEM) for name in names) >= MAX_COLUMNS:
        raise InputError(
            f"the lists have {len(names):,} columns, and tuning takes fewer than {MAX_COLUMNS}",
            "Leave sparse features out with --exclude 'PATTERN*'",
        )
    if not systems:
        return [DECODER_SCORE if True in scored else DECODER_RANK, *names]
    own = sorted(name for name in names if name in stored and name not in computed)
    names = [name for name in names if name not in own] + own  # Whatever the order of the systems.
    return [DECODER_RANK, DECODER_SCORE, *names] if scored == {True} else [DECODER_RANK, *names]


@dataclass(frozen=True)
class Tuner:
    """Tunes the weights of the columns in `names` for a metric, and cross-validates them.

    `penalties` names the columns that must never be a reward. With `systems`, the lists are a pool.
    """

    names: Sequence[str]
    metric: Metric
    settings: TuningSettings = TuningSettings()
    penalties: Collection[str] = ()
    systems: Sequence[str] = ()

    def fit(self, data: TuningSet) -> Fit:
        """Tune the weights. If they gain nothing, on `data` or held out, follow the baseline."""
        baseline, metric = self.choose_baseline(data), self.metric
        marked = _with_baseline(data, baseline)
        optimizer, decoder = self._optimizer(marked), np.eye(len(self.names))[0]
        weights = optimizer.fit(optimizer.informative(self._always))
        # The scale is free, and rounding is for the reader. Both come before any score is taken.
        scale = 1.0 if self.systems else abs(weights[0]) or 1.0
        weights = np.array([float(f"{weight:.6g}") for weight in weights / scale])
        compared = _where_baseline(marked, baseline)
        if not len(compared.sizes):
            raise InputError(f"the baseline {baseline} has no score", "Give another --baseline")

        def score(rows: np.ndarray) -> float:
            return metric.score(compared.statistics[rows].sum(0))

        def gain(weights: np.ndarray) -> float:
            return metric.sign * (score(compared.picks(weights)) - score(compared.picks(decoder)))

        change = self._distrusted_length_change(compared, weights)
        if (
            change
            and gain(optimizer.fit(self._always)) >= _NOTABLE_SHARE_OF_THE_GAIN * gain(weights) > 0
        ):
            fit = replace(self, settings=replace(self.settings, keep_length=True)).fit(data)
            fit.notes.append(_on_holding_the_length(change))
            return fit

        notes: list[str] = []
        can_hold_out = len(set(data.units)) >= FOLDS and len(data.sizes) >= 2 * FOLDS
        held_out = self._cross_validate(data) if can_hold_out else None
        who = baseline or "the decoder"
        if gain(weights) <= 0:
            weights = decoder
            notes.append(f"No weights beat {who} on these lists, so the weights keep its choice.")
        elif (
            held_out
            and not metric.is_given
            and metric.sign * (held_out.tuned - held_out.decoder) < 0
        ):
            # People's scores are too noisy for this test. Their weights lean to the baseline.
            weights = decoder
            notes.append(
                f"The gain vanishes on held-out lists, so the weights keep the choice of {who}. "
                "Tune on more lists, or add a stronger feature."
            )
        scores = score(compared.baseline_picks()), score(compared.picks(weights))
        rows = np.stack([marked.baseline_picks(), marked.picks(weights)])
        named = self._named(weights, baseline, data, notes)
        return Fit(
            named,
            *scores,
            rows,
            baseline,
            held_out,
            notes,
            bool(self.settings.keep_length),
            weights is decoder,
        )

    def _distrusted_length_change(self, data: TuningSet, weights: np.ndarray) -> float:
        """Return the relative change in total length from the baseline, or 0 if unsuspicious."""
        rewards_length = "bleu" in self.metric.name or self.metric.name == "ter"
        if self.settings.keep_length is not None or LENGTH not in self.names or not rewards_length:
            return 0.0
        words = data.values[:, self.names.index(LENGTH)]
        change = words[data.picks(weights)].sum() / max(words[data.baseline_picks()].sum(), 1) - 1
        least, most = _LENGTH_CHANGES_TO_DISTRUST
        return change if least <= abs(change) <= most else 0.0

    def held_out_picks(self, data: TuningSet, fit: Fit) -> dict[int, int]:
        """Return each list's pick under weights that were tuned on other lists.

        With too few lists, it is the baseline's pick. With too few documents, the folds go by
        sentence.
        """
        held_out = fit.held_out
        if held_out is None and len(data.sizes) >= 2 * FOLDS and not fit.follows_baseline:
            tuner = replace(self, settings=replace(self.settings, keep_length=fit.keeps_length))
            held_out = tuner._cross_validate(replace(data, units=np.arange(len(data.sizes))))
        rows = fit.rows[1 if fit.follows_baseline else 0]
        picks = dict(zip(data.lines.tolist(), data.places[rows].tolist(), strict=True))
        return picks | (held_out.picks if held_out and not fit.follows_baseline else {})

    @property
    def _always(self) -> np.ndarray:
        """A mask of the built-in columns, which are tuned without first proving informative."""
        return np.array(list(map(is_built_in, self.names)))

    def _optimizer(self, data: TuningSet) -> Optimizer:
        return (PoolOptimizer if self.systems else Optimizer)(
            data.only_eligible(),
            self.metric,
            seed=self.settings.seed,
            length_column=self.names.index(LENGTH) if self.settings.keep_length else None,
            penalties=np.array([name in self.penalties for name in self.names]),
        )

    def choose_baseline(self, data: TuningSet) -> str | None:
        if self.settings.baseline or not self.systems:
            return self.settings.baseline
        systems, statistics = (
            np.split(rows, data.starts[1:]) for rows in (data.systems, data.statistics)
        )
        lists = ((names.tolist(), rows) for names, rows in zip(systems, statistics, strict=True))
        return next(iter(score_systems(lists, self.metric)), self.systems[0])

    def _named(
        self, weights: np.ndarray, baseline: str | None, data: TuningSet, notes: list[str]
    ) -> dict[str, float]:
        named = dict(zip(self.names, weights.tolist(), strict=True))
        if baseline is None:
            return named
        head_start, column = named.pop(DECODER_RANK), SYSTEM + baseline
        if not any(name.startswith(SYSTEM) for name in named):
            return {column: head_start} | named
        if unscored := sorted(set(self.systems).difference(data.systems)):
            notes.append(
                f"No score was given for {', '.join(unscored)}, so the weights rank them with "
                "the worst system."
            )
        lowest = min(weight for name, weight in named.items() if name.startswith(SYSTEM))
        systems = {SYSTEM + name: named.get(SYSTEM + name, 0.0) for name in self.systems}
        systems |= {SYSTEM + name: lowest for name in unscored}
        systems[column] = float(f"{systems[column] + head_start:.7g}")
        return named | systems

    def held_out_score(self, data: TuningSet) -> float | None:
        """Return the cross-validated score alone, or None if there are too few lists for one."""
        if len(data.sizes) < 2 * FOLDS:
            return None
        if len(set(data.units)) < FOLDS:
            data = replace(data, units=np.arange(len(data.sizes)))
        parts = (self._hold_out(data, lists, ablates=False) for lists in self._folds(data))
        return self.metric.score(np.vstack([own.statistics[rows[1]] for rows, own in parts]).sum(0))

    def _folds(self, data: TuningSet) -> list[np.ndarray]:
        """Return a mask of the lists for each fold. A document stays in one."""
        order = np.random.default_rng(self.settings.seed).permutation(data.units.max() + 1)
        return [order[data.units] % FOLDS == fold for fold in range(FOLDS)]

    def _cross_validate(self, data: TuningSet) -> HeldOut:
        parts, metric = [self._hold_out(data, lists) for lists in self._folds(data)], self.metric
        # [the baseline, all columns, and all but each in turn; lists; width]
        table = np.concatenate([held_out.statistics[rows] for rows, held_out in parts], axis=1)
        units = np.concatenate([held_out.units for _, held_out in parts])
        domains = np.concatenate([held_out.domains for _, held_out in parts])
        picks: dict[int, int] = {}
        for rows, held_out in parts:
            picks.update(
                zip(held_out.lines.tolist(), held_out.places[rows[1]].tolist(), strict=True)
            )
        decoder, tuned, *without = metric.scores(table.sum(1)).tolist()
        adds = {
            name: metric.sign * (tuned - score) + 0.0
            for name, score in zip(self.names, without, strict=True)
            if not (self.systems and (name == DECODER_RANK or name.startswith(SYSTEM)))
        }
        by_domain = {}
        for domain in shown_domains(domains):
            before, after = metric.scores(table[:2, domains == domain].sum(1)).tolist()
            by_domain[domain] = {"lists": int((domains == domain).sum()), "gain": after - before}
        both = sums_by_unit(table[0], units), sums_by_unit(table[1], units)
        resampled = bootstrap(metric, *both, np.random.default_rng(self.settings.seed))
        gain = interval(resampled[1] - resampled[0])
        return HeldOut(decoder, tuned, gain, adds, by_domain, picks)

    def _hold_out(
        self, data: TuningSet, lists: np.ndarray, *, ablates: bool = True
    ) -> tuple[np.ndarray, TuningSet]:
        """Tune without the masked `lists`, and return the rows picked in them and those lists."""
        training = data.select(~lists)
        baseline = self.choose_baseline(training)
        optimizer = self._optimizer(_with_baseline(training, baseline))
        used = optimizer.informative(self._always)
        full, columns = optimizer.fit(used), np.eye(len(used), dtype=bool)
        reduced = [
            optimizer.fit(used & ~column, start=full)
            if ablates and is_used and not name.startswith(SYSTEM)
            else full
            for name, is_used, column in zip(self.names, used, columns, strict=True)
        ]
        held_out = _where_baseline(_with_baseline(data.select(lists), baseline), baseline)
        if not len(held_out.sizes):
            return np.zeros((2 + len(used), 0), int), held_out
        picks = [held_out.baseline_picks(), *map(held_out.picks, (full, *reduced))]
        return np.array(picks), held_out


def _on_holding_the_length(change: float) -> str:
    return (
        "The weights keep the output's length. Much of the gain would otherwise come from making "
        f"it {abs(change):.1%} {'longer' if change > 0 else 'shorter'}, which turns into a loss "
        "where the references are of another length. --no-keep-length allows it."
    )


def _with_baseline(data: TuningSet, baseline: str | None) -> TuningSet:
    if baseline is None:
        return data
    return replace(data, values=np.column_stack([data.systems == baseline, data.values[:, 1:]]))


def _where_baseline(data: TuningSet, baseline: str | None) -> TuningSet:
    """Return the lists on which a pick can be compared with the baseline."""
    return (
        data
        if baseline is None
        else data.select(np.add.reduceat(data.values[:, 0], data.starts) > 0)
    )
