"""A checkpoint of LoRA holds the adapters alone, and names the model under them."""

import shutil

import pytest
import torch

from fairseq_ext.cli.main import main
from fairseq_ext.models.adapters.base_model import BaseModel
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.training.checkpoint import read_checkpoint
from tests.lm.models import save_tiny_lm, set_up
from tests.recipes import BY_NAME
from tests.runs import LAST, Runs


@pytest.mark.parametrize("name", ["lm", "translator"])
def test_the_base_is_left_out_found_again_and_checked(name, tmp_path, capfd):
    runs = Runs.prepared(BY_NAME[name], tmp_path)
    checkpoint = runs.train("lora", "--lora-rank 2 --max-epoch 1").folder / LAST
    state = read_checkpoint(checkpoint)
    assert state["model"] and all(".lora_" in key for key in state["model"])
    description = state["task_state"]["fairseq_ext"]
    assert (description["format_version"], description["base_model"]["name"]) == (3, "model")
    assert main(["export", str(checkpoint), str(tmp_path / "before")]) == 0

    moved = shutil.move(tmp_path / "model", tmp_path / "moved")
    export = ["export", str(checkpoint), str(tmp_path / "after")]
    assert main(export) == 1 and "which is missing" in capfd.readouterr().err
    assert main([*export, "--pretrained-model", str(moved)]) == 0
    before, after = ((tmp_path / f / "model.safetensors").read_bytes() for f in ("before", "after"))
    assert before == after
    assert runs.train("lora", "--lora-rank 2 --hf-model moved").updates[0]["epoch"] == 2

    shutil.copytree(tmp_path / "before", tmp_path / "model")
    assert main(export) == 1 and "which has changed since" in capfd.readouterr().err


@pytest.mark.parametrize(("flag", "dtype"), [("--bf16", torch.bfloat16), ("--fp16", torch.float16)])
def test_the_base_is_loaded_in_the_training_precision(lines_folder, lm_folder, flag, dtype):
    model = set_up(lines_folder, lm_folder(), f"--lora-rank 2 {flag}").model
    assert {weight.dtype for weight in model.parameters() if not weight.requires_grad} == {dtype}


def test_a_hub_model_is_named_by_its_commit(tmp_path, monkeypatch):
    (cached := tmp_path / "models--group--tiny/refs").mkdir(parents=True)
    (cached / "main").write_text(commit := "a" * 40)
    save_tiny_lm(cached.parent / "snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert BaseModel.of("group/tiny").find() == ModelSpec("group/tiny", commit)
