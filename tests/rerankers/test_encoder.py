"""The encoder reranker against stock transformers run on one hypothesis at a time."""

import copy
import random

import numpy as np
import pytest
import torch

from fairseq_ext import Hypothesis, InputError, NBestList
from fairseq_ext.engine.trees.prefix_tree import build_trees
from fairseq_ext.models.encoder import layout as encoder_layout
from fairseq_ext.models.scorer import RerankerScorer
from tests.support import DEVICES, FAMILIES, WORDS, random_lists, tiny_reranker, tiny_tokenizer

REPRESENTATIONS = ("sum", "head", "meanpool", "maxpool")
LISTS = [
    *random_lists(3, max_size=20),
    NBestList(3, [Hypothesis(text) for text in ("w1 w2", "", "w1 w2 w3", "w1 w2", "w1")], "w4"),
    NBestList(4, [Hypothesis("w5")], ""),
]


def scores(network, lists, max_hypotheses=None):
    return network(network.layout.collate(network.layout.tokenize(lists), max_hypotheses))


def score_alone(network, family, source, text):
    pair = tiny_tokenizer(family)([source], [text], return_tensors="pt")
    length = pair["input_ids"].shape[1]
    stem = length - len(text.split()) - 1
    is_tree = network.settings.encoding == "tree"
    if is_tree:
        visible = torch.ones(length, length, dtype=torch.bool).tril()
        visible[:, :stem] = True
        pair["attention_mask"] = visible[None, None]
        pair["token_type_ids"] = (torch.arange(length) >= stem).long()[None]
    states = network.encoder(**pair).last_hidden_state[0]
    vectors = {
        "sum": states[stem:],
        "head": states[-1:] if is_tree else states[:1],
        "meanpool": states[stem:].mean(0, keepdim=True),
        "maxpool": states[stem:].amax(0, keepdim=True),
    }
    return network.head(vectors[network.settings.sentence_rep]).sum()


@pytest.mark.parametrize("encoding", ["tree", "pair"])
@pytest.mark.parametrize(
    ("family", "representation"),
    [*(("bert", name) for name in REPRESENTATIONS), *((name, "sum") for name in FAMILIES[1:])],
)
@torch.no_grad()
def test_scores_equal_each_hypothesis_alone(encoding, family, representation):
    network = tiny_reranker(family, encoding=encoding, sentence_rep=representation)
    expected = torch.stack(
        [score_alone(network, family, n.source, text) for n in LISTS for text in n.texts]
    )
    assert expected.std() > 1e-3
    torch.testing.assert_close(scores(network, LISTS), expected)
    network.fuse()
    torch.testing.assert_close(scores(network, LISTS), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("encoding", ["tree", "pair"])
def test_fused_gradients_equal_stock(encoding, device):
    stock = tiny_reranker(encoding=encoding, joint_layers=1).to(device)
    fused = copy.deepcopy(stock)
    fused.fuse()
    for network in (stock, fused):
        scores(network, LISTS).square().mean().backward()
    expected, found = ({k: p.grad for k, p in n.named_parameters()} for n in (stock, fused))
    torch.testing.assert_close(found, expected)
    unused = [k for k, p in fused.named_parameters() if p.requires_grad and p.grad is None]
    assert not unused  # They would break c10d.


@pytest.mark.parametrize("encoding", ["tree", "pair"])
@pytest.mark.parametrize("joint_layers", [0, 2])
@pytest.mark.parametrize("representation", ["sum", "head"])
@torch.no_grad()
def test_scores_do_not_depend_on_batching(encoding, joint_layers, representation, monkeypatch):
    network = tiny_reranker(
        encoding=encoding, joint_layers=joint_layers, sentence_rep=representation
    )
    network.fuse()
    expected = torch.cat([scores(network, [nbest]) for nbest in LISTS])
    for forward_batch_size in (1, 3, 1000):
        torch.testing.assert_close(scores(network, LISTS, forward_batch_size), expected)
    monkeypatch.setattr(encoder_layout, "MAX_TREE_NODES", 12)
    for batch_tokens in (1, 100, 10_000):
        found = RerankerScorer(network, batch_tokens).score(LISTS)
        np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5)


@torch.no_grad()
def test_joint_layers_let_a_list_see_its_other_hypotheses():
    network = tiny_reranker(joint_layers=1, sentence_rep="meanpool")
    alone = NBestList(0, LISTS[3].hypotheses[:1], LISTS[3].source)
    assert not torch.allclose(scores(network, [LISTS[3]])[0], scores(network, [alone]), atol=1e-4)


@pytest.mark.parametrize(("encoding", "tokens"), [("tree", 3 + 3 + 4), ("pair", 4 * 4 + 6)])
def test_duplicates_and_shared_prefixes_are_computed_once(encoding, tokens):
    layout = tiny_reranker(encoding=encoding).layout
    (inputs,) = layout.collate(layout.tokenize([LISTS[3]])).passes
    assert len(inputs.tokens) == tokens


def test_attention_in_a_tree_does_not_grow_with_the_list():
    layout, rng, widths = tiny_reranker().layout, random.Random(0), []
    for size in (16, 100):
        texts = [" ".join(rng.choices(WORDS, k=8)) for _ in range(size)]
        nbest = NBestList(0, [Hypothesis(text) for text in texts], "w1 w2")
        (inputs,) = layout.collate(layout.tokenize([nbest])).passes
        widths.append(inputs.packing.blocks().visible.shape[-1])
    assert widths[0] == widths[1]


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("encoding", ["tree", "pair"])
def test_overlong_texts_are_truncated_and_counted(family, encoding, caplog):
    long = " ".join(WORDS * 20)
    nbest = NBestList(0, [Hypothesis(long), Hypothesis("w1"), Hypothesis(f"{long} w1")], long)
    scorer = RerankerScorer(tiny_reranker(family, encoding=encoding), cuts=True)
    empty, (first, second, third) = scorer.score([NBestList(1, []), nbest])
    assert len(empty) == 0 and first == third != second
    assert "3 texts are too long" in caplog.text


def test_a_broken_model_is_refused():
    network = tiny_reranker()
    network.head.out_proj.bias.data.fill_(torch.nan)
    with pytest.raises(InputError, match="not a finite number"):
        RerankerScorer(network).score(LISTS)


def test_freezing_leaves_segments_and_upper_layers_to_learn():
    network = tiny_reranker("roberta")
    network.freeze(embeddings=True, layers=1)
    learning = [name for name, p in network.encoder.named_parameters() if p.requires_grad]
    assert learning[0] == "embeddings.token_type_embeddings.weight"
    assert len(learning) == 17 and all(name.startswith("encoder.layer.1.") for name in learning[1:])


@pytest.mark.parametrize("seed", range(20))
def test_trees_spell_their_sequences_with_each_prefix_once(seed):
    rng = random.Random(seed)
    sequences = sorted(tuple(rng.choices(range(3), k=rng.randint(1, 6))) for _ in range(20))
    max_nodes, max_sequences = rng.randint(6, 60), rng.randint(1, 25)
    spelled = []
    for tree in build_trees(sequences, max_nodes, max_sequences):
        own = [tuple(tree.tokens[node] for node in path) for path in tree.paths]
        assert len(tree) == len({s[: n + 1] for s in own for n in range(len(s))}) <= max_nodes
        assert len(own) <= max_sequences
        assert all([tree.parents[node] for node in p] == [-1, *p[:-1]] for p in tree.paths)
        spelled += own
    assert spelled == sequences
