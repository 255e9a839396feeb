"""Running stock fairseq-train, with its log in a file and its progress on the screen."""

import ctypes
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.lists.reading import NO_HYPOTHESES
from fairseq_ext.lists.scorer import Progress

logger = logging.getLogger(__name__)

_UPDATES = re.compile(r"\| train_inner \|.*num_updates=(\d+)")
_TOLD_BEFORE = re.compile(f"{NO_HYPOTHESES}|the model did not finish")
_SET_PARENT_DEATH_SIGNAL = 1
_PLAIN_LOG = {"PYTHONUNBUFFERED": "1", "TQDM_DISABLE": "1"}
# Without these, glibc gives each large tensor's memory back, and a third of a step is page faults.
_KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}


class OutOfGpuMemory(InputError):
    pass


def run_fairseq_train(
    flags: list[str],
    log: Path,
    updates: int,
    progress: Progress,
    environment: Mapping[str, str],
    work: Path,
) -> None:
    """Run a training to its end. Its progress and its warnings are shown as it reports them.

    `work` holds lists that we made, whose gaps and cut texts need no second warning.
    """
    flags = [*flags, "--user-dir", str(Path(__file__).parent.parent)]
    flags += ["--log-format", "simple", "--log-interval", str(min(10, updates // 100 + 1))]
    logger.debug("%s", shlex.join(["fairseq-train", *flags]))
    last_line = ""
    log.parent.mkdir(exist_ok=True)
    with (
        log.open("a", encoding="utf-8", buffering=1) as file,
        subprocess.Popen(
            [*_program(), *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env={**_KEEP_MEMORY, **os.environ, **_PLAIN_LOG, **environment},
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        ) as process,
    ):

        def finished_updates() -> Iterator[int]:
            nonlocal last_line
            done = 0
            for line in process.stdout or ():
                file.write(line)
                last_line = line.strip() or last_line
                if "attempting to recover from OOM" in line:  # fairseq would skip the batch.
                    remedy = "Give a smaller model, or lora-rank="
                    raise OutOfGpuMemory("the GPU ran out of memory", remedy, path=log)
                if "| WARNING | fairseq_ext" in line:
                    warning = line.split(" | ", 3)[-1].strip()
                    if not (warning.startswith(f"{work}/") and _TOLD_BEFORE.search(warning)):
                        logger.warning("%s", warning, extra={"is_from_training": True})
                if (found := _UPDATES.search(line)) and int(found[1]) > done:
                    yield from range(done, done := int(found[1]))

        try:
            file.write(shlex.join(["fairseq-train", *flags]) + "\n")
            deque(progress(finished_updates(), "updates", updates), maxlen=0)
        except BaseException:
            process.kill()
            raise
    if process.returncode < 0:
        cause = f"fairseq-train was ended by {signal.Signals(-process.returncode).name}"
        raise InputError(cause, "If memory ran out, make room. The same command resumes", path=log)
    if process.returncode:
        cause = last_line.removeprefix("error: ") or "fairseq-train failed"
        raise InputError(cause, f"The whole log is in {log}")


def _program() -> list[str]:
    """FAIRSEQ_TRAIN, such as `srun fairseq-train`, or else the fairseq-train of this Python."""
    if given := os.environ.get("FAIRSEQ_TRAIN"):
        return shlex.split(given)
    installed = shutil.which("fairseq-train", path=sysconfig.get_path("scripts"))
    return [installed] if installed else [sys.executable, "-m", "fairseq_cli.train"]


def _end_with_parent() -> None:
    """Have the training die with us, or it would go on writing the next run's checkpoints."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
