"""`Translator`"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sized
from dataclasses import replace
from itertools import chain, count, islice
from typing import Any

from fairseq_ext.api.arguments import Features, GivenGlossary, collect
from fairseq_ext.api.memories import GivenMemory, open_memory
from fairseq_ext.api.picking import Reranker
from fairseq_ext.api.weighting import check_model
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.features.cutting import CutWarning, cutting
from fairseq_ext.features.spec import name_features
from fairseq_ext.files import StrPath
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.matches import with_matches
from fairseq_ext.lists.merging import BY
from fairseq_ext.lists.nbest import ERROR, NBestList
from fairseq_ext.lists.reading import ListIterator
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.lists.sources import Source
from fairseq_ext.routes.mender import Mender
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.routes.proposer import Learner, Proposer
from fairseq_ext.routes.running import LoadedProposer
from fairseq_ext.routes.table import PLAIN_RERANKING
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.tuning.columns import SYSTEM, Ranking, ScoredList
from fairseq_ext.tuning.pools import pool_systems, renamed_systems
from fairseq_ext.tuning.risk import RiskModel
from fairseq_ext.weights import FittedRoute, Weights

logger = logging.getLogger(__name__)

_SOURCES_AT_ONCE = 2048  # Enough to sort into even batches.

Inputs = Iterable[str] | Iterable[NBestList]


class Translator:
    """Translates by the route that `fit` kept, or by the one that `route` names.

    Its input is sources, or lists that hold their sources. With sources alone, it takes the best
    route that needs no lists. A feature in `features` replaces the one of its name. Models load at
    the first call and stay loaded. `memory` names files of approved translations, which count
    beside those that `fit` kept.
    """

    def __init__(
        self,
        weights: Weights | StrPath,
        route: str | None = None,
        features: Features = (),
        *,
        glossary: GivenGlossary = None,
        memory: GivenMemory = None,
        allow_faults: bool = False,
        options: ScoringOptions | None = None,
    ) -> None:
        self._weights = weights if isinstance(weights, Weights) else Weights.load(weights)
        self._routes = self._weights.routes or {PLAIN_RERANKING: self._weights.plain_route}
        if route is not None:
            check_known("route", route, self._routes)
        if memory and route and not self._routes[route].remembers:
            raise InputError(f"the route {route} uses no memory", "Leave out --route or --memory")
        if memory:
            self._routes = {name: _with_a_mender(each) for name, each in self._routes.items()}
        self._memory = memory
        self._asked, self._features = route, features
        self._options, self._allow_faults = options or ScoringOptions(), allow_faults
        languages = self._weights.languages
        self._glossary = None if glossary is None else Glossary.of(glossary, languages)
        self._loaded: dict[str, _LoadedRoute] = {}

    def route_for(self, *, has_lists: bool) -> str:
        """The name of the route that it takes."""
        names = [self._asked] if self._asked else list(self._routes)
        if usable := [name for name in names if has_lists or not self._routes[name].needs_lists]:
            return usable[0]
        others = [name for name, route in self._routes.items() if not route.needs_lists]
        other_way = f"take the route {' or '.join(others)}" if others else "run `fit` with --model"
        raise InputError(f"the route {names[0]} needs your lists", f"Give them, or {other_way}")

    def risk_for(self, *, has_lists: bool) -> RiskModel | None:
        """The risk of the route that it takes. None if there were too few lists to learn one."""
        return self._routes[self.route_for(has_lists=has_lists)].weights.risk

    def writes(self, *, has_lists: bool) -> bool:
        """Whether the route that it takes has proposers of its own."""
        return bool(self._routes[self.route_for(has_lists=has_lists)].own)

    def translate(self, inputs: Inputs) -> list[str]:
        """A translation for each source or list."""
        return [ranking.best_text for ranking in self.rank(inputs)]

    def rank(self, inputs: Inputs, *, progress: Progress = no_progress) -> Iterator[Ranking]:
        """For each input, all of the route's hypotheses in their order, as `Reranker.rank`."""
        inputs = collect(inputs) if isinstance(inputs, ListIterator) else inputs
        whole: Any = inputs if isinstance(inputs, Sized) else list(inputs)
        route, lists = self._begin(whole)
        if route is None:
            return iter(())
        if self._glossary:
            self._glossary.check_fits(len(whole))
        if not route.route.own:  # A feature may read a file that belongs to all the lists.
            return route.reranker(glossary=self._glossary).rank(whole, progress=progress)
        chunks = iter(lambda: list(islice(lists, _SOURCES_AT_ONCE)), [])
        if len(whole) <= _SOURCES_AT_ONCE:
            return route.rank(next(chunks), progress)
        rankings = chain.from_iterable(route.rank(chunk, no_progress) for chunk in chunks)
        return iter(progress(rankings, "translate", len(whole)))

    def stream(self, inputs: Inputs) -> Iterator[Ranking]:
        """As `rank`, but each input is answered before the next is read."""
        route, lists = self._begin(inputs)
        if route is not None and not route.route.own:
            yield from route.reranker(glossary=self._glossary).stream(lists)
        elif route is not None:
            for nbest in lists:
                if _has_failed(nbest):
                    yield ScoredList(nbest, {}).rank({})
                else:
                    yield from route.rank([nbest], no_progress)

    def _begin(self, inputs: Inputs) -> tuple["_LoadedRoute | None", Iterator[NBestList]]:
        """The route that suits the first input, and every input as a list."""
        if isinstance(inputs, str):
            raise InputError("expected several sources, found one string", "Give a list of them")
        items = iter(inputs)
        if (first := next(items, None)) is None:
            return None, iter(())
        has_lists = not isinstance(first, str | Source)
        name = self.route_for(has_lists=has_lists)
        if name not in self._loaded:
            route = self._routes[name]
            unused = (
                ", which does not use your lists" if has_lists and not route.needs_lists else ""
            )
            logger.info(f"Translating by the route {name}{unused}.")
            remembers = route.remembers or self._memory
            memory = open_memory(self._memory, self._weights) if remembers else None
            self._loaded[name] = _LoadedRoute(
                route, self._weights, self._features, self._options, self._allow_faults, memory
            )
        lists = (_as_list(*pair, has_lists) for pair in enumerate(chain([first], items)))
        if self._glossary and self._routes[name].own:  # Otherwise its reranker does this.
            return self._loaded[name], map(self._glossary.attach, lists, count())
        return self._loaded[name], lists


