"""Characters that are added to a model: its tokenizer, its first rows, and their training."""

import logging

import numpy as np
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, ByT5Tokenizer

from fairseq_ext import ScoringOptions
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.network import TranslationReranker
from fairseq_ext.models.translation.vocabulary import extending
from fairseq_ext.models.translation.vocabulary.extending import (
    extend_for_training,
    extend_with_letters,
)
from tests.families.translators import T5_SIZES, TRANSLATORS, save_model
from tests.lm.models import save_tiny_lm
from tests.support import export_model, load_reranker, save_checkpoint, train, write_split
from tests.translation.models import save_translation_model

SOURCES = ["<the>{old} cat"] * 20 + ["a ¥ house"]
REFERENCES = ["<die>{alte} katze schläft in einem haus und sie ist schon sehr müde"] * 20 + ["¥"]
LISTS = [
    NBestList(0, [Hypothesis(text, -1.0) for text in ("<a>", "<a> {", "a")], "<cat> }", ["<a>"]),
    NBestList(1, [Hypothesis("a }", -1.0)], "a", ["a }"]),
]
CODES = ("source_lang", "src_lang"), ("target_lang", "tgt_lang")


def extended(tmp_path, family):
    """A family's tiny model and its extended copy."""
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    if family in TRANSLATORS:
        TRANSLATORS[family][0](old)
    else:
        save_translation_model(old, "t5", family)
    assert extend_for_training(ModelSpec(str(old)), SOURCES, REFERENCES, new)
    return old, new


def stock(folder, family="t5"):
    options = TRANSLATORS[family][1]
    codes = {theirs: options[ours] for ours, theirs in CODES if ours in options}
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    return model, AutoTokenizer.from_pretrained(folder, **codes)


@pytest.mark.parametrize("family", ["t5", "mt5", "madlad", "marian", "nllb", "m2m100", "mbart50"])
def test_stock_transformers_gives_new_characters_back_and_keeps_the_old_tokens(tmp_path, family):
    (old, before), (new, after) = (stock(folder, family) for folder in extended(tmp_path, family))
    for text in ("Ändern", "die Öde", "<die>a<die>", "{name} a", "a<{}>¥Ä ÖÜ"):
        for side in ("text", "text_target"):
            ids = after(**{side: text}, add_special_tokens=False).input_ids
            assert after.decode(ids) == text
    assert before.get_vocab().items() <= after.get_vocab().items()

    tokens = sorted(before.get_vocab())
    logits = [
        model(**tokenizer("the cat", text_target="die katze", return_tensors="pt")).logits[
            0, :, tokenizer.convert_tokens_to_ids(tokens)
        ]
        for model, tokenizer in ((old, before), (new, after))
    ]
    torch.testing.assert_close(*logits)
    rows = new.get_output_embeddings().weight[after.convert_tokens_to_ids(list("ÄÖ<>{}¥"))]
    assert len(rows.unique(dim=0)) == 7
    rare = set(after.init_kwargs["rare_characters"])
    assert rare >= set("ÄÖ¥") and not rare & set("<>{}")


def test_what_the_tokenizer_normalizes_is_not_added_but_learned_as_typography(tmp_path):
    TRANSLATORS["marian"][0](tmp_path)
    references = ["die katze\u00a0?", "alte…", "½"] * 5
    assert extend_for_training(ModelSpec(str(tmp_path)), ["a"], references, tmp_path / "new")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "new")
    assert not {"…", "½", "\u00a0"} & tokenizer.get_vocab().keys()
    assert tokenizer.init_kwargs["typography"] == {" ?": "\u00a0?", "...": "…"}


def test_the_untrained_model_gets_only_letters_which_beat_its_unknown_token(tmp_path):
    TRANSLATORS["t5"][0](tmp_path)
    assert extend_with_letters(ModelSpec(str(tmp_path)), REFERENCES, tmp_path / "new")
    model, tokenizer = stock(tmp_path / "new")
    letters = tokenizer.init_kwargs["rare_characters"]
    assert set(letters) == set("ÄÖÜßöü") and "<" not in tokenizer.get_vocab()
    table = model.get_output_embeddings().weight
    logits = table @ table[tokenizer.unk_token_id]
    assert tokenizer.convert_ids_to_tokens(logits.argmax().item()) in letters


def test_the_rarest_characters_beyond_the_limit_are_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(extending, "_MOST_CHARACTERS", 2)
    folder = save_translation_model(tmp_path / "old", "t5")
    with caplog.at_level(logging.INFO, "fairseq_ext"):
        assert extend_for_training(ModelSpec(folder), ["a"], ["猫猫猫狗狗鸟"], tmp_path / "new")
    assert [line.rpartition(": ")[2] for line in caplog.messages] == ["鸟", "猫 狗"]


