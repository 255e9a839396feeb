"""A step of `fit` is reused only by the software that made it."""

import shutil
import subprocess
import sys

from tests.support import ROOT

PROGRAM = """
from pathlib import Path
from fairseq_ext.fitting.steps import Workspace
Workspace(Path("out")).remember("fact", [], None, lambda: print("made"))
"""


def test_a_step_is_made_again_after_our_code_or_a_library_has_changed(tmp_path):
    package = shutil.copytree(ROOT / "fairseq_ext", tmp_path / "fairseq_ext")

    def is_made():
        output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
        return output == "made\n"

    assert is_made() and not is_made()
    with (package / "tuning/optimizer.py").open("a") as file:
        file.write("STEPS = 2\n")
    assert is_made() and not is_made()
    (library := tmp_path / "sacrebleu-99.dist-info").mkdir()
    (library / "METADATA").write_text("Name: sacrebleu\nVersion: 99\n")
    assert is_made()
