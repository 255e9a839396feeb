"""A shorter list holds the columns that it would get if it were scored anew."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext import Hypothesis, NBestList, read_lists, score_lists
from fairseq_ext.api.provenance import stored_features
from fairseq_ext.api.shortening import shortened
from fairseq_ext.features.similarity import demote_copies
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.merging import merge
from fairseq_ext.lists.proposals import best_of_each
from tests.support import random_lists, save_tiny_teacher

SCORE = "score --nbest test.nbest --source test.src --output scored"


def columns(lists):
    return [[each.features for each in nbest.hypotheses] for nbest in lists]


@pytest.mark.parametrize(
    ("to", "feature"),
    [("lists", "mbr=bleu aggregate=yes name=own"), ("lists", "mbr=chrf"), ("moses", "mbr=chrf")],
)
def test_rerank_top_computes_mbr_anew(cli, to, feature):
    cli(f"{SCORE} --feature {feature}")
    cli(f"convert --nbest scored --to {'jsonl' if to == 'lists' else to} --output whole")
    cli(f"rerank --nbest whole --to {to} --top 3 --output short")
    cli(f"score --nbest short --feature {feature} --output again")
    assert columns(read_lists("short")) == columns(read_lists("again"))
    rerank = f"rerank --nbest short --feature {feature}"
    assert cli(f"{rerank} --reuse-scores").stdout == cli(rerank).stdout


def test_the_guards_are_run_anew():
    """Where most hypotheses repeat the source, that is no fault."""
    source = "The committee will meet again on Monday"
    texts = [source, f"{source}.", "Der Ausschuss tagt am Montag wieder", "Er tagt am Montag"]
    [whole] = score_lists([NBestList(0, list(map(Hypothesis, texts)), source)], ["guards"])
    short, lost = shortened(whole, whole.hypotheses[:2], stored_features(whole))
    expected = score_lists([NBestList(0, list(map(Hypothesis, texts[:2])), source)], ["guards"])
    assert not lost and columns([short]) == columns(expected) != [columns([whole])[0][:2]]


def test_a_copy_stays_just_below_the_similarity_of_the_rest():
    source = "The committee will meet again on Monday"
    texts = [source, "Der Ausschuss tagt am Montag wieder", "Er tagt am Montag", "Es regnet"]
    whole = NBestList(0, list(map(Hypothesis, texts)), source)
    whole.extra = {"scored_by": {"near": {"kind": "similarity", "model": "0123456789abcdef"}}}
    cosines = np.array([1.0, 0.9, 0.7, 0.1])
    for each, value in zip(whole.hypotheses, demote_copies(whole, cosines.copy()), strict=True):
        each.features["near"] = value
    short, _ = shortened(whole, whole.hypotheses[:3], stored_features(whole))
    assert [each.features["near"] for each in short.hypotheses] == pytest.approx([0.69, 0.9, 0.7])


def test_a_column_that_needs_its_model_again_is_removed_and_then_refused(cli):
    save_tiny_teacher(Path("joint"), layers=1, joint_layers=1)
    save_tiny_teacher(Path("alone"), layers=1)
    features = "--feature reranker=joint name=joint --feature reranker=alone name=alone"
    cli(f"{SCORE} {features} --precision fp32")
    lists = list(read_lists("scored"))
    for nbest in lists:
        nbest.extra["scored_by"]["m"] = {"kind": "mbr", "value": "comet", "model": "a/b"}
        for each in nbest.hypotheses:
            each.features["m"] = 0.5
    Path("scored").write_text("".join(f"{to_json(nbest)}\n" for nbest in lists))
    result = cli("rerank --nbest scored --to lists --top 2 --output short")
    assert "without joint, m," in result.stderr
    for record in map(json.loads, Path("short").read_text().splitlines()):
        assert list(record["scored_by"]) == ["alone"]
        assert list(record["hypotheses"][0]["features"]) == ["F0", "alone"]
    reuse = "rerank --feature reranker=joint name=joint --reuse-scores --nbest"
    cli(f"{reuse} scored")
    assert "has no stored column joint" in cli(f"{reuse} short", status=1).stderr


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_merged_list_is_cut_as_if_each_proposer_had_given_fewer(size):
    rng = np.random.default_rng(size)
    for nbest in random_lists(20):
        proposed = {}
        for name in ("mender", "writer", "decoder"):
            texts = rng.permutation(list("abcdefgh"))[: rng.integers(1, 7)].tolist()
            scores = sorted(rng.integers(-99, 0, len(texts)).tolist(), reverse=True)
            proposed[name] = NBestList(0, list(map(Hypothesis, texts, scores)))
        fewer = {name: replace(n, hypotheses=n.hypotheses[:size]) for name, n in proposed.items()}
        whole, expected = (merge(nbest, own, ["writer", "decoder"]) for own in (proposed, fewer))
        assert [
            (h.text, h.features, h.extra["proposed_by"]) for h in best_of_each(whole, size)
        ] == [(h.text, h.features, h.extra["proposed_by"]) for h in expected.hypotheses]
