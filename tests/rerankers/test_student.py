"""A small reranker from a large one."""

import shutil

import numpy as np
import pytest
import torch

from fairseq_ext import InputError, ScoringOptions
from fairseq_ext.training.checkpoint import read_checkpoint
from tests.lm.models import build
from tests.support import (
    load_reranker,
    logged,
    random_lists,
    save_tiny_encoder,
    save_tiny_teacher,
    train,
    visibility,
    write_split,
)

DISTIL = "--task nbest_reranking --arch hf_reranker --criterion attention_distillation --dropout 0"


def projections(network, inputs, sequence):
    """Each layer's queries, keys and values for one sequence, from the stock layers."""
    packing = inputs.packing
    span = slice(packing.starts[sequence], packing.starts[sequence] + packing.lengths[sequence])
    visible = visibility(packing, sequence)
    states = network.encoder(
        inputs.tokens[None, span],
        attention_mask=visible[None, None],
        token_type_ids=inputs.segments[None, span],
        position_ids=inputs.positions[None, span],
        output_hidden_states=True,
    ).hidden_states
    attentions = [layer.attention.self for layer in network.encoder.encoder.layer]
    pairs = zip(attentions, states, strict=False)
    return visible, [[part(x[0]) for part in (a.query, a.key, a.value)] for a, x in pairs]


def relation(left, right, visible):
    return (left @ right.T / left.shape[1] ** 0.5).masked_fill(~visible, -torch.inf).softmax(-1)


@pytest.mark.parametrize("encoding", ["tree", "pair"])
@pytest.mark.parametrize(("width", "heads"), [(32, 4), (16, 2)])
def test_the_loss_equals_a_plain_loop(tmp_path, data_folder, encoding, width, heads):
    teacher = save_tiny_teacher(tmp_path / "teacher", encoding=encoding)
    sizes = {"hidden_size": width, "num_attention_heads": heads}
    save_tiny_encoder(tmp_path / "student", **sizes)
    flags = f"--teacher {tmp_path}/teacher --hf-model {tmp_path}/student --encoding {encoding} "
    flags += "--mse-factor 2 --xent-factor 3 --score-factor 5 --forward-batch-size 4"
    run = build(data_folder, f"{DISTIL} {flags}")
    loss, size, _ = run.criterion(run.model.train(), run.batch(3))
    samples = [run.valid.collater([run.valid[index]]) for index in range(3)]
    expected = [loss_by_loop(run.model.network, teacher, each, heads) for each in samples]
    assert (loss / size).item() == pytest.approx(np.mean(expected), rel=1e-5)


def loss_by_loop(student, teacher, sample, heads):
    """Of one list."""
    batch, terms = sample["net_input"]["batch"], []
    for inputs in batch.passes:
        for sequence in range(len(inputs.packing.lengths)):
            visible, ours = projections(student, inputs, sequence)
            theirs = projections(teacher, inputs, sequence)[1]
            for layer, head in np.ndindex(2, heads):
                sides = (ours[layer], theirs[2 * layer + 1])
                (q, k, v), (tq, tk, tv) = ([x.chunk(heads, 1)[head] for x in s] for s in sides)
                found, wanted = relation(q, k, visible), relation(tq, tk, visible)
                if heads == 4:  # As in the teacher.
                    mse = (found @ v - wanted @ tv).square().mean(1)
                else:
                    mse = (relation(v, v, visible) - relation(tv, tv, visible)).square().sum(1)
                terms.append(2 * mse - 3 * torch.xlogy(wanted, found).sum(1))
    found, wanted = (side(batch).log_softmax(0) for side in (student, teacher))
    return (torch.cat(terms).mean() + 5 * (wanted.exp() * (wanted - found)).sum()).item()


def test_a_student_learns_without_references_and_outlives_its_teacher(tmp_path):
    teacher, data = save_tiny_teacher(tmp_path / "teacher"), tmp_path / "data"
    write_split(data, "train", random_lists(96, seed=1))
    write_split(data, "valid", lists := random_lists(20, seed=2))
    for split in ("train", "valid"):
        (data / f"{split}.ref").unlink()
    flags = (
        f"{DISTIL} --teacher {tmp_path}/teacher --hf-model {tmp_path}/teacher --keep-layers 0,2 "
    )
    flags += f"--optimizer adam --lr 0.002 --batch-size 16 --max-epoch 5 --save-dir {tmp_path}"
    first, *_, last = logged(train(data, *flags.split()), "valid")
    assert all(last[key] < first[key] for key in ("score_loss", "xent_layer_0", "xent_layer_1"))
    assert "bleu" not in last

    shutil.rmtree(tmp_path / "teacher")
    path = tmp_path / "checkpoint_last.pt"
    state = read_checkpoint(path)
    assert not state["criterion"] and not any(".layer.2." in name for name in state["model"])
    scores = load_reranker(path, ScoringOptions("cpu", "fp32")).score(lists)
    expected = teacher(teacher.layout.collate(teacher.layout.tokenize(lists))).detach()
    rows = zip(map(torch.tensor, scores), expected.split([len(s) for s in scores]), strict=True)
    divergences = [(t.softmax(0) * (t.log_softmax(0) - s.log_softmax(0))).sum() for s, t in rows]
    assert np.mean(divergences) == pytest.approx(last["score_loss"], abs=1e-4)


@pytest.mark.parametrize(("trained", "wanted"), [(0, 0), (1, 1), (1, 0), (1, 2)])
def test_an_export_starts_a_model_with_its_head(tmp_path, data_folder, caplog, trained, wanted):
    stored = save_tiny_teacher(tmp_path, joint_layers=trained).state_dict()
    flags = f"{DISTIL} --teacher {tmp_path} --hf-model {tmp_path} --joint-layers {wanted}"
    found = build(data_folder, flags).model.network.state_dict()
    kept = {name: tensor for name, tensor in stored.items() if wanted or "joint." not in name}
    torch.testing.assert_close({name: found[name] for name in kept}, kept, rtol=0, atol=0)
    assert "head.out_proj.weight" in kept
    assert ("joint layers" in caplog.text) == (trained != wanted)


def test_a_copy_of_the_teacher_has_no_error_and_is_validated_by_bleu(tmp_path, data_folder):
    save_tiny_teacher(tmp_path, "roberta")
    run = build(data_folder, f"{DISTIL} --teacher {tmp_path} --hf-model {tmp_path} --mse-factor 1")
    log = run.criterion(run.model.eval(), run.batch())[2]
    assert log["mse_loss"] < 1e-9 and abs(log["score_loss"]) < 1e-5 and log["_count_0"] > 0


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("bert", "--teacher=", "Give --teacher"),
        ("bert", "--xent-factor 0 --score-factor 0", "no term left"),
        ("bert", "--encoding pair", "Give --encoding tree"),
        ("bert", "--keep-layers 0,2", "from 0 to 1"),
        ("bert", "--no-fused-encoder", "Leave out --no-fused-encoder"),
        ("bert", "--arch ngram_reranker", "--arch hf_reranker with a --teacher"),
        ("roberta", "", "different tokens"),
    ],
)
def test_mistakes_name_their_remedy(tmp_path, data_folder, encoder_folder, family, flags, message):
    save_tiny_teacher(tmp_path, family)
    model = DISTIL.split(" --arch")[0] + " --criterion attention_distillation"
    if "--arch" not in flags:
        model = f"{DISTIL} --hf-model {encoder_folder}"
    with pytest.raises(InputError, match=message):
        build(data_folder, f"{model} --teacher {tmp_path} {flags}")
