"""Imports point one way, and the light parts stay light."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

# A module may import from its own row and from the rows below it.
LAYERS = [
    {"cli"},
    {"api"},
    {"feature_loading"},
    {"loading", "fairseq_translation"},
    {"tasks", "models", "criterions", "compat"},
    {"data"},
    {"nn"},
    {"rerank"},
    {"nbest"},
    {"files"},
    {"errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
WITHOUT = {"nn": {"fairseq"}, "rerank": {"fairseq", "torch"}, "nbest": {"fairseq", "torch"}}
PACKAGE = ROOT / "fairseq_ext"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("part", sorted({p.stem for p in PACKAGE.glob("[a-z]*")} - {"py"}))
def test_imports_point_downwards(part):
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for top, *rest in imports(path):
            assert top not in WITHOUT.get(part, ()), f"{path} imports {top}"
            if top == "fairseq_ext" and rest and rest[0] in DEPTH:
                assert DEPTH[rest[0]] >= DEPTH[part], f"{path} imports {rest[0]}"


def test_help_imports_neither_torch_nor_fairseq():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from fairseq_ext.cli.main import main; main()",
    ]
    result = subprocess.run([*command, "--help"], cwd=ROOT, capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "rerank" in result.stdout and "argparse" in imported
    assert not imported & {"torch", "fairseq"}
