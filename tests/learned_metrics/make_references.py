"""Builds tiny COMET models with unbabel-comet, saves them, and records what it scores with them.

Run it in an environment of its own, since that package needs numpy 1 and transformers 4:

    pip install unbabel-comet==2.2.7 "setuptools<81"
    python tests/learned_metrics/make_references.py
"""

import json
import os
import shutil
import string
from pathlib import Path

import pytorch_lightning
import torch
import transformers
import yaml
from comet import load_from_checkpoint
from comet.models import ReferencelessRegression, RegressionMetric, UnifiedMetric
from tokenizers import Tokenizer, models, pre_tokenizers, processors

FOLDER = Path(__file__).absolute().parent / "references"
LAYERS, POSITIONS = 3, 66
QE = {"input_segments": ["mt", "src"]}
CASES = {
    "regression": (RegressionMetric, {}),
    "regression-sparsemax": (
        RegressionMetric,
        {"layer_transformation": "sparsemax", "layer_norm": False},
    ),
    "regression-patch-max": (
        RegressionMetric,
        {"layer_transformation": "sparsemax", "pool": "max"},
    ),
    "regression-layer-cls": (
        RegressionMetric,
        {"layer": 2, "pool": "cls", "final_activation": "Sigmoid"},
    ),
    "regression-default": (RegressionMetric, {"pool": "default", "hidden_sizes": [8]}),
    "referenceless": (ReferencelessRegression, {"layer_transformation": "sparsemax"}),
    "referenceless-embeddings": (ReferencelessRegression, {"layer": 0, "activations": "Softplus"}),
    "unified-qe": (UnifiedMetric, QE),
    "unified-qe-patch": (UnifiedMetric, {**QE, "layer_norm": False}),
    "unified-all-layer": (UnifiedMetric, {"sent_layer": 2}),
}
TRIPLES = [
    ("das haus ist alt", "the house is old", "this house is old"),
    ("das haus ist alt", "", "this house is old"),
    ("ja", "yes ! 猫", "yes"),
    ("ein langer satz " * 9, "a long one " * 12, "a long sentence"),
    ("kurz und gut " * 3, "short and sweet " * 2, "in short"),
]


def save_encoder():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, "!", "<mask>"]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    transformers.XLMRobertaTokenizerFast(tokenizer_object=backend).save_pretrained(
        FOLDER / "encoder"
    )
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_attention_heads": 4,
        "type_vocab_size": 1,
    }
    transformers.XLMRobertaConfig(
        vocab_size=len(pieces), num_hidden_layers=LAYERS, max_position_embeddings=POSITIONS, **sizes
    ).save_pretrained(FOLDER / "encoder")


def save_model(name, kind, settings):
    settings = {"pretrained_model": "../encoder", "hidden_sizes": [8, 6], **settings}
    model = kind(**settings, load_pretrained_weights=False)
    for key, weight in model.named_parameters():  # Stock values would hide a lost bias or gain.
        torch.nn.init.normal_(weight, float("LayerNorm.weight" in key or "gamma" in key), 0.3)
    trainer = pytorch_lightning.Trainer(logger=False, enable_checkpointing=False)
    trainer.strategy.connect(model)
    trainer.save_checkpoint("checkpoints/model.ckpt")
    listed = dict(model.hparams) | (
        {"layer_transformation": "sparsemax_patch"} if "patch" in name else {}
    )
    Path("hparams.yaml").write_text(yaml.dump(listed))


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    save_encoder()
    torch.manual_seed(0)
    samples, scores = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in TRIPLES], {}
    for name, (kind, settings) in CASES.items():
        (FOLDER / name).mkdir()
        os.chdir(FOLDER / name)
        save_model(name, kind, settings)
        model = load_from_checkpoint("checkpoints/model.ckpt")
        scores[name] = model.predict(samples, gpus=0, progress_bar=False, num_workers=0).scores
    (FOLDER / "scores.json").write_text(
        json.dumps({"triples": TRIPLES, "scores": scores}, indent=1)
    )


if __name__ == "__main__":
    main()
