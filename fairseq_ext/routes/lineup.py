"""A route with its actual proposers, and how their hypotheses become one list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairseq_ext.lists.merging import merge
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.routes.proposer import Proposer


@dataclass
class Lineup:
    """The proposers that a route has in one `fit`. Unless it `reranks`, the first text wins."""

    proposers: list[Proposer]
    reranks: bool

    @property
    def needs_lists(self) -> bool:
        return any(each.is_given for each in self.proposers)

    @property
    def own(self) -> list[Proposer]:
        """The proposers that add hypotheses to the user's."""
        return [each for each in self.proposers if not each.is_given]

    @property
    def remembers(self) -> bool:
        """Whether it uses a translation memory. A model or a decoder taken alone does not."""
        return self.reranks or any(each.reads_memory for each in self.proposers)

    @property
    def merges(self) -> bool:
        """Whether its lists are merged ones. Otherwise they are its one proposer's, as they are."""
        return len(self.proposers) > 1 or (self.reranks and not self.needs_lists)

    def without(self, name: str) -> "Lineup":
        """Return the lineup without one proposer, or with its cheaper kind if it has one."""
        kept = []
        for each in self.proposers:
            if each.name != name:
                kept.append(each)
            elif kind := each.cheaper_kind():
                kept.append(kind(each.name, each.size, feature=each.feature))
        return Lineup(kept, self.reranks)

    def combine(self, proposed: Sequence[NBestList]) -> NBestList:
        """Return the route's list for one source, given the list of each proposer in order."""
        if not self.merges:
            return proposed[0]
        # In `fit`, a selective proposer has the lists of the one that it replaces.
        by_name = {
            each.name: own if each.wants(own) else replace(own, hypotheses=[])
            for each, own in zip(self.proposers, proposed, strict=True)
        }
        margins = [each.name for each in self.proposers if each.has_margin]
        return merge(proposed[-1], by_name, margins)
