"""Tiny random translation models with their families' real tokenizer classes."""

import string

import torch
import transformers

from fairseq_ext import FeatureSpec, Weights
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.weights import FittedRoute
from tests.support import BAD_WORD, WORDS

PIECES = ["▁", *string.ascii_lowercase, ":"]
LANGUAGES = {
    "t5": (None, None),
    "nllb": ("eng_Latn", "deu_Latn"),
    "mbart": ("en_XX", "de_DE"),
    "mbart50": ("en_XX", "de_DE"),
}


def _tokenizer(family):
    special = ["<pad>", "</s>", "<unk>"] if family == "t5" else ["<s>", "<pad>", "</s>", "<unk>"]
    scored = [(piece, -1.0) for piece in special + PIECES]
    if family == "t5":
        return transformers.T5Tokenizer(vocab=scored, extra_ids=0)
    if family == "nllb":
        vocabulary = {piece: index for index, (piece, _) in enumerate(scored)}
        codes = ["eng_Latn", "deu_Latn", "fra_Latn"]
        return transformers.NllbTokenizer(vocabulary, [], extra_special_tokens=codes)
    kind = transformers.MBartTokenizer if family == "mbart" else transformers.MBart50Tokenizer
    return kind(vocab=scored)


def stock_text(tokenizer, ids):
    """What transformers decodes, but for the unknown token, which it would delete."""
    ids = [
        i for i in ids.tolist() if i == tokenizer.unk_token_id or i not in tokenizer.all_special_ids
    ]
    ids = [i for i in ids if i not in getattr(tokenizer, "id_to_lang_token", ())]
    return tokenizer.decode(ids).replace(tokenizer.unk_token, "\ufffd").strip()


def save_word_translator(folder, architecture="t5", **changes):
    """It knows the words of `random_lists`."""
    pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in (*WORDS, BAD_WORD))]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    return _save(folder, tokenizer, architecture, **changes)


def save_translation_model(folder, family, architecture=None):
    architecture = architecture or {"t5": "t5", "nllb": "m2m_100"}.get(family, "mbart")
    return _save(folder, _tokenizer(family), architecture)


def _save(folder, tokenizer, architecture, **changes):
    if architecture in ("t5", "mt5"):
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
        config = transformers.AutoConfig.for_model(architecture, decoder_start_token_id=0, **sizes)
    else:
        sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
        config = transformers.AutoConfig.for_model(
            architecture,
            vocab_size=len(tokenizer),
            pad_token_id=tokenizer.pad_token_id,
            d_model=16,
            init_std=0.3,
            max_position_embeddings=64,
            decoder_start_token_id=tokenizer.eos_token_id,
            **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()},
        )
    config.update({"vocab_size": len(tokenizer), **changes})
    torch.manual_seed(0)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_route(path, model, kind="forward", prompt=""):
    """Weights whose one route lets the model write three hypotheses, and judge them."""
    spec = FeatureSpec(kind, model, name="writer", options={"prompt": prompt})
    judges = Weights({"writer": 1.0}, [spec])
    route = FittedRoute([ModelProposer("writer", 3, feature=spec)], True, judges)
    Weights({"writer": 1.0}, [spec], routes={"own": route}).save(path)
    return path
