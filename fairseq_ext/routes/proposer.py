"""What every kind of proposer says about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import ClassVar

from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.scorer import ScoringOptions

BEAM = 8

# A loaded proposer. For each list, in any order, it gives its index and its hypotheses, best first.
Propose = Callable[[Sequence[NBestList]], Iterable[tuple[int, list[Hypothesis]]]]


@dataclass(frozen=True)
class Materials:
    """What one `fit` has at hand, from which each kind makes its proposers."""

    has_lists: bool  # Whether DATA holds the user's lists.
    has_pairs: bool  # Whether it holds sources with references to learn from.
    writers: Sequence[FeatureSpec]  # The models that can translate.
    folder: Path  # What lies here goes wherever the weights go.
    has_memory: bool = False  # Whether the training pairs are kept as a translation memory.
    student: FeatureSpec | None = None  # The model that learns from a reranked route's picks.
    stand_ins: Container[str] = ()  # The writers that are there to take the decoder's part.
    has_judging_model: bool = False  # Whether a neural model beside the writer scores hypotheses.

    @property
    def beam(self) -> int:
        """The beam of a writer. With a mender it is halved, unless a judge can use long lists.

        Light rerankers gain from the difference between the two searches, and not from their width.
        """
        return BEAM // 2 if self.has_memory and not self.has_judging_model else BEAM


@dataclass(frozen=True)
class Proposer(ABC):
    """A proposer gives hypotheses for sources: the user's lists, a model, or anything else.

    A new kind is a subclass with a `kind` and a `load`, and its place in a row of `ROUTES`.
    Weights store only the fields here, so a kind that has more to keep is a `Learner`.
    """

    name: str
    size: int = BEAM  # The most hypotheses that it gives for a source.
    _: KW_ONLY
    feature: FeatureSpec | None = None  # The one whose model it runs, which weights keep track of.

    kind: ClassVar[str]  # What weights call it.
    is_given: ClassVar[bool] = False  # Whether it only hands on the user's hypotheses.
    reads_memory: ClassVar[bool] = False  # Whether it sees what the memory has for a source.
    has_margin: ClassVar[bool] = False  # Whether its scores become a column of merged lists.
    # What a token costs it beside any model, as a count of weights, and how many beam searches
    # its model's work comes to. They decide whether it earns its time, and ties between routes.
    work_for_a_token: ClassVar[float] = 1
    searches: ClassVar[float] = 1
    is_selective: ClassVar[bool] = False  # Whether `wants` turns some sources down.

    @classmethod
    def offered(cls, materials: Materials) -> Sequence["Proposer"]:
        """Return the proposers of this kind that a `fit` can use."""
        return [cls(cls.kind)]

    @classmethod
    def cheaper_kind(cls) -> type["Proposer"] | None:
        """Return the selective kind that replaces this one where it does not earn its time."""
        return None

    def wants(self, nbest: NBestList) -> bool:
        """Whether it proposes anything for this list's source."""
        return True

    @abstractmethod
    def load(self, options: ScoringOptions, sample: Sequence[NBestList]) -> Propose:
        """Make the proposer ready for lists like `sample`. Import torch only here."""


@dataclass(frozen=True, kw_only=True)
class Learner(Proposer):
    """A proposer that learns from the training pairs, and keeps the result beside the weights."""

    folder: Path

    @classmethod
    def offered(cls, materials: Materials) -> Sequence[Proposer]:
        return [cls(cls.kind, folder=materials.folder / cls.kind)] if materials.has_pairs else []

    @abstractmethod
    def learn(self, pairs: Sequence[NBestList], draft: Path) -> None:
        """Write what `load` needs into the empty folder `draft`, which then becomes `folder`."""
