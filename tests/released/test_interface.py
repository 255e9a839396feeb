"""A program or a script that was written for a release keeps working."""

import hashlib
import json
from importlib import import_module
from pathlib import Path

import pytest

from tests.released.interface import describe_interface
from tests.support import ROOT, WITHOUT_BERT

RELEASES = sorted(Path(__file__).parent.glob("*.json"))
# What the released manual and the released scripts in examples/ import by a module's path.
IMPORT_PATHS = {
    "cli.main": ["main"],
    "nbest.text": ["read_lines"],
    "nn.checkpoint": ["FORMAT_VERSION"],
    "nn.generation": ["Search", "generate"],
    "nn.hf_translation": ["HfTranslationModel"],
    "nn.masking": ["MASK_SHARE", "RANDOM_SHARE"],
    "nn.precision": ["fast_precisions", "resolve_device"],
}
SAMPLES = {"v1": "52f950effe2b2a8ee9a7824c33bd1f497765f8039820b8b34d4010704fb7f70e"}


@pytest.fixture(scope="module")
def today():
    return json.loads(json.dumps(describe_interface()))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def test_python_names_keep_their_arguments(released, today):
    for name, then in released["python"].items():
        now = today["python"][name]
        if then is None:
            assert now is None, name
            continue
        positional = [parameter for parameter in then if not parameter.startswith("*")]
        assert now[: len(positional)] == positional and set(then) <= set(now), name
        assert all("=" in parameter for parameter in set(now) - set(then)), name


@pytest.mark.parametrize("group", ["commands", "fairseq"])
def test_flags_keep_their_defaults_and_choices(released, today, group):
    for flag, (facts, *choices) in released[group].items():
        if WITHOUT_BERT and set(flag.split()) & {"bert_pretraining", "hf_bert", "mlm_nsp"}:
            continue
        # A flag that took one value may come to take several.
        assert today[group][flag][0] in (facts, facts.replace("'nargs': None", "'nargs': '+'")), (
            flag
        )
        assert set(choices) <= set(today[group][flag][1:]), flag


def test_no_command_gains_a_required_flag(released, today):
    commands = {flag.split()[0] for flag in released["commands"]}
    for flag in today["commands"].keys() - released["commands"].keys():
        assert flag.split()[0] not in commands or "'required': False" in today["commands"][flag][0]


@pytest.mark.parametrize("module", IMPORT_PATHS)
def test_import_paths_keep_working(module):
    if WITHOUT_BERT and module == "nn.masking":
        pytest.skip("bert/ has been removed")
    assert set(IMPORT_PATHS[module]) <= set(dir(import_module(f"fairseq_ext.{module}")))


@pytest.mark.parametrize("version", SAMPLES)
def test_the_stored_samples_are_byte_for_byte_the_released_ones(version):
    root, digest = ROOT / "tests/stored" / version, hashlib.sha256()
    for name in ("bert", "drnmt", "linearized", "lm", "neural", "ngram", "student"):
        for path in sorted(path for path in (root / name).rglob("*") if path.is_file()):
            digest.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
    assert digest.hexdigest() == SAMPLES[version]
