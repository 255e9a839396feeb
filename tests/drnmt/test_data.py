"""Binarised lists on their way to the loss."""

import math
import multiprocessing
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
import torch

from fairseq_ext import Hypothesis, InputError, NBestList
from tests.drnmt.workspace import BEAM, SECOND_TRAIN, TRAIN, VALID


@pytest.fixture
def data(workspace, tmp_path):
    return shutil.copytree(workspace.data, tmp_path / "split1")


def load(task, split="valid", **options):
    task.load_dataset(split, **options)
    return task.dataset(split)


def batch(dataset, indices):
    return dataset.collater([dataset[index] for index in indices])


def test_joint_layers_keep_the_lists_of_a_batch_apart(build):
    task, model, _ = build(model={"joint_classification": "sent"})
    dataset = load(task)
    together = model.eval()(**batch(dataset, [0, 1, 2])["net_input"])
    alone = torch.cat([model(**batch(dataset, [index])["net_input"]) for index in range(3)])
    torch.testing.assert_close(together, alone)


def test_a_target_that_underflows_leaves_the_loss_finite(build, data):
    (data / "bleu" / "valid.bleu").write_text("100 0\n10 0\n10 0\n" * len(VALID))
    task, model, criterion = build(task={"data": str(data)}, criterion={"temperature": 0.5})
    sample = batch(load(task), [0])
    loss, lists, _ = criterion(model.eval(), sample)
    assert lists == 1
    torch.testing.assert_close(loss, -model(**sample["net_input"]).log_softmax(0)[0])


@pytest.mark.parametrize("training", [True, False])
def test_logging_outputs_are_scalars_that_ranks_can_add(build, training):
    task, model, criterion = build(task={"eval_target_metric": True})
    dataset = load(task)
    first, second, both = (
        criterion(model.train(training), batch(dataset, indices))[2]
        for indices in ([0], [1, 2], [0, 1, 2])
    )
    assert criterion.logging_outputs_can_be_summed()
    assert first.keys() == second.keys() == both.keys() and both["nsentences"] == 3 * BEAM
    for key, total in both.items():
        assert float(first[key]) + float(second[key]) == pytest.approx(float(total), abs=1e-5)


def test_a_short_hypothesis_is_labelled_by_the_ngrams_that_it_has(build, workspace, data):
    texts = ["w1 w2 w3", "w1 w2", ""]
    nbest = NBestList(0, [Hypothesis(text) for text in texts], "w3 w2 w1", ["w1 w2 w3"])
    workspace.write_split(data, "short", [nbest])
    assert not np.loadtxt(data / "bleu" / "short.bleu")[:, 0].any()
    task, model, criterion = build(task={"data": str(data)})
    sample = batch(load(task, "short"), [0])
    expected = [sacrebleu.sentence_bleu(text, nbest.references).score for text in texts]
    assert sample["quality"].tolist() == pytest.approx(expected) and expected[1] > 0
    assert math.isfinite(criterion(model, sample)[0].item())


def test_a_pair_that_is_too_long_is_cut_and_shifts_no_list(build, workspace, data, caplog):
    long = Hypothesis(" ".join(["w1"] * 600))
    lists = [replace(VALID[0], hypotheses=[long, *VALID[0].hypotheses[1:]]), *VALID[1:]]
    workspace.write_split(data, "long", lists)
    task, model, criterion = build(task={"data": str(data)})
    with_long, plain = load(task, "long"), load(task, "valid")
    assert "long: 1 list is too long" in caplog.text
    batches = task.get_batch_iterator(with_long, max_sentences=BEAM, max_positions=512)
    samples = list(batches.next_epoch_itr(shuffle=False))
    assert [sample["sizes"] for sample in samples] == [[BEAM]] * len(VALID)
    assert math.isfinite(criterion(model, samples[0])[0].item())
    assert with_long[0].tokens.hypotheses[1:] == plain[0].tokens.hypotheses[1:]
    assert all(with_long[i].tokens == plain[i].tokens for i in range(1, len(VALID)))


@pytest.mark.parametrize("pretrained", [True, False])
def test_only_what_upstream_cannot_read_is_cut(build, pretrained):
    flags = {} if pretrained else {"pretrained_model": "", "ffn_embed_dim": 8}
    _, model, _ = build(task={"include_src": True}, model=flags)
    layout = model.network.layout
    assert layout.fit([4] * 500, [[5] * 9]).truncated == 0
    for source, hypothesis in ((0, 600), (600, 0), (600, 600), (500, 10)):
        item = layout.fit([4] * source, [[5] * hypothesis])
        assert item.truncated and len(item.source) + len(item.hypotheses[0]) + 3 <= 512
        assert model(layout.collate([item])).isfinite().all()


