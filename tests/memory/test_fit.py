"""`fit` keeps a memory, trains a reranker that reads it, and never lets a pair find itself."""

import json
import random
import shutil
from pathlib import Path

import pytest
import sacrebleu

from fairseq_ext import (
    FeatureSpec,
    Hypothesis,
    InputError,
    NBestList,
    Reranker,
    Translator,
    Weights,
    fit,
    read_lists,
    tune,
)
from fairseq_ext.lists.matches import attached_examples, attached_matches
from fairseq_ext.lists.nbest import APPROVED
from tests.docs.shell import fast_bash
from tests.support import WORDS, write_split
from tests.translation.models import save_word_translator


def rewordings(count, seed):
    """Each source has one of 60 stems. Only the past shows which wording of a stem is right."""
    rng, lists = random.Random(seed), []

    def word():
        return "".join(rng.choices("bcdfgklm", k=7))

    for index in range(count):
        stem = random.Random(rng.randrange(60))
        source, *wordings = (" ".join(stem.choices(WORDS, k=6)) for _ in range(4))
        texts, name = rng.sample(wordings, 3), word()
        hypotheses = [Hypothesis(f"{text} {name}", -rank / 10) for rank, text in enumerate(texts)]
        lists.append(NBestList(index, hypotheses, f"{source} {name}", [f"{wordings[0]} {name}"]))
    return lists


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    for seed, (split, size) in enumerate({"train": 250, "valid": 40, "test": 40}.items()):
        write_split(folder / "data", split, rewordings(size, seed))
    with fast_bash() as bash:
        return folder, bash("fairseq-ext fit data out --trust-pairs", folder)


def test_the_trained_reranker_picks_what_the_memory_supports(fitted):
    folder, result = fitted
    assert "out/models/memory, as a translation memory" in result.stdout
    weights, lists = Weights.load(folder / "out"), rewordings(40, seed=9)
    alone = Weights({"reranker": 1.0}, memory=weights.memory)
    feature = f"reranker={folder}/out/models/by_memory"
    for reranker in (Reranker(alone, [feature]), Reranker(weights)):
        right = [a == b.references[0] for a, b in zip(reranker.rerank(lists), lists, strict=True)]
        assert sum(right) >= 38


def test_no_training_list_finds_its_own_pair(fitted):
    lists = list(read_lists(fitted[0] / "out/work/text/matched.jsonl"))
    assert len(lists) == 250 and sum(bool(attached_matches(nbest)) for nbest in lists) > 240
    for nbest in lists:
        found = [m for own in attached_examples(nbest).values() for m in own]
        assert nbest.source not in {each.source for each in found + attached_matches(nbest)}


def test_a_moved_folder_gives_approved_translations_and_a_lost_memory_is_named(fitted, tmp_path):
    moved = shutil.copytree(fitted[0] / "out", tmp_path / "moved", ignore=lambda *_: ["work"])
    past = rewordings(250, seed=0)[7]
    assert Reranker(moved).choose(["w1"], past.source).text == past.references[0]
    shutil.rmtree(moved / "models/memory")
    with pytest.raises(InputError, match="translation memory is missing"):
        Reranker(moved)


@pytest.mark.parametrize("is_pool", [False, True])
def test_tuning_counts_the_approved_translation_that_a_list_lacks(is_pool):
    lists = rewordings(30, seed=3)
    for nbest in lists:
        nbest.extra[APPROVED] = [f"{nbest.references[0]} w1"] if nbest.id % 2 else ["w2 w3"]
        for number, hypothesis in enumerate(nbest.hypotheses if is_pool else ()):
            hypothesis.system = f"system{number}"
    weights = tune(lists, metric="chrf")
    picks = Reranker(weights).rerank(lists)
    assert picks == [nbest.extra[APPROVED][0] for nbest in lists]
    shipped = sacrebleu.corpus_chrf(picks, [[nbest.references[0] for nbest in lists]]).score
    assert weights.tuning["cross_validated"] == pytest.approx(shipped)


@pytest.fixture
def past(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_word_translator(tmp_path / "model")
    pairs = {each.source: each.references[0] for each in rewordings(30, seed=1)}
    Path("past.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs.items()))
    return pairs


def fit_without_training(**flags):
    model = FeatureSpec("forward", "model", options={"prompt": ""})
    return fit("past.tsv", "out", features=[model], trust_pairs=True, **flags).weights


def test_drawn_pairs_ship_in_the_memory_but_do_not_help_their_own_validation(past):
    weights = fit_without_training()
    assert weights.routes.keys() == {"forward", "mended", "own"}
    assert next(iter(weights.routes)) != "forward"
    assert "memory_approved" not in Path("out/valid.own.jsonl").read_text()
    assert Translator("out").translate(list(past)) == list(past.values())
    assert not set(Translator("out", "forward").translate(list(past)[:3])) & set(past.values())

    source = next(iter(past))
    Path("new.tsv").write_text(f"{source}\tw1 corrected\n")
    assert Translator("out", memory="new.tsv").translate([source]) == ["w1 corrected"]
    with pytest.raises(InputError, match="the route forward uses no memory"):
        Translator("out", "forward", memory="new.tsv")


def test_no_memory_leaves_no_pair_with_the_weights_and_files_can_be_added_later(past):
    fit_without_training(routes=["mended"])
    assert Path("out/models/memory").is_dir()
    weights = fit_without_training(no_memory=True, routes=["forward"])
    assert weights.memory is None and "memory" not in json.loads(weights.to_json(Path("out")))
    assert not Path("out/models/memory").exists()
    sources = list(past)[:2]
    assert Translator("out", memory="past.tsv").translate(sources) == [past[s] for s in sources]
