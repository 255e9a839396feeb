"""Whole commands, with their start-up, each beside a yardstick in the same run.

    python benchmarks/commands.py start NBEST SOURCE
    python benchmarks/commands.py encoder NBEST SOURCE

`start` reranks two lists with `forward=` t5-small, beside a bare `import torch`. `encoder` reranks
all the lists with MiniLM as trees under an untrained head. Its peer is transformers in fp32 on
pairs, whose time is scaled up from every hundredth list and has no start-up.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import peers
import torch
from speed import ENCODERS, PEER_BATCH_SIZES, best_time

from fairseq_ext import read_lists
from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.reranker import write_reranker
from fairseq_ext.training.checkpoint import describe


def seconds(*command):
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def start(args, folder):
    with (folder / "two.jsonl").open("w") as file:
        for nbest in islice(read_lists(args.nbest, args.source), 2):
            print(json.dumps({"source": nbest.source, "hypotheses": nbest.texts}), file=file)
    command = ["fairseq-ext", "rerank", "--nbest", folder / "two.jsonl", "--feature"]
    command += ["forward=google-t5/t5-small", "prompt=translate English to German: "]
    seconds(*command)
    turns = [(seconds(*command), seconds(sys.executable, "-c", "import torch")) for _ in range(3)]
    ours, bare = map(min, zip(*turns, strict=True))
    print(f"a later start takes {ours:.2f} s, which is {ours / bare:.2f}× `import torch`")


def encoder(args, folder):
    torch.manual_seed(1)
    network = EncoderReranker.from_pretrained(ENCODERS[0], EncoderSettings("tree")).eval()
    description = describe("hf_reranker", network.description())
    write_reranker(folder / "model", description, network.state_dict())
    command = ["fairseq-ext", "rerank", "--nbest", args.nbest, "--source", args.source]
    ours = seconds(*command, "--feature", f"reranker={folder / 'model'}")

    lists = list(read_lists(args.nbest, args.source))
    encode = peers.transformers_encoder(network.encoder, torch.float32)
    peer = peers.PairPeer(network, pretrained.load_tokenizer(ENCODERS[0]), encode)
    sample = lists[::100]
    theirs = min(best_time(peer, sample, size)[0] for size in PEER_BATCH_SIZES[1:])
    theirs *= len(lists) / len(sample)
    print(
        f"{len(lists)} lists take {ours:.1f} s, which is {theirs / ours:.1f}× transformers' speed"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("start", "encoder"))
    parser.add_argument("nbest")
    parser.add_argument("source")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        {"start": start, "encoder": encoder}[arguments.part](arguments, Path(name))
