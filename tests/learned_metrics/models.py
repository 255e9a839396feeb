"""Tiny learned metrics: COMET's as unbabel-comet saved them, and a random MetricX."""

import json
from pathlib import Path

import torch
import transformers

from fairseq_ext import ScoringOptions
from fairseq_ext.models.learned_metrics import open_metric_model
from fairseq_ext.tuning.metrics.learned import Triple
from tests.translation.models import PIECES

REFERENCES = Path(__file__).parent / "references"
RECORD = json.loads((REFERENCES / "scores.json").read_bytes())
TRIPLES = [Triple(*row) for row in RECORD["triples"]]


def load(name, **options):
    return open_metric_model(
        str(REFERENCES / name), ScoringOptions(**{"device": "cpu", "precision": "fp32"} | options)
    )


def save_metricx(folder):
    """As its authors' files: an output layer of its own, in a file for torch.load."""
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    config = transformers.MT5Config(vocab_size=250112, **sizes)
    torch.manual_seed(0)
    model = transformers.MT5ForConditionalGeneration(config).eval()
    model.lm_head.weight = torch.nn.Parameter(-torch.randn(250112, 8))  # Few are clipped.
    folder.mkdir(parents=True)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "config.json").write_text(
        json.dumps(config.to_dict() | {"tie_word_embeddings": False})
    )
    scored = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", *PIECES]]
    tokenizer = transformers.T5Tokenizer(vocab=scored, extra_ids=0)
    tokenizer.save_pretrained(folder)
    return model, tokenizer
