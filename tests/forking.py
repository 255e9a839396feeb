"""An installed command, run in a fork of a process that has already imported the libraries.

That spares each run many seconds. The fork has not imported fairseq_ext: `--user-dir` does that.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.metadata import distribution
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parent.parent
# On this checkout, on the CPU, with one thread. Ranks talk over the loopback interface.
ENVIRONMENT = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}
_CONTEXT = multiprocessing.get_context("forkserver")


class Forked:
    """What tests use of `subprocess.Popen`. `prepare` is called in the fork before the command."""

    def __init__(self, program, arguments, *, cwd=ROOT, environment=(), prepare=None):
        _start_server()
        self.args = [program, *map(str, arguments)]
        readers, writers = zip(*(_CONTEXT.Pipe(duplex=False) for _ in range(2)), strict=True)
        environment = os.environ | ENVIRONMENT | dict(environment)
        self._process = _CONTEXT.Process(
            target=_run, args=(self.args, cwd, environment, writers, prepare)
        )
        self._process.start()
        for writer in writers:
            writer.close()
        threads = ThreadPoolExecutor(2)  # A full pipe would stop the command.
        self._outputs = [threads.submit(_read, reader) for reader in readers]
        threads.shutdown(wait=False)

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, timeout):
        outputs = [output.result(timeout) for output in self._outputs]
        self._process.join(timeout)
        return outputs

    def kill(self):
        self._process.kill()


@cache
def _start_server():
    _CONTEXT.set_forkserver_preload(["tests.preloaded"])
    with patch.dict(os.environ, ENVIRONMENT):
        forkserver.ensure_running()


def _read(reader):
    with reader, os.fdopen(reader.fileno(), encoding="utf-8", closefd=False) as pipe:
        return pipe.read()


def _run(argv, cwd, environment, writers, prepare):
    for stream, writer in zip((sys.stdout, sys.stderr), writers, strict=True):
        os.dup2(writer.fileno(), stream.fileno())
        writer.close()
    # The old objects believe that they can seek if the server's output is a file.
    sys.stdout, sys.stderr = (os.fdopen(n, "w", 1, "utf-8", closefd=False) for n in (1, 2))
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # An import may have fixed it before TMPDIR was set.
    multiprocessing.set_start_method(None, force=True)  # Data workers start as they usually do.
    program, sys.argv = argv[0], argv[1:] if argv[0] == "python" else argv
    if name := os.environ.get("WITHOUT_PATCH"):
        _leave_out_patch(name)
    if prepare:
        prepare()
    try:
        if program == "python":
            runpy.run_path(sys.argv[0], run_name="__main__")
        else:
            package = "fairseq-ext" if program == "fairseq-ext" else "fairseq-fixed"
            sys.exit(distribution(package).entry_points[program].load()())
    except (Exception, KeyboardInterrupt):
        sys.excepthook(*sys.exc_info())  # As Python would at its top level.
        sys.exit(1)


def _leave_out_patch(name):
    """As soon as the plugin lists its patches, and before it applies them."""
    execute = SourceFileLoader.exec_module

    def execute_and_filter(loader, module):
        execute(loader, module)
        if module.__name__ == "fairseq_ext.training.patches":
            module.PATCHES = [patch for patch in module.PATCHES if patch.__name__ != name]

    SourceFileLoader.exec_module = execute_and_filter
