"""The pretended GPU fails where a real one would, also on faults that are put into our code."""

import io
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fairseq_ext import FeatureSpec, InputError, ScoringOptions, generate_lists
from fairseq_ext.engine import device_scorer, memory
from fairseq_ext.engine.search import sampling
from fairseq_ext.features.spec import load_feature
from tests.lm.models import save_tiny_lm
from tests.support import random_lists
from tests.translation.models import save_word_translator

ON_THE_CARD = ScoringOptions("cuda", "fp32")
LISTS = random_lists(40)
MIXED = "on the same device"
REFUSED = {
    "a sum": (lambda own, host: own + host, MIXED),
    "a list": (lambda own, host: torch.cat([own, host]), MIXED),
    "a keyword": (lambda own, host: torch.add(own, 1, out=host), MIXED),
    "a host's number in place": (lambda own, host: host[0].add_(own[0]), MIXED),
    "indices into the host": (lambda own, host: host[own], MIXED),
    "values by indices": (lambda own, host: own.index_put((own,), host), MIXED),
    "a function of NumPy": (lambda own, _: np.cumsum(own), "to numpy"),
    "a product of integers": (lambda own, _: own @ own, "CUDA has no matmul"),
    "a second card": (lambda own, _: own.to("cuda:1"), "invalid device ordinal"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cuda_refuses_is_refused(card, case):
    operation, message = REFUSED[case]
    with pytest.raises((RuntimeError, TypeError), match=message):
        operation(torch.arange(3, device="cuda"), torch.arange(3))
    assert card.refusals or case == "a second card"


def test_a_tensor_stays_on_the_card_in_a_thread_a_gradient_and_a_file(card):
    weight, file = torch.ones(3, device="cuda", requires_grad=True), io.BytesIO()
    (weight[torch.arange(2)] * torch.tensor(2.0)).sum().backward()
    torch.save(weight.grad, file)
    file.seek(0)
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(lambda: (weight + 1).is_cuda).result()
    assert (loaded := torch.load(file)).is_cuda and loaded.cpu().numpy().tolist() == [2, 2, 0]


def test_bytes_are_counted_until_their_last_view_is_gone(card):
    card.capacity = 600
    view = torch.zeros(100, device="cuda")[:1]
    with pytest.raises(torch.OutOfMemoryError):
        torch.zeros(100, device="cuda")
    del view
    assert (card.used, card.peak) == (0, 400)


def test_a_forked_child_cannot_compute_on_the_card(card):
    own = torch.ones(1, device="cuda")

    def child():
        with pytest.raises(RuntimeError, match="forked subprocess"):
            own.add_(1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.fixture
def scorer(card, tmp_path):
    return load_feature(FeatureSpec("lm", str(save_tiny_lm(tmp_path))), ON_THE_CARD)


def test_a_worker_that_asks_for_the_cards_memory_is_caught(scorer, monkeypatch):
    monkeypatch.setattr(memory, "device_gib", memory.device_gib.__wrapped__)
    scorer.workers = 2
    with pytest.raises(RuntimeError, match="forked subprocess"):
        list(scorer.score_chunks([LISTS[:1], LISTS[1:2]]))


def test_scores_that_are_not_fetched_are_caught(scorer, monkeypatch):
    monkeypatch.setattr(device_scorer, "fetch_later", lambda tensor: tensor.numpy)
    with pytest.raises(TypeError, match="to numpy"):
        scorer.score(LISTS[:1])


def test_draws_that_stay_on_the_host_are_caught(card, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "on_device", lambda values, _: torch.as_tensor(values))
    model = save_word_translator(tmp_path)
    with pytest.raises(RuntimeError, match=MIXED):
        list(generate_lists(model, ["w1"], prompt="", sampling=True, options=ON_THE_CARD))


def test_a_batch_that_is_too_large_for_the_card_is_caught_unless_it_shrinks(card, scorer):
    held = card.used
    card.reset_peak()
    expected, size = np.concatenate(scorer.score(LISTS)), scorer.limit.size
    card.capacity = (held + card.peak) // 2
    scorer.limit = memory.BatchLimit(size, smallest=size)
    with pytest.raises(InputError, match="ran out of memory"):
        scorer.score(LISTS)
    scorer.limit = memory.BatchLimit(size)
    np.testing.assert_allclose(np.concatenate(scorer.score(LISTS)), expected, atol=1e-4)
