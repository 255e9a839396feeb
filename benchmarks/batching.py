"""How far a list's scores depend on its batch, and how long it takes alone.

python benchmarks/batching.py NBEST SOURCE [--model NAME] [--lists N]
"""

import argparse
import time
from itertools import islice

import numpy as np

from fairseq_ext import FeatureSpec, Reranker, ScoringOptions, read_lists


def timed(rankings):
    start = time.perf_counter()
    return list(rankings), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs=2)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--lists", type=int, default=64)
    args = parser.parse_args()
    lists = list(islice(read_lists(*args.files), args.lists))
    feature = FeatureSpec("forward", args.model, options={"prompt": args.prompt})
    print("| | Picks that differ | Their margin | Root mean square | Largest | Time alone |")
    for precision in ("fp32", "int8"):
        reranker = Reranker(features=[feature], options=ScoringOptions("cpu", precision))
        reranker.rerank(lists[:4])
        turns = [(timed(reranker.rank(lists)), timed(reranker.stream(lists))) for _ in range(3)]
        (batch, seconds), (alone, streamed) = (
            min(runs, key=lambda run: run[1]) for runs in zip(*turns, strict=True)
        )
        pairs = list(zip(batch, alone, strict=True))
        errors = np.concatenate([a.scores - b.scores for a, b in pairs])
        margins = [
            a.scores[a.best] - a.scores[b.best] for a, b in pairs if a.best_text != b.best_text
        ]
        sizes = f"{max(margins, default=0):.2g} | {np.sqrt((errors**2).mean()):.2g}"
        sizes += f" | {abs(errors).max():.2g}"
        print(
            f"| {precision} | {len(margins)} of {len(lists)} | {sizes} | {streamed / seconds:.2f} |"
        )


if __name__ == "__main__":
    main()
