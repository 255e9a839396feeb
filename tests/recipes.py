"""A tiny training for each model and criterion.

Every row is run in each precision, on two ranks, across a kill, by fairseq-validate and by hydra
(cluster/), and on a GPU (gpu/). It also needs a stored sample: `python -m tests.stored NAME`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from fairseq_ext.models import FAMILIES
from tests.drnmt.workspace import Workspace, beam_lists
from tests.lm.models import save_tiny_lm, write_text
from tests.support import (
    random_lists,
    save_tiny_encoder,
    save_tiny_teacher,
    write_documents,
    write_split,
)
from tests.translation.fairseq_models import save_fairseq_model
from tests.translation.models import save_word_translator


@dataclass(frozen=True)
class Recipe:
    """Commands run in a folder in which `prepare` has written DATA as `data`, and any models."""

    name: str
    prepare: Callable[[Path], None]
    task: str
    flags: str  # For the model and the criterion, without dropout.
    batch_size: int  # Makes three batches of each split, so that two ranks get uneven shards.
    lr: float  # For plain SGD: small enough for a stable run.
    config: str | None = None  # A file of examples/configs, without .yaml,
    overrides: str = ""  # and what makes it fit this folder.
    feature: str | None = None  # The KIND of `--feature KIND=CHECKPOINT`, if it scores lists,
    files: tuple[str, ...] = ()  # and each OPTION=FILE that it takes for that and for an export.


def lists(folder):
    write_split(folder / "data", "train", random_lists(23, seed=1))
    write_split(folder / "data", "valid", random_lists(19, seed=2))
    save_tiny_encoder(folder / "model", num_hidden_layers=1)


def binarized_lists(folder):
    # The default rules would be most of the stored sample.
    workspace = Workspace.create(folder, normalization_rule_name="identity")
    workspace.write_split(folder / "data", "train", beam_lists(11, seed=1))
    workspace.write_split(folder / "data", "valid", beam_lists(10, seed=2))
    workspace.write_roberta(workspace.pretrained, layers=1, max_positions=128)


def documents(folder):
    (folder / "data").mkdir()
    write_documents(folder / "data/train.txt", 9, seed=1)
    write_documents(folder / "data/valid.txt", 9, seed=2)
    save_tiny_encoder(folder / "model", num_hidden_layers=1)


def lines(folder):
    write_text(folder / "data", train=23, valid=19)
    save_tiny_lm(folder / "model", hidden_size=16)


def lists_and_translator(folder):
    write_split(folder / "data", "train", random_lists(23, seed=1))
    write_split(folder / "data", "valid", random_lists(19, seed=2))
    save_word_translator(folder / "model")


def lists_and_fairseq_model(folder):
    write_split(folder / "data", "train", random_lists(23, seed=1))
    write_split(folder / "data", "valid", random_lists(19, seed=2))
    save_fairseq_model(folder / "model")


def lists_and_teacher(folder):
    lists(folder)
    # In DATA, which a stored sample keeps: validation reads the teacher again.
    save_tiny_teacher(folder / "data/teacher", layers=2)


KL = "--target-dist-norm minmax --temperature 0.5"
RECIPES = [
    Recipe(
        "ngram",
        lists,
        "nbest_reranking",
        f"--arch ngram_reranker --ngram-buckets 1024 --criterion kl_divergence_reranking {KL}",
        batch_size=8,
        lr=0.1,
        config="ngram_reranker",
        overrides="+model.ngram_buckets=1024",
        feature="reranker",
    ),
    Recipe(
        "neural",
        lists,
        "nbest_reranking",
        "--arch hf_reranker --hf-model model --dropout 0 --joint-layers 1 "
        f"--criterion kl_divergence_reranking {KL}",
        batch_size=8,
        lr=0.05,
        config="hf_reranker",
        overrides="model.hf_model=model",
        feature="reranker",
    ),
    Recipe(  # Its hydra config is upstream's own, which drnmt/test_against_upstream.py runs.
        "drnmt",
        binarized_lists,
        "discriminative_reranking_nmt",
        "--arch discriminative_nmt_reranker --pretrained-model model.pt --encoder-layers 1 "
        "--embed-dim 32 --mt-beam 3 --include-src --max-positions 128 --eval-target-metric "
        f"--sentence-rep meanpool --criterion kl_divergence_rereanking {KL} "
        "--required-batch-size-multiple 3",
        batch_size=12,
        lr=0.5,
        feature="reranker",
        files=("sentencepiece-model=sentencepiece.bpe.model", "dictionary=dict.txt"),
    ),
    Recipe(
        "bert",
        documents,
        "bert_pretraining",
        "--arch hf_bert --hf-model model --dropout 0 --max-positions 24 --criterion mlm_nsp",
        batch_size=10,
        lr=0.05,
        config="hf_bert",
        overrides="model.hf_model=model",
    ),
    Recipe(
        "lm",
        lines,
        "causal_language_modeling",
        "--arch hf_causal_lm --hf-model model --max-positions 32 --lora-rank 2 "
        "--gradient-checkpointing --criterion causal_lm",
        batch_size=8,
        lr=0.05,
        config="hf_causal_lm",
        overrides="model.hf_model=model +task.max_positions=32",
        feature="lm",
    ),
    Recipe(
        "linearized",
        lines,
        "causal_language_modeling",
        "--arch linearized_lm --hf-model model --max-positions 32 --window-size 2 "
        "--criterion attention_distillation --mse-factor 10 --xent-factor 1",
        batch_size=8,
        lr=2,
        config="linearized_lm",
        overrides="model.hf_model=model +task.max_positions=32 +model.window_size=2",
        feature="lm",
    ),
    Recipe(
        "student",
        lists_and_teacher,
        "nbest_reranking",
        "--arch hf_reranker --hf-model data/teacher --keep-layers 0 --dropout 0 "
        "--criterion attention_distillation --teacher data/teacher --mse-factor 1 --score-factor 1",
        batch_size=8,
        lr=0.02,
        config="student_reranker",
        overrides="model.hf_model=data/teacher model.keep_layers='0'",
        feature="reranker",
    ),
    Recipe(
        "translator",
        lists_and_translator,
        "nbest_reranking",
        "--arch translation_reranker --hf-model model --prompt w0: --dropout 0 "
        f"--criterion kl_divergence_reranking {KL} --score-scale 2 --reference-weight 0.5",
        batch_size=8,
        lr=0.15,
        config="translation_reranker",
        overrides="model.hf_model=model",
        feature="reranker",
    ),
    Recipe(
        "fairseq",
        lists_and_fairseq_model,
        "nbest_reranking",
        "--arch translation_reranker --hf-model model/model.pt --dropout 0 "
        f"--criterion kl_divergence_reranking {KL} --score-scale 2 --reference-weight 0.5",
        batch_size=8,
        lr=0.05,
        feature="reranker",
    ),
]
# What makes the recipe `linearized` a stage 2 that learns from its teacher.
NEXT_TOKEN_FLAGS = "--gate query --lora-rank 2 --train-feature-maps --mse-factor 0 --xent-factor 0"
# Someone may have removed a family and its row.
ARCHS = {arch for family in FAMILIES.values() for arch in family.archs}
REMOVED = [recipe for recipe in RECIPES if recipe.flags.split()[1] not in ARCHS]
RECIPES = [recipe for recipe in RECIPES if recipe not in REMOVED]
BY_NAME = {recipe.name: recipe for recipe in RECIPES}
# As parameters of a test. `make test` takes the first row, and `make test-slow` the others.
ROWS = [
    pytest.param(recipe, id=recipe.name, marks=[pytest.mark.slow] * (index > 0))
    for index, recipe in enumerate(RECIPES)
]
