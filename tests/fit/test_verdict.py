"""The verdict and the report of a `fit` without lists, whose models write what the test says."""

import json
import re
from pathlib import Path

import pytest
import sacrebleu

from fairseq_ext import Hypothesis
from fairseq_ext.routes.model import ModelProposer
from tests.support import BAD_WORD
from tests.translation.models import save_word_translator


def write(name, source):
    """Return a model's hypotheses. `weak` starts with a gross fault, and `strong` ends right."""
    words = source.split()[::-1]  # The reference.
    if name == "weak":
        return ["", " ".join([BAD_WORD, *words[1:-1], BAD_WORD])]
    return [" ".join([*words[:-1], BAD_WORD]), " ".join(words)]


def test_the_baseline_is_named_and_scored_once_and_the_oracle_is_the_kept_routes(cli, monkeypatch):
    def load(proposer, options, sample):
        def hypotheses(nbest):
            texts = write(proposer.name, nbest.source)
            return [Hypothesis(text, -1.0 - place) for place, text in enumerate(texts)]

        return lambda lists: enumerate(map(hypotheses, lists))

    monkeypatch.setattr(ModelProposer, "load", load)
    save_word_translator(Path("model"))
    for path in Path().glob("*.nbest"):
        path.unlink()
    models = " ".join(f"--feature forward=model prompt= name={each}" for each in ("weak", "strong"))
    said = cli(f"fit . out {models} --routes weak strong").stdout
    verdict = json.loads(Path("out/work/verdict.json").read_text())
    page = Path("out/report.html").read_text()

    sources, references = (Path(f"test.{end}").read_text().splitlines() for end in ("src", "ref"))
    sound = sacrebleu.corpus_bleu([write("weak", each)[1] for each in sources], [references]).score
    assert verdict["decoder"] == verdict["routes"]["weak"]["scores"]
    assert verdict["decoder"]["bleu"] == pytest.approx(sound) and sound > 0
    assert verdict["oracle"] == pytest.approx({"bleu": 100, "chrf": 100, "ter": 0})
    first, both = verdict["oracle_curve"].values()
    assert (first, both) == pytest.approx((verdict["translations"]["bleu"], 100))
    assert verdict["ranks"] == {"1": 50} and verdict["origins"] == {"strong": 50}

    assert "Kept: the route strong. It has the best validation score" in said
    assert re.search(rf"^weak \(baseline\) +{sound:.2f} ", said, re.MULTILINE)
    assert "better than the weak model's" in said.splitlines()[-4]
    assert "The kept route: strong" in page and "The baseline is the weak model" in page
    assert "decoder" not in (said + page).lower()
