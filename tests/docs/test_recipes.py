"""What the recipes' pages leave untried. test_pages.py runs the commands that those show."""

import re

import pytest

pytestmark = pytest.mark.slow


def test_the_demo_ends_in_a_gain_and_a_verdict(bash, checkout):
    result = bash("fairseq-ext demo out", checkout)
    assert re.search(r"better than the decoder's by [\d.]+ BLEU, which is unlikely", result.stdout)
    assert "model-written" in result.stderr and "warning" not in result.stderr


def test_linearizing_with_controls_gives_five_perplexities(bash, checkout):
    settings = {"TRANSFER_UPDATES": 2, "LORA_UPDATES": 2, "VALID_BLOCKS": 2, "CONTROLS": "yes"}
    result = bash("examples/attention_distillation/linearize.sh DATA out", checkout, **settings)
    validations = [line for line in result.stdout.splitlines() if line.startswith("valid")]
    assert len(validations) == 5 and all("| ppl " in line for line in validations)


def test_a_missing_file_stops_a_recipe_before_it_trains(bash, checkout):
    (checkout / "DATA/test.ref").unlink()
    result = bash("fairseq-ext fit DATA out", checkout, status=1)
    assert "DATA/test.ref: no such file" in result.stderr
    assert not (checkout / "out/models").exists()
