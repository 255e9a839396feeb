"""Every criterion through fairseq-train, and `fit`, on a pretended GPU."""

import pytest

from fairseq_ext import Weights
from tests.gpu.pretended import IN_EVERY_PROCESS, pretend_for_good
from tests.lm.models import save_tiny_lm, stock
from tests.recipes import RECIPES
from tests.runs import PRECISIONS, Runs, assert_follows_float32, assert_same_run
from tests.support import finish, random_lists, save_tiny_encoder, start, write_split
from tests.translation.fairseq_models import save_fairseq_model
from tests.translation.models import save_word_translator

pytestmark = pytest.mark.slow
# The plan times a product that is sized for a GPU, and would take the CPU minutes.
FAIRSEQ_EXT = (
    "python",
    "-c",
    "import sys; from fairseq_ext.cli.main import main; from fairseq_ext.fitting import hardware; "
    "hardware._WIDTH_ON_A_GPU //= 32; sys.exit(main())",
)


def save_lm_in_bf16(folder):
    stock(save_tiny_lm(folder)).bfloat16().save_pretrained(folder)


# How to save each model, and the words that name it.
MODELS = {
    "encoder": (save_tiny_encoder, ["model"]),
    "translator": (save_word_translator, ["model", "prompt="]),
    "lm": (save_tiny_lm, ["model", "prompt={source}: "]),
    "lora": (save_lm_in_bf16, ["model", "prompt={source}: ", "lora-rank=2"]),
    "fairseq": (save_fairseq_model, ["model/model.pt"]),
}


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name)
def test_a_recipe_trains_as_on_the_cpu_with_forked_data_workers(recipe, tmp_path):
    runs = Runs.prepared(recipe, tmp_path)
    run = runs.train("fp32", "--num-workers 1", prepare=pretend_for_good)
    assert "gb_free" in run.updates[0]  # fairseq logs it only on a GPU.
    assert_same_run(run, runs.plain, tolerance=1e-4)
    for name in ("bf16", "amp"):
        run = runs.train(name, PRECISIONS[name], prepare=pretend_for_good)
        assert_follows_float32(run, runs, name)


@pytest.mark.parametrize("kind", MODELS)
def test_fit_trains_and_compares_its_routes_and_the_kept_one_runs(kind, tmp_path):
    def run(*words):
        return finish(start(*FAIRSEQ_EXT, *words, cwd=tmp_path, environment=IN_EVERY_PROCESS))

    save, model = MODELS[kind]
    save(tmp_path / "model")
    for seed, (split, size) in enumerate({"train": 60, "valid": 12, "test": 4}.items()):
        write_split(tmp_path / "data", split, random_lists(size, seed))
    run("fit", "data", "out", "--device", "cuda", "--model", *model, "epochs=1")
    logs = [log.read_text() for log in (tmp_path / "out").rglob("*.log")]
    assert any("gb_free" in log for log in logs)
    given = ["--weights", "out", "--source", "data/test.src", "--device", "cuda"]
    if "own" in Weights.load(tmp_path / "out").routes:
        result = run("translate", *given, "--route", "own")
    else:
        assert kind == "encoder"
        result = run("rerank", *given, "--nbest", "data/test.nbest")
    assert result.stdout.count("\n") == 4
