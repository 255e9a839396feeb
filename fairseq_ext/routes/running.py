"""Running a proposer over sources, for `fit` and for `translate`."""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_ext.lists.journal import Journal
from fairseq_ext.lists.nbest import MEMORY_KEYS, NBestList, without_keys
from fairseq_ext.lists.scorer import Progress, ScoringOptions
from fairseq_ext.routes.proposer import Proposer
from fairseq_ext.store import key_of


class LoadedProposer:
    """A proposer that is ready to run. It never sees a reference, or another's hypotheses."""

    def __init__(
        self, proposer: Proposer, options: ScoringOptions, sample: Sequence[NBestList]
    ) -> None:
        self._proposer = proposer
        self._propose = proposer.load(options, list(map(self._as_seen, sample)))

    def run(
        self, lists: Sequence[NBestList], progress: Progress, journal: Journal | None = None
    ) -> list[NBestList]:
        """Return the lists with this proposer's hypotheses.

        A `journal` keeps them by all that the proposer saw, so a changed source is done again.
        """
        seen, found, keys = list(map(self._as_seen, lists)), {}, []
        if journal and not self._proposer.is_given:
            keys = [key_of((self._proposer.name, nbest)) for nbest in seen]
            found = {i: journal.read(k).hypotheses for i, k in enumerate(keys) if k in journal}
        waiting = [
            i for i, each in enumerate(seen) if i not in found and self._proposer.wants(each)
        ]
        proposed = self._propose([seen[index] for index in waiting])
        if not self._proposer.is_given:
            proposed = progress(proposed, self._proposer.name, len(waiting))
        for place, hypotheses in proposed:
            found[waiting[place]] = hypotheses
            if journal and keys:
                journal.add(NBestList(keys[waiting[place]], hypotheses))
        return [replace(nbest, hypotheses=found.get(i, [])) for i, nbest in enumerate(lists)]

    def _as_seen(self, nbest: NBestList) -> NBestList:
        hypotheses = nbest.hypotheses if self._proposer.is_given else []
        nbest = nbest if self._proposer.reads_memory else without_keys(nbest, MEMORY_KEYS)
        return replace(nbest, hypotheses=hypotheses, references=[])
