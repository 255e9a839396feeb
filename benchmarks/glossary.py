"""What a glossary gives with no tuning, and what a large one costs.

python benchmarks/glossary.py SPLIT [WEIGHTS]

SPLIT is a pool's folder with source.txt, reference.txt, systems/ and terms.jsonl. A term counts as
met if its translation is a substring of the text in any case, which is not how `rerank` matches.
With the WEIGHTS of a `fit`, it also translates the sources.
"""

import json
import random
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sacrebleu import corpus_chrf


def lines(path):
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def rerank(folder, *flags):
    """The picks, and the seconds of the faster of two runs."""
    systems = sorted((folder / "systems").iterdir())
    command = ["fairseq-ext", "rerank", "--systems", *systems, "--source", folder / "source.txt"]
    times = []
    for _ in range(2):
        start = time.perf_counter()
        result = subprocess.run([*command, *flags], capture_output=True, check=True, text=True)
        times.append(time.perf_counter() - start)
    return result.stdout.split("\n")[:-1], min(times)


def translate(folder, weights, *flags):
    command = ["fairseq-ext", "translate", "--weights", weights, "--source", folder / "source.txt"]
    return subprocess.check_output([*command, *flags], text=True).split("\n")[:-1]


def main(folder, weights=None):
    terms = [json.loads(line)["terms"] for line in lines(folder / "terms.jsonl")]
    references = [lines(folder / "reference.txt")]

    def scores(texts):
        pairs = zip(terms, texts, strict=True)
        met = [term.lower() in text.lower() for own, text in pairs for term in own.values()]
        return sum(met) / len(met), corpus_chrf(texts, references).score

    systems = [scores(lines(path)) for path in (folder / "systems").iterdir()]
    plain, plain_seconds = rerank(folder)
    rows = {
        "The best system, for each column": tuple(map(max, zip(*systems, strict=True))),
        "rerank": scores(plain),
        "rerank --glossary": scores(rerank(folder, "--glossary", folder / "terms.jsonl")[0]),
    }
    if weights:
        rows["translate"] = scores(translate(folder, weights))
        texts = translate(folder, weights, "--glossary", folder / "terms.jsonl")
        rows["translate --glossary"] = scores(texts)
    for name, (met, chrf) in rows.items():
        print(f"| {name} | {met:.1%} | {chrf:.2f} |")

    rng = random.Random(0)

    def made_up():
        return " ".join(
            "".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(rng.randint(1, 3))
        )

    real = {pair for own in terms for pair in own.items()}
    table = [*real, *((made_up(), made_up()) for _ in range(100_000 - len(real)))]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(*map("\t".join, table), sep="\n", file=file, flush=True)
        seconds = rerank(folder, "--glossary", file.name)[1]
    print(f"With 100,000 terms, a run takes {seconds / plain_seconds:.2f} times as long.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
