"""What the recipes' pages leave untried. test_pages.py runs the commands that those show."""

import re

import pytest

from fairseq_ext import Reranker, read_lists
from tests.support import BAD_WORD

pytestmark = pytest.mark.slow
BEST = "examples/rerank/run.sh DATA out best --feature guards"


def scored_features(checkout):
    return next(read_lists(checkout / "out/valid.jsonl")).hypotheses[0].features.keys()


def test_the_best_recipe_writes_weights_that_work_alone_and_redoes_nothing(bash, checkout):
    first = bash(BEST, checkout, TRANSLATOR_UPDATES=2)
    assert "does not translate this language pair" in first.stdout
    assert scored_features(checkout) >= {"ngram", "translator", "mbr_chrf", "guards_copy"}

    lists = list(read_lists(checkout / "test.nbest", checkout / "test.src"))
    translations = (checkout / "out/test.out").read_text().splitlines()
    assert Reranker(checkout / "out/weights.json").rerank(lists) == translations
    decoders = Reranker().rerank(lists)
    assert str(translations).count(BAD_WORD) < str(decoders).count(BAD_WORD)

    again = bash(BEST, checkout, TRANSLATOR_UPDATES=2, T5="none")
    assert "every step is reused" in again.stderr


def test_the_best_recipe_does_without_training_data(bash, checkout):
    bash(f"rm DATA/train.* DATA/test.*; {BEST}", checkout, T5="none")
    assert "mbr_chrf" in scored_features(checkout) and "ngram" not in scored_features(checkout)


def test_the_quick_recipe_trains_an_encoder_when_asked(bash, checkout):
    settings = {"ENCODER": "FacebookAI/roberta-base", "EPOCHS": 2, "METRIC_TOKENIZE": "char"}
    result = bash("examples/rerank/run.sh DATA out", checkout, EXAMPLES=1, **settings)
    assert {"ngram", "neural"} <= scored_features(checkout) and "tok:char" in result.stdout
    assert "--max-update 6" in result.stderr and result.stdout.count("  source ") == 1


def test_the_subword_script_writes_a_folder_for_fairseq(bash, checkout):
    bash("python examples/rerank/subwords.py train.src train.ref valid.src valid.ref out", checkout)
    assert len((checkout / "out/valid.src-ref.ref").read_text().splitlines()) == 20


def test_the_demo_ends_in_a_gain_and_a_verdict(bash, checkout):
    result = bash("examples/demo/run.sh out", checkout)
    assert re.search(r"better than the decoder's by [\d.]+ BLEU, which is unlikely", result.stdout)
    assert "model-written" in result.stderr and "warning" not in result.stderr


def test_linearizing_with_controls_gives_five_perplexities(bash, checkout):
    settings = {"TRANSFER_UPDATES": 2, "LORA_UPDATES": 2, "VALID_BLOCKS": 2, "CONTROLS": "yes"}
    result = bash("examples/attention_distillation/linearize.sh DATA out", checkout, **settings)
    validations = [line for line in result.stdout.splitlines() if line.startswith("valid")]
    assert len(validations) == 5 and all("| ppl " in line for line in validations)


def test_a_missing_file_stops_a_recipe_before_it_trains(bash, checkout):
    (checkout / "DATA/test.ref").unlink()
    result = bash(BEST, checkout, status=1)
    assert "DATA/test.ref: no such file" in result.stderr
    assert not (checkout / "out/models").exists()
