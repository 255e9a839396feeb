"""What the recipes' pages leave untried. test_pages.py runs the commands that those show."""

import json
import re

import pytest

from fairseq_ext import Reranker, read_lists
from tests.support import BAD_WORD

pytestmark = pytest.mark.slow
BEST = "examples/rerank/run.sh DATA out best --feature guards"


def test_the_best_recipe_writes_weights_that_work_alone_and_redoes_nothing(bash, checkout):
    first = bash(BEST, checkout, TRANSLATOR_UPDATES=2)
    assert "It does not translate this language pair" in first.stdout
    weights = json.loads((checkout / "out/weights.json").read_text())
    names = [feature["name"] for feature in weights["features"]]
    assert names == ["ngram", "mbr_chrf", "forward", "channel", "guards"]

    lists = list(read_lists(checkout / "test.nbest", checkout / "test.src"))
    translations = (checkout / "out/test.out").read_text().splitlines()
    assert Reranker(checkout / "out/weights.json").rerank(lists) == translations
    decoders = Reranker().rerank(lists)
    assert str(translations).count(BAD_WORD) < str(decoders).count(BAD_WORD)

    again = bash(BEST, checkout, TRANSLATOR_UPDATES=2, T5="none")
    assert again.stdout.count("is done already") == 5  # Three models and two scored splits.


def test_the_best_recipe_does_without_training_data(bash, checkout):
    bash(f"rm DATA/train.* DATA/test.*; {BEST}", checkout, T5="none")
    weights = json.loads((checkout / "out/weights.json").read_text())
    assert [feature["name"] for feature in weights["features"]] == ["mbr_chrf", "guards"]


def test_the_demo_ends_in_a_gain_and_a_verdict(bash, checkout):
    result = bash("examples/demo/run.sh out", checkout)
    # On 200 sentences, whether the gain is significant depends on the CPU.
    gain = r"better than the decoder's by [\d.]+ BLEU|[\d.]+ BLEU better may be chance"
    assert re.search(gain, result.stdout.split("== Test")[-1])


def test_linearizing_with_controls_gives_six_perplexities(bash, checkout):
    settings = {"TRANSFER_UPDATES": 2, "LORA_UPDATES": 2, "VALID_BLOCKS": 2, "CONTROLS": "yes"}
    result = bash("examples/attention_distillation/linearize.sh DATA out", checkout, **settings)
    validations = [line for line in result.stdout.splitlines() if line.startswith("valid")]
    assert len(validations) == 6 and all("| ppl " in line for line in validations)


def test_a_missing_file_stops_a_recipe_before_it_trains(bash, checkout):
    (checkout / "DATA/test.ref").unlink()
    result = bash(BEST, checkout, status=1)
    assert "DATA/test.ref: no such file" in result.stderr and not (checkout / "out").exists()
