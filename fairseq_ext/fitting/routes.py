"""The routes that `fit` compares, and the steps that make and score each one's lists."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fairseq_ext.errors import InputError, check_known
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.remembering import Memories
from fairseq_ext.fitting.scoring import ScoredSplit
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.fitting.writing import merging_step, proposing_step
from fairseq_ext.routes.lineup import Lineup
from fairseq_ext.routes.proposer import Proposer
from fairseq_ext.routes.student import STUDENT
from fairseq_ext.routes.table import line_up


def possible_routes(settings: FitSettings, proposers: Sequence[Proposer]) -> dict[str, Lineup]:
    """Return the routes that these proposers allow, or say why there is nothing to fit."""
    lineups = line_up(proposers)
    if not any(each.reranks for each in lineups.values()):
        if settings.data.has_drawn_validation:
            cause = "has only translations to learn from, and there is no model to learn them"
            raise InputError(cause, "Give one with --model", path=settings.data.paths[0])
        raise InputError(
            "no such file, and there is no model that could write the lists",
            "Put the n-best lists there, or give --model or --feature forward=MODEL",
            path=settings.data.folder / "valid.nbest",
        )
    if settings.data.is_text:
        unfit = [str(spec) for spec in settings.features if spec.feature.needs_given_lists]
        if unfit or settings.tuning.baseline:
            cause = f"{unfit[0] if unfit else '--baseline'} is for your lists, and there are none"
            raise InputError(cause, "Leave it out", path=settings.data.folder)
    for name in settings.routes or ():
        check_known("route", name, lineups)
    if not any(lineups[name].reranks or lineups[name].own for name in settings.routes or lineups):
        raise InputError("the decoder alone leaves nothing to fit", "Give another route too")
    return lineups


def only_compared(settings: FitSettings, lineups: Mapping[str, Lineup]) -> dict[str, Lineup]:
    """Return the routes, of which those that are not compared add no proposer to the work."""
    if STUDENT in lineups and settings.compares(STUDENT):  # Its teacher needs them all.
        return dict(lineups)
    used = [p for name, each in lineups.items() if settings.compares(name) for p in each.own]
    kept = {
        n: [p for p in each.proposers if p.is_given or p in used] for n, each in lineups.items()
    }
    return {n: replace(each, proposers=kept[n]) for n, each in lineups.items() if kept[n]}


@dataclass(frozen=True)
class Routes:
    """The routes of one `fit`. `specs` are all features, and `origins` as in `ScoredSplit`."""

    settings: FitSettings
    lineups: Mapping[str, Lineup]
    specs: list[FeatureSpec]
    origins: Mapping[str, str]
    stand_in: Proposer | None  # It takes the decoder's part where there are no lists.
    memories: Memories | None = None
    ranks: Mapping[str, int] = field(default_factory=dict)  # Each model's, as in `Trained`.
    # For each route, the proposers that did not earn their time. `lineups` are without them.
    spared: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def compared(self) -> list[str]:
        return [name for name in self.lineups if self.settings.compares(name)]

    @property
    def for_rerank(self) -> str:
        """The route whose lists tune the weights for `rerank`, whether it is compared or not."""
        reranked = [name for name, lineup in self.lineups.items() if lineup.reranks]
        return next((name for name in reranked if not self.lineups[name].own), reranked[0])

    @property
    def needed(self) -> list[str]:
        wanted = {self.for_rerank, *self.compared}
        if STUDENT in wanted:  # Its teacher.
            wanted |= {
                n for n, each in self.lineups.items() if each.reranks and not each.needs_lists
            }
        return [name for name in self.lineups if name in wanted]

    @property
    def tuned(self) -> list[str]:
        return [name for name in self.needed if self.lineups[name].reranks]

    @property
    def own(self) -> list[Proposer]:
        """The proposers that some route needs, beside the user's lists."""
        return [each for each in self.proposers_of(self.needed) if not each.is_given]

    def proposers_of(self, names: Iterable[str]) -> list[Proposer]:
        """Return the proposers of these routes. A selective one yields to its whole namesake."""
        found: dict[str, Proposer] = {}
        for each in (each for name in names for each in self.lineups[name].proposers):
            if each.name not in found or found[each.name].is_selective:
                found[each.name] = each
        return list(found.values())

    def with_stand_in(self, names: Iterable[str]) -> list[Proposer]:
        """Return the proposers of these routes, and the one that gives the baseline."""
        found = self.proposers_of(names)
        if self.stand_in and self.stand_in not in found:
            found.append(self.stand_in)
        return found

    def proposed(self, split: Split, proposer: Proposer) -> Split:
        """Return one proposer's lists for a split."""
        if proposer.is_given:
            return split
        path = self.settings.space.work / "written" / f"{split.name}.{proposer.name}.jsonl"
        return split.made(path, beam=proposer.size)

    def baseline(self, split: Split) -> Split:
        """Return the lists whose first hypotheses are to be beaten."""
        return self.proposed(split, self.stand_in) if self.stand_in else split

    def lists_of(self, split: Split, route: str) -> Split:
        """Return a route's lists for a split, before any feature has scored them."""
        lists = self._without_matches(split, route)
        return self.with_matches(lists) if self.lineups[route].remembers else lists

    def with_matches(self, split: Split) -> Split:
        return self.memories.applied_to(split) if self.memories else split

    def _without_matches(self, split: Split, route: str) -> Split:
        lineup = self.lineups[route]
        parts = [self.proposed(split, each) for each in lineup.proposers]
        if not lineup.merges:
            return parts[0]
        path = self.settings.space.work / "merged" / f"{split.name}.{route}.jsonl"
        return split.made(path, beam=sum(part.largest_list for part in parts))

    def scored(
        self, split: Split, route: str, unused: Mapping[str, Container[str]] | None = None
    ) -> ScoredSplit:
        """Return a reranked route's lists, with the features that are not `unused` in it."""
        specs = [spec for spec in self.specs if not (unused and spec.name in unused[route])]
        lists = self.lists_of(split, route)
        if not self.lineups[route].own:
            return ScoredSplit(
                self.settings, lists, specs, self.origins, has_writers=bool(self.own)
            )
        specs = [spec for spec in specs if not spec.feature.needs_given_lists]
        before = [n for n in self.tuned[: self.tuned.index(route)] if not unused or n in unused]
        earlier = tuple(self.scored(split, name, unused) for name in before)
        return ScoredSplit(
            self.settings, lists, specs, self.origins, route, earlier, has_writers=True
        )

    def list_steps(self, split: Split, names: Sequence[str]) -> list[Step]:
        """Return the steps that make the lists of these routes."""
        proposing = self.proposing_steps(split, self.proposers_of(names))
        return proposing + self.merging_steps(split, names)

    def proposing_steps(self, split: Split, proposers: Iterable[Proposer]) -> list[Step]:
        steps = []
        for each in (each for each in proposers if not each.is_given):
            text = self.with_matches(split) if each.reads_memory else split
            made = self.proposed(split, each)
            steps.append(proposing_step(self.settings, each, self.origins, text, made))
        return steps

    def merging_steps(self, split: Split, names: Sequence[str]) -> list[Step]:
        steps = []
        for name in names:
            if (lineup := self.lineups[name]).merges:
                parts = [self.proposed(split, each) for each in lineup.proposers]
                steps.append(merging_step(lineup, parts, self._without_matches(split, name)))
        return steps
