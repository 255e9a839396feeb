"""A trained reranker: its test BLEU at each precision, how its time grows, and a student's speed.

    python benchmarks/trained_reranker.py precision MODEL DATA
    python benchmarks/trained_reranker.py scaling MODEL DATA LONG_DATA
    python benchmarks/trained_reranker.py student MODEL DATA --teacher TEACHER

For `scaling`, DATA needs 10,000 training lists, and LONG_DATA longer lists for its test sources.
"""

import argparse
import time
from itertools import islice
from pathlib import Path

import numpy as np
import sacrebleu
import torch

from fairseq_ext import FeatureSpec, ScoringOptions, read_lists
from fairseq_ext.engine.precision import fast_precisions
from fairseq_ext.features.spec import load_feature


def read(folder, split, count=None):
    nbest = next(folder.glob(f"{split}.nbest*"))
    return list(islice(read_lists(nbest, folder / f"{split}.src", folder / f"{split}.ref"), count))


def seconds(run, *arguments):
    start = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - start


def student(args):
    """From text to scores, on 200 test lists, in turns."""
    scorers, lists = (
        [load_feature(FeatureSpec("reranker", m)) for m in (args.model, args.teacher)],
        read(args.data, "test"),
    )
    turns = [[seconds(s.score, lists[first::25]) for s in scorers] for first in range(6)]
    ours, theirs = np.sum(turns[1:], axis=0)
    print(f"the student is {theirs / ours:.2f}× as fast as its teacher")


def precision(args):
    lists, exact = read(args.data, "test"), None
    print("| precision | BLEU of the reranker's own picks | picks as in fp32 |")
    for name in (*reversed(fast_precisions(torch.device("cpu"))), "auto"):
        scorer = load_feature(
            FeatureSpec("reranker", args.model), ScoringOptions(device="cpu", precision=name)
        )
        picks = [n.texts[s.argmax()] for n, s in zip(lists, scorer.score(lists), strict=True)]
        exact = exact or picks
        bleu = sacrebleu.corpus_bleu(picks, [[nbest.references[0] for nbest in lists]]).score
        same = sum(a == b for a, b in zip(picks, exact, strict=True)) / len(lists)
        print(f"| {name} | {bleu:.2f} | {same:.1%} |")


def scaling(args):
    """A shared machine's speed drifts, so whatever is compared takes turns every second or so."""
    scorer = load_feature(FeatureSpec("reranker", args.model))
    left, right = (torch.ones(rows, 384, dtype=torch.int8) for rows in (1024, 1536))

    def yardstick():
        for _ in range(40):
            torch._int_mm(left, right.T)

    many, long = read(args.data, "train", 10_000), read(args.long_data, "test")
    short = read(args.data, "test", len(long))
    scorer.score(short[:50])
    times = np.array(
        [(seconds(scorer.score, many[first::100]), seconds(yardstick)) for first in range(100)]
    )
    few, every = times[:10].mean(0), times.mean(0)
    print(f"ms a list: {10 * few[0]:.1f} over 1,000 lists, {10 * every[0]:.1f} over 10,000")
    print(f"against a fixed product timed in between: {every[0] / every[1] * few[1] / few[0]:.2f}×")

    costs = np.zeros(2)
    for first in range(0, len(long), 20):
        for index, lists in enumerate((short, long)):
            hypotheses = sum(len(nbest.hypotheses) for nbest in lists)
            costs[index] += seconds(scorer.score, lists[first : first + 20]) / hypotheses
    print(f"a hypothesis of the longer lists costs {costs[1] / costs[0]:.2f}× as much")


PARTS = {"precision": precision, "scaling": scaling, "student": student}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("long_data", type=Path, nargs="?")
    parser.add_argument("--teacher")
    arguments = parser.parse_args()
    PARTS[arguments.part](arguments)
