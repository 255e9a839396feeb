"""An n-best list in memory."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

# Decoders give a blocked or empty hypothesis -inf, or some number that no real score comes near.
HIGHEST_BLOCKED_SCORE = -1e6
MINUS_INFINITY = -1e20  # It stands for -inf, which JSON cannot hold and sums cannot take.
FINISH_REASON = "finish_reason"
CUT_OFF = {FINISH_REASON: "length"}  # The `extra` of a hypothesis that ran into the length limit.
REPAIRED = {"repaired": True}  # The `extra` of one into which markup or a term had to be forced.
LOG_PROBABILITY = "log_probability"  # The column with the sum over the tokens, in our own lists.
_UNFINISHED = ("length", "content_filter", "refusal", "abort", "error")
ERROR = "error"  # In the `extra` of a list that stands for a bad line of a stream.
OWN_ID = "id"  # In the `extra` of a list: the id of its source's or its systems' JSON line.
LIST_ID = "list_id"  # In a JSON pick with that id: the list's, by which `evaluate` finds it.
SCORED_BY = "scored_by"  # In the `extra` of a scored list: what made each feature's columns.
CUSTOM_ID = "custom_id"  # In the `extra` of a list that answers a request of a batch.
REQUIRED_TERMS = "required_terms"  # In the `extra` of a list: what a glossary asks of it.
FORBIDDEN_TERMS = "forbidden_terms"  # Beside it: the translations that a glossary rules out.
KEY = "key"  # In the `extra` of a list: what its string is called in its catalogue.
CONTEXT = "context"  # Beside it: what tells it from other strings with the same source.
MATCHES = "memory_matches"  # In the `extra` of a list: the memory's pairs that are close to it.
EXAMPLES = "memory_examples"  # Beside it: those for each sentence of its source, and its words.
APPROVED = "memory_approved"  # Beside it: the memory's translations of that very source.
MEMORY_KEYS = (MATCHES, EXAMPLES, APPROVED)
SAMPLED = {"search": "sampling"}  # The `extra` of a list that is known to hold samples.


@dataclass(slots=True)
class Hypothesis:
    """One candidate translation. `score` is the decoder's: a natural log, higher is better.

    `system` names who wrote it, in a pool. `extra` has the JSON keys that are passed through.
    """

    text: str
    score: float | None = None
    features: dict[str, float] = field(default_factory=dict)
    system: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass
class NBestList:
    """The hypotheses for one source sentence, in the decoder's order.

    The lists of one `document` stay together in cross-validation and in tests of significance.
    """

    id: int | str
    hypotheses: list[Hypothesis]
    source: str | None = None
    references: list[str] = field(default_factory=list)
    document: str | None = None
    domain: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def texts(self) -> list[str]:
        return [hypothesis.text for hypothesis in self.hypotheses]

    @property
    def decoder_pick(self) -> int:
        """The index of the best score, the earlier on a tie; 0 without scores or hypotheses."""
        return decoder_order(self)[0] if self.hypotheses else 0


def list_size(nbest: NBestList) -> int:
    """Return how much a list counts when lists are cut into chunks: its hypotheses, or 1."""
    return len(nbest.hypotheses) or 1


def is_blocked(hypothesis: Hypothesis) -> bool:
    return hypothesis.score is not None and hypothesis.score <= HIGHEST_BLOCKED_SCORE


def is_unfinished(hypothesis: Hypothesis) -> bool:
    """Whether an LLM stopped before its answer did, as at the token limit."""
    return bool(hypothesis.extra) and hypothesis.extra.get(FINISH_REASON) in _UNFINISHED


def is_repaired(hypothesis: Hypothesis) -> bool:
    return REPAIRED.items() <= hypothesis.extra.items()


def attached_terms(nbest: NBestList, key: str = REQUIRED_TERMS) -> dict[str, list[str]]:
    """Return the allowed or the forbidden translations of the terms that a glossary has found."""
    given = nbest.extra.get(key)
    items = given.items() if isinstance(given, dict) else ()
    lists = {term: own for term, own in items if isinstance(own, list)}
    filled = {term: [str(t).strip() for t in own if str(t).strip()] for term, own in lists.items()}
    return {term: own for term, own in filled.items() if own}


def without_keys(nbest: NBestList, keys: Container[str]) -> NBestList:
    """Return the list without these keys in its `extra`."""
    return replace(nbest, extra={key: own for key, own in nbest.extra.items() if key not in keys})


def decoder_order(nbest: NBestList) -> list[int]:
    """Indices from the decoder's best to its worst."""
    hypotheses = nbest.hypotheses
    has_scores = all(h.score is not None for h in hypotheses)
    costs = [-(h.score or 0) if has_scores else 0 for h in hypotheses]
    keys = [(is_blocked(h), is_unfinished(h), c) for h, c in zip(hypotheses, costs, strict=True)]
    return sorted(range(len(keys)), key=keys.__getitem__)


def tie_order(nbest: NBestList) -> list[int]:
    """The indices in the order that breaks ties. Systems go by name, not by their files."""
    return sorted(range(len(nbest.hypotheses)), key=lambda i: nbest.hypotheses[i].system or "")


def with_filled_references(nbest: NBestList) -> NBestList | None:
    """Return the list without its blank references, or None if all of them are blank.

    Nothing can be learned from a blank reference.
    """
    filled = [reference for reference in nbest.references if reference.strip()]
    if len(filled) == len(nbest.references):
        return nbest
    return replace(nbest, references=filled) if filled else None


def real_references(nbest: NBestList) -> list[str]:
    """Return a list's references without the blank ones, unless all are blank.

    A blank reference beside a real one would switch off BLEU's brevity penalty.
    """
    return [text for text in nbest.references if text.strip()] or nbest.references


def distinct_texts(nbest: NBestList) -> tuple[list[str], np.ndarray, list[int]]:
    """The distinct texts, each one's share of the list, and each hypothesis's place among them."""
    copies = Counter(nbest.texts)
    places = {text: place for place, text in enumerate(sorted(copies))}
    shares = np.array([copies[text] / len(nbest.hypotheses) for text in places])
    return list(places), shares, [places[text] for text in nbest.texts]
