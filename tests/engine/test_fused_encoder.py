"""Fused layers against the stock layers of transformers."""

import copy

import pytest
import torch
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    DistilBertConfig,
    ElectraConfig,
    GPT2Config,
)

from fairseq_ext import InputError, fuse_encoder, unfuse_encoder
from fairseq_ext.engine.attention import dropout_mask
from fairseq_ext.engine.fusing import FusedEncoder
from tests.support import DEVICES, FAMILIES, tiny_model


def batch(lengths, side="right"):
    torch.manual_seed(1)
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = mask.flip(1) if side == "left" else mask
    tokens = torch.randint(5, 30, mask.shape).masked_fill(~mask, 1)
    return {"input_ids": tokens, "attention_mask": mask.long()}


def assert_same_as_stock(stock, inputs, real=None):
    """Outputs at real tokens, and the gradient of every parameter."""
    results = []
    for model in (stock, fuse_encoder(copy.deepcopy(stock))):
        output = model(**inputs)[0]
        if output.ndim == 3:
            output = output[inputs["attention_mask"].bool() if real is None else real]
        torch.manual_seed(2)
        ((output * torch.randn_like(output)).sum() / len(output)).backward()
        gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
        results.append((output, gradients))
    assert isinstance(model.base_model.encoder, FusedEncoder)
    torch.testing.assert_close(results[1], results[0], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("lengths", "side"),
    [([9], "right"), ([1], "right"), ([7, 7], "right"), ([9, 1, 5], "right"), ([9, 1, 5], "left")],
)
def test_outputs_and_gradients_equal_stock(family, lengths, side, device):
    inputs = {name: tensor.to(device) for name, tensor in batch(lengths, side).items()}
    assert_same_as_stock(tiny_model(family).to(device), inputs)


def test_a_batch_may_hold_more_than_4096_tokens():
    assert_same_as_stock(tiny_model("bert"), batch([120, 90] * 22))


@pytest.mark.parametrize("head", [AutoModelForSequenceClassification, AutoModelForMaskedLM])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("side", ["left", "right"])
def test_models_under_a_head_equal_stock(head, family, side):
    assert_same_as_stock(tiny_model(family, head), batch([8, 3, 5], side))


def test_batch_of_one_keeps_its_axis():
    output = fuse_encoder(tiny_model("bert"))(**batch([6]))
    assert output.last_hidden_state.shape == (1, 6, 32) and output.pooler_output.shape == (1, 32)


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu", "silu"])
@pytest.mark.parametrize("epsilon", [1e-12, 0.1])
def test_activation_and_epsilon_come_from_the_config(activation, epsilon):
    model = tiny_model("bert", hidden_act=activation, layer_norm_eps=epsilon)
    assert_same_as_stock(model, batch([8, 3]))


@pytest.mark.parametrize("value", [-1e4, -1e9, torch.finfo(torch.float32).min, -torch.inf, -2.0])
def test_an_additive_mask_may_hide_with_any_value(value):
    inputs, model = batch([8, 3]), tiny_model("bert")
    real = inputs["attention_mask"].bool()
    additive = torch.zeros(2, 1, 8, 8).masked_fill(~real[:, None, None], value)
    assert_same_as_stock(model, inputs | {"attention_mask": additive}, real)


def test_a_mask_that_is_not_padding_is_obeyed():
    inputs = batch([8, 8])
    causal = torch.ones(2, 1, 8, 8, dtype=torch.bool).tril()
    real = inputs["attention_mask"].bool()
    assert_same_as_stock(tiny_model("bert"), inputs | {"attention_mask": causal}, real)


def test_eager_attention_and_gradient_checkpointing_equal_stock():
    model = tiny_model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0).train()
    model.set_attn_implementation("eager")
    getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
    assert_same_as_stock(model, batch([8, 3]))


def test_padding_is_not_computed():
    model, rows = fuse_encoder(tiny_model("bert")), []
    dense = model.encoder.layer[0].intermediate.dense
    dense.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0])))
    model(**batch([9, 1, 5]))
    assert rows == [15]


