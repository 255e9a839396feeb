"""What every kind of feature says about itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.spec import ModelSpec


@dataclass(frozen=True)
class Feature(ABC):
    """A kind of feature, which users ask for as `--feature KIND=VALUE OPTION=VALUE ...`.

    A subclass with options is a frozen dataclass, with a field from `option` for each.
    """

    value: str

    # The value as the help shows it. Empty takes no value, and MODEL makes it a model's name.
    value_name: ClassVar[str] = "MODEL"
    help: ClassVar[str]
    # Hypotheses at once: enough to sort into even batches, and few enough for a progress bar.
    chunk: ClassVar[int] = 4096
    is_penalty: ClassVar[bool] = False  # Then tuning gives it no negative weight.
    # Beside MBR without tuning: how many faults a point of it is worth. 0 is for unknown.
    faults_for_a_point: ClassVar[float] = 0
    is_reranker: ClassVar[bool] = False  # Whether its model was trained to rank lists.
    can_write: ClassVar[bool] = False  # Whether its model can also propose hypotheses.
    scores_the_source: ClassVar[bool] = False  # Whether it is a model for the other direction.
    # Whether it is a model whose score for a hypothesis is the same in any list.
    scores_each_alone: ClassVar[bool] = False

    @abstractmethod
    def load(self, scoring: ScoringOptions) -> Scorer:
        """Return the scorer. Import torch only here, so that other commands start at once."""

    def reuse(self, name: str) -> Scorer:
        """The scorer for --reuse-scores, which takes the columns from the lists."""
        return _StoredColumns(self.columns(name))

    def update_shortened(self, name: str, whole: NBestList, short: NBestList) -> bool:
        """Put right the stored columns of `short`, which has some of the hypotheses of `whole`.

        Return whether that could be done without a model. Most do not depend on the list at all.
        """
        return True

    def _store_anew(self, name: str, nbest: NBestList) -> bool:
        """Score a list into its hypotheses' columns, unless it lacks the source for that."""
        scorer, names = self.load(ScoringOptions()), self.columns(name)
        if scorer.needs_source and nbest.source is None:
            return False
        rows = scorer.score([nbest])[0].reshape(-1, len(names)).tolist()
        for hypothesis, row in zip(nbest.hypotheses, rows, strict=True):
            hypothesis.features.update(zip(names, row, strict=True))
        return True

    def default_name(self, kind: str) -> str:
        return kind

    def columns(self, name: str) -> list[str]:
        return [name]

    @property
    def model_spec(self) -> ModelSpec | None:
        """The model that it runs, which weights keep track of."""
        return ModelSpec.parse(self.value) if self.value_name == "MODEL" else None

    @property
    def list_files(self) -> list[str]:
        """The files that it reads which fit only one set of lists."""
        return []

    @property
    def needs_given_lists(self) -> bool:
        """Whether it can score only the user's hypotheses, and none that we propose."""
        return bool(self.list_files)

    @property
    def metric_name(self) -> str:
        """The metric that it optimizes, such as chrf for mbr=chrf. Judging by that is biased."""
        return ""

    @property
    def worth_of_a_fault(self) -> float | None:
        """The weight of the guards beside it when nothing is tuned, if its scale is known."""
        return None


class ScoringFeature(Feature, Scorer):
    """A feature with nothing to load, which scores the lists itself."""

    def load(self, scoring: ScoringOptions) -> Scorer:
        return self


@dataclass
class _StoredColumns(Scorer):
    names: list[str]

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        return [np.array([self._row(h.features, n) for h in n.hypotheses]) for n in lists]

    def _row(self, stored: Mapping[str, float], nbest: NBestList) -> list[float]:
        if missing := [name for name in self.names if name not in stored]:
            remedy = (
                "Store it with `fairseq-ext score` and the same name=, or leave out --reuse-scores"
            )
            raise InputError(f"list {nbest.id} has no stored column {missing[0]}", remedy)
        return [stored[name] for name in self.names]
