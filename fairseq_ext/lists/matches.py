"""What a translation memory has found for a list's source, as the list carries it."""

from dataclasses import replace

from fairseq_ext.lists.json_fields import as_dataclass
from fairseq_ext.lists.nbest import APPROVED, CONTEXT, EXAMPLES, MATCHES, Hypothesis, NBestList
from fairseq_ext.text.memory.lookup import Memory
from fairseq_ext.text.memory.pairs import CLOSE, Examples, Match

IS_APPROVED = {"approved": True}  # The `extra` of a hypothesis that is the memory's own.
_REMEDY = "Remove the keys that start with memory_"


def with_matches(nbest: NBestList, memory: Memory) -> NBestList:
    """Return the list with what the memory has for its source, in place of what it had."""
    if not (nbest.source or "").strip():
        return nbest
    context = nbest.extra.get(CONTEXT)
    found = memory.find(nbest.source or "", context if isinstance(context, str) else "")
    own = {
        APPROVED: found.approved,
        MATCHES: list(map(vars, found.matches)),
        EXAMPLES: {sentence: list(map(vars, each)) for sentence, each in found.examples.items()},
    }
    kept = {key: value for key, value in nbest.extra.items() if key not in own}
    return replace(nbest, extra=kept | {key: value for key, value in own.items() if value})


def attached_matches(nbest: NBestList) -> list[Match]:
    """Return the matches of the list's source, the closest first."""
    found = nbest.extra.get(MATCHES)
    return as_dataclass(list[Match], found, _REMEDY) if found else []


def attached_examples(nbest: NBestList) -> Examples:
    found = nbest.extra.get(EXAMPLES)
    return as_dataclass(dict[str, list[Match]], found, _REMEDY) if found else {}


def has_close_match(nbest: NBestList, least: float = CLOSE) -> bool:
    """Whether the memory has a close match for the list's source or one of its sentences."""
    found = (attached_matches(nbest), *attached_examples(nbest).values())
    return any(own[0].closeness >= least for own in found if own)


def approved_texts(nbest: NBestList) -> list[str]:
    """Return the approved translations of the list's very source, the commonest first."""
    found = nbest.extra.get(APPROVED)
    return as_dataclass(list[str], found, _REMEDY) if found else []


def missing_approved(nbest: NBestList) -> list[Hypothesis]:
    """Return the approved translations that the list lacks."""
    texts = set(nbest.texts)
    return [Hypothesis(t, extra={**IS_APPROVED}) for t in approved_texts(nbest) if t not in texts]
