"""What the import contracts in pyproject.toml cannot see: what the code does when it runs."""

import re
import shutil
import subprocess
import sys

import pytest

from fairseq_ext.cli.main import COMMANDS
from fairseq_ext.models import FAMILIES
from tests.learned_metrics.models import REFERENCES
from tests.lm.models import save_tiny_lm
from tests.support import ROOT, finish, fork, random_lists, save_tiny_teacher, write_split
from tests.translation.models import save_word_translator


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


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    """A folder with lists, and a feature for each family that has a quick one."""
    folder = tmp_path_factory.mktemp("families")
    write_split(folder, "valid", random_lists(12))
    save_tiny_teacher(folder / "encoder", layers=1)
    return folder, {
        "encoder": f"reranker={folder / 'encoder'}",
        "lm": f"lm={save_tiny_lm(folder / 'lm')}",
        "translation": f"forward={save_word_translator(folder / 'translation')}",
        "comet": f"qe={REFERENCES / 'referenceless'}",
    }


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_familys_folder_and_row_the_rest_works(family, features, tmp_path):
    package = shutil.copytree(ROOT / "fairseq_ext", tmp_path / "fairseq_ext")
    removed, table = [family], package / "models/__init__.py"
    if family == "encoder":
        removed.append("drnmt")  # It is built on that one.
    for name in removed:
        shutil.rmtree(package / "models" / name)
        table.write_text(re.sub(rf'(?ms)^    "{name}": Family\(.*?\),$', "", table.read_text()))

    data, by_family = features
    lists = f"--nbest {data}/valid.nbest --source {data}/valid.src --output out"
    commands = [f"score {lists} --feature {feature}" for feature in by_family.values()]
    result = finish(fork("python", ROOT / "tests/without_a_family.py", *commands, cwd=tmp_path))
    statuses = result.stdout.splitlines()[-1]  # matplotlib may log its first import before them.
    assert statuses == "".join("1" if name == family else "0" for name in by_family)
    assert "Traceback" not in result.stderr
