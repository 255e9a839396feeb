"""A tiny random model of each family of encoder-decoders, in the files that its publisher ships."""

import json
import string
from io import BytesIO

import torch
import transformers
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

TEXT = [
    "the old cat sleeps in a house",
    "die alte katze schläft in einem haus",
    "translate to: , .",
]
BART_SIZES = {
    "d_model": 16,
    "init_std": 0.4,
    "max_position_embeddings": 128,
    "scale_embedding": True,
} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
T5_SIZES = {
    "d_model": 16,
    "d_kv": 8,
    "d_ff": 32,
    "num_layers": 2,
    "num_heads": 2,
    "decoder_start_token_id": 0,
}
UNTIED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}


def write(folder, name, record):
    (folder / name).write_text(json.dumps(record))


def sentencepiece(path, kind="unigram", **settings):
    model = BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_writer=model, model_type=kind, vocab_size=45,
        hard_vocab_limit=False, minloglevel=2, num_threads=1, **settings,
    )  # fmt: skip
    path.write_bytes(model.getvalue())
    pieces = SentencePieceProcessor(model_proto=model.getvalue())
    return [pieces.id_to_piece(index) for index in range(len(pieces))]


def save_model(folder, kind, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if settings.get("tie_word_embeddings") is False and kind != "fsmt":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 2)
    model.save_pretrained(folder)
    if settings.get("tie_word_embeddings") is False:  # transformers 5 writes True.
        record = json.loads((folder / "config.json").read_text())
        record.pop("scale_decoder_outputs", None)
        write(folder, "config.json", record | {"tie_word_embeddings": False})


def size_of(folder):
    return len(transformers.AutoTokenizer.from_pretrained(folder))


def marian(folder):
    """Its padding is the last token, and starts the decoder."""
    pieces = sentencepiece(folder / "source.spm")[3:]
    sentencepiece(folder / "target.spm")
    words = ["</s>", "<unk>", *pieces, "<pad>"]
    write(folder, "vocab.json", {word: index for index, word in enumerate(words)})
    write(folder, "tokenizer_config.json", {"source_lang": "en", "target_lang": "de"})
    ids = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), len(words) - 1)
    ids |= {"eos_token_id": 0, "forced_eos_token_id": 0, "vocab_size": len(words)}
    save_model(folder, "marian", activation_function="swish", **ids, **BART_SIZES)


def nllb(folder):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, "ä"]
    codes = ["eng_Latn", "deu_Latn", "fra_Latn"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    transformers.NllbTokenizer(vocabulary, [], extra_special_tokens=codes).save_pretrained(folder)
    save_model(folder, "m2m_100", vocab_size=size_of(folder) + 2, **BART_SIZES)


def m2m100(folder):
    """Its language codes follow the vocabulary, and are not in its file."""
    words = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        *sentencepiece(folder / "sentencepiece.bpe.model", "bpe")[3:],
    ]
    write(folder, "vocab.json", {word: index for index, word in enumerate(words)})
    write(folder, "tokenizer_config.json", {"tokenizer_class": "M2M100Tokenizer"})
    save_model(folder, "m2m_100", vocab_size=len(words) + 108, **BART_SIZES)


def mbart50(folder):
    """It has no tokenizer.json."""
    sentencepiece(folder / "sentencepiece.bpe.model")
    write(folder, "tokenizer_config.json", {"tokenizer_class": "MBart50Tokenizer"})
    save_model(folder, "mbart", vocab_size=size_of(folder), decoder_start_token_id=2, **BART_SIZES)


def fsmt(folder):
    """It has two vocabularies."""
    letters = [letter + end for letter in f"{string.ascii_lowercase}ä" for end in ("", "</w>")]
    sides = {"src": letters, "tgt": ["ß", *reversed(letters)]}
    for side, words in sides.items():
        write(
            folder,
            f"vocab-{side}.json",
            {w: i for i, w in enumerate(["<s>", "<pad>", "</s>", "<unk>", *words])},
        )
    (folder / "merges.txt").write_text("")
    write(folder, "tokenizer_config.json", {"langs": ["en", "de"]})
    sizes = {f"{side}_vocab_size": len(words) + 4 for side, words in sides.items()}
    save_model(folder, "fsmt", langs=["en", "de"], tie_word_embeddings=False, **sizes, **BART_SIZES)


def t5(folder):
    size = len(sentencepiece(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
    save_model(folder, "t5", vocab_size=size + 128, **T5_SIZES)


def mt5(folder, kind="mt5"):
    """It has no tokenizer.json, and an output layer of its own."""
    size = len(sentencepiece(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
    write(folder, "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer", "extra_ids": 0})
    save_model(folder, kind, vocab_size=size + 12, **T5_SIZES, **UNTIED)


def umt5(folder):
    mt5(folder, "umt5")
    transformers.T5Tokenizer.from_pretrained(folder).save_pretrained(folder)


def madlad(folder):
    """Its files name the embeddings only for the decoder, and its padding is `<s>`."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    pieces = ["<unk>", "<s>", "</s>", "<2de>", "▁", *string.ascii_lowercase, "ä"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 0))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    backend.save(str(folder / "tokenizer.json"))
    special = {"pad_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "extra_ids": 0}
    write(folder, "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer", **special})
    save_model(
        folder, "t5", vocab_size=len(pieces), pad_token_id=1, eos_token_id=2, **T5_SIZES, **UNTIED
    )
    weights = load_file(folder / "model.safetensors")
    shared = [
        weights.pop(name) for name in list(weights) if "shared" in name or "embed_tokens" in name
    ]
    weights["decoder.embed_tokens.weight"] = shared[0]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


PROMPT = {"prompt": "translate to: "}
# How each is saved, and the options that it needs.
TRANSLATORS = {
    "marian": (marian, {}),
    "nllb": (nllb, {"source_lang": "eng_Latn", "target_lang": "deu_Latn"}),
    "m2m100": (m2m100, {"source_lang": "en", "target_lang": "de"}),
    "mbart50": (mbart50, {"source_lang": "en_XX", "target_lang": "de_DE"}),
    "fsmt": (fsmt, {}),
    "t5": (t5, PROMPT),
    "mt5": (mt5, PROMPT),
    "umt5": (umt5, PROMPT),
    "madlad": (madlad, {"prompt": "<2de> "}),
}
