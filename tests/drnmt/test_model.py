"""Where the model's first weights come from, and which of them learn."""

import argparse
import copy
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch

from fairseq_ext import InputError, ScoringOptions
from fairseq_ext.engine.encoder import encode_tokens
from fairseq_ext.engine.fusing import FusedEncoder
from fairseq_ext.models.drnmt.model import DrnmtModelConfig
from fairseq_ext.training.checkpoint import read_checkpoint
from fairseq_ext.training.reranking.network import TokenizedList
from tests.drnmt.workspace import VALID
from tests.support import (
    FAMILIES,
    WORDS,
    load_reranker,
    save_tiny_encoder,
    tiny_model,
    tiny_tokenizer,
)

ITEM = TokenizedList([5, 6, 7], [[8, 9], [10, 5, 6, 4]])


def token_states(model, hypothesis):
    network = model.eval().network
    (inputs,) = network.layout.collate([TokenizedList([], [hypothesis])]).passes
    return encode_tokens(network.encoder, inputs)


def scores(model):
    return model(model.network.layout.collate([ITEM], 1))


@pytest.mark.parametrize("style", ["released", "current"])
def test_a_model_pt_gives_the_states_of_fairseqs_roberta(build, workspace, tmp_path, style):
    from fairseq import checkpoint_utils

    (roberta,), cfg = checkpoint_utils.load_model_ensemble([str(workspace.pretrained)])
    path = workspace.pretrained
    if style == "current":
        path = tmp_path / "model.pt"
        torch.save({"args": None, "cfg": {"model": cfg.model}, "model": roberta.state_dict()}, path)
    _, model, _ = build(task={"include_src": False}, model={"pretrained_model": str(path)})
    model.network.encoder.embeddings.token_type_embeddings.weight.data.zero_()  # These are new.
    expected, _ = roberta.eval()(torch.tensor([[0, 7, 5, 9, 2]]), features_only=True)
    torch.testing.assert_close(token_states(model, [7, 5, 9]), expected[0])


