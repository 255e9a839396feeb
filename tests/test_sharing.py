"""Threads and forks may share a `Translator` or a `Reranker`."""

import json

import pytest
import torch

from fairseq_ext import InputError, turns
from tests.support import ROOT, finish, fork
from tests.translation.models import save_route, save_word_translator


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("route")
    weights = save_route(folder / "weights.json", save_word_translator(folder / "model"))
    return json.loads(
        finish(fork("python", ROOT / "tests/sharing.py", weights)).stdout.splitlines()[-1]
    )


def test_threads_that_make_the_first_call_together_load_once_and_agree(found):
    assert found["loads"] == 1 and found["threads"] == found["alone"]


def test_a_fork_after_use_translates(found):
    assert found["fork"] == found["alone"][0] and len(found["fork"]) == 2


def test_a_fork_during_another_threads_call_fails_with_the_remedy(found):
    assert "`spawn`" in found["fork during a call"]


def test_a_fork_that_asks_for_its_parents_gpu_gets_the_remedy(monkeypatch):
    monkeypatch.setattr(turns._process, "is_forked_after_use", True)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    with pytest.raises(InputError, match="GPU.*`spawn`"), turns.taking_turn():
        torch.cuda.init()
