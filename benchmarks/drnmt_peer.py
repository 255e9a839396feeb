"""fairseq's DrNMT example as a peer: the files that it reads, and its training.

Run as a script, this is `fairseq-train` with the example as `--user-dir`. It needs a process of
its own, because its names are those that fairseq_ext registers.
"""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sacrebleu
import torch
from sentencepiece import SentencePieceProcessor

EXAMPLE = (
    Path(importlib.util.find_spec("fairseq").origin).parent
    / "examples"
    / "discriminative_reranking_nmt"
)
_SPECIAL = ("<s>", "<pad>", "</s>", "<unk>")


def write_dictionary(path: Path, processor: SentencePieceProcessor) -> int:
    """The pieces in their own order, as XLM-R has them. Returns the model's vocabulary size."""
    pieces = [p for p in processor.id_to_piece(list(range(len(processor)))) if p not in _SPECIAL]
    path.write_text("".join(f"{piece} 1\n" for piece in pieces), encoding="utf-8")
    return len(_SPECIAL) + len(pieces) + 1  # And <mask>.


def write_roberta(
    path: Path, vocabulary: int, *, layers: int, width: int, heads: int, **flags: Any
) -> None:
    """Random weights in a file like the released XLM-R's: old names, old flags, no zip."""
    scale, positions = flags.pop("scale", 0.02), flags.pop("max_positions", 512)
    generator = torch.Generator().manual_seed(1)
    weights = {}

    def add(name: str, *shape: int, bias: bool = True, centre: float = 0.0) -> None:
        prefix = f"decoder.{name}" if name.startswith("lm") else f"decoder.sentence_encoder.{name}"
        weights[f"{prefix}weight"] = (
            torch.randn(shape, generator=generator).mul_(scale).add_(centre)
        )
        if bias:
            weights[f"{prefix}bias"] = torch.randn(shape[0], generator=generator) * scale

    add("embed_tokens.", vocabulary, width, bias=False)
    add("embed_positions.", positions + 2, width, bias=False)
    add("emb_layer_norm.", width, centre=1)
    for layer in (f"layers.{number}." for number in range(layers)):
        add(f"{layer}self_attn.in_proj_", 3 * width, width)
        add(f"{layer}self_attn.out_proj.", width, width)
        add(f"{layer}self_attn_layer_norm.", width, centre=1)
        add(f"{layer}fc1.", 4 * width, width)
        add(f"{layer}fc2.", width, 4 * width)
        add(f"{layer}final_layer_norm.", width, centre=1)
    add("lm_head.dense.", width, width)
    add("lm_head.layer_norm.", width, centre=1)
    weights["decoder.lm_head.weight"] = weights["decoder.sentence_encoder.embed_tokens.weight"]
    weights["decoder.lm_head.bias"] = torch.zeros(vocabulary)

    args = {
        "arch": "roberta_base",
        "task": "masked_lm",
        "criterion": "masked_lm",
        "data": str(path.parent),
        "seed": 1,
        "encoder_layers": layers,
        "encoder_embed_dim": width,
        "encoder_ffn_embed_dim": 4 * width,
        "encoder_attention_heads": heads,
        "max_positions": positions,
        "tokens_per_sample": positions,
        "activation_fn": "gelu",
        "dropout": 0.1,
        "attention_dropout": 0.1,
        "activation_dropout": 0.0,
    }
    state = {
        "args": argparse.Namespace(**args | flags),
        "model": weights,
        "optimizer_history": [{"criterion_name": "MaskedLmLoss", "lr_scheduler_state": {}}],
        "extra_state": {"train_iterator": {"epoch": 1}},
    }
    torch.save(state, path, _use_new_zipfile_serialization=False)


def write_split(
    folder: Path,
    split: str,
    lists: Sequence[Any],
    processor: SentencePieceProcessor,
    dictionary: Path,
) -> None:
    """What prep_data.py and fairseq-preprocess make of n-best lists, for both metrics."""
    from fairseq.binarizer import FileBinarizer, VocabularyDatasetBinarizer
    from fairseq.data import Dictionary

    rows = [(nbest.source, text, nbest.references[0]) for nbest in lists for text in nbest.texts]
    bleu, ter = sacrebleu.BLEU(), sacrebleu.TER()
    bleus = [bleu.corpus_score([text], [[reference]]) for _, text, reference in rows]
    ters = [ter.corpus_score([text], [[reference]]) for _, text, reference in rows]
    files = {
        f"input_src/{split}.bpe": processor.encode([row[0] for row in rows], out_type=str),
        f"input_tgt/{split}.bpe": processor.encode([row[1] for row in rows], out_type=str),
        f"bleu/{split}.bleu": [
            [b.score, b.sys_len, b.ref_len, *b.counts, *b.totals] for b in bleus
        ],
        f"ter/{split}.ter": [[t.score, t.num_edits, t.ref_length] for t in ters],
    }
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(" ".join(map(str, line)) + "\n" for line in lines)
        (folder / name).write_text(text, encoding="utf-8")

    symbols = Dictionary.load(str(dictionary))
    for side in (folder / "input_src", folder / "input_tgt"):
        symbols.save(str(side / "dict.txt"))
        FileBinarizer.multiprocess_dataset(
            str(side / f"{split}.bpe"),
            "mmap",
            VocabularyDatasetBinarizer(symbols),
            str(side / split),
            vocab_size=len(symbols),
        )


def train(flags: Sequence[str]) -> None:
    from fairseq_cli import train as fairseq_train

    torch.serialization.add_safe_globals([argparse.Namespace])  # Or it cannot read a model.pt.
    sys.argv = ["fairseq-train", "--user-dir", str(EXAMPLE), *map(str, flags)]
    fairseq_train.cli_main()


if __name__ == "__main__":
    train(sys.argv[1:])