def weights_for_systems(route: FittedRoute, whole: Weights, systems: Collection[str]) -> Weights:
    """A route's weights, which have no column if it takes the first hypothesis.

    `systems` are those of the user's pool, which may have had other names in tuning.
    """
    columns = route.weights.columns
    if systems and route.needs_lists and route.own:
        renamed = renamed_systems(whole.columns, systems).items()
        names = {old.replace(SYSTEM, BY, 1): new.replace(SYSTEM, BY, 1) for old, new in renamed}
        columns = {names.get(name, name): weight for name, weight in columns.items()}
    return replace(route.weights, columns=columns)


def _with_a_mender(route: FittedRoute) -> FittedRoute:
    """A model that was kept alone, for want of a memory, follows the one that it gets now."""
    if route.remembers or not isinstance(model := route.proposers[0], ModelProposer):
        return route
    return replace(route, proposers=[Mender(model.name, model.size, feature=model.feature)])


def _has_failed(nbest: NBestList) -> bool:
    """Whether it stands for a bad line of a stream. A source's own keys may have any name."""
    if isinstance(nbest, Source):
        return nbest.source is None
    return ERROR in nbest.extra and not nbest.hypotheses


def _as_list(index: int, item: object, has_lists: bool) -> NBestList:
    if not isinstance(item, NBestList if has_lists else str | Source):
        cause = f"input {index} is a {type(item).__name__}"
        raise InputError(cause, "Give only strings, or only NBestLists")
    return item if isinstance(item, NBestList) else NBestList(index, [], str(item))


class _LoadedRoute:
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

    def rank(self, lists: list[NBestList], progress: Progress) -> Iterator[Ranking]:
        if any(nbest.source is None for nbest in collect(lists)):
            cause = f"{self.route.own[0].name} needs the sources to translate them"
            raise InputError(cause, "Give --source")
        reranker = self.reranker(pool_systems(lists))
        if self._memory:
            lists = [with_matches(nbest, self._memory) for nbest in lists]
        if not self._proposers:
            proposers = list(map(self._checked, self.route.proposers))
            self._proposers = [LoadedProposer(each, self._options, lists) for each in proposers]
        proposed = zip(*(each.run(lists, progress) for each in self._proposers), strict=True)
        combined = list(map(self.route.combine, proposed))
        with self._cut_warning.at_most_once():
            return iter(list(reranker.rank(combined, progress=progress)))

    def _checked(self, proposer: Proposer) -> Proposer:
        """Return the proposer with the user's model for it, or check that its own is intact."""
        if isinstance(proposer, Learner) and not proposer.folder.is_dir():
            cause = f"what {proposer.name} has learned is missing"
            remedy = "Copy the folder models/ along with the weights"
            raise InputError(cause, remedy, path=proposer.folder)
        if (spec := proposer.feature) is None:
            return proposer
        if given := self._given.get(spec.name):
            options = {**spec.options, **given.options}
            return replace(proposer, feature=replace(given, options=options))
        check_model(spec, self.route.weights.hashes.get(spec.name))
        return proposer
