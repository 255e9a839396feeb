import json

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from fairseq_ext import FeatureSpec, Hypothesis, InputError, NBestList, Reranker, ScoringOptions
from fairseq_ext.engine import output_layer
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.lm import network
from fairseq_ext.models.lm.corpus import tokenize_documents
from fairseq_ext.models.lm.dataset import LmDataset
from fairseq_ext.models.lm.tokenizer import LmTokenizer, PromptedReader
from fairseq_ext.models.prompt import Prompt
from tests.lm.models import FAMILIES, log_probability, stock
from tests.support import DEVICES, random_lists

LISTS = [
    *random_lists(12, seed=3),
    NBestList(12, [Hypothesis(""), Hypothesis("w1"), Hypothesis("w1 w2")], "w2"),
    NBestList(13, [], "w3"),
]


def load(folder, prompt="", **options):
    spec = FeatureSpec("lm", str(folder), options={"prompt": prompt})
    return load_feature(spec, ScoringOptions(**{"device": "cpu"} | options))


def one_by_one(folder, prompt=""):
    model, tokenizer = stock(folder), AutoTokenizer.from_pretrained(folder)
    start, scores = tokenizer.bos_token or tokenizer.eos_token, []
    for nbest in LISTS:
        before = start + prompt.replace("{source}", nbest.source)
        for text in nbest.texts:
            ids = tokenizer.encode(before + text + tokenizer.eos_token)
            given = tokenizer.encode(before.removesuffix(" "))
            scores.append(log_probability(model, ids, len(given)))
    return scores


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", [*FAMILIES, "gemma2", "bloom", "mamba"])
@pytest.mark.parametrize("prompt", ["", "{source} :\n: "])
def test_scores_equal_one_by_one_scoring(lm_folder, monkeypatch, family, prompt, device):
    monkeypatch.setattr(output_layer, "_FEWEST_ROWS", 7)
    monkeypatch.setattr(output_layer, "_TILE_WORDS", 7)
    monkeypatch.setattr(network, "TREE_NODES", 40)
    monkeypatch.setattr(network.CausalLM, "batch_tokens", 200)
    feature = load(lm_folder(family), prompt.replace("\n", "\\n"), device=device)
    scores = feature.score(LISTS)
    assert [len(row) for row in scores] == [len(nbest.hypotheses) for nbest in LISTS]
    assert np.concatenate(scores) == pytest.approx(one_by_one(lm_folder(family), prompt), abs=1e-3)
    assert feature.needs_source == bool(prompt)
    assert feature.network.takes_masks(20) == (family in FAMILIES)


def test_a_shared_prefix_is_computed_once(lm_folder):
    feature, tokens = load(lm_folder()), []
    feature.network.takes_masks(1)  # Its probes are not counted.
    embeddings = feature.network.model.get_input_embeddings()
    feature.score(LISTS[:1])
    embeddings.register_forward_hook(lambda _, ids, __: tokens.append(ids[0].numel()))
    feature.score([NBestList(0, [Hypothesis(f"w0 w1 w2 w{last}") for last in (3, 4, 5, 5)])])
    assert tokens == [1 + 3 + 3]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_stays_close(lm_folder, precision):
    scores = np.concatenate(load(lm_folder(), precision=precision).score(LISTS))
    assert scores == pytest.approx(one_by_one(lm_folder()), rel=0.03)


def test_overlong_text_is_refused_or_cut_with_a_warning(lm_folder, caplog):
    long = " ".join(["w1"] * 400)
    nbest = NBestList(0, [Hypothesis(long), Hypothesis("w1"), Hypothesis("w2")], long)
    scorer = load(lm_folder("gpt2"), "{source} : ")
    with pytest.raises(InputError, match="cannot read 3 texts"):
        scorer.score([nbest])
    scorer.cuts_long_texts = True
    (scores,) = scorer.score([nbest])
    assert len(set(scores)) == 3 and "3 texts are too long" in caplog.text


def test_a_missing_source_or_checkpoint_is_reported(lm_folder):
    spec = FeatureSpec("lm", str(lm_folder()), options={"prompt": "{source}"})
    with pytest.raises(InputError, match="needs the source sentences. Give --source"):
        Reranker(features=[spec]).rerank([NBestList(7, [Hypothesis("w1")])])
    with pytest.raises(InputError, match="no such file"):
        load("checkpoint_best.pt")


def splitting_digits():
    """As in SmolLM2, a space before a digit is a token of its own."""
    backend = Tokenizer(
        models.WordLevel({t: i for i, t in enumerate(["<s>", "</s>", "<u>", ":", " ", "7", " a"])})
    )
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?[a-z]+|."), "isolated")
    backend.add_special_tokens(["<s>", "</s>", "<u>"])
    return LmTokenizer(backend.to_str(), 0, 1)


@pytest.mark.parametrize(
    ("prompt", "text", "given", "scored"),
    [
        (": ", "7", (0, 3), (4, 5, 1)),
        (": ", "a", (0, 3), (6, 1)),
        ("<s>:", "7", (0, 3), (5, 1)),
        ("<u>:", "7", (2, 3), (5, 1)),
    ],
)
def test_a_last_space_is_always_scored_and_a_template_gets_no_second_start(
    tmp_path, prompt, text, given, scored
):
    tokenizer = splitting_digits()
    reader = PromptedReader("", tokenizer, Prompt.parse(prompt), None)
    assert reader.read([("", text)]) == ([((), (given + scored, len(given)))], 0)
    (tmp_path / "train.jsonl").write_text(json.dumps({"prompt": prompt, "completion": text}))
    corpus = tokenize_documents(tmp_path / "train.jsonl", tokenizer, tmp_path, join_lines=False)
    [item] = LmDataset(corpus, 9, pack=False, isolate=False, shuffle=False)
    assert (
        tuple(item.tokens) == given + scored[:-1]
        and tuple(item.targets[item.targets >= 0]) == scored
    )
