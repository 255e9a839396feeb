"""Start-up time of the commands, and their time and memory for 10,000 and 100,000 lists.

python benchmarks/scaling.py NBEST [--commands rerank convert]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from fairseq_ext import NBestList, read_lists

# The child reports its own peak (on Linux), because getrusage would count this process's too.
RUN = """import sys
from fairseq_ext.cli.main import main
status = main()
sys.stderr.write(open("/proc/self/status").read())
sys.exit(status)"""
COMMANDS = {
    "rerank": "rerank --nbest n",
    "convert": "convert --nbest n",
    "inspect": "inspect --nbest n",
    "tune": "tune --nbest n --reference r",
    "weighted": "rerank --nbest n --weights weights.json",
    "score": "score --nbest n --feature mbr=chrf",
    "evaluate": "evaluate --nbest n --reference r --translations r",
}


def write(folder: Path, lists: list[NBestList], count: int) -> None:
    """The lists over and over, each with its last hypothesis as a reference."""
    with (
        (folder / "n").open("w", encoding="utf-8") as n,
        (folder / "r").open("w", encoding="utf-8") as r,
    ):
        for index, nbest in enumerate(islice(cycle(lists), count)):
            for h in nbest.hypotheses:
                n.write(f"{index} ||| {index} {h.text} ||| F0= {h.score} ||| {h.score}\n")
            r.write(f"{index} {nbest.texts[-1]}\n")


def measure(folder: Path, name: str) -> tuple[float, float]:
    """Seconds and the peak resident memory in MB, for the fastest of three runs."""
    return min(measure_once(folder, name) for _ in range(3))


def measure_once(folder: Path, name: str) -> tuple[float, float]:
    command = [sys.executable, "-c", RUN, *COMMANDS[name].split()]
    start = time.perf_counter()
    result = subprocess.run(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
    )
    seconds = time.perf_counter() - start
    return seconds, int(result.stderr.partition(b"VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nbest")
    parser.add_argument("--commands", nargs="*", choices=COMMANDS, default=["rerank", "convert"])
    args = parser.parse_args()
    lists = list(islice(read_lists(args.nbest), 200))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder, lists, 10)
        print("10 lists:", ", ".join(f"{c} {measure(folder, c)[0]:.2f} s" for c in COMMANDS))
        results = []
        for count in (10_000, 100_000):
            write(folder, lists, count)
            results.append([measure(folder, command) for command in args.commands])
    for command, (short, small), (long, large) in zip(args.commands, *results, strict=True):
        print(
            f"{command}: {short:.1f} s to {long:.1f} s ({long / short:.1f} times), "
            f"{small:.0f} MB to {large:.0f} MB"
        )


if __name__ == "__main__":
    main()