@pytest.mark.parametrize("kind", ["fsmt", "bytes", "lm"])
def test_other_models_stay_as_they_are_with_a_warning_if_they_lack_something(
    tmp_path, caplog, kind
):
    if kind == "bytes":
        save_model(tmp_path, "t5", vocab_size=384, **T5_SIZES)
        ByT5Tokenizer().save_pretrained(tmp_path)
    else:
        (save_tiny_lm if kind == "lm" else TRANSLATORS[kind][0])(tmp_path)
    assert not extend_for_training(ModelSpec(str(tmp_path)), SOURCES, REFERENCES, tmp_path / "new")
    assert not list(tmp_path.glob("new*"))
    assert ("cannot be extended" in caplog.text) == (kind == "fsmt")


@pytest.mark.parametrize(
    ("family", "shortlist"),
    [("t5", False), ("mt5", True), ("marian", False), ("m2m_100", True), ("pegasus", False)],
)
def test_the_new_rows_get_the_gradient_that_whole_tables_would(tmp_path, family, shortlist):
    folder, networks = str(extended(tmp_path, family)[1]), []
    for is_frozen in (False, True):
        network = TranslationReranker.from_pretrained(ModelSpec.parse(folder, "")).eval()
        model, tokenizer = network.stock_model, network.layout.reader.tokenizer
        if is_frozen:
            network.requires_grad_(False).let_new_rows_learn()
        if shortlist:
            network.use_shortlist(torch.tensor(sorted({0, *tokenizer.encode("<a> { } a")})))
            model.training = True  # Only the model itself, so that nothing drops out.
        scores = network(network.layout.collate(network.layout.tokenize(LISTS)))
        scores.backward(torch.tensor([1.0, -2.0, 0.5, 3.0]))
        networks.append(network)
    whole, rows = networks[0].stock_model, networks[1].translator.learning_rows
    tables = {id(t): t for t in (whole.get_input_embeddings().weight, whole.lm_head.weight)}
    expected = torch.stack([table.grad[rows.ids] for table in tables.values()])
    assert expected.abs().amax((1, 2)).min() > 0.01
    torch.testing.assert_close(rows.values.grad / rows.scales, expected, atol=1e-4, rtol=1e-3)


def test_a_checkpoint_and_its_export_have_the_rows_last_values(tmp_path):
    folder = extended(tmp_path, "mt5")[1]
    network = TranslationReranker.from_pretrained(ModelSpec.parse(str(folder), "")).eval()
    network.let_new_rows_learn()
    network.translator.learning_rows.values.data += 1
    save_checkpoint(network, "translation_reranker", tmp_path / "a.pt")
    export_model(tmp_path / "a.pt", tmp_path / "export")
    expected = network(network.layout.collate(network.layout.tokenize(LISTS))).detach().numpy()
    for name in ("a.pt", "export"):
        scorer = load_reranker(tmp_path / name, ScoringOptions("cpu", "fp32"))
        assert np.concatenate(scorer.score(LISTS)) == pytest.approx(expected, abs=1e-4)
    kept, first = (stock(each)[1].init_kwargs for each in (tmp_path / "export", folder))
    assert all(kept[key] == first[key] for key in ("rare_characters", "typography"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "flags"),
    [("mt5", "--optimizer fused_adam"), ("marian", "--optimizer adam --lora-rank 2 --bf16")],
)
def test_fairseq_train_changes_only_the_rows_of_the_characters_that_learn(tmp_path, family, flags):
    folder = extended(tmp_path, family)[1]
    for split in ("train", "valid"):
        write_split(tmp_path, split, LISTS)
    flags += " --task nbest_reranking --arch translation_reranker --freeze-embeddings --lr 0.05"
    flags += " --criterion kl_divergence_reranking --reference-weight 1 --batch-size 2"
    flags += f" --hf-model {folder} --save-dir {tmp_path}"
    for epochs in ("1", "2"):  # The second run resumes the first.
        train(tmp_path, *flags.split(), "--max-epoch", epochs)
    export_model(tmp_path / "checkpoint_last.pt", tmp_path / "export")
    (old, _), (new, tokenizer) = stock(folder), stock(tmp_path / "export")
    for table in ("get_input_embeddings", "get_output_embeddings"):
        is_changed = (getattr(old, table)().weight != getattr(new, table)().weight).any(1)
        changed = set(tokenizer.convert_ids_to_tokens(is_changed.nonzero()[:, 0]))
        assert set("<>{}") <= changed <= set(tokenizer.init_kwargs["learning_characters"])
        assert "Ä" not in changed
