"""What earlier releases wrote is brought up to date when it is loaded, and scores as it did."""

import json
from pathlib import Path

import numpy as np
import pytest

from fairseq_ext import InputError, Reranker, Weights, read_lists
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.training.checkpoint import check_description


def old_weights(path, weights, features=(), **tuning):
    record = {"version": 1, "weights": weights, "features": features, "tuning": tuning}
    Path(path).write_text(json.dumps(record))
    return Weights.load(path)


def test_systems_that_were_known_by_position_still_are(cli):
    for name in ("gamma", "alpha"):
        Path(f"{name}.txt").write_text(f"{name} one\n{name} two\n")
    weights = old_weights("old.json", {"decoder_rank": 1.0, "system1": 0.0, "system2": 9.0})
    result = cli("rerank --systems gamma.txt alpha.txt --weights old.json")
    assert result.stdout == "alpha one\nalpha two\n" and "by position" in result.stderr
    weights.save("new.json")
    assert cli("rerank --systems gamma.txt alpha.txt --weights new.json").stdout == result.stdout


def test_a_users_own_column_of_that_name_is_left_alone(tmp_path):
    columns = {"decoder_rank": 1.0, "system1": 2.0}
    assert old_weights(tmp_path / "w", columns, baseline=None).columns == columns


def test_scored_lists_lose_positions_and_gain_the_later_guards(tmp_path):
    def hypothesis(text, number, copy):
        guards = {f"g_{part}": 0 for part in ("empty", "repetition", "numbers", "length_ratio")}
        features = {f"system{number}": 1, "g_copy": copy, **guards}
        return {"text": text, "system": text, "features": features}

    record = {"version": 1, "hypotheses": [hypothesis("a", 1, -1), hypothesis("b", 2, 0)]}
    (tmp_path / "lists").write_text(json.dumps(record))
    (nbest,) = read_lists(tmp_path / "lists")
    assert [len(h.features) for h in nbest.hypotheses] == [13, 13]
    weights = old_weights(tmp_path / "w", {"g_copy": 1.0}, [{"name": "g", "kind": "guards"}])
    weights.columns |= {"system:a": 0.0, "system:b": 0.0}
    (ranking,) = Reranker(weights, reuse_scores=True).rank([nbest])
    np.testing.assert_array_equal(ranking.scores, [-1, 0])


@pytest.mark.parametrize(
    ("kind", "stored", "text"),
    [
        ("forward", r"{a} \n {text}!", r"{a} \n S!"),
        ("channel", "{{ {source}", "{{ S"),
        ("lm", r"{text}: {source}\n", "{text}: S\n"),
        ("similarity", "{source} ", "{source} S"),
    ],
)
def test_a_prompt_in_old_weights_gives_the_text_that_it_gave(tmp_path, kind, stored, text):
    feature = {"name": "x", "kind": kind, "value": "group/model", "options": {"prompt": stored}}
    (spec,) = old_weights(tmp_path / "w", {"x": 1.0}, [feature]).features
    assert spec.model.prompt.with_source().fill("S") == text


@pytest.mark.parametrize("version", [1, 2])
def test_a_prompt_in_an_old_checkpoint_is_migrated_once(version):
    settings = {"prompt": "{lang} \\n {text}\n", "chat_template": False}
    description = {"format_version": version, "kind": "translation_reranker", "settings": settings}
    for _ in range(2):
        stored = check_description(description, "old.pt")["settings"]["prompt"]
        assert Prompt.parse(stored).fill("S") == "{lang} \\n S\n"


def old_routes(path, routes):
    facts = {"needs_lists": True, "writers": [], "beam": 0, "score": 1, "p_value": 1, "seconds": 0}
    routes = {name: facts | route for name, route in routes.items()}
    path.write_text(json.dumps({"version": 2, "weights": {}, "routes": routes}))
    return Weights.load(path).routes


def test_an_old_route_reranks_if_it_was_tuned(tmp_path):
    alone = {"needs_lists": False, "writers": [{"name": "t5", "kind": "forward", "value": "a/b"}]}
    stored = {
        "decoder": {"weights": {"system:a": 1, "system:b": 0}},
        "lists": {"weights": {"length": 1}},
        "t5": {"weights": {}, "beam": 8, **alone},
        "own": {"weights": {"length": 1}, "beam": 8, **alone},
    }
    routes = old_routes(tmp_path / "w", stored)
    assert [name for name, route in routes.items() if route.reranks] == ["lists", "own"]
    assert [name for name, route in routes.items() if route.needs_lists] == ["decoder", "lists"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"writers": 3}, "damaged"),
        ({"writers": [{}]}, "damaged"),
        ({"needs_lists": False}, "nothing that proposes"),
        ({"writers": [{"name": "g", "kind": "guards"}]}, "needs a model"),
    ],
)
def test_a_damaged_old_route_is_refused(tmp_path, damage, message):
    with pytest.raises(InputError, match=message):
        old_routes(tmp_path / "w", {"own": {"weights": {}, **damage}})