def test_bf16_on_a_cpu_meets_few_shapes_and_stays_near_stock():
    stock, rows = tiny_model("bert"), set()
    fused = fuse_encoder(copy.deepcopy(stock)).bfloat16()
    dense = fused.encoder.layer[0].intermediate.dense
    dense.register_forward_hook(lambda _, inputs, __: rows.add(len(inputs[0])))
    for length in (30, 37, 51):
        inputs = batch([120, 120, length])
        real = inputs["attention_mask"].bool()
        expected, found = (model(**inputs)[0][real].float() for model in (stock, fused))
        assert (found - expected).norm() < 0.03 * expected.norm()
    assert rows == {320}


@pytest.mark.parametrize(("hidden", "attention"), [(0.2, 0.0), (0.0, 0.3)])
def test_dropout_is_as_strong_as_stock_and_nowhere_else(hidden, attention):
    """An added dropout on the activation, or a lost one, would change the spread."""
    stock = tiny_model("bert", hidden_dropout_prob=hidden, attention_probs_dropout_prob=attention)
    stock.train().embeddings.eval()
    tokens = batch([6])["input_ids"].expand(3000, -1)
    with torch.no_grad():
        expected, found = (m(tokens)[0] for m in (stock, fuse_encoder(copy.deepcopy(stock))))
    assert found.var(0).mean().item() == pytest.approx(expected.var(0).mean().item(), rel=0.03)
    torch.testing.assert_close(found.mean(0), expected.mean(0), atol=0.08, rtol=0)


@pytest.mark.parametrize("rate", [0.1, 0.5, 1.0])
def test_the_dropout_mask_drops_its_share(rate):
    torch.manual_seed(0)
    mask = dropout_mask(torch.empty(333, 601), rate)
    assert (mask == 0).float().mean().item() == pytest.approx(rate, abs=0.005)
    assert mask.mean().item() == pytest.approx(float(rate < 1), abs=0.01)


def test_weights_keep_their_keys_and_the_inverse_restores_stock(tmp_path):
    model, inputs = tiny_model("roberta"), batch([8, 3])
    before, stack, expected = (
        dict(model.named_parameters()),
        type(model.encoder),
        model(**inputs)[0],
    )
    fuse_encoder(fuse_encoder(model))
    assert list(model.state_dict()) == list(before)
    assert all(parameter is before[name] for name, parameter in model.named_parameters())
    model.save_pretrained(tmp_path)
    assert torch.equal(AutoModel.from_pretrained(tmp_path)(**inputs)[0], expected)
    assert type(unfuse_encoder(model).encoder) is stack
    assert torch.equal(model(**inputs)[0], expected)


def test_each_layers_states_can_still_be_asked_for():
    stock, inputs = tiny_model("bert"), batch([8, 3]) | {"output_hidden_states": True}
    found = fuse_encoder(copy.deepcopy(stock))(**inputs).hidden_states
    torch.testing.assert_close(found, stock(**inputs).hidden_states)


def test_an_adapter_around_a_projection_is_used():
    model = tiny_model("bert")
    attention = model.encoder.layer[0].attention.self
    attention.value = torch.nn.Sequential(attention.value, torch.nn.Tanh())
    assert_same_as_stock(model, batch([8, 3]))


@pytest.mark.parametrize(
    "config",
    [
        DistilBertConfig(vocab_size=9, dim=8, n_layers=1, n_heads=1),
        GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1),
        ElectraConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1),
    ],
    ids=lambda config: config.model_type,
)
def test_other_models_are_refused_by_name(config):
    model = AutoModel.from_config(config)
    with pytest.raises(InputError, match=type(model).__name__):
        fuse_encoder(model)


def test_a_decoder_is_refused():
    with pytest.raises(InputError, match="BertModel is set up as a decoder"):
        fuse_encoder(tiny_model("bert", is_decoder=True))
