"""Everything that needs a GPU, in parts of under 8 minutes and 25 in all, into one JSON file.

    python -m benchmarks.check_gpu [PART ...] [--device pretended|cpu] [--output FILE]

A PART is a name such as bench-lists, or the start of some, such as test or bench. The check needs
no network and no pretrained weights. It goes on after a failure, and keeps earlier calls' results.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy
import torch
import transformers

from fairseq_ext.files import atomic_output
from tests.gpu.pretended import IN_EVERY_PROCESS
from tests.recipes import BY_NAME
from tests.support import ROOT

SECONDS_IN_ALL, MOST_SECONDS_FOR_A_PART, FEWEST_SECONDS_FOR_A_PART = 1470, 470, 60
BENCHMARKS = ("encoder", "lists", "translator", "generation", "fairseq", "linear", "comet")
RECIPES_IN_A_PART = 2


def parts(device, figures):
    pytest = [sys.executable, "-m", "pytest", "-q", "--disable-warnings"]
    marked = [*pytest, "-m", "gpu", "--device", "cpu" if device == "cpu" else "cuda"]
    found = {}
    if device != "cpu":
        # The test of the peak has a model of real size.
        layers = ["-k", "not test_the_peak"] if device == "pretended" else []
        found["test-layers"] = [*marked, "--ignore", "tests/gpu", *layers]
        found["test-features"] = [*pytest, "tests/gpu/test_inference.py", "-k", "not a_search"]
        found["test-search"] = [*pytest, "tests/gpu/test_inference.py", "-k", "a_search"]
    for name in BENCHMARKS:
        found[f"bench-{name}"] = [sys.executable, "benchmarks/gpu.py", name, device, figures]
    for number, first in enumerate(range(0, len(BY_NAME), RECIPES_IN_A_PART), 1):
        names = list(BY_NAME)[first : first + RECIPES_IN_A_PART]
        chosen = " or ".join(f"[{name}" for name in names)
        found[f"test-training{number}"] = [*marked, "tests/gpu", "-k", chosen]
    return found


def time_limit(spent, later_parts):
    """Return the seconds that a part may take, so that each later one still gets its turn."""
    left = SECONDS_IN_ALL - spent - later_parts * FEWEST_SECONDS_FOR_A_PART
    return min(left, MOST_SECONDS_FOR_A_PART)


def run(command, log, seconds, variables):
    options = {"cwd": ROOT, "env": os.environ | variables, "start_new_session": True}
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        return "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        with suppress(ProcessLookupError):  # Its trainings would go on holding the GPU.
            os.killpg(process.pid, signal.SIGKILL)


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=[""], metavar="PART")
    parser.add_argument("--device", default="cuda", choices=("cuda", "pretended", "cpu"))
    parser.add_argument("--output", type=Path, default="out/check-gpu.json")
    args = parser.parse_args()
    figures, log = folder / "figures.jsonl", folder / "log"
    commands = parts(args.device, figures)
    for wanted in args.parts:
        if not any(name.startswith(wanted) for name in commands):
            parser.error(f"there is no part {wanted}. Choose from {', '.join(commands)}")
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU. `fairseq-ext doctor` may say why.")

    machine = {
        "device": torch.cuda.get_device_name() if args.device == "cuda" else args.device,
        "python": sys.version.split()[0],
        **{module.__name__: module.__version__ for module in (torch, transformers, numpy)},
    }
    earlier = json.loads(args.output.read_bytes()) if args.output.exists() else {}
    results = earlier["parts"] if earlier.get("machine") == machine else {}
    args.output.parent.mkdir(parents=True, exist_ok=True)
    chosen = [name for name in commands if name.startswith(tuple(args.parts))]
    variables = {"HF_HUB_OFFLINE": "1"} | (IN_EVERY_PROCESS if args.device == "pretended" else {})
    began = time.monotonic()
    for number, name in enumerate(chosen, 1):
        figures.write_text("")
        start = time.monotonic()
        status = run(
            commands[name], log, time_limit(start - began, len(chosen) - number), variables
        )
        output = log.read_text(errors="replace")[-6000:]
        results[name] = {
            "status": status,
            "seconds": round(time.monotonic() - start),
            "figures": [json.loads(line) for line in figures.read_text().splitlines()],
            "output": output,
        }
        print(f"{output}== {name}: {status} in {results[name]['seconds']} s\n", flush=True)
        with atomic_output(args.output) as file:
            file.write(json.dumps({"machine": machine, "parts": results}, indent=2).encode())
    print(f"The results are in {args.output}.")
    sys.exit(any(results[name]["status"] != "passed" for name in chosen))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
