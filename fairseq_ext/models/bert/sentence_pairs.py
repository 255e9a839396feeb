"""Cutting a corpus into BERT's training sequences, as spans of its tokens.

A pair takes sentences of one document until they fill the length, and splits them into A and B at
a random sentence bound. One pair in ten aims at a shorter length. Half the time, B is replaced by
about as much text from another document. Label 0 means that B follows A, as in transformers.
Without NSP, a sequence is a run of whole sentences, and an epoch holds each token once.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fairseq_ext.models.bert.corpus import TextCorpus

SHORT_SHARE = 0.1  # Of sequences that aim at a random length, so that short input is familiar.
FOLLOWS, RANDOM = 0, 1  # The next-sentence labels of Hugging Face.

Span = tuple[int, int]
Row = tuple[int, int, int, int, int]  # The span of A, the span of B, and the label.


def draw_pairs(corpus: TextCorpus, room: int, rng: random.Random) -> np.ndarray:
    """[pairs, 5] `Row`s of at most `room` tokens. The corpus needs two documents."""
    return np.fromiter(_pairs(corpus, room, rng), dtype=(np.int64, 5))


def draw_blocks(corpus: TextCorpus, room: int, rng: random.Random) -> np.ndarray:
    """[blocks, 5] `Row`s whose B is empty. Each token is in exactly one."""
    return np.fromiter(_blocks(corpus, room, rng), dtype=(np.int64, 5))


def _blocks(corpus: TextCorpus, room: int, rng: random.Random) -> Iterator[Row]:
    for lines in pairwise(corpus.document_offsets):
        cuts, first = _sentence_cuts(corpus, lines, room), 0
        while first < len(cuts) - 1:
            end = max(first + 1, bisect_right(cuts, cuts[first] + _target(room, rng)) - 1)
            yield cuts[first], cuts[end], 0, 0, FOLLOWS
            first = end


def _pairs(corpus: TextCorpus, room: int, rng: random.Random) -> Iterator[Row]:
    """A always has a true successor. Were a sentence that stands alone always given a random B,
    as in the original, labels would be unbalanced and lengths would give them away.
    """
    for lines in pairwise(corpus.document_offsets):
        cuts = _sentence_cuts(corpus, lines, room)
        if len(cuts) == 2:  # The document is one sentence.
            cuts.insert(1, rng.randrange(cuts[0] + 1, max(cuts[1], cuts[0] + 2)))
        unused, sentences = 0, len(cuts) - 1
        while unused < sentences:
            first = min(unused, sentences - 2)
            end = bisect_left(cuts, cuts[first] + _target(room, rng), first + 2, sentences)
            split = rng.randrange(first + 1, end)
            a, b, label = (cuts[first], cuts[split]), (cuts[split], cuts[end]), FOLLOWS
            if rng.random() < 0.5 or b[0] == b[1]:
                b, label = _span_elsewhere(corpus, lines, b[1] - b[0], rng), RANDOM
            yield *_trim(a, b, room, rng), label
            # The sentences that a random B displaced start the next pair.
            unused = end if label == FOLLOWS else max(split, unused + 1)


def _sentence_cuts(corpus: TextCorpus, lines: Span, room: int) -> list[int]:
    """The bounds of a document's sentences. One that exceeds `room` is cut into equal parts."""
    offsets = corpus.line_offsets[lines[0] : lines[1] + 1].tolist()
    cuts: list[int] = []
    for start, end in pairwise(offsets):
        parts = -(-(end - start) // room)
        cuts += (start + (end - start) * part // parts for part in range(parts))
    return [*cuts, offsets[-1]]


def _target(room: int, rng: random.Random) -> int:
    return rng.randint(2, room) if rng.random() < SHORT_SHARE else room


def _span_elsewhere(corpus: TextCorpus, lines: Span, length: int, rng: random.Random) -> Span:
    """The sentences of about `length` tokens that start at a random line outside `lines`."""
    offsets, documents = corpus.line_offsets, corpus.document_offsets
    own = lines[1] - lines[0]
    first = rng.randrange(len(offsets) - 1 - own)
    if first >= lines[0]:
        first += own
    document_end = documents[documents.searchsorted(first, "right")]
    goal = offsets[first] + length
    end = bisect_left(offsets, goal, first + 1, document_end)
    if end > first + 1 and goal - offsets[end - 1] < offsets[end] - goal:
        end -= 1
    return int(offsets[first]), int(offsets[end])


def _trim(a: Span, b: Span, room: int, rng: random.Random) -> tuple[int, int, int, int]:
    """The longer side loses tokens, a random share of them at its front."""

    def shorten(span: Span, length: int) -> Span:
        start = rng.randint(span[0], max(span[0], span[1] - length))
        return start, min(start + length, span[1])

    a = shorten(a, max(room - (b[1] - b[0]), room // 2))
    return *a, *shorten(b, room - (a[1] - a[0]))
