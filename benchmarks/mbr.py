"""Exact MBR against a plain sacrebleu loop: the picks and the speed.

python benchmarks/mbr.py NBEST [--lists N]
"""

import argparse
import time
from itertools import islice

import numpy as np
from sacrebleu import BLEU, CHRF

from fairseq_ext import FeatureSpec, NBestList, Reranker, read_lists


def plain_pick(nbest: NBestList, metric: BLEU | CHRF) -> str:
    texts = nbest.texts
    means = [np.mean([metric.sentence_score(a, [b]).score for b in texts]) for a in texts]
    return texts[np.round(means, 10).argmax()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nbest")
    parser.add_argument("--lists", type=int, default=200)
    args = parser.parse_args()
    lists = list(islice(read_lists(args.nbest), args.lists))
    pairs = sum(len(nbest.hypotheses) ** 2 for nbest in lists)
    print(f"{len(lists)} lists, {pairs:,} pairs")

    for name, metric in (("chrf", CHRF()), ("bleu", BLEU(effective_order=True))):
        picks, seconds = {}, {}
        # Ours go first, so that it is the loop that finds sacrebleu's token cache warm.
        for aggregate in ("no", "yes"):
            reranker = Reranker(
                features=[FeatureSpec("mbr", name, options={"aggregate": aggregate})]
            )
            start = time.perf_counter()
            picks[aggregate] = reranker.rerank(lists)
            seconds[aggregate] = time.perf_counter() - start
        start = time.perf_counter()
        expected = [plain_pick(nbest, metric) for nbest in lists]
        loop = time.perf_counter() - start
        for aggregate, found in picks.items():
            same = sum(a == b for a, b in zip(found, expected, strict=True))
            print(
                f"mbr={name} aggregate={aggregate}: {loop / seconds[aggregate]:.0f} times the "
                f"loop's {pairs / loop:,.0f} pairs a second; {same} picks are the same"
            )


if __name__ == "__main__":
    main()
