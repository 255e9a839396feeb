"""What a translation memory has found for a list's source, as the list carries it."""

from fairseq_ext.lists.json_fields import as_dataclass
from fairseq_ext.lists.nbest import MATCHES, NBestList
from fairseq_ext.text.memory.pairs import Match


def attached_matches(nbest: NBestList) -> list[Match]:
    """Return the matches of the list's source, the closest first."""
    return [as_dataclass(Match, each) for each in nbest.extra.get(MATCHES, ())]