def test_a_model_pt_may_hold_the_meters_of_old_fairseq(build, workspace, tmp_path, monkeypatch):
    meters = types.ModuleType("fairseq.meters")
    meters.AverageMeter = type("AverageMeter", (), {"__module__": meters.__name__})
    meter = meters.AverageMeter()
    meter.sum = 1.5
    state = read_checkpoint(workspace.pretrained) | {"extra_state": {"train_meters": [meter]}}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, meters.__name__, meters)
        torch.save(state, tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    _, model, _ = build(model={"pretrained_model": str(tmp_path / "model.pt")})
    expected = state["model"]["decoder.sentence_encoder.layers.1.fc1.weight"]
    assert torch.equal(model.state_dict()["model.model.layers.1.fc1.weight"], expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_hugging_face_model_gives_its_own_states(build, tmp_path, family):
    """The dictionary numbers the words in another order than the tokenizer."""
    (tmp_path / "input_src").mkdir()
    (tmp_path / "input_src" / "dict.txt").write_text("".join(f"{w} 1\n" for w in WORDS[::-1]))
    folder = save_tiny_encoder(tmp_path / "encoder", family)
    task, model, _ = build(
        task={"data": str(tmp_path), "include_src": False}, model={"pretrained_model": str(folder)}
    )
    ids = [task.vocabulary.symbols.index(word) for word in ("w3", "w20", "w7")]
    expected = tiny_model(family)(**tiny_tokenizer(family)("w3 w20 w7", return_tensors="pt"))
    torch.testing.assert_close(token_states(model, ids), expected.last_hidden_state[0])


def test_a_hugging_face_model_with_other_subwords_is_refused(build, encoder_folder):
    with pytest.raises(InputError, match="its tokenizer lacks"):
        build(model={"pretrained_model": str(encoder_folder)})


@pytest.mark.parametrize("name", ["xlmr.base/modle.pt", "./xlmr.bsae"])
def test_a_mistyped_pretrained_model_is_an_error(build, name):
    with pytest.raises(InputError, match=f"{name}: no such"):
        build(model={"pretrained_model": name})


def test_hydra_reports_it_without_a_traceback(build, capsys):
    from hydra._internal.utils import run_and_report

    with pytest.raises(SystemExit, match="1"):
        run_and_report(lambda: build(model={"pretrained_model": "modle.pt"}))
    errors = capsys.readouterr().err
    assert "modle.pt: no such file" in errors and "Traceback" not in errors


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embed_tokens.weight": torch.zeros(9, 32)}, "has 9 word embeddings"),
        ({"layer_norm.weight": torch.zeros(32)}, "a part that RoBERTa lacks: layer_norm"),
    ],
)
def test_a_model_pt_that_does_not_fit_is_refused(build, workspace, tmp_path, change, message):
    state = read_checkpoint(workspace.pretrained)
    state["model"] |= {f"decoder.sentence_encoder.{name}": new for name, new in change.items()}
    torch.save(state, tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        build(model={"pretrained_model": str(tmp_path / "model.pt")})


def test_upstreams_checkpoint_of_a_released_model_needs_no_model_pt(build, workspace, tmp_path):
    workspace.write_roberta(tmp_path / "model.pt", layers=1, width=768, heads=12, scale=0.05)
    flags = {"pretrained_model": str(tmp_path / "model.pt"), "encoder_layers": 1}
    task, model, _ = build(model=flags)

    stored = vars(DrnmtModelConfig(_name="discriminative_nmt_reranker", embed_dim=32, **flags))
    cfg = {"model": argparse.Namespace(**stored), "task": task.network_flags}
    torch.save({"cfg": cfg, "model": model.state_dict()}, tmp_path / "checkpoint.pt")

    def score():
        options = ScoringOptions(device="cpu", precision="fp32")
        return load_reranker(tmp_path / "checkpoint.pt", options, workspace.files).score(VALID[:2])

    expected = score()
    Path(flags["pretrained_model"]).unlink()
    np.testing.assert_array_equal(score(), expected)


def test_frozen_embeddings_leave_the_segments_learning(build):
    _, model, _ = build(model={"freeze_embeddings": True, "n_trans_layers_to_freeze": 1})
    scores(model).sum().backward()
    learning = {name for name, weight in model.named_parameters() if weight.grad is not None}
    parts = {".".join(name.removeprefix("model.model.").split(".")[:2]) for name in learning}
    assert parts == {"segment_embeddings.weight", "layers.1", "model.classifier"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_gradients_add_up_over_the_batches_of_an_update(build, dtype):
    _, model, _ = build()
    words = model.to(dtype).get_parameter("model.model.embed_tokens.weight")
    scores(model).sum().backward()
    once = words.grad.clone()
    scores(model).sum().backward()
    assert not words.grad.is_sparse
    assert (words.grad - 2 * once).norm() < 4 * torch.finfo(dtype).eps * once.norm()


@pytest.mark.parametrize(
    "rate", ["dropout", "attention_dropout", "activation_dropout", "classifier_dropout"]
)
def test_each_dropout_acts_in_training_only(build, rate):
    flags = {"pretrained_model": "", "ffn_embed_dim": 16, "dropout": 0.0, rate: 0.5}
    _, model, _ = build(model=flags)
    assert not torch.equal(scores(model.train()), scores(model))
    assert torch.equal(scores(model.eval()), scores(model))


@pytest.mark.parametrize("representation", ["meanpool", "maxpool"])
def test_pooling_works_without_a_source(build, representation):
    _, model, _ = build(task={"include_src": False}, model={"sentence_rep": representation})
    states = token_states(model, [7, 5])[1:]
    vector = states.mean(0) if representation == "meanpool" else states.amax(0)
    found = model(model.network.layout.collate([TokenizedList([], [[7, 5]])]))
    torch.testing.assert_close(found, model.network.head(vector[None]))


@pytest.mark.parametrize("bert_init", [True, False])
def test_new_weights_are_drawn_as_fairseq_draws_them(build, bert_init):
    from fairseq.modules import TransformerSentenceEncoder

    sizes = {"embed_dim": 256, "ffn_embed_dim": 256, "encoder_layers": 1}
    task, model, _ = build(model={"pretrained_model": "", "apply_bert_init": bert_init, **sizes})
    expected = TransformerSentenceEncoder(
        1, len(task.vocabulary.symbols), 1, 256, 256, apply_bert_init=bert_init
    )
    for name, weight in expected.state_dict().items():
        found = model.state_dict()[f"model.model.{name}"]
        assert found.square().mean().sqrt() == pytest.approx(
            weight.square().mean().sqrt(), rel=0.25
        )


def test_a_copy_of_the_model_computes_with_its_own_weights(build):
    """fairseq keeps a moving average in such a copy."""
    _, model, _ = build()
    average = copy.deepcopy(model)
    average.get_parameter("model.classifier.out_proj.bias").data += 1
    torch.testing.assert_close(scores(average), scores(model) + 1)


def test_fused_layers_can_be_turned_off(build):
    fused, stock = (build(model={"no_fused_encoder": off})[1].eval() for off in (False, True))
    stock.load_state_dict(fused.state_dict())
    assert isinstance(fused.network.encoder.encoder, FusedEncoder)
    assert not isinstance(stock.network.encoder.encoder, FusedEncoder)
    torch.testing.assert_close(scores(stock), scores(fused))
