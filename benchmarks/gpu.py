"""Scoring, training and pre-training on a GPU, against transformers and fairseq's DrNMT example.

    python benchmarks/gpu.py [--lists N]

It needs no network: the lists are the demo's, the tokenizer is learned from them, and the encoders
have random weights in the shapes of MiniLM-L12 and BERT base.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
import speed
import torch
from transformers import BertConfig, BertForPreTraining, BertTokenizer

from fairseq_ext import read_lists
from fairseq_ext.nn.precision import DTYPES, fast_precisions, resolve_device
from fairseq_ext.rerankers.encoder.network import EncoderReranker, EncoderSettings

DEMO = Path(__file__).parent.parent / "examples" / "demo" / "data"
SHAPES = {"MiniLM-L12": {"hidden_size": 384, "intermediate_size": 1536}, "BERT base": {}}
PEER_BATCH_SIZES = (128, 512, 2048)  # Everyone is judged by their best round.


def scoring(network, tokenizer, lists, precisions):
    device, encoder = network.head.dense.weight.device, network.encoder
    contestants = {}
    for precision in precisions:
        upstream = peers.Upstream(encoder.config, tokenizer)
        upstream.model.to(device, DTYPES[precision])
        stock = peers.transformers_encoder(encoder, DTYPES[precision])
        contestants |= {
            ("upstream DrNMT", precision): upstream,
            ("transformers", precision): peers.PairPeer(network, tokenizer, stock),
            ("ours, pair", precision): speed.ours(network, "pair", precision),
            ("ours, tree", precision): speed.ours(network, "tree", precision),
        }
    hypotheses = sum(len(nbest.hypotheses) for nbest in lists)
    rates, scores = dict.fromkeys(contestants, 0.0), {}
    for batch_size in PEER_BATCH_SIZES:
        for key, score in contestants.items():
            seconds, scores[key] = speed.best_time(score, lists, batch_size, seconds=0.5)
            rates[key] = max(rates[key], hypotheses / seconds)
    ours, stock = scores["ours, pair", "fp32"], scores["transformers", "fp32"]
    np.testing.assert_allclose(ours, stock, atol=1e-3)

    print("| | hypotheses/s | × upstream | × transformers, at the same precision |")
    for (name, precision), rate in rates.items():
        ratios = (rate / rates[peer, precision] for peer in ("upstream DrNMT", "transformers"))
        print(f"| {name}, {precision} | {rate:.0f} |", " | ".join(f"{r:.2f}" for r in ratios), "|")


def pretraining(model, tokenizer, lists, precisions, flags):
    """In a process of its own, because the plugin and the DrNMT example register the same names."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save_pretrained(folder / "bert-base")
        tokenizer.save_pretrained(folder / "bert-base")
        documents = "\n\n".join("\n".join(nbest.texts) for nbest in lists)
        (folder / "train.txt").write_text(documents, encoding="utf-8")
        command = [sys.executable, Path(__file__).resolve().with_name("bert_training.py"), "."]
        command += ["--model", "bert-base", "--precision", *(p for p in precisions if p != "fp16")]
        subprocess.run([*command, *flags], cwd=folder, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"), help="cpu tests this")
    parser.add_argument("--lists", type=int, default=256, help="to score; a step takes an eighth")
    parser.add_argument("--layers", type=int, default=12)
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        print("Skipped: torch finds no CUDA GPU. `fairseq-ext doctor` may say why.")
        return
    logging.disable(logging.WARNING)
    device, step = resolve_device(args.device), max(1, args.lists // 8)
    precisions = [name for name in reversed(fast_precisions(device)) if name in DTYPES]
    print(torch.cuda.get_device_name() if args.device == "cuda" else "CPU", torch.__version__)

    everything = list(read_lists(DEMO / "train.nbest", DEMO / "train.src"))
    texts = [text for nbest in everything for text in (nbest.source, *nbest.texts)]
    tokenizer = BertTokenizer().train_new_from_iterator(texts, 4000, show_progress=False)
    lists = everything[: args.lists]
    for name, shape in SHAPES.items():
        torch.manual_seed(1)
        model = BertForPreTraining(BertConfig(num_hidden_layers=args.layers, **shape))
        network = EncoderReranker.from_encoder(model.bert, tokenizer, EncoderSettings("pair"))
        network.to(device).eval()
        print(f"\nScoring {len(lists)} lists in the shape of {name}, with {args.layers} layers")
        scoring(network, tokenizer, lists, precisions)
        print(f"\nTraining on {step} lists a step")
        speed.training(network, tokenizer, lists[:step], [p for p in precisions if p != "fp16"])
    print("\nPre-training", flush=True)
    flags = f"--device {args.device} --batch-size {step} --rounds 5".split()
    pretraining(model, tokenizer, everything, precisions, flags)


if __name__ == "__main__":
    main()
