"""A translation model or a causal LM as a reranker, against a plain loop over the stock model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from fairseq_ext import FeatureSpec, InputError, ScoringOptions
from fairseq_ext.engine import output_layer, sparse_relu
from fairseq_ext.engine.architectures import ARCHITECTURES
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.network import TranslationReranker
from tests.lm.models import build, save_tiny_lm
from tests.support import (
    export_model,
    load_reranker,
    logged,
    random_lists,
    save_checkpoint,
    train,
    write_split,
)
from tests.translation.models import LANGUAGES, save_translation_model, save_word_translator

LISTS = random_lists(5, seed=3)
TASK = "--task nbest_reranking --arch translation_reranker --criterion kl_divergence_reranking"
EXACT = ScoringOptions("cpu", "fp32")
CHAT = "<s>{% for m in messages %}{{ m.content }}{% endfor %}{{ ' :\\n' * add_generation_prompt }}"


def mean_log_probability(model, tokenizer, source, text):
    batch = tokenizer(source, text_target=text, return_tensors="pt")
    labels = batch["labels"][0]
    terms = model(**batch).logits[0].log_softmax(-1)[range(len(labels)), labels]
    is_code = torch.tensor(["_" in token for token in tokenizer.convert_ids_to_tokens(labels)])
    return terms[~is_code].mean()


def mean_after_prompt(model, tokenizer, prompt, text):
    ids, given = (
        tokenizer.encode(prompt + text + tokenizer.eos_token),
        len(tokenizer.encode(prompt)),
    )
    terms = model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)
    return terms[range(given - 1, len(ids) - 1), ids[given:]].mean()


def plain_loop(folder, score=mean_log_probability, prompt="{}", **codes):
    auto = AutoModelForSeq2SeqLM if score is mean_log_probability else AutoModelForCausalLM
    model, tokenizer = auto.from_pretrained(folder), AutoTokenizer.from_pretrained(folder, **codes)
    pairs = [(prompt.format(nbest.source), text) for nbest in LISTS for text in nbest.texts]
    return model, torch.stack([score(model, tokenizer, *pair) for pair in pairs])


def assert_same_scores_and_gradients(network, stock, expected, max_hypotheses=None):
    found = network.eval()(network.layout.collate(network.layout.tokenize(LISTS), max_hypotheses))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    direction = torch.randn(len(found), generator=torch.Generator().manual_seed(1))
    found.backward(direction)
    expected.backward(direction)
    ours, theirs = (
        {name: weight.grad for name, weight in model.named_parameters()}
        for model in (network.translator.model, stock)
    )
    assert sum(gradient is not None for gradient in theirs.values()) > 10
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["t5", "mt5", "marian", "bart", "mbart", "m2m_100", "pegasus"])
@pytest.mark.parametrize("max_hypotheses", [None, 2])
def test_a_tree_gives_a_plain_loops_scores_and_gradients(
    tmp_path, monkeypatch, family, max_hypotheses
):
    monkeypatch.setattr(output_layer, "_TILE_WORDS", 8)
    monkeypatch.setattr(sparse_relu, "MAX_DENSITY", 1)  # Half of a random model's features pass.
    folder = save_word_translator(tmp_path, family)
    network = TranslationReranker.from_pretrained(ModelSpec.parse(folder, "w1 {source} w2"))
    assert network.translator.is_packed == (family in ARCHITECTURES)
    stock, expected = plain_loop(folder, prompt="w1 {} w2")
    if family == "marian":  # Its sinusoids must not learn. Some versions of transformers let them.
        for stack in (stock.get_encoder(), stock.get_decoder()):
            stack.embed_positions.requires_grad_(False)
    assert_same_scores_and_gradients(network, stock, expected, max_hypotheses)


@pytest.mark.parametrize("family", ["nllb", "mbart", "mbart50"])
def test_a_language_code_is_given_and_not_scored(tmp_path, family):
    folder, (source, target) = save_translation_model(tmp_path, family), LANGUAGES[family]
    spec = ModelSpec(folder, source_lang=source, target_lang=target)
    network = TranslationReranker.from_pretrained(spec)
    assert_same_scores_and_gradients(network, *plain_loop(folder, src_lang=source, tgt_lang=target))


@pytest.mark.parametrize("family", ["llama", "mamba"])
@pytest.mark.parametrize("chat", [False, True])
def test_a_causal_lm_reads_the_source_in_a_prompt_or_a_chat(tmp_path, family, chat):
    folder = str(save_tiny_lm(tmp_path, family))
    (tmp_path / "chat_template.jinja").write_text(CHAT)
    spec = ModelSpec.parse(folder, "w1 " if chat else "w1 {source} :\n", chat_template=chat)
    network = TranslationReranker.from_pretrained(spec)
    start = "<s>" if chat or family == "llama" else "<|endoftext|>"
    stock, expected = plain_loop(folder, mean_after_prompt, start + "w1 {} :\n")
    assert_same_scores_and_gradients(network, stock, expected)


def test_a_head_that_is_not_the_embedding_survives_a_checkpoint_and_an_export(tmp_path):
    """As in flan-t5 and mT5, whose configurations transformers marks as tied all the same."""
    folder = save_word_translator(tmp_path / "model", scale_decoder_outputs=False)
    weights = load_file(f"{folder}/model.safetensors")
    weights["lm_head.weight"] = torch.randn_like(weights["shared.weight"])
    save_file(weights, f"{folder}/model.safetensors")
    network = TranslationReranker.from_pretrained(ModelSpec.parse(folder, ""))
    export_model(
        save_checkpoint(network, "translation_reranker", tmp_path / "a.pt"), tmp_path / "b"
    )
    expected = plain_loop(folder)[1].detach().numpy()
    for name in ("a.pt", "b"):
        found = np.concatenate(load_reranker(tmp_path / name, EXACT).score(LISTS))
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["t5", "marian"])
def test_half_precision_keeps_the_trees(tmp_path, family, dtype):
    folder = save_word_translator(tmp_path, family)
    network = TranslationReranker.from_pretrained(ModelSpec.parse(folder, "")).to(dtype)
    assert network.translator.is_packed


@pytest.mark.parametrize("family", ["t5", "marian"])
def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients(
    tmp_path, data_folder, family
):
    folder, results = save_word_translator(tmp_path, family), []
    for flag in ("", "--gradient-checkpointing"):
        run, sizes = build(data_folder, f"{TASK} --hf-model {folder} --dropout 0 {flag}"), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t
        ):
            loss = run.criterion(run.model.train(), run.batch(4))[0]
        loss.backward()
        results.append((sum(sizes), [p.grad for p in run.model.parameters()]))
    assert results[1][0] < results[0][0] / 2
    torch.testing.assert_close(results[1][1], results[0][1])


def test_the_loss_is_the_scaled_kl_and_the_references_cross_entropy(tmp_path, data_folder):
    folder = save_word_translator(tmp_path)
    flags = "--dropout 0 --temperature 20 --score-scale 3 --kl-weight 2 --reference-weight 0.5"
    run = build(data_folder, f"{TASK} --hf-model {folder} {flags}")
    batch = run.batch(4)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer, expected = AutoTokenizer.from_pretrained(folder), 0
    qualities = batch["quality"].split(batch["sizes"])
    for nbest, quality in zip(random_lists(4, seed=2), qualities, strict=True):
        texts = nbest.texts + nbest.references
        scores = torch.stack(
            [mean_log_probability(model, tokenizer, nbest.source, t) for t in texts]
        )
        p, q = (quality / 20).softmax(0), (3 * scores[:-1]).softmax(0)
        expected += 2 * (p * (p / q).log()).sum().item() - 0.5 * scores[-1].item()
    assert run.criterion(run.model, batch)[0].item() == pytest.approx(expected, rel=1e-4)


def test_a_shortlist_holds_the_training_targets_and_applies_only_in_training(tmp_path):
    folder, nbest = save_word_translator(tmp_path / "model"), LISTS[0]
    nbest = replace(nbest, source="w20 w21")
    for split in ("train", "valid"):
        write_split(tmp_path, split, [nbest])
    run = build(tmp_path, f"{TASK} --hf-model {folder} --dropout 0 --shortlist")
    run.task.load_dataset("train")
    ids = run.model.network.translator.shortlist.tolist()
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert set(ids) - {0} == {i for text in nbest.texts for i in tokenizer.encode(text)}

    for is_training in (False, True):
        if is_training:
            mask = torch.full((len(tokenizer),), -torch.inf).index_fill(0, torch.tensor(ids), 0)
            model.lm_head.register_forward_hook(lambda _, __, logits, mask=mask: logits + mask)
        expected = [mean_log_probability(model, tokenizer, nbest.source, t) for t in nbest.texts]
        found = run.model.train(is_training)(**run.batch()["net_input"])
        torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("t5", "--optimizer fused_adam --freeze-embeddings"),
        pytest.param("marian", "--lora-rank 4 --lora-targets all-linear", marks=pytest.mark.slow),
        pytest.param("llama", "--lora-rank 4 --gradient-checkpointing", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_it_learns_and_exports_a_folder_that_transformers_scores_alike(
    tmp_path, data_folder, kind, flags
):
    folder = tmp_path / "model"
    save_tiny_lm(folder) if kind == "llama" else save_word_translator(folder, kind)
    settings = f"{TASK} --hf-model {folder} --save-dir {tmp_path} --optimizer adam --lr 0.01"
    settings += f" --batch-size 16 --max-epoch 5 --score-scale 5 --dropout 0 {flags}"
    result = train(data_folder, *settings.split(), "--prompt", r"{source} :\n")
    validation = logged(result, "valid")[-1]
    assert validation["bleu"] > validation["decoder_bleu"] + 10

    export_model(tmp_path / "checkpoint_last.pt", tmp_path / "export")
    if kind == "llama":
        expected = plain_loop(tmp_path / "export", mean_after_prompt, "<s>{} :\n")[1]
    else:
        expected = plain_loop(tmp_path / "export", prompt="{} :\n")[1]
    for name in ("checkpoint_last.pt", "export"):
        found = np.concatenate(load_reranker(tmp_path / name, EXACT).score(LISTS))
        assert found == pytest.approx(expected.detach().numpy(), abs=1e-4)


@pytest.mark.slow
def test_the_first_stage_needs_only_parallel_text_and_the_second_keeps_its_prompt(
    tmp_path, data_folder
):
    for name in ("train.src", "train.ref", "valid.src", "valid.ref"):
        (tmp_path / name).symlink_to(data_folder / name)
    common = f"{TASK} --optimizer adam --batch-size 16 --dropout 0 --reference-weight 1".split()
    first = f"--hf-model {save_word_translator(tmp_path / 'model')} --prompt w3 --kl-weight 0"
    first += f" --lr 0.01 --max-epoch 3 --save-dir {tmp_path}/first"
    losses = [
        record["loss"] for record in logged(train(tmp_path, *common, *first.split()), "valid")
    ]
    assert losses[-1] < losses[0]

    second = f"--hf-model {tmp_path}/first/checkpoint_last.pt --lr 0 --max-update 1"
    result = train(data_folder, *common, *second.split(), "--save-dir", tmp_path / "second")
    assert logged(result, "valid")[0]["reference_loss"] == pytest.approx(losses[-1], abs=1e-3)
    spec = FeatureSpec("reranker", str(tmp_path / "second/checkpoint_last.pt"))
    network = load_feature(spec, EXACT).network
    assert network.settings["prompt"] == "w3"


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("llama", "", "prompt that holds {source}"),
        ("llama", "--prompt x --chat-template", "has no chat template"),
        ("t5", "--chat-template", "has no message"),
        ("t5", "--target-lang de", "takes no language codes"),
        ("t5", "--kl-weight 0", "no term left"),
    ],
)
def test_wrong_flags_are_refused(tmp_path, data_folder, kind, flags, message):
    folder = save_tiny_lm(tmp_path) if kind == "llama" else save_word_translator(tmp_path)
    with pytest.raises(InputError, match=message):
        build(data_folder, f"{TASK} --hf-model {folder} {flags}")


def test_a_model_without_probabilities_takes_no_reference_weight(data_folder):
    flags = TASK.replace("translation_reranker", "ngram_reranker") + " --reference-weight 1"
    with pytest.raises(InputError, match="Use --arch translation_reranker"):
        build(data_folder, flags)
