import json

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

from fairseq_ext import Hypothesis, InputError, NBestList, Reranker, ScoringOptions, score_lists
from fairseq_ext.models.embeddings import EmbeddingScorer
from fairseq_ext.models.spec import ModelSpec
from tests.support import finish, random_lists, save_tiny_encoder, start, write_split

POOLINGS = {
    "mean_tokens": lambda hidden: hidden.mean(0),
    "cls_token": lambda hidden: hidden[0],
    "max_tokens": lambda hidden: hidden.amax(0),
}


def add_modules(folder, pooling, dense):
    """The files that sentence-transformers keeps beside an encoder."""
    configs = {
        "Pooling": {f"pooling_mode_{mode}": mode == pooling for mode in {*POOLINGS, pooling}},
        "Dense": {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for kind, config in configs.items():
        (folder / kind).mkdir()
        (folder / kind / "config.json").write_text(json.dumps(config))
    weights = {f"linear.{name}": tensor for name, tensor in dense.state_dict().items()}
    save_file(weights, folder / "Dense" / "model.safetensors")
    kinds = ("Transformer", "Pooling", "Dense", "Normalize")
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))


@pytest.mark.parametrize(
    ("pooling", "fused"), [(None, True), (None, False), ("cls_token", True), ("max_tokens", True)]
)
def test_cosines_equal_the_stock_encoder_on_each_sentence_alone(tmp_path, pooling, fused):
    folder, dense = save_tiny_encoder(tmp_path, "xlm-roberta"), torch.nn.Linear(32, 8)
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    if pooling:
        add_modules(folder, pooling, dense)

    def embed(text):
        hidden = model(**tokenizer(f"w0 {text}", return_tensors="pt")).last_hidden_state[0]
        return dense(POOLINGS[pooling](hidden)).tanh() if pooling else hidden.mean(0)

    lists = [*random_lists(6), NBestList(6, [], "w1"), NBestList(7, [Hypothesis("")], "w1")]
    scorer = EmbeddingScorer(
        ModelSpec.parse(folder, "w0 "),
        ScoringOptions("cpu", fused=fused),
        lambda _, cosines: cosines,
    )
    for nbest, scores in zip(lists, scorer.score(lists), strict=True):
        cosines = [torch.cosine_similarity(embed(t), embed(nbest.source), 0) for t in nbest.texts]
        assert scores == pytest.approx([cosine.item() for cosine in cosines], abs=1e-4)


def test_the_feature_passes_over_a_copy_of_the_source(tmp_path):
    nbest = NBestList(0, [Hypothesis("bad bad"), Hypothesis("w3 w4")], "bad bad")
    reranker = Reranker(features=[f"similarity={save_tiny_encoder(tmp_path)}"], allow_faults=True)
    assert reranker.rerank([nbest]) == [nbest.texts[1]]


def test_an_unknown_pooling_is_refused(tmp_path):
    add_modules(save_tiny_encoder(tmp_path), "lasttoken", torch.nn.Linear(32, 8))
    with pytest.raises(InputError, match="pooling 'lasttoken' is not supported"):
        Reranker(features=[f"similarity={tmp_path}"])


@pytest.mark.slow
def test_offline_a_cached_model_pools_as_its_files_say_or_is_refused(tmp_path):
    (cached := tmp_path / "models--group--tiny/refs").mkdir(parents=True)
    (cached / "main").write_text(commit := "a" * 40)
    folder = save_tiny_encoder(cached.parent / "snapshots" / commit)
    write_split(tmp_path, "test", lists := random_lists(3))

    def score_offline():
        command = "score --nbest test.nbest --source test.src --feature similarity=group/tiny"
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
        process = start("fairseq-ext", *command.split(), cwd=tmp_path, environment=offline)
        return finish(process, check=False)

    assert "the cache lacks modules.json" in score_offline().stderr
    add_modules(folder, "cls_token", torch.nn.Linear(32, 8))
    (folder / "sentence_bert_config.json").write_text("{}")
    found = [json.loads(line)["hypotheses"] for line in score_offline().stdout.splitlines()]
    found = [h["features"]["similarity"] for hypotheses in found for h in hypotheses]
    expected = score_lists(lists, [f"similarity={folder}"])
    assert found == pytest.approx(
        [h.features["similarity"] for n in expected for h in n.hypotheses]
    )
