"""Each family scores, generates, trains and exports as a plain transformers loop does."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
import transformers
from packaging.version import Version
from safetensors.torch import load_file
from tokenizers import Tokenizer

from fairseq_ext import (
    FeatureSpec,
    Hypothesis,
    InputError,
    NBestList,
    ScoringOptions,
    generate_lists,
)
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.adapters.model import FineTuningConfig, prepare_for_tuning
from fairseq_ext.models.chat import fill_template
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import load_tokenizer
from fairseq_ext.models.translation.huggingface import EncoderDecoder, load_translator
from fairseq_ext.models.translation.network import TranslationReranker
from tests.families.chat_models import CHAT_MODELS, save_chat_model, turns
from tests.families.translators import TRANSLATORS
from tests.support import export_model, save_checkpoint, train, write_split
from tests.translation.models import save_word_translator, stock_text

SOURCE = "the old cat sleeps"
LIST = NBestList(
    0,
    [Hypothesis(t, -1) for t in ("die alte katze schläft", "die katze", "ein haus")],
    SOURCE,
    ["die katze"],
)
EXACT = ScoringOptions("cpu", "fp32")
NEW_TOKENS = 6
# Newer releases of transformers ask for the second before they do it to a BPE model's text.
CLEANING = {
    "clean_up_tokenization_spaces": True,
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True,
}


@dataclass
class Translator:
    folder: Path
    options: dict
    feature = "forward"

    def __post_init__(self):
        codes = {
            "src_lang": self.options.get("source_lang"),
            "tgt_lang": self.options.get("target_lang"),
        }
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            self.folder, **{k: v for k, v in codes.items() if v}
        )
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(self.folder)
        stored = load_file(self.folder / "model.safetensors")
        if self.folder.name.startswith("madlad") and "shared.weight" not in stored:
            embeddings = self.model.decoder.embed_tokens.weight
            self.model.shared.weight = self.model.encoder.embed_tokens.weight = embeddings
        if self.model.config.model_type == "marian":  # Marian itself has no such token.
            self.model.final_logits_bias[0, self.tokenizer.pad_token_id] = -torch.inf
        self.inputs = self.tokenizer(self.options.get("prompt", "") + SOURCE, return_tensors="pt")
        self.given = 1 if "target_lang" in self.options else 0

    def labels(self, text):
        if self.model.config.model_type != "fsmt":
            return self.tokenizer(text_target=text)["input_ids"]
        files = (
            str(self.folder / name) for name in ("vocab-tgt.json", "vocab-src.json", "merges.txt")
        )
        return transformers.FSMTTokenizer(["de", "en"], *files)(text)["input_ids"]

    def terms(self, text):
        labels = self.labels(text)
        before = torch.tensor([[self.model.config.decoder_start_token_id, *labels[:-1]]])
        logits = self.model(**self.inputs, decoder_input_ids=before, use_cache=False).logits[0]
        return logits.log_softmax(-1)[range(len(labels)), labels][self.given :]

    def beam_search(self, beam):
        """Each hypothesis's text, with the sum of its tokens' log-probabilities."""
        forced = {"forced_bos_token_id": self.labels("")[0]} if self.given else {}
        # M2M100 gives its padding no position, so our search never writes that.
        skips_padding = self.model.config.model_type == "m2m_100"
        output = self.model.generate(
            **self.inputs,
            num_beams=beam,
            num_return_sequences=beam,
            max_new_tokens=NEW_TOKENS,
            forced_eos_token_id=None,
            suppress_tokens=[self.tokenizer.pad_token_id] if skips_padding else None,
            return_dict_in_generate=True,
            output_scores=True,
            **forced,
        )
        texts = [stock_text(self.tokenizer, row) for row in output.sequences[:, 1:]]
        sums = output.sequences_scores * (output.beam_indices >= 0).sum(1)
        return list(zip(texts, sums.tolist(), strict=True))

    def greedy(self):
        forced = {"forced_bos_token_id": self.labels("")[0]} if self.given else {}
        [row] = self.model.generate(
            **self.inputs,
            num_beams=1,
            max_new_tokens=NEW_TOKENS,
            forced_eos_token_id=None,
            **forced,
        )
        return stock_text(self.tokenizer, row[1:])


@dataclass
class ChatModel:
    folder: Path
    family: object
    feature = "lm"

    def __post_init__(self):
        self.options = self.family.options
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(self.folder)
        self.start = self.family.expected.replace("SOURCE", SOURCE)
        self.prompt = self.encode(self.start.rstrip(" "))

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def terms(self, text):
        ids, given = self.encode(self.start + text + self.family.end), len(self.prompt)
        logits = self.model(torch.tensor([ids[:-1]])).logits[0]
        return logits.log_softmax(-1)[range(given - 1, len(ids) - 1), ids[given:]]

    def greedy(self):
        ends = [*self.encode(self.family.end), self.tokenizer.eos_token_id]
        [row] = self.model.generate(
            torch.tensor([self.prompt]),
            max_new_tokens=NEW_TOKENS,
            eos_token_id=ends,
            pad_token_id=ends[0],
            attention_mask=torch.ones(1, len(self.prompt)),
        )
        return self.tokenizer.decode(row[len(self.prompt) :], skip_special_tokens=True).strip()


@pytest.fixture(scope="module", params=[*TRANSLATORS, *CHAT_MODELS])
def stock(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name := request.param)
    if name in CHAT_MODELS:
        save_chat_model(folder, CHAT_MODELS[name])
        return ChatModel(folder, CHAT_MODELS[name])
    save, options = TRANSLATORS[name]
    save(folder)
    if name == "umt5" and Version(transformers.__version__) < Version("5.27.1"):
        with pytest.raises(InputError, match="transformers>=5.27.1"):
            score("forward", folder, options)
        pytest.skip("this transformers is refused for umT5")
    return Translator(folder, options)


def score(kind, folder, options):
    words = {
        key.replace("_", "-"): "yes" if value is True else value for key, value in options.items()
    }
    return load_feature(FeatureSpec(kind, str(folder), options=words), EXACT).score([LIST])[0]


def test_scoring(stock):
    expected = [stock.terms(text).sum().item() for text in LIST.texts]
    assert score(stock.feature, stock.folder, stock.options) == pytest.approx(expected, rel=1e-4)


def test_generating(stock):
    [nbest] = generate_lists(
        stock.folder, [SOURCE], **stock.options, beam=1, max_length=NEW_TOKENS, options=EXACT
    )
    assert nbest.texts == [stock.greedy()]


def test_a_beam_search_has_the_stock_hypotheses_and_scores(stock):
    if isinstance(stock, ChatModel):
        pytest.skip("transformers' own search writes for a causal LM")
    search = {"beam": 5, "max_length": NEW_TOKENS, "prune": False}
    [nbest] = generate_lists(stock.folder, [SOURCE], **stock.options, **search, options=EXACT)
    found = sorted((h.text, h.features["log_probability"]) for h in nbest.hypotheses)
    assert found == [(t, pytest.approx(s, rel=1e-4)) for t, s in sorted(stock.beam_search(5))]


def test_training_and_export(stock, tmp_path):
    network = TranslationReranker.from_pretrained(
        ModelSpec.parse(stock.folder, **stock.options)
    ).eval()
    found = network(network.layout.collate(network.layout.tokenize([LIST])))
    expected = torch.stack([stock.terms(text).mean() for text in LIST.texts])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    found.sum().backward(), expected.sum().backward()
    ours, theirs = (
        {n: w.grad for n, w in model.named_parameters()}
        for model in (network.stock_model, stock.model)
    )
    if stock.model.config.model_type == "marian":  # Its positions are sines, which we keep fixed.
        theirs |= {name: None for name in theirs if "embed_positions" in name}
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)

    checkpoint = save_checkpoint(network, "translation_reranker", tmp_path / "model.pt")
    export_model(checkpoint, tmp_path / "export")
    for model in (checkpoint, tmp_path / "export"):
        assert score("reranker", model, {}) == pytest.approx(expected.tolist(), rel=1e-4)
    sums = [stock.terms(text).sum().item() for text in LIST.texts]
    assert score(stock.feature, tmp_path / "export", {}) == pytest.approx(sums, rel=1e-4)
    again = score(stock.feature, tmp_path / "export", stock.options)
    assert again == pytest.approx(sums, rel=1e-4)


@pytest.mark.slow
def test_fairseq_train_learns(stock, tmp_path):
    for split in ("train", "valid"):
        write_split(tmp_path, split, [LIST])
    flags = "--task nbest_reranking --arch translation_reranker --criterion kl_divergence_reranking"
    flags += " --reference-weight 1"
    flags += (
        " --optimizer adam --lr 0.01 --batch-size 1 --max-update 4 --dropout 0 --freeze-embeddings"
    )
    model = ModelSpec.parse(stock.folder, **stock.options)
    train(
        tmp_path, *flags.split(), *model.flags, "--hf-model", stock.folder, "--save-dir", tmp_path
    )
    assert (
        score("reranker", tmp_path / "checkpoint_last.pt", {})[1]
        > stock.terms("die katze").mean() + 0.05
    )


def test_madlads_unknown_character_is_not_the_end_of_its_text(tmp_path):
    TRANSLATORS["madlad"][0](tmp_path)
    expected = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("a ß b").ids
    assert load_tokenizer(str(tmp_path))("a ß b")["input_ids"] == expected and 0 in expected


def test_a_template_without_an_end_or_a_switch(tmp_path):
    """GLM's turn ends where the user's begins, and DeepSeek's template always starts to think."""
    template = turns(("<|user|>", ""), ("<|assistant|>", ""), asking="<|assistant|><think>\n")
    save_chat_model(tmp_path, replace(CHAT_MODELS["phi3"], template=template))
    found = fill_template("", load_tokenizer(str(tmp_path)), "x", (None, None))
    assert found == ("<|user|>x<|assistant|><think>\n\n</think>\n\n", "<|user|>")


