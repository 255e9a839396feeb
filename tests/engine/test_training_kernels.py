"""The kernels that training calls, against torch and against transformers' own gradients."""

import pytest
import torch
import torch.nn.functional as F
from transformers import T5Config, T5ForConditionalGeneration

from fairseq_ext.engine.attention import Attention, Heads
from fairseq_ext.engine.kernels import library
from fairseq_ext.engine.kernels.matrices import SparseMatrix, multiplies_in_int8, product_in_int8
from fairseq_ext.engine.linear import int8_products, linear
from fairseq_ext.engine.packing import Packing
from fairseq_ext.engine.trees.log_probabilities import text_trees
from fairseq_ext.engine.trees.packed import PackedTrees
from fairseq_ext.models.translation.huggingface import EncoderDecoder
from tests.engine.test_kernels import NAMES, chosen, sanitized, threads  # noqa: F401

pytestmark = pytest.mark.skipif(not NAMES, reason="the kernels need x86")


@pytest.fixture(params=NAMES, autouse=True)
def calls(request, chosen, sanitized, threads, monkeypatch):  # noqa: F811
    """The names of the functions that were called in the build under test."""
    torch.manual_seed(0)
    assert chosen(request.param)
    names, call = set(), library.Kernels.call

    def record(kernels, name, *arguments):
        names.add(name)
        call(kernels, name, *arguments)

    monkeypatch.setattr(library.Kernels, "call", record)
    return names


@pytest.fixture
def vnni(calls):
    if not multiplies_in_int8():
        pytest.skip("plain AVX2 trains in float32")


def by_columns(matrix):
    return matrix.T.contiguous().T


def error(found, expected):
    return (found - expected).norm() / expected.norm()


@pytest.mark.parametrize("shape", [(1, 1, 1), (77, 130, 70), (200, 64, 257), (97, 15, 16)])
def test_an_int8_product_is_close_however_its_matrices_lie(vnni, shape):
    rows, terms, outputs = shape
    inputs, weight, bias = (
        torch.randn(rows, terms),
        torch.randn(outputs, terms),
        torch.randn(outputs),
    )
    inputs[:, 0] *= 1000  # An outlying feature, as in T5.
    weight[:, 0] /= 1000
    for left in (inputs, by_columns(inputs), inputs.repeat(1, 2)[:, :terms]):
        for right in (weight, by_columns(weight)):
            assert error(product_in_int8(left, right, bias), F.linear(inputs, weight, bias)) < 0.02


def test_an_int8_product_keeps_zeros_and_passes_on_what_is_not_finite(vnni):
    inputs, weight = torch.randn(70, 70), torch.randn(70, 70)
    assert not product_in_int8(0 * inputs, weight).any()
    assert not product_in_int8(inputs, 0 * weight).any()
    for value in (torch.nan, torch.inf):
        inputs[3, 5] = value
        assert not product_in_int8(inputs, weight)[3].isfinite().any()
        assert not product_in_int8(weight, inputs)[:, 3].isfinite().any()


def test_a_linear_layer_is_in_int8_only_when_asked_and_so_are_its_gradients(vnni):
    inputs = [torch.randn(*shape, requires_grad=True) for shape in ((150, 200), (180, 200), (180,))]
    direction = torch.randn(150, 180)

    def results(function):
        outputs = function(*inputs)
        return outputs, *torch.autograd.grad(outputs, inputs[:2], direction)

    with int8_products():
        rounded = results(linear)
    assert all(1e-3 < error(*pair) < 0.02 for pair in zip(rounded, results(F.linear), strict=True))
    torch.testing.assert_close(results(linear), results(F.linear))


@pytest.mark.parametrize(("rows", "features", "width"), [(1, 64, 64), (37, 192, 128)])
def test_sparse_products_equal_dense_ones(rows, features, width):
    dense = (torch.randn(rows, features) - 1.3).relu()
    count = int(dense.count_nonzero())
    assert SparseMatrix.of(dense, count - 1) is None
    sparse = SparseMatrix.of(dense - (dense == 0).float(), count)
    states, weight = torch.randn(rows, width), torch.randn(features, width)
    for each in (weight, by_columns(weight)):
        torch.testing.assert_close(sparse.times(each), dense @ weight)
        torch.testing.assert_close(
            sparse.sample(states, each).values, (states @ weight.T)[dense > 0]
        )
    for choice in (False, True):
        found = sparse.transposed_times(states, by_columns=choice)
        torch.testing.assert_close(found, dense.T @ states)


@pytest.mark.parametrize("lengths", [[5, 5], [1, 19, 8]])
@pytest.mark.parametrize("size", [16, 64])
def test_short_attention_equals_torch_on_each_sequence(calls, lengths, size):
    own = torch.randn(sum(lengths), 3 * 2 * size, requires_grad=True)
    attend = Attention(Packing.of_sequences(lengths).blocks(), len(own))
    found = attend(own, None, Heads(2, size, size**-0.5))
    parts = (each.view(-1, 3, 2, size).permute(1, 2, 0, 3) for each in own.split(lengths))
    expected = torch.cat([F.scaled_dot_product_attention(*each).transpose(0, 1) for each in parts])
    assert "attend_short" in calls
    torch.testing.assert_close(found, expected.flatten(1), atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(found)
    gradients = (torch.autograd.grad(y.flatten(1), own, direction) for y in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("recomputes", [False, True])
def test_t5_has_the_loss_and_the_gradients_of_transformers(calls, recomputes):
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 3}
    config = T5Config(vocab_size=50, dropout_rate=0, decoder_start_token_id=0, **sizes)
    model = T5ForConditionalGeneration(config)
    for name, weight in model.named_parameters():
        if name.endswith("wi.weight"):
            weight.data[16:] = 0  # As in a trained T5, few features pass the ReLU.
        elif name.endswith("norm.weight"):
            weight.data.uniform_(0.5, 1.5)
    lists = {(5, 6, 7, 8, 1): [(0, 9, 10, 1), (0, 9, 11, 12, 1)], (7, 1): [(0, *range(2, 45), 1)]}
    trees = [
        tree
        for source, texts in lists.items()
        for tree in text_trees([(text, 1) for text in texts], 100, source)
    ]
    if recomputes:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    found = -EncoderDecoder(model).log_probabilities(PackedTrees.of(trees)).sum()
    expected = sum(
        model(torch.tensor([source]), labels=torch.tensor([text[1:]])).loss * len(text[1:])
        for source, texts in lists.items()
        for text in texts
    )
    torch.testing.assert_close(found, expected, atol=0, rtol=1e-5)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (found, expected))
    assert all(error(*pair) < 1e-4 for pair in zip(*gradients, strict=True))
    assert calls >= {"attend_short", "find_positive", "multiply_sparse"}
