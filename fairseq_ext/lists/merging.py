"""One list from several proposers' hypotheses, with columns that say who proposed each."""

import math
from collections.abc import Container, Mapping
from dataclasses import replace

from fairseq_ext.lists.nbest import (
    LOG_PROBABILITY,
    Hypothesis,
    NBestList,
    decoder_order,
    is_blocked,
)

# Who proposed it: the user's decoder, our trained model, or that model with the memory.
DECODER, WRITER, MENDER = "decoder", "writer", "mender"
# Each is followed by a proposer's name, and is 0 for a hypothesis that it did not propose.
BY = "by:"  # 1.
RANK = "rank:"  # The log of (its list's size + 1) / the hypothesis's rank.
MARGIN = "margin:"  # The proposer's score, over that of its list's worst hypothesis.
PROPOSED_BY = "proposed_by"
# In the `extra` of the hypotheses of the first proposer that has any, for the risk.
PROPOSER_SCORE, PROPOSER_TOTAL = "proposer_score", "proposer_total"


def merge(
    nbest: NBestList, proposed: Mapping[str, NBestList], margins: Container[str] = ()
) -> NBestList:
    """Return `nbest` with the distinct texts of each proposer's list, in the proposers' order.

    Scores of different proposers cannot be compared, so the merged hypotheses have none. Those of
    the proposers in `margins` become columns. Each system of a pool counts as a proposer.
    """
    proposals: dict[str, list[Hypothesis]] = {}
    for name, own in proposed.items():
        if not any(hypothesis.system for hypothesis in own.hypotheses):
            proposals.setdefault(name, [])
        # Systems go by name, so that the order of their files changes nothing.
        for hypothesis in sorted(_ranked(own), key=lambda each: each.system or ""):
            proposals.setdefault(hypothesis.system or name, []).append(hypothesis)

    merged: dict[str, Hypothesis] = {}
    for place, hypotheses in enumerate(filter(None, proposals.values())):
        for each in hypotheses:
            extra = {**each.extra, PROPOSED_BY: [], **(_own_scores(each) if place == 0 else {})}
            merged.setdefault(each.text.strip(), Hypothesis(each.text, extra=extra))
    for place, (name, hypotheses) in enumerate(proposals.items()):
        columns = _columns(name, hypotheses, is_first=place == 0, has_margin=name in margins)
        for text, hypothesis in merged.items():
            varying = columns if len(proposals) > 1 else columns[1:]
            hypothesis.features |= {key: by_text.get(text, 0.0) for key, by_text in varying}
            if text in columns[0][1]:
                hypothesis.extra[PROPOSED_BY].append(name)
    return replace(nbest, hypotheses=list(merged.values()))


def _own_scores(hypothesis: Hypothesis) -> dict[str, float]:
    total = hypothesis.features.get(LOG_PROBABILITY)
    scores = {PROPOSER_SCORE: hypothesis.score, PROPOSER_TOTAL: total}
    return {key: score for key, score in scores.items() if score is not None}


def _ranked(nbest: NBestList) -> list[Hypothesis]:
    ordered = (nbest.hypotheses[index] for index in decoder_order(nbest))
    return [hypothesis for hypothesis in ordered if not is_blocked(hypothesis)]


def _columns(
    name: str, hypotheses: list[Hypothesis], *, is_first: bool, has_margin: bool
) -> list[tuple[str, dict[str, float]]]:
    """Return one proposer's columns, each with its values by text.

    Of two equal texts, the better ranked one counts.
    """
    rows = [(h.text.strip(), rank, h.score) for rank, h in enumerate(hypotheses, 1)][::-1]
    columns = [(BY + name, {text: 1.0 for text, _, _ in rows})]
    # The first proposer's rank is the place in the merged list, and a pool's system has none.
    if not (is_first or any(hypothesis.system for hypothesis in hypotheses)):
        ranks = {text: math.log((len(rows) + 1) / rank) for text, rank, _ in rows}
        columns.append((RANK + name, ranks))
    scores = {text: score for text, _, score in rows if score is not None}
    if has_margin and (scores or not rows):
        worst = min(scores.values(), default=0.0)
        columns.append((MARGIN + name, {text: score - worst for text, score in scores.items()}))
    return columns
