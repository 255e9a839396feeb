from subprocess import CompletedProcess

import pytest

from fairseq_ext.cli.main import main
from tests.support import random_lists, write_split


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `fairseq-ext` in this process, in a folder that holds a valid and a test split."""
    monkeypatch.chdir(tmp_path)
    write_split(tmp_path, "valid", random_lists(80, seed=1))
    write_split(tmp_path, "test", random_lists(50, seed=2))

    def run(command, *more, status=0):
        capfd.readouterr()
        arguments = [*command.split(), *map(str, more)]
        result = CompletedProcess(arguments, main(arguments), *capfd.readouterr())
        assert result.returncode == status, result.stderr
        return result

    return run
