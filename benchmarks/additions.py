"""What more hypotheses or further judges would give the route `own`, on the validation split.

python benchmarks/additions.py OUT [--feature KIND=VALUE [OPTION=VALUE ...]] ...

OUT is what `fairseq-ext fit DATA OUT --model MODEL` wrote, for DATA with lists.
"""

import argparse
import time
from pathlib import Path

from fairseq_ext import FeatureSpec, generate_lists, read_lists, tune
from fairseq_ext.features.spec import parse_feature
from fairseq_ext.lists.merging import merge

SEARCHES = {
    "8 samples at a temperature of 0.7": {"beam": 8, "sampling": True, "temperature": 0.7},
    "A beam of 16": {"beam": 16},
}


def report(title, lists, features, start):
    score = tune(lists, features, metric="bleu+chrf").tuning["cross_validated"]
    print(f"| {title} | {score:.2f} | {time.perf_counter() - start:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--feature", nargs="+", action="append", default=[])
    args = parser.parse_args()
    scored, models = list(read_lists(args.out / "valid.own.jsonl")), args.out / "models"
    print("| Added | Cross-validated BLEU+chrF | Further seconds |")
    report("Nothing", scored, [], time.perf_counter())
    for words in args.feature:
        report(words[0], scored, [parse_feature(words)], time.perf_counter())

    beams = list(read_lists(args.out / "work/written/valid.writer.jsonl"))
    judges = [
        FeatureSpec("reranker", str(path), name=path.name) for path in sorted(models.iterdir())
    ]
    for title, search in SEARCHES.items():
        start = time.perf_counter()
        written = generate_lists(models / "writer", [each.source for each in beams], **search)
        lists = [
            merge(beam, {"writer": beam, "more": more})
            for beam, more in zip(beams, written, strict=True)
        ]
        report(title, lists, [*judges, "mbr=chrf", "guards"], start)


if __name__ == "__main__":
    main()
