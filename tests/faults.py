"""Faults for a forked command to meet, each at an exact point. Give them as its `prepare`."""

import os
import resource
import signal
import sys


def fail_writing(name, *, kill, skip=0):
    """Once a file whose path holds `name` is opened to write, no file grows beyond 100 bytes.

    The write that would either kills the process or fails, as on a full disk.
    """
    passes = iter(range(skip))

    def on_open(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write and name in str(arguments[0]) and next(passes, None) is None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if kill else signal.SIG_IGN)
    sys.addaudithook(on_open)


def label_in_small_chunks_and_die():
    """SIGKILL, as for lack of memory, reaches only the main process, while its workers live."""
    from fairseq_ext.data import nbest_split

    def on_open(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".tmp/statistics"):
            os.kill(os.getpid(), signal.SIGKILL)

    nbest_split.CHUNK_LISTS = 2
    os.sched_getaffinity = lambda _: {0, 1}
    sys.addaudithook(on_open)
