"""Faults for a forked command to meet, each at an exact point. Give them as its `prepare`."""

import os
import resource
import signal
import sys

import torch


def fail_writing(name, *, kill, skip=0):
    """Once a file whose path holds `name` is opened to write, no file grows beyond 100 bytes.

    The write that would either kills the process or fails, as on a full disk.
    """
    passes = iter(range(skip))

    def on_open(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_write = is_write and arguments[1] != "r+"  # That only flushes a finished draft.
        if is_write and name in str(arguments[0]) and next(passes, None) is None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if kill else signal.SIG_IGN)
    sys.addaudithook(on_open)


def fail_copying(name, *, kill, skip=0):
    """As `fail_writing`, on a file system that has no hard links."""

    def on_link(event, arguments):
        if event == "os.link":
            raise PermissionError

    sys.addaudithook(on_link)
    fail_writing(name, kill=kill, skip=skip)


def label_in_small_chunks_and_die():
    """SIGKILL, as for lack of memory, reaches only the main process, while its workers live."""
    from fairseq_ext.training.reranking import split

    def on_open(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".tmp/statistics"):
            os.kill(os.getpid(), signal.SIGKILL)

    split.CHUNK_LISTS = 2
    os.sched_getaffinity = lambda _: {0, 1}
    sys.addaudithook(on_open)


def race_for_the_save_dir():
    """Another rank removes the file `dummy`, with which fairseq checks the folder, just before."""

    def on_remove(event, arguments):
        if event == "os.remove" and str(arguments[0]).endswith("/dummy"):
            os.rename(arguments[0], f"{arguments[0]}.taken")  # noqa: PTH104

    sys.addaudithook(on_remove)


def two_gpus_that_only_say_what_they_would_run():
    def spawn(fn, args, nprocs, join):
        print(f"{nprocs} ranks meet at {args[1].distributed_training.distributed_init_method}")

    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 2
    torch.multiprocessing.spawn = spawn
