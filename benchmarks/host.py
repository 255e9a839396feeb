"""How many hypotheses a second the host can prepare for a GPU, which is left out here.

    python benchmarks/host.py NBEST SOURCE [--encoder NAME]

The peer is the encoder's own tokenizer on the same pairs, with padding, as transformers needs it.
"""

import argparse
import logging
import time

import peers
import torch

from fairseq_ext import read_lists
from fairseq_ext.features.base import Feature
from fairseq_ext.lists.lines import in_chunks
from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.storage import pretrained
from fairseq_ext.parallel import usable_cores

GPU_BATCH_TOKENS = 131_072


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("nbest")
    parser.add_argument("source")
    parser.add_argument(
        "--encoder", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    lists = list(read_lists(args.nbest, args.source))
    chunks = list(in_chunks(lists, lambda nbest: len(nbest.hypotheses), Feature.chunk))
    tokenizer = pretrained.load_tokenizer(args.encoder)
    network = EncoderReranker.from_pretrained(args.encoder, EncoderSettings())
    scorer = RerankerScorer(network, GPU_BATCH_TOKENS)
    scorer.workers, scorer.run = usable_cores(), lambda batch: torch.zeros(len(batch.paths))
    scorer.score(lists[:1])

    def peer(chunk):
        return tokenizer(
            *zip(*peers.pairs_of(chunk), strict=True), padding=True, return_tensors="np"
        )

    contestants = {
        "transformers' tokenizer": lambda: list(map(peer, chunks)),
        "ours, trees and masks": lambda: list(scorer.score_chunks(chunks)),
        "ours, the tokenizer alone": lambda: [len(network.layout.tokenize(c)) for c in chunks],
    }
    hypotheses = len(peers.pairs_of(lists))
    for name, run in contestants.items():
        start = time.perf_counter()
        run()
        print(f"{name}: {hypotheses / (time.perf_counter() - start):,.0f} hypotheses a second")


if __name__ == "__main__":
    main()
