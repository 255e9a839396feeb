"""Scoring that goes on where an interrupted run has stopped."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

import numpy as np

from fairseq_ext.lists.journal import Journal
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Scorer
from fairseq_ext.store import key_of


def resumed_scores(
    name: str, scorer: Scorer, chunks: Iterable[Sequence[NBestList]], journal: Journal
) -> Iterator[list[np.ndarray]]:
    """Yield the scores of the feature `name` for each chunk, from the journal if it has them."""
    keyed = ((key_of((name, chunk)), chunk) for chunk in chunks)
    in_order, ahead = tee((key, chunk, key in journal) for key, chunk in keyed)
    new = scorer.score_chunks(chunk for _, chunk, is_kept in ahead if not is_kept)
    for key, _, is_kept in in_order:
        scores = journal.read_scores(key) if is_kept else next(new)
        # Other scores are refused later, and the next run may have the remedy.
        if not is_kept and all(np.isfinite(own).all() for own in scores):
            journal.add_scores(key, scores)
        yield scores
