"""What `fit` costs in time and in bytes written, for checkouts of this project side by side.

    python benchmarks/fit_cost.py DATA OUT CHECKOUT [CHECKOUT ...] [--seed N]

Each checkout needs its kernels built. It runs on one thread, so that its CPU time is its time on
an idle core, and with an empty cache. The bytes are those that its processes wrote to any file.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import sacrebleu

MODEL = ["--model", "google-t5/t5-small", "prompt=translate English to German: "]
BLOCK_BYTES = 512


def measure(checkout, data, folder, seed):
    folder.mkdir(parents=True)
    out = folder / "fit"
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")]),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
    }
    command = [Path(sys.executable).with_name("fairseq-ext"), "fit", data, out, *MODEL]
    command += ["--seed", seed]
    began = time.perf_counter()
    with (folder / "fit.log").open("w") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"fit failed; see {folder / 'fit.log'}")
    picks = (out / "test.out").read_text().splitlines()
    references = [(data / "test.ref").read_text().splitlines()]
    kept = sum(path.stat().st_size for path in (out / "models").rglob("*") if path.is_file())
    print(
        f"{checkout}: {(usage.ru_utime + usage.ru_stime) / 60:.1f} minutes of CPU, "
        f"{(time.perf_counter() - began) / 60:.1f} on the clock, "
        f"{usage.ru_oublock * BLOCK_BYTES / 1e9:.1f} GB written, {kept / 1e6:.0f} MB of models, "
        f"BLEU {sacrebleu.corpus_bleu(picks, references).score:.2f}, "
        f"chrF {sacrebleu.corpus_chrf(picks, references).score:.2f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--seed", default="1")
    args = parser.parse_args()
    for path in args.checkouts:
        folder = args.out.resolve() / path.resolve().name
        measure(path.resolve(), args.data.resolve(), folder, args.seed)
