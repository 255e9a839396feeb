import pytest
import torch
from torch import nn

from fairseq_ext.engine.sparse_relu import Active, contract_active


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_equal_those_of_the_dense_block(seed):
    torch.manual_seed(seed)
    rows, width = int(torch.randint(1, 20, ())), int(torch.randint(1, 40, ()))
    expand, contract = nn.Linear(width, 200), nn.Linear(200, width, bias=seed % 2)
    expand.bias.data -= (1.4, 2, 99)[seed % 3]  # In the last, no feature passes.
    states, direction = torch.randn(rows, width, requires_grad=True), torch.randn(rows, width)

    found = contract_active(states, Active.of(expand(states)), expand, contract)
    expected = contract(expand(states).relu())
    torch.testing.assert_close(found, expected)
    inputs = (states, *expand.parameters(), *contract.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, direction) for y in (found, expected))
    )


def test_dense_features_are_left_to_a_dense_product():
    assert Active.of(torch.randn(9, 99)) is None
