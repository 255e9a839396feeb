"""Blocks of attention against a plain loop over each token's ancestors."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fairseq_ext.engine import attention
from fairseq_ext.engine.packing import Packing
from fairseq_ext.engine.trees.prefix_tree import build_trees
from tests.support import visibility


def attend(qkv, blocks):
    heads = attention.Heads(*qkv.shape[2:], 0.125)
    return attention.Attention(blocks, len(qkv))(qkv.flatten(1), None, heads)


def random_packing(rng):
    stems, parents = [], []
    for _ in range(rng.randint(1, 4)):
        texts = [rng.choices(range(3), k=rng.randint(1, 45)) for _ in range(rng.randint(1, 9))]
        stems.append(stem := rng.choice([0, 0, 3, 32, 40]))
        (tree,) = build_trees(sorted(texts), 1000)
        parents.append([-1] * stem + [p if p < 0 else stem + p for p in tree.parents])
    return Packing(
        np.array([len(row) for row in parents]), np.array(stems), np.concatenate(parents)
    )


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("form", [Packing.blocks, Packing.padded])
def test_each_token_sees_the_stem_its_ancestors_and_itself_once(seed, form):
    packing = random_packing(random.Random(seed))
    blocks = form(packing)
    visible = blocks.visible[:, 0]
    assert visible.any(2).all()
    keys = blocks.keys.view(blocks.count, 1, -1).expand_as(visible).flatten(0, 1)[blocks.slots]
    seen = torch.zeros(len(packing), len(packing))
    seen.scatter_add_(1, keys, visible.flatten(0, 1)[blocks.slots].float())
    expected = torch.block_diag(*(visibility(packing, i) for i in range(len(packing.lengths))))
    assert torch.equal(seen, expected.float())
    assert blocks.queries[blocks.slots].tolist() == list(range(len(packing)))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("learns", [True, False])  # Without a gradient, small blocks take products.
def test_attention_equals_torchs_under_a_square_mask(seed, learns):
    packing = random_packing(random.Random(seed)) if seed else Packing.of_sequences([4, 4])
    qkv = torch.randn(len(packing), 3, 2, 8, generator=torch.Generator().manual_seed(0))
    visible = torch.block_diag(*(visibility(packing, i) for i in range(len(packing.lengths))))
    expected = F.scaled_dot_product_attention(*qkv.permute(1, 2, 0, 3), visible, scale=0.125)
    with torch.set_grad_enabled(learns):
        found = attend(qkv, packing.blocks())
    torch.testing.assert_close(found, expected.transpose(0, 1).flatten(1))


@pytest.mark.parametrize("lengths", [[3, 1, 7], [4, 4]])
def test_the_unpadded_kernel_is_given_each_sequences_bounds(lengths, monkeypatch):
    def by_loop(query, key, value, offsets, key_offsets, longest, longest_key, *options, scale):
        assert offsets.dtype == torch.int32 and torch.equal(offsets, key_offsets)
        assert longest == longest_key == max(lengths) and options == (0.0, False, False)
        sides = (
            side.transpose(0, 1).split(offsets.diff().tolist(), 1) for side in (query, key, value)
        )
        parts = [
            F.scaled_dot_product_attention(*each, scale=scale) for each in zip(*sides, strict=True)
        ]
        return (torch.cat(parts, 1).transpose(0, 1),)

    qkv, blocks = torch.randn(sum(lengths), 3, 2, 8), Packing.of_sequences(lengths).blocks()
    expected = attend(qkv, blocks)
    monkeypatch.setattr(attention, "has_unpadded_kernel", lambda *_: True)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", by_loop)
    torch.testing.assert_close(attend(qkv, blocks), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_real_unpadded_kernel_and_its_gradient_follow_float32(dtype):
    blocks, results = Packing.of_sequences([3, 1, 70, 129]).blocks(), []
    qkv, weights = torch.randn(203, 3, 2, 64), torch.randn(203, 128)
    for inputs in (qkv.clone(), qkv.to("cuda", dtype)):
        output = attend(inputs.requires_grad_(), blocks.to(inputs.device)).cpu().float()
        (output * weights).sum().backward()
        results.append((output, inputs.grad.cpu().float()))
    torch.testing.assert_close(*results, atol=0.1, rtol=0.05)
