"""A trained reranker: its test BLEU at each precision, and how its time grows.

    python benchmarks/trained_reranker.py precision MODEL DATA
    python benchmarks/trained_reranker.py scaling MODEL DATA LONG_DATA

For `scaling`, DATA needs 10,000 training lists, and LONG_DATA longer lists for its test sources.
"""

import argparse
import time
from itertools import islice
from pathlib import Path

import sacrebleu
import torch

from fairseq_ext import ScoringOptions, read_lists
from fairseq_ext.loading import load_reranker
from fairseq_ext.nn.precision import fast_precisions


def read(folder, split, count=None):
    nbest = next(folder.glob(f"{split}.nbest*"))
    return list(islice(read_lists(nbest, folder / f"{split}.src", folder / f"{split}.ref"), count))


def precision(args):
    lists, exact = read(args.data, "test"), None
    print("| precision | BLEU of the reranker's own picks | picks as in fp32 |")
    for name in (*reversed(fast_precisions(torch.device("cpu"))), "auto"):
        scorer = load_reranker(args.model, ScoringOptions(device="cpu", precision=name))
        picks = [n.texts[s.argmax()] for n, s in zip(lists, scorer.score(lists), strict=True)]
        exact = exact or picks
        bleu = sacrebleu.corpus_bleu(picks, [[nbest.references[0] for nbest in lists]]).score
        same = sum(a == b for a, b in zip(picks, exact, strict=True)) / len(lists)
        print(f"| {name} | {bleu:.2f} | {same:.1%} |")


def scaling(args):
    scorer = load_reranker(args.model)

    def seconds(lists):
        start = time.perf_counter()
        for first in range(0, len(lists), 256):  # As the commands do.
            scorer.score(lists[first : first + 256])
        return time.perf_counter() - start

    many, long = read(args.data, "train", 10_000), read(args.long_data, "test")
    short = read(args.data, "test", len(long))
    seconds(short)
    for lists in (many[::10], many):
        print(f"{len(lists):,} lists: {1000 * seconds(lists) / len(lists):.2f} ms a list")
    for lists in (short, long):
        hypotheses = sum(len(nbest.hypotheses) for nbest in lists)
        cost = 1000 * min(seconds(lists) for _ in range(3)) / hypotheses
        print(f"{hypotheses / len(lists):.0f}-best: {cost:.3f} ms a hypothesis")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("precision", "scaling"))
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("long_data", type=Path, nargs="?")
    arguments = parser.parse_args()
    {"precision": precision, "scaling": scaling}[arguments.part](arguments)
