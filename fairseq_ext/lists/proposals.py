"""The hypotheses of a list by their proposer, and what a smaller beam would have left of it."""

from dataclasses import replace

from fairseq_ext.lists.merging import BY, DECODER, MARGIN, PROPOSED_BY, RANK, merge
from fairseq_ext.lists.nbest import Hypothesis, NBestList, decoder_order


def by_proposer(nbest: NBestList) -> dict[str, list[Hypothesis]]:
    """Return the hypotheses of the decoder, or of each system or proposer, the best first."""
    found: dict[str, list[Hypothesis]] = {}
    for name in _merged_proposers(nbest):
        own = [each for each in nbest.hypotheses if each.features.get(BY + name)]
        found[name] = sorted(own, key=lambda each: -each.features.get(RANK + name, 0.0))
    if not found:
        for each in (nbest.hypotheses[index] for index in decoder_order(nbest)):
            found.setdefault(each.system or DECODER, []).append(each)
    return found


def best_of_each(nbest: NBestList, size: int) -> list[Hypothesis]:
    """Return the `size` best of each proposer. A merged list's ranks and margins are made anew."""
    kept = {name: own[:size] for name, own in by_proposer(nbest).items()}
    if not _merged_proposers(nbest):
        identities = {id(each) for own in kept.values() for each in own}
        return [each for each in nbest.hypotheses if id(each) in identities]
    # A margin is the proposer's score but for a constant, so it can stand in for that.
    proposed = {
        name: NBestList(nbest.id, [replace(h, score=h.features.get(MARGIN + name)) for h in own])
        for name, own in kept.items()
    }
    before, merged = {each.text: each for each in nbest.hypotheses}, []
    for new in merge(nbest, proposed, margins=proposed).hypotheses:
        old = before[new.text]
        features = {name: new.features.get(name, value) for name, value in old.features.items()}
        extra = old.extra | {PROPOSED_BY: new.extra[PROPOSED_BY]}
        merged.append(replace(old, features=features, extra=extra))
    return merged


def _merged_proposers(nbest: NBestList) -> list[str]:
    columns = nbest.hypotheses[0].features if nbest.hypotheses else ()
    return [name.removeprefix(BY) for name in columns if name.startswith(BY)]
