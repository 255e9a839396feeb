"""A model that cannot read the text, or is not told its language, says so."""

import json
from dataclasses import replace

import pytest
import sentencepiece
import transformers

from fairseq_ext import FeatureSpec, Hypothesis, InputError, Reranker
from fairseq_ext.features.spec import load_feature
from tests.lm.models import save_tiny_lm
from tests.support import WORDS, random_lists, save_tiny_encoder, save_tiny_teacher, tiny_tokenizer
from tests.translation.models import _save, save_translation_model, save_word_translator

LISTS = random_lists(6)


def word_lm(folder):
    save_tiny_lm(folder, vocab_size=32)
    tokenizer = tiny_tokenizer("bert")
    tokenizer.eos_token = "</s>"
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize(
    ("kind", "save"),
    [
        ("forward", save_word_translator),
        ("channel", save_word_translator),
        ("lm", word_lm),
        ("reranker", save_tiny_teacher),
        ("similarity", save_tiny_encoder),
    ],
)
def test_unknown_tokens_are_counted_once_for_each_kind_of_model(tmp_path, caplog, kind, save):
    save(tmp_path / "model")
    reranker = Reranker(features=[f"{kind}={tmp_path}/model"])
    reranker.rerank(LISTS)
    assert "are unknown" not in caplog.text
    foreign = [replace(nbest, hypotheses=[Hypothesis("水壶 在 炉子 上")]) for nbest in LISTS]
    reranker.rerank(foreign), reranker.rerank(foreign)
    assert caplog.text.count("% of the tokens of the hypotheses are unknown") == 1


def test_a_multilingual_marian_model_needs_its_target_language(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(WORDS),
        model_prefix=tmp_path / "spm",
        model_type="word",
        vocab_size=27,
        minloglevel=2,
    )
    pieces = ["</s>", "<unk>", "<pad>", ">>de<<", ">>fr<<", "▁bad", *(f"▁{word}" for word in WORDS)]
    (tmp_path / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    files = (str(tmp_path / name) for name in ("spm.model", "spm.model", "vocab.json"))
    folder = _save(
        tmp_path / "model",
        transformers.MarianTokenizer(*files),
        "marian",
        decoder_vocab_size=len(pieces),
    )

    def scores(**options):
        ranked = Reranker(features=[FeatureSpec("forward", folder, options=options)]).rank(LISTS)
        return [ranking.scores.tolist() for ranking in ranked]

    for unnamed in ({}, {"prompt": ">>xx<< "}):
        with pytest.raises(InputError, match="names none of them"):
            scores(**unnamed)
    assert scores(prompt=">>fr<< ") == scores(**{"target-lang": "fr"}) != scores(prompt=">>de<< ")
    with pytest.raises(InputError, match="no language '>>xx<<'"):
        scores(**{"target-lang": "xx"})


def test_nllb_reads_its_language_first_whatever_its_tokenizer_was_saved_with(tmp_path):
    folder, scores = save_translation_model(tmp_path, "nllb"), []
    for is_legacy in (False, True):
        config = json.loads((tmp_path / "tokenizer_config.json").read_text())
        (tmp_path / "tokenizer_config.json").write_text(
            json.dumps(config | {"legacy_behaviour": is_legacy})
        )
        options = {"source-lang": "eng_Latn", "target-lang": "deu_Latn"}
        scorer = load_feature(FeatureSpec("forward", folder, options=options))
        first = scorer.reader.encode(["a"], as_output=True)[0][0][0]
        assert scorer.reader.tokenizer.convert_ids_to_tokens(first) == "deu_Latn"
        scores.append(scorer.score(LISTS)[0].tolist())
    assert scores[0] == scores[1]
