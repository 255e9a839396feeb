"""Workers and smaller batches change no score, for any kind of model."""

import os

import numpy as np
import pytest
import torch

from fairseq_ext import (
    FeatureSpec,
    InputError,
    NBestList,
    ScoringOptions,
    generate_lists,
)
from fairseq_ext.engine.memory import size_for
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.search import Search
from tests.lm.models import save_tiny_lm
from tests.support import DEVICES, random_lists, save_tiny_encoder, save_tiny_teacher
from tests.translation.models import save_word_translator

LISTS = random_lists(40)
CHUNKS = [LISTS[:20], [NBestList(99, [])], LISTS[20:21], [NBestList(98, [], "w1"), *LISTS[21:]]]
MODELS = {
    "reranker": save_tiny_teacher,
    "forward": save_word_translator,
    "lm": save_tiny_lm,
    "similarity": save_tiny_encoder,
}


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=MODELS)
def scorer(request, device, tmp_path):
    MODELS[request.param](tmp_path / "model")
    spec = FeatureSpec(request.param, str(tmp_path / "model"))
    return load_feature(spec, ScoringOptions(device, "fp32"))


def flat(chunks):
    return np.concatenate([row for chunk in chunks for row in chunk])


def test_workers_prepare_the_batches_and_give_the_same_scores(scorer):
    expected, parent, prepare = flat(map(scorer.score, CHUNKS)), os.getpid(), scorer.prepare

    def prepare_elsewhere(*arguments):
        assert os.getpid() != parent
        return prepare(*arguments)

    scorer.workers, scorer.prepare = 2, prepare_elsewhere
    found = list(scorer.score_chunks(CHUNKS))
    assert [len(row) for c in found for row in c] == [len(n.hypotheses) for c in CHUNKS for n in c]
    np.testing.assert_allclose(flat(found), expected, atol=1e-5)


@pytest.mark.parametrize("workers", [1, 2])
def test_running_out_of_memory_halves_the_batch(scorer, workers):
    expected, run, first = flat(map(scorer.score, CHUNKS)), scorer.run, scorer.limit.size

    def run_in_little_memory(batch):
        if len(outputs := run(batch)) > 24:
            raise torch.OutOfMemoryError
        return outputs

    scorer.workers, scorer.run = workers, run_in_little_memory
    np.testing.assert_allclose(flat(scorer.score_chunks(CHUNKS)), expected, atol=1e-4)
    assert scorer.limit.size < first
    scorer.run = lambda batch: run_out()
    with pytest.raises(InputError, match="even with the smallest batch"):
        scorer.score(LISTS[:1])


def run_out():
    raise torch.OutOfMemoryError


def test_generating_halves_its_batch_too(tmp_path, monkeypatch):
    model, sources, run = save_word_translator(tmp_path), [n.source for n in LISTS[:7]], Search.run
    options = {"beam": 2, "max_length": 5, "prompt": "", "options": ScoringOptions("cpu")}
    expected = [nbest.texts for nbest in generate_lists(model, sources, **options)]

    def run_in_little_memory(search, model, ids, *rest, **settings):
        return run_out() if len(ids) > 2 else run(search, model, ids, *rest, **settings)

    monkeypatch.setattr(Search, "run", run_in_little_memory)
    assert [nbest.texts for nbest in generate_lists(model, sources, **options)] == expected


@pytest.mark.parametrize(("gib", "size"), [(79.2, 6400), (23.6, 1600), (7.8, 400)])
def test_a_batch_follows_the_gpus_memory(gib, size, card):
    card.capacity = gib * 2**30
    assert size_for(torch.device("cuda"), on_cpu=1, for_each_gib=100) == size
