"""A bash in which our commands start in a moment, because tests/forking.py runs them."""

import json
import os
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.forking import ENVIRONMENT
from tests.support import finish, fork

PROGRAMS = ("fairseq-train", "fairseq-hydra-train", "fairseq-validate", "fairseq-ext", "python")
CLIENT = """#!{python} -IS
import json, os, socket, sys

program = os.path.basename(sys.argv[0])
if program == "python" and sys.argv[1] == "-c":
    os.execv({python!r}, [{python!r}, *sys.argv[1:]])
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    request = [program, sys.argv[1:], os.getcwd(), dict(os.environ)]
    server.sendall(json.dumps(request).encode() + b"\\n")
    stdout, stderr, status = json.load(server.makefile(encoding="utf-8"))
sys.stderr.write(stderr)
sys.stdout.write(stdout)
sys.exit(status)
"""


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        program, arguments, cwd, environment = json.loads(self.rfile.readline())
        result = finish(fork(program, *arguments, cwd=cwd, environment=environment), check=False)
        self.wfile.write(json.dumps([result.stdout, result.stderr, result.returncode]).encode())


@contextmanager
def fast_bash():
    """Gives a function that runs a script in a folder, and stops at its first failure."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/socket"
        for program in PROGRAMS:
            Path(folder, program).write_text(CLIENT.format(python=sys.executable, address=address))
            Path(folder, program).chmod(0o755)
        own = {"PATH": f"{folder}:{ENVIRONMENT['PATH']}", "HF_HUB_OFFLINE": "1"}
        own["FAIRSEQ_TRAIN"] = f"{folder}/fairseq-train"

        def run(script, cwd, *, status=0, **variables):
            result = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", script],
                cwd=cwd,
                env=os.environ | ENVIRONMENT | own | {k: str(v) for k, v in variables.items()},
                capture_output=True,
                encoding="utf-8",
            )
            assert result.returncode == status, result.stdout[-2000:] + result.stderr[-4000:]
            return result

        with socketserver.ThreadingUnixStreamServer(address, _Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield run
            finally:
                server.shutdown()
