"""A route with its proposers and its judges in memory, as a `Translator` runs it."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from fairseq_ext.api.arguments import Features
from fairseq_ext.api.picking import Reranker
from fairseq_ext.api.provenance import makers
from fairseq_ext.api.weighting import check_model
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.features.cutting import CutWarning, cutting
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import content_hash
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.journal import Journal
from fairseq_ext.lists.matches import with_matches
from fairseq_ext.lists.merging import BY
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Lists, Progress, ScoringOptions
from fairseq_ext.routes.proposer import Learner, Proposer
from fairseq_ext.routes.running import LoadedProposer
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.tuning.columns import SYSTEM, Ranking
from fairseq_ext.tuning.pools import pool_systems, renamed_systems
from fairseq_ext.turns import taking_turn
from fairseq_ext.weights import FittedRoute, Weights


def weights_for_systems(route: FittedRoute, whole: Weights, systems: Collection[str]) -> Weights:
    """Return a route's weights under the names that a pool's `systems` have now."""
    columns = route.weights.columns
    if systems and route.needs_lists and route.own:
        renamed = renamed_systems(whole.columns, systems).items()
        names = {old.replace(SYSTEM, BY, 1): new.replace(SYSTEM, BY, 1) for old, new in renamed}
        columns = {names.get(name, name): weight for name, weight in columns.items()}
    return replace(route.weights, columns=columns)


class LoadedRoute:
    """A route that loads its models at first use, and ranks sources or lists.

    `whole` are the weights that hold the route. `features` replace those of their names.
    """

    def __init__(
        self,
        route: FittedRoute,
        whole: Weights,
        features: Features,
        options: ScoringOptions,
        allow_faults: bool,
        memory: Memory | None,
    ) -> None:
        self.route, self._whole, self._options, self._memory = route, whole, options, memory
        given, self._allow_faults = name_features(features), allow_faults
        known = sorted({each.name for each in whole.models} | route.weights.columns.keys())
        for spec in given:
            check_known("feature", spec.name, known)
        self._given = {spec.name: spec for spec in given}
        self._reranker: Reranker | None = None
        self._proposers: list[LoadedProposer] = []
        self._cut_warning = CutWarning()

    @property
    def is_loaded(self) -> bool:
        return bool(self._proposers)

    def makers(self) -> list[object]:
        """Return what its lists and scores depend on beside the input, without loading a model."""
        weights, own = self.route.weights, self.route.own
        specs = [*filter(None, (each.feature for each in own)), *weights.features]
        for model in filter(None, (spec.model for spec in self._given.values())):
            if not model.is_local:  # Or its commit would be known only to the run that resumes.
                model.fetch_commit()
        hashes = {name: each for name, each in weights.hashes.items() if name not in self._given}
        folders = [each.folder for each in own if isinstance(each, Learner)]
        learned = [content_hash(f) for f in folders if f.is_dir()]  # `load` reports the others.
        proposers = [(each.kind, each.name, each.size) for each in own]
        return [proposers, learned, makers(map(self._as_given, specs), hashes)]

    @taking_turn()
    def reranker(self, systems: Collection[str] = (), glossary: Glossary | None = None) -> Reranker:
        if self._reranker is None:
            weights = weights_for_systems(self.route, self._whole, systems)
            names = [*weights.columns, *(spec.name for spec in weights.features)]
            given = [spec for name, spec in self._given.items() if name in names]
            self._reranker = Reranker(
                weights,
                given,
                glossary=glossary,
                memory=None if self.route.own else self._memory,
                allow_faults=self._allow_faults,
                options=cutting(self._options) if self.route.own else self._options,
            )
        return self._reranker

    def load(self, lists: Lists) -> None:
        """Check all of these lists, and load the models for them unless that has been done."""
        sources: list[NBestList] = []
        for nbest in lists:
            if nbest.source is None:
                cause = f"{self.route.own[0].name} needs the sources to translate them"
                raise InputError(f"{cause}, and list {nbest.id} has none", "Give --source")
            sources.append(NBestList(nbest.id, [], nbest.source))
        with taking_turn():
            self.reranker(pool_systems(lists))
            if not self.is_loaded:
                checked = list(map(self._checked, self.route.proposers))
                self._proposers = [LoadedProposer(each, self._options, sources) for each in checked]

    @taking_turn()
    def rank(
        self, lists: list[NBestList], progress: Progress, journal: Journal | None = None
    ) -> Iterator[Ranking]:
        """Propose hypotheses for the lists' sources, and rank them."""
        self.load(lists)
        if self._memory:
            lists = [with_matches(nbest, self._memory) for nbest in lists]
        each_ones = (each.run(lists, progress, journal) for each in self._proposers)
        combined = list(map(self.route.combine, zip(*each_ones, strict=True)))
        with self._cut_warning.at_most_once():
            return iter(list(self.reranker().rank(combined, progress=progress, journal=journal)))

    def _checked(self, proposer: Proposer) -> Proposer:
        """Return the proposer with the user's model for it, or check that its own is intact."""
        if isinstance(proposer, Learner) and not proposer.folder.is_dir():
            cause = f"what {proposer.name} has learned is missing"
            remedy = "Copy the folder models/ along with the weights"
            raise InputError(cause, remedy, path=proposer.folder)
        if (spec := proposer.feature) is None:
            return proposer
        if spec.name not in self._given:
            check_model(spec, self.route.weights.hashes.get(spec.name))
        return replace(proposer, feature=self._as_given(spec))

    def _as_given(self, spec: FeatureSpec) -> FeatureSpec:
        given = self._given.get(spec.name, spec)
        options = {**spec.options, **given.options} if given.kind == spec.kind else given.options
        return replace(given, options=options)
