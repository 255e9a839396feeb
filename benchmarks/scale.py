"""Preparation time, second start and training's memory, for 80,000 and 800,000 lists. Linux only.

    python benchmarks/scale.py DATA [--lists 80000 800000] [--hypotheses N] [FAIRSEQ_TRAIN_FLAG...]

DATA's training lists are repeated, and a number before each text makes every list a new one. The
real fairseq-train runs twice on each size, first with an empty cache. Files go to TMPDIR.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import fairseq_ext
from fairseq_ext import read_lists
from fairseq_ext.training.split_files import require_file

TRAINING = (
    "--task nbest_reranking --arch ngram_reranker --criterion kl_divergence_reranking "
    "--optimizer adam --lr 0.001 --batch-size 16 --max-update 200 --log-interval 10 "
    "--log-format json --num-workers 0 --disable-validation --no-save --cpu "
    "--distributed-world-size 1"
)


@dataclass
class Start:
    seconds: float  # From the command to its first batch.
    cpu_seconds: float  # Of that time, over all processes. Other work on the machine adds little.
    megabytes: float  # The most memory while training, without the mapped files.


def write(folder, lists, count, hypotheses):
    files = [(folder / f"train.{e}").open("w", encoding="utf-8") for e in ("nbest", "src", "ref")]
    with files[0] as nbest_file, files[1] as sources, files[2] as references:
        for index, nbest in enumerate(islice(cycle(lists), count)):
            for h in nbest.hypotheses[:hypotheses]:
                nbest_file.write(f"{index} ||| {index} {h.text} ||| F0= {h.score} ||| {h.score}\n")
            sources.write(f"{index} {nbest.source}\n")
            references.write(f"{index} {nbest.references[0]}\n")


def private_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024 if "RssAnon:" in status else 0


def cpu_seconds(pid):
    """In user and system mode, with the workers that have ended."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def train(folder, flags):
    command = [Path(sys.executable).with_name("fairseq-train"), folder, *TRAINING.split(), *flags]
    command += ["--user-dir", fairseq_ext.__path__[0], "--cache-dir", folder / "cache"]
    began, start = time.perf_counter(), None
    with subprocess.Popen(
        [*command, "--save-dir", folder / "out"], stdout=subprocess.PIPE, text=True
    ) as process:
        for line in process.stdout:
            if start is None and "Start iterating over samples" in line:
                start = Start(time.perf_counter() - began, cpu_seconds(process.pid), 0)
            if start is not None:
                start.megabytes = max(start.megabytes, private_megabytes(process.pid))
    if process.returncode or start is None:
        sys.exit("fairseq-train failed")
    return start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--lists", type=int, nargs=2, default=[80_000, 800_000], metavar="N")
    parser.add_argument("--hypotheses", type=int, metavar="N", help="keep the first N of each list")
    args, flags = parser.parse_known_args()
    lists = list(
        read_lists(*(require_file(args.data / f"train.{e}", e) for e in ("nbest", "src", "ref")))
    )
    rows = []
    for count in args.lists:
        with tempfile.TemporaryDirectory() as name:
            write(Path(name), lists, count, args.hypotheses)
            first, second = (train(Path(name), flags) for _ in range(2))
        rows.append(
            [
                first.seconds - second.seconds,
                first.cpu_seconds - second.cpu_seconds,
                second.seconds,
                first.megabytes,
                second.megabytes,
            ]
        )
    print(
        "| Lists | Preparation, s | In CPU seconds | Second start, s "
        "| Private memory after preparing, MB | After a second start, MB |\n" + "|--:" * 6 + "|"
    )
    for count, row in zip(args.lists, rows, strict=True):
        print(f"| {count:,} |", " | ".join(f"{value:,.1f}" for value in row), "|")
    print("| Ratio |", " | ".join(f"{b / a:.2f}×" for a, b in zip(*rows, strict=True)), "|")


if __name__ == "__main__":
    main()