@pytest.mark.parametrize(
    "limits",
    [
        {"max_sentences": 6, "required_batch_size_multiple": 3},
        {"max_sentences": 14, "required_batch_size_multiple": 6},
        {"max_tokens": 500, "required_batch_size_multiple": 3},
    ],
)
def test_batches_are_those_that_fairseq_makes_of_single_hypotheses(build, limits):
    from fairseq.data import data_utils

    task, _, _ = build()
    dataset = load(task)
    (part,) = dataset.parts
    sizes = 1 + part.sources.sizes.astype(np.int64) + part.hypotheses.sizes
    expected = data_utils.batch_by_size(np.arange(len(sizes)), None, sizes, **limits)
    found = dataset.batch_by_size(dataset.ordered_indices(), **limits)
    assert [b.tolist() for b in found[: len(expected)]] == [
        (rows[::BEAM] // BEAM).tolist() for rows in expected
    ]
    assert np.concatenate(found).tolist() == list(range(len(VALID)))


def test_the_default_multiple_splits_no_list_and_a_small_batch_is_refused(build):
    dataset = load(build()[0])
    found = dataset.batch_by_size(dataset.ordered_indices(), None, BEAM, 8)
    assert [len(indices) for indices in found] == [1] * len(VALID)
    with pytest.raises(InputError, match="--batch-size of at least 3"):
        dataset.batch_by_size(dataset.ordered_indices(), None, 2)


@pytest.mark.parametrize("ending", ["", "/"])
def test_training_takes_the_splits_in_turn_and_validation_the_first(build, workspace, ending):
    task, _, _ = build(task={"data": f"{workspace.data}{ending}", "num_data_splits": 2})
    sizes = [len(load(task, "train", epoch=epoch)) for epoch in (1, 2, 3)]
    assert task.has_sharded_data("train") and sizes == [len(TRAIN), len(SECOND_TRAIN), len(TRAIN)]
    assert len(load(task, "valid", epoch=2)) == len(VALID)


def test_numbered_training_sets_are_joined(build, workspace, data):
    workspace.write_split(data, "train1", VALID)
    task, _, _ = build(task={"data": str(data)})
    joined, valid = load(task, "train", epoch=1), load(task)
    assert len(joined) == len(TRAIN) + len(VALID)
    assert joined[len(TRAIN) + 1].tokens == valid[1].tokens
    assert joined[len(TRAIN) + 1].scores.tolist() == valid[1].scores.tolist()


ROW = "10 4 4 1 1 1 1 4 3 2 1\n"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("bleu/valid.bleu", None, "valid.bleu: no such file"),
        ("bleu/valid.bleu", "", "has 0 rows for 33 hypotheses"),
        ("bleu/valid.bleu", ROW * 32, "has 32 rows for 33 hypotheses"),
        ("bleu/valid.bleu", ROW + "10 4\n", "valid.bleu:2: expected 11 numbers"),
        ("bleu/valid.bleu", ROW + ROW.replace("10", "nan"), "valid.bleu:2: the score is nan"),
        ("bleu/valid.bleu", ROW.replace("10", "ten"), "valid.bleu:1: expected a number"),
        ("input_src/valid.bin", None, r"input_src/valid.\{bin,idx\}: no such file"),
        ("input_tgt/valid.bin", "cut", "this is damaged"),
        ("input_tgt/valid.idx", "not an index", "this is damaged"),
        ("input_tgt/dict.txt", "other 1\n", "input_tgt/dict.txt: differs from"),
        ("input_src/dict.txt", None, "input_src/dict.txt: cannot be read"),
    ],
)
def test_a_bad_file_is_named(build, data, file, content, message):
    (data / file).unlink()
    if content is not None:
        (data / file).write_text(content)
    with pytest.raises(InputError, match=message):
        load(build(task={"data": str(data), "eval_target_metric": True})[0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"task": {"mt_beam": 5}}, "33 hypotheses do not make lists of 5"),
        ({"task": {"mt_beam": 11}}, "rows 1 to 11 would be one list, but their sources differ"),
        ({"task": {"num_data_splits": 3}}, "split3: no such folder"),
        ({"checkpoint": {"best_checkpoint_metric": "bleu"}}, "Add --eval-target-metric"),
    ],
)
def test_flags_that_do_not_fit_the_data_are_refused(build, flags, message):
    with pytest.raises(InputError, match=message):
        load(build(**flags)[0])


def test_the_workers_of_an_epoch_end_with_it(build):
    task, _, _ = build()
    before = set(multiprocessing.active_children())
    iterator = task.get_batch_iterator(
        load(task, "train"), max_sentences=18, num_workers=1, data_buffer_size=10
    )
    assert sum(len(sample["sizes"]) for sample in iterator.next_epoch_itr()) == len(TRAIN)
    # Not `join`: the loader's own thread waits for the worker too, and only one of two is told.
    deadline = time.monotonic() + 60
    while set(multiprocessing.active_children()) - before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert set(multiprocessing.active_children()) <= before