@pytest.mark.parametrize("is_packed", [True, False])
def test_marians_added_padding_takes_no_probability(tmp_path, monkeypatch, is_packed):
    monkeypatch.setattr(EncoderDecoder, "is_packed", is_packed)
    TRANSLATORS["marian"][0](tmp_path)
    expected = [Translator(tmp_path, {}).terms(text).sum().item() for text in LIST.texts]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    model.final_logits_bias[0, -1] = 9
    model.save_pretrained(tmp_path)
    assert score("forward", tmp_path, {}) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "lora", [{}, {"lora_rank": 2}, {"lora_rank": 2, "lora_targets": "all-linear"}]
)
def test_every_weight_that_learns_gets_a_gradient_from_text(tmp_path, lora):
    """DDP waits for all of them, and this model has a vision tower."""
    save_chat_model(tmp_path, family := CHAT_MODELS["translategemma"])
    network = TranslationReranker.from_pretrained(ModelSpec.parse(tmp_path, **family.options))
    prepare_for_tuning(network, FineTuningConfig(**lora))
    network(network.layout.collate(network.layout.tokenize([LIST]))).sum().backward()
    learning = {name: each for name, each in network.named_parameters() if each.requires_grad}
    assert len(learning) > 10 and not [n for n, each in learning.items() if each.grad is None]


