"""`doctor` and `user-dir`, in environments with made-up packages ahead of the real ones."""

import os
import re

import pytest
import torch

from fairseq_ext.models.encoder.stored import TOLERANCE
from tests.support import ROOT, finish, set_precision, start, tiny_reranker


def install(folder, name, version):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def test_user_dir_is_the_package(cli):
    assert cli("user-dir").stdout == f"{ROOT / 'fairseq_ext'}\n"


def test_a_sound_install_shows_its_versions_and_what_auto_picks(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("shutil.which", lambda _: None)
    monkeypatch.setitem(vars(TOLERANCE), "limit", float("inf"))
    report = cli("doctor").stdout
    picked = set_precision(tiny_reranker(), "auto", fused=True)
    assert re.search(rf"^torch +{re.escape(torch.__version__.partition('+')[0])}", report, re.M)
    assert re.search(rf"^auto precision +{picked}\b", report, re.M)
    assert report.endswith("No problems found.\n")


@pytest.mark.parametrize(
    ("name", "version", "remedy"),
    [
        ("fairseq", "0.12.2", "pip uninstall fairseq && pip install --force-reinstall"),
        ("omegaconf", "2.0.6", "pip install 'omegaconf==2.3.0'"),
        ("transformers", "4.40.0", "and 4.40.0 is installed"),
    ],
)
def test_a_bad_package_gets_its_remedy(cli, tmp_path, monkeypatch, name, version, remedy):
    install(tmp_path, name, version)
    monkeypatch.syspath_prepend(tmp_path)
    assert remedy in cli("doctor", status=1).stdout


def test_a_driver_that_torch_cannot_use_and_unsafe_loading_are_named(cli, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    for cuda, remedy in ((None, "Install a CUDA build"), ("13.0", "older CUDA version")):
        monkeypatch.setattr(torch.version, "cuda", cuda)
        result = cli("doctor", status=1)
        assert remedy in result.stdout and "would run any code" in result.stdout
        assert "found 2 problems" in result.stderr


def test_it_runs_where_torch_does_not_import(tmp_path):
    (tmp_path / "torch.py").write_text("raise OSError('libcudnn.so.9: cannot open')")
    environment = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    result = finish(start("fairseq-ext", "doctor", environment=environment), check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "torch does not import: libcudnn.so.9: cannot open. Install" in result.stdout
