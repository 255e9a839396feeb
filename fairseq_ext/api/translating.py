"""`Translator`"""

import logging
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from itertools import chain, count, islice
from typing import Any

from fairseq_ext.api.arguments import (
    Features,
    GivenGlossary,
    check_list,
    check_source,
    collect,
    several,
)
from fairseq_ext.api.loaded_route import LoadedRoute
from fairseq_ext.api.memories import GivenMemory, open_memory
from fairseq_ext.api.picking import failed_ranking
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.files import StrPath
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.journal import Journal
from fairseq_ext.lists.nbest import ERROR, NBestList
from fairseq_ext.lists.reading import ListIterator
from fairseq_ext.lists.scorer import Progress, ScoringOptions, no_progress
from fairseq_ext.lists.sources import Source
from fairseq_ext.routes.mender import Mender
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.routes.table import PLAIN_RERANKING
from fairseq_ext.tuning.columns import Ranking, ScoredList
from fairseq_ext.tuning.risk import RiskModel
from fairseq_ext.turns import taking_turn
from fairseq_ext.weights import FittedRoute, Weights

logger = logging.getLogger(__name__)

_SOURCES_AT_ONCE = 2048  # Enough to sort into even batches.
_SAMPLE_LENGTH = 200  # In characters, of a stream's first source.

Inputs = Iterable[str] | Iterable[NBestList]


class Translator:
    """Translates by the route that `fit` kept, or by the one that `route` names.

    Its input is sources, or lists that hold their sources. With sources alone, it takes the best
    route that needs no lists. A feature in `features` replaces the one of its name. Models load at
    the first call and stay loaded. `memory` names files of approved translations, which count
    beside those that `fit` kept. Threads may share it, and then take turns.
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
        self._loaded: dict[str, LoadedRoute] = {}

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

    def rank(
        self, inputs: Inputs, *, progress: Progress = no_progress, journal: Journal | None = None
    ) -> Iterator[Ranking]:
        """Rank all of the route's hypotheses for each input, as `Reranker.rank` does.

        Every input is checked before the first is translated. A `journal` keeps the finished work.
        """
        given = collect(inputs) if isinstance(inputs, ListIterator) else several(inputs)
        whole: Any = given if isinstance(given, Sized) else list(given)
        if not len(whole):
            return iter(())
        if self._glossary:
            self._glossary.check_fits(len(whole))
        has_lists = _is_a_list(next(iter(whole)))
        checked = collect(whole) if has_lists else list(_as_lists(whole, has_lists=False))
        route = self._route(has_lists=has_lists)
        if journal:
            journal.begin({"translate": route.makers()})
            if journal.contents:
                logger.info(f"Resuming: {journal.path} has {journal.contents}.")
        if not route.route.own:  # A feature may read a file that belongs to all the lists.
            reranker = route.reranker(glossary=self._glossary)
            return reranker.rank(checked, progress=progress, journal=journal)
        route.load(checked)
        lists = map(self._with_terms, checked, count())
        chunks = iter(lambda: list(islice(lists, _SOURCES_AT_ONCE)), [])
        if len(whole) <= _SOURCES_AT_ONCE:
            return route.rank(next(chunks), progress, journal)
        rankings = chain.from_iterable(route.rank(each, no_progress, journal) for each in chunks)
        return iter(progress(rankings, "translate", len(whole)))

    def stream(self, inputs: Inputs) -> Iterator[Ranking]:
        """Rank the inputs one by one, answering each before the next is read.

        An input that cannot be translated gets an empty list, with an `error` in its `extra`.
        """
        items = iter(several(inputs))
        if not (first := list(islice(items, 1))):
            return
        has_lists = _is_a_list(first[0])
        route = self._route(has_lists=has_lists)
        lists = _as_lists(chain(first, items), has_lists=has_lists)
        if not route.route.own:
            yield from route.reranker(glossary=self._glossary).stream(lists)
            return
        for index, nbest in enumerate(lists):
            if _has_failed(nbest):
                yield ScoredList(nbest, {}).rank({})
                continue
            if not route.is_loaded:  # What fails here is no fault of one input, however long.
                route.load([replace(nbest, source=nbest.source and nbest.source[:_SAMPLE_LENGTH])])
            try:
                [ranking] = route.rank([self._with_terms(nbest, index)], no_progress)
            except InputError as error:
                ranking = failed_ranking(nbest, error)
            yield ranking

    def _with_terms(self, nbest: NBestList, position: int) -> NBestList:
        return self._glossary.attach(nbest, position) if self._glossary else nbest

    @taking_turn()
    def _route(self, *, has_lists: bool) -> LoadedRoute:
        name = self.route_for(has_lists=has_lists)
        if name not in self._loaded:
            route = self._routes[name]
            unused = (
                ", which does not use your lists" if has_lists and not route.needs_lists else ""
            )
            logger.info(f"Translating by the route {name}{unused}.")
            remembers = route.remembers or self._memory
            memory = open_memory(self._memory, self._weights) if remembers else None
            self._loaded[name] = LoadedRoute(
                route, self._weights, self._features, self._options, self._allow_faults, memory
            )
        return self._loaded[name]


def _with_a_mender(route: FittedRoute) -> FittedRoute:
    """Return the route, in which a model that was kept alone now follows the user's memory."""
    if route.remembers or not isinstance(model := route.proposers[0], ModelProposer):
        return route
    return replace(route, proposers=[Mender(model.name, model.size, feature=model.feature)])


def _has_failed(nbest: NBestList) -> bool:
    """Whether it stands for a bad line of a stream. A source's own keys may have any name."""
    if isinstance(nbest, Source):
        return nbest.source is None
    return ERROR in nbest.extra and not nbest.hypotheses


def _is_a_list(item: object) -> bool:
    return isinstance(item, NBestList) and not isinstance(item, Source)


def _as_lists(inputs: Iterable[object], *, has_lists: bool) -> Iterator[NBestList]:
    for index, item in enumerate(inputs):
        if not (has_lists or isinstance(item, NBestList)):
            yield NBestList(index, [], check_source(index, item))
        elif isinstance(item, NBestList if has_lists else Source):
            check_list(index, item)
            yield item
        else:
            cause = f"input {index} is a {type(item).__name__}"
            raise InputError(cause, "Give only strings, or only NBestLists")
