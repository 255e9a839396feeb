"""The functions behind `score`, `inspect` and `generate` give what the commands print."""

import json
from dataclasses import asdict
from pathlib import Path

from fairseq_ext import generate_lists, inspect_lists, read_lists, score_lists
from tests.translation.models import save_translation_model


def test_score_lists(cli):
    cli("score --nbest test.nbest --source test.src --feature mbr=chrf --feature guards --output s")
    scored = list(score_lists(read_lists("test.nbest", "test.src"), ["mbr=chrf", "guards"]))
    assert scored == list(read_lists("s"))
    assert {"mbr_chrf", "guards_copy"} < scored[0].hypotheses[0].features.keys()


def test_inspect_lists(cli):
    printed = json.loads(cli("inspect --nbest test.nbest --reference test.ref --json").stdout)
    result = inspect_lists(read_lists("test.nbest", references="test.ref"))
    assert json.loads(json.dumps(asdict(result))).items() <= printed.items()
    assert (result.metric, result.lists) == ("bleu", 50)
    assert inspect_lists(read_lists("test.nbest")).metric is None


def test_generate_lists(cli, tmp_path):
    model, sources = save_translation_model(tmp_path / "model", "t5"), ["a house", "", "a cat"]
    Path("source").write_text("\n".join(sources))
    cli(f"generate --hf-model {model} --source source --beam 2 --max-length 5 --output lists")
    lists = list(generate_lists(model, sources, beam=2, max_length=5))
    assert lists == list(read_lists("lists")) and [n.source for n in lists] == sources
