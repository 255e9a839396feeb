"""What the import contracts in pyproject.toml cannot see: what an import does when it runs."""

import subprocess
import sys

import pytest

from fairseq_ext.cli.main import COMMANDS
from tests.support import ROOT


def python(program, *arguments):
    command = [sys.executable, *arguments[:2], "-c", program, *arguments[2:]]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_neither_torch_nor_fairseq(command):
    program = "from fairseq_ext.cli.main import main; main()"
    result = python(program, "-X", "importtime", *command.split(), "--help")
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert (command or "rerank") in result.stdout and "argparse" in imported
    assert not imported & {"torch", "fairseq"}


def test_registering_configures_no_logger_and_spares_the_import_of_transformers():
    result = python(
        "import logging, sys, fairseq_ext; fairseq_ext.register()\n"
        "print(logging.root.level == logging.WARNING, logging.root.handlers)\n"
        "print(logging.getLogger('fairseq_ext').handlers, 'transformers' in sys.modules)"
    )
    assert (result.stdout, result.stderr) == ("True []\n[] False\n", "")
