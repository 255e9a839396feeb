"""The proposer that hands on the user's lists."""

from collections.abc import Sequence

from fairseq_ext.lists.merging import DECODER
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.routes.proposer import Materials, Propose, Proposer


class GivenLists(Proposer):
    kind, is_given, has_margin = "lists", True, True

    @classmethod
    def offered(cls, materials: Materials) -> Sequence[Proposer]:
        return [GIVEN] if materials.has_lists else []

    def load(self, options: ScoringOptions, sample: Sequence[NBestList]) -> Propose:
        return lambda lists: enumerate(nbest.hypotheses for nbest in lists)


GIVEN = GivenLists(DECODER, 0)  # The size of its lists is the user's choice.
