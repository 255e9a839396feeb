"""The commands and programs of every page, in its order. Trainings and samples are cut short."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from fairseq_ext.files import remove
from tests.drnmt.workspace import BEAM, Workspace
from tests.support import ROOT, WITHOUT_BERT, random_lists, write_split
from tests.translation.fairseq_models import LANGUAGE_MODEL, TRANSFORMER, save_fairseq_model

PAGES = ["README.md", *(str(p.relative_to(ROOT)) for p in sorted(ROOT.glob("[de]*/**/*.md")))]
# These install, time things, or need several machines or a translation model of fairseq's.
LEFT_OUT = re.compile(r"^make |^pip |benchmarks/|--nnodes|^fairseq-generate", re.MULTILINE)
SHORT = {"UPDATES": 2, "TRANSFER_UPDATES": 2, "LORA_UPDATES": 2, "VALID_BLOCKS": 2}


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    found = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if not LEFT_OUT.search(code)]


def upstream_setup(folder):
    """What docs/migrating.md expects of someone who has used fairseq's DrNMT example."""
    workspace = Workspace.create(folder)
    workspace.write_roberta(workspace.pretrained, layers=12)
    for name in ("valid-hypo.out", "test-hypo.out"):
        (folder / name).symlink_to("valid.log")
    (folder / "test.ref").write_bytes((folder / "valid.ref").read_bytes())
    fairseq = Path(find_spec("fairseq").origin).parent
    config = fairseq / "examples/discriminative_reranking_nmt/config"
    return {"DATA": workspace.data, "XLMR": folder, "CONFIG": config, "N": BEAM}


def fairseq_lab(folder):
    """What docs/fairseq.md expects."""
    for name, flags in {
        "forward": TRANSFORMER,
        "channel": TRANSFORMER,
        "lm": LANGUAGE_MODEL,
    }.items():
        save_fairseq_model(folder / name, flags, name="checkpoint_best.pt")
    remove(folder / "DATA")
    for seed, (split, size) in enumerate({"train": 200, "valid": 30, "test": 20}.items()):
        write_split(folder / "DATA", split, random_lists(size, seed))
    (folder / "further.src").write_text("w1 w2 w3\n")
    return {}


SETUPS = {"docs/migrating.md": upstream_setup, "docs/fairseq.md": fairseq_lab}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_every_command_runs_as_written(page, bash, checkout):
    if WITHOUT_BERT and "bert" in page:
        pytest.skip("bert/ has been removed")
    script = []
    for number, (language, code) in enumerate(blocks(page)):
        if language == "python":
            (checkout / f"block{number}.py").write_text(code, encoding="utf-8")
        script.append(code if language == "sh" else f"python block{number}.py\n")
    variables = SETUPS[page](checkout) if page in SETUPS else {}
    commands = re.sub(r"--max-update \d\d+", "--max-update 4", "".join(script))
    commands = commands.replace("--sampling", "--sampling --max-length 8")
    result = bash(commands, checkout, **SHORT, **variables)
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", (ROOT / page).read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in anchors, link
