"""One experiment, made ready for a table: its features, and a `Picker` for any list size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairseq_ext.api.provenance import common_makers
from fairseq_ext.api.shortening import shortened
from fairseq_ext.api.tables.completing import Completer
from fairseq_ext.api.tables.experiments import Experiment, Split
from fairseq_ext.api.tables.picking import Picker
from fairseq_ext.api.tuning import check_can_keep_length, penalty_columns
from fairseq_ext.errors import InputError, located
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.lists.merging import BY, MARGIN, RANK
from fairseq_ext.lists.proposals import best_of_each, by_proposer
from fairseq_ext.tuning.columns import SYNONYMS, is_built_in
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.pools import pool_systems
from fairseq_ext.tuning.tuner import Tuner, TuningSettings, choose_columns


@dataclass(frozen=True)
class Study:
    """An experiment whose lists have all their columns, ready to be tuned for each row.

    `features` has the columns of each feature by its name. `whole` picks in the uncut lists.
    """

    completer: Completer
    specs: list[FeatureSpec]
    features: dict[str, list[str]]
    whole: Picker

    @classmethod
    def of(
        cls, completer: Completer, target: Metric, tuning: TuningSettings, seeds: int
    ) -> "Study":
        """Check the lists, and give them the columns that they lack."""
        valid, test, specs = (
            completer.experiment.valid,
            completer.experiment.test,
            completer.features,
        )
        columns = {spec.name: spec.columns for spec in specs}
        exclude = [column for name in tuning.exclude for column in columns.get(name, [name])]
        with located(valid.path):
            systems = pool_systems(valid.lists, tuning.baseline)
            computed = [column for spec in specs for column in spec.columns]
            names = choose_columns(valid.lists, computed, exclude, systems)
            makers = common_makers(valid.lists, {}, tuning.exclude)
        check_can_keep_length(tuning, names)
        with located(test.path):
            common_makers(test.lists, makers, tuning.exclude)
        specs = [spec for spec in specs if set(spec.columns) & set(names)]
        others = [name for name in names if name not in computed and not _is_in_every_row(name)]
        _check_has_columns(test, others)
        for split in (valid, test):
            completer.complete(split, specs)
        features = {name: [name] for name in others} | {spec.name: spec.columns for spec in specs}
        if not features:
            remedy = "Store some with `fairseq-ext score`, or give --feature"
            raise InputError("these lists have no feature to compare", remedy, path=valid.path)
        tuner = Tuner(names, target, tuning, penalty_columns(specs), systems)
        picker = Picker(valid.lists, test.lists, tuner, range(tuning.seed, tuning.seed + seeds))
        return cls(completer, specs, features, picker)

    @property
    def experiment(self) -> Experiment:
        return self.completer.experiment

    @property
    def largest_size(self) -> int:
        """The most hypotheses that one proposer has in a list."""
        lists = [*self.whole.valid, *self.whole.test]
        return max((len(own) for nbest in lists for own in by_proposer(nbest).values()), default=1)

    def at_size(self, size: int) -> Picker:
        """Return the picker for lists with the `size` best hypotheses of each proposer."""
        if size >= self.largest_size:
            return self.whole
        cut = []
        for split in (self.experiment.valid, self.experiment.test):
            lists = [shortened(n, best_of_each(n, size), self.specs)[0] for n in split.lists]
            self.completer.complete(replace(split, lists=lists), self.specs)
            cut.append(lists)
        return replace(self.whole, valid=cut[0], test=cut[1])


def _is_in_every_row(column: str) -> bool:
    """Whether every row uses a column: the length, or the decoder's or a proposer's own."""
    return is_built_in(column) or column in SYNONYMS or column.startswith((BY, RANK, MARGIN))


def _check_has_columns(split: Split, columns: Sequence[str]) -> None:
    held = {name for each in split.hypotheses for name in each.features}
    if missing := [name for name in columns if name not in held]:
        raise InputError(
            f"lacks the column {missing[0]}, which the validation lists have",
            f"Give `--feature column=FILE name={missing[0]}`, or `--exclude {missing[0]}`",
            path=split.path,
        )
