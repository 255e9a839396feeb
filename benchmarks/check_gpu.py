"""Everything that needs a GPU, in parts of under eight minutes, with the results in one JSON file.

    python -m benchmarks.check_gpu [PART ...] [--device cpu] [--output FILE]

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
from tests.recipes import BY_NAME
from tests.support import ROOT

SECONDS_FOR_A_PART = 470
BENCHMARKS = ("encoder", "lists", "translator", "generation", "linear", "comet")
RECIPES_IN_A_PART = 2


def parts(device, figures):
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-warnings",
        "-m",
        "gpu",
        "--device",
        device,
    ]
    found = {"test-layers": [*pytest, "--ignore", "tests/gpu"]} if device == "cuda" else {}
    for first in range(0, len(BY_NAME), RECIPES_IN_A_PART):
        names = list(BY_NAME)[first : first + RECIPES_IN_A_PART]
        chosen = " or ".join(f"[{name}" for name in names)
        found[f"test-training{first // RECIPES_IN_A_PART + 1}"] = [
            *pytest,
            "tests/gpu",
            "-k",
            chosen,
        ]
    for name in BENCHMARKS:
        found[f"bench-{name}"] = [sys.executable, "benchmarks/gpu.py", name, device, figures]
    return found


def run(command, log):
    options = {"cwd": ROOT, "env": os.environ | {"HF_HUB_OFFLINE": "1"}, "start_new_session": True}
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.STDOUT, **options)
    try:
        return "failed" if process.wait(SECONDS_FOR_A_PART) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        with suppress(ProcessLookupError):  # Its trainings would go on holding the GPU.
            os.killpg(process.pid, signal.SIGKILL)


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=[""], metavar="PART")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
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
        "device": torch.cuda.get_device_name() if args.device == "cuda" else "cpu",
        "python": sys.version.split()[0],
        **{module.__name__: module.__version__ for module in (torch, transformers, numpy)},
    }
    earlier = json.loads(args.output.read_bytes()) if args.output.exists() else {}
    results = earlier["parts"] if earlier.get("machine") == machine else {}
    args.output.parent.mkdir(parents=True, exist_ok=True)
    chosen = [name for name in commands if name.startswith(tuple(args.parts))]
    for name in chosen:
        figures.write_text("")
        start, status = time.monotonic(), run(commands[name], log)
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