def test_a_translation_model_keeps_its_space_before_a_mark(tmp_path):
    words = ["<pad>", "</s>", "<unk>", "▁", "▁als", "▁.pdf", "▁?"]
    scored = [(word, -1.0) for word in words]
    save_word_translator(tmp_path)
    transformers.T5Tokenizer(scored, extra_ids=0, **CLEANING).save_pretrained(tmp_path)
    _, reader = load_translator(ModelSpec.parse(tmp_path, ""), torch.device("cpu"), torch.float32)
    for each in (reader, reader.storable()):
        assert each.to_texts([(4, 5, 6, 1)]) == ["als .pdf ?"]


def test_a_causal_lm_keeps_its_space_before_a_mark(tmp_path, monkeypatch):
    save_chat_model(tmp_path, family := CHAT_MODELS["llama3"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, **CLEANING)
    tokenizer.save_pretrained(tmp_path)
    written = torch.tensor([tokenizer.encode("als .pdf" + family.end, add_special_tokens=False)])
    monkeypatch.setattr(Search, "run", lambda _, __, ids, *a, **k: torch.cat([ids, written], 1))
    [nbest] = generate_lists(tmp_path, [SOURCE], **family.options, beam=1, options=EXACT)
    assert nbest.texts == ["als .pdf"]


def test_a_token_without_an_embedding_is_text(tmp_path):
    save_chat_model(tmp_path, CHAT_MODELS["gemma3"])
    scorer = load_feature(FeatureSpec("lm", str(tmp_path)), EXACT)
    assert scorer.score([NBestList(0, [Hypothesis("die <image_soft_token>")])])[0] < 0


def test_a_template_that_needs_languages_asks_for_them(tmp_path):
    save_chat_model(tmp_path, CHAT_MODELS["translategemma"])
    with pytest.raises(InputError, match="needs languages"):
        score("lm", tmp_path, {"chat_template": True})


def test_a_t5_with_tasks_needs_its_prompt(tmp_path):
    TRANSLATORS["t5"][0](tmp_path)
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    config.task_specific_params = {"translation_en_to_de": {"prefix": "to de: "}}
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="'to de: '"):
        score("forward", tmp_path, {})
    assert len(score("forward", tmp_path, {"prompt": ""})) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama3", "gemma2", "qwen3"])
@pytest.mark.parametrize(
    "flags", [["--chat-template"], ["--prompt", "to de: "], ["--prompt", "{source}\\nde: "]]
)
def test_trl_parts_a_pair_where_its_answer_begins(cli, tmp_path, name, flags):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    save_chat_model(tmp_path / "model", CHAT_MODELS[name])
    write_split(
        tmp_path,
        "one",
        [NBestList(0, [Hypothesis("die katze", -1), Hypothesis("in haus", -2)], SOURCE, [""])],
    )
    cli("rerank --nbest one.nbest --source one.src --to pairs --output pairs.jsonl", *flags)
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "model", pad_token=CHAT_MODELS[name].special[1]
    )
    [row] = trl.DPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained("model"),
        args=trl.DPOConfig("out", use_cpu=True, bf16=False, report_to=[]),
        train_dataset=datasets.Dataset.from_json("pairs.jsonl", cache_dir="cache"),
        processing_class=tokenizer,
    ).train_dataset
    prompt, chosen = (
        tokenizer.decode(row[f"{part}_ids"], skip_special_tokens=True)
        for part in ("prompt", "chosen")
    )
    assert (
        chosen.strip() == "die katze"
        and SOURCE in prompt
        and (prompt + chosen).count(f"{SOURCE}die") == 0
    )
