"""Our encoder reranker and every peer in turn, on the same lists, shapes and threads.

    python benchmarks/speed.py DATA [--part scoring|training] [--encoder NAME ...]

DATA holds test.nbest and test.src. The peers need the `bench` extra.
"""

import argparse
import copy
import logging
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import peers
import torch

from fairseq_ext import ScoringOptions, read_lists
from fairseq_ext.engine.encoder import lower_encoder_precision
from fairseq_ext.engine.int8.products import PortableProduct
from fairseq_ext.engine.linear import linear
from fairseq_ext.engine.precision import DTYPES, fast_precisions
from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
from fairseq_ext.models.encoder.stored import TOLERANCE
from fairseq_ext.models.scorer import CPU_BATCH_TOKENS, RerankerScorer
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.reranking.loss import kl_reranking_loss

ENCODERS = (
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/xlm-roberta-base",
)
# One round for each. Everyone is judged by their best round.
PEER_BATCH_SIZES = (8, 16, 32)
UPSTREAM, ONNX_INT8 = "upstream DrNMT, fp32", "ONNX Runtime, int8"
NATIVE = fast_precisions(torch.device("cpu"))


def best_time(run, *arguments, seconds=1.0):
    """The fastest of as many runs as start within `seconds`, and the last result."""
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        result = run(*arguments)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


def variant(network, encoding):
    """The same weights under another encoding. The large embedding table is shared."""
    encoder = copy.deepcopy(network.encoder, {id(e := network.encoder.embeddings): e})
    other = EncoderReranker(encoder, network.files, network.template, EncoderSettings(encoding))
    other.head = copy.deepcopy(network.head)
    other.layout.tokenizer = network.layout.tokenizer
    return other.eval()


def set_precision(network, precision):
    options, score = ScoringOptions(precision=precision), RerankerScorer(network).score
    return lower_encoder_precision("ours", network.encoder, options, score, TOLERANCE)


def ours(network, encoding, precision):
    network = variant(network, encoding)
    set_precision(network, precision)
    scorer = RerankerScorer(network)
    return lambda lists, _: np.concatenate(scorer.score(lists))


def scoring(network, tokenizer, lists, folder):
    encoder, threads = network.encoder, torch.get_num_threads()

    def peer(encode, own_threads=True):
        return peers.PairPeer(network, tokenizer, encode, own_threads=own_threads)

    others = {
        UPSTREAM: peers.Upstream(encoder.config, tokenizer),
        "transformers, fp32": peer(peers.transformers_encoder(encoder, torch.float32), False),
        "transformers, bf16": peer(peers.transformers_encoder(encoder, torch.bfloat16), False),
        "CTranslate2, int8": peer(peers.ctranslate2_encoder(encoder, tokenizer, folder, threads)),
        "ONNX Runtime, fp32": peer(peers.onnx_encoder(encoder, folder, threads, int8=False)),
        ONNX_INT8: peer(peers.onnx_encoder(encoder, folder, threads, int8=True)),
    }
    if "bf16" not in NATIVE:  # Emulated, it would take most of the run.
        del others["transformers, bf16"]
    contestants = others | {
        f"ours, {encoding}, {precision}": ours(network, encoding, precision)
        for encoding in ("pair", "tree")
        for precision in reversed(NATIVE)
    }
    hypotheses = sum(len(nbest.hypotheses) for nbest in lists)
    rates, scores = dict.fromkeys(contestants, 0.0), {}
    for batch_size in PEER_BATCH_SIZES:
        for name, score in contestants.items():
            if not rates[name]:
                score(lists[:1], batch_size)
            seconds, scores[name] = best_time(score, lists, batch_size)
            rates[name] = max(rates[name], hypotheses / seconds)

    for name in ("transformers, fp32", "ONNX Runtime, fp32"):
        np.testing.assert_allclose(scores["ours, pair, fp32"], scores[name], atol=1e-3)
        gap = np.abs(scores["ours, pair, fp32"] - scores[name]).max()
        print(f"our fp32 pair scores are within {gap:.0e} of {name}")

    def centred(values):
        rows = np.split(values, np.cumsum([len(nbest.hypotheses) for nbest in lists])[:-1])
        return np.concatenate([row - row.mean() for row in rows])

    fastest = max(rates[name] for name in others)
    limits = {precision: tokens_a_second(encoder.config, precision) for precision in NATIVE}
    print(
        "| | hypotheses/s | × upstream | × ONNX Runtime int8 | × fastest peer | noise | of limit |"
    )
    for name, rate in rates.items():
        encoding = "tree" if "tree" in name else "pair"
        noise = share = ""
        if scores[name] is not None:
            exact = centred(scores[f"ours, {encoding}, fp32"])
            noise = f"{np.linalg.norm(centred(scores[name]) - exact) / np.linalg.norm(exact):.0%}"
        if name not in others and not name.endswith("fp32"):  # There we may outrun torch.mm.
            layout = variant(network, encoding).layout
            tokens = sum(map(layout.count_tokens, layout.tokenize(lists)))
            share = f"{rate * tokens / hypotheses / limits[name.split()[-1]]:.0%}"
        ratios = " | ".join(f"{rate / r:.2f}" for r in (rates[UPSTREAM], rates[ONNX_INT8], fastest))
        print(f"| {name} | {rate:.0f} | {ratios} | {noise} | {share} |")
    print(f"--precision auto takes {set_precision(variant(network, 'tree'), 'auto')}")


def product(left, right):
    """torch's fastest bare matrix product for operands of this type."""
    if left.dtype != torch.int8:
        return partial(linear, left, right)
    return partial(PortableProduct(right, torch.ones(len(right))), left.view(torch.uint8))


@torch.inference_mode()
def tokens_a_second(config, precision):
    """If the layers were nothing but their four matrix products, on weights already in cache."""
    width, inner = config.hidden_size, config.intermediate_size
    dtype, seconds = DTYPES.get(precision, torch.int8), 0.0
    for inputs, outputs in ((width, 3 * width), (width, width), (width, inner), (inner, width)):
        left, right = (torch.randn(n, inputs).to(dtype) for n in (CPU_BATCH_TOKENS, outputs))
        seconds += best_time(product(left, right), seconds=0.2)[0]
    return CPU_BATCH_TOKENS / seconds / config.num_hidden_layers


def training(network, tokenizer, lists, precisions):
    """Forward, KL loss, backward and fairseq's Adam, with dropout on and embeddings frozen."""
    from fairseq.optim.adam import Adam

    device = network.encoder.device

    def trainer(model, score):
        optimizer = Adam([p for p in model.train().parameters() if p.requires_grad], lr=1e-5)

        def step(lists):
            sizes = [len(nbest.hypotheses) for nbest in lists]
            optimizer.zero_grad()
            quality = torch.rand(sum(sizes), device=device)
            kl_reranking_loss(score(lists), quality, sizes, minmax=True, temperature=0.5).backward()
            optimizer.step()

        return step

    def our_trainer(encoding, precision, fused):
        model = variant(network, encoding)
        model.encoder.embeddings = copy.deepcopy(model.encoder.embeddings)
        model.to(DTYPES[precision]).freeze(embeddings=True, layers=0)
        if fused:
            model.fuse()
        layout = model.layout
        return trainer(model, lambda lists: model(layout.collate(layout.tokenize(lists), 32)))

    upstream = peers.Upstream(network.encoder.config, tokenizer)
    upstream.model.to(device).model.model.embed_tokens.requires_grad_(False)

    def upstream_scores(lists):
        rows = upstream.tokenize(peers.pairs_of(lists))
        return torch.cat([upstream.forward(rows[i : i + 32]) for i in range(0, len(rows), 32)])

    steps = {UPSTREAM: trainer(upstream.model, upstream_scores)}
    for precision in precisions:
        steps[f"transformers, {precision}"] = our_trainer("pair", precision, False)
        for encoding in ("pair", "tree"):
            steps[f"ours, {encoding}, {precision}"] = our_trainer(encoding, precision, True)
    rates = dict.fromkeys(steps, 0.0)
    for _ in range(2):
        for name, step in steps.items():
            if not rates[name]:
                step(lists[:1])
            rates[name] = max(rates[name], len(lists) / best_time(step, lists, seconds=2)[0])

    print("| | lists/s | × upstream | × transformers at the same precision |")
    for name, rate in rates.items():
        stock = rates[f"transformers, {name.split()[-1]}"]
        print(f"| {name} | {rate:.2f} | {rate / rates[UPSTREAM]:.2f} | {rate / stock:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=("scoring", "training"))
    parser.add_argument("--encoder", nargs="+", default=ENCODERS, help="the first is trained too")
    parser.add_argument("--lists", type=int, default=16, help="to score; a step trains on half")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    logging.disable(logging.WARNING)

    everything = list(read_lists(args.data / "test.nbest", args.data / "test.src"))
    lists = list(islice(everything[:: max(1, len(everything) // args.lists)], args.lists))
    for name in args.encoder:
        torch.manual_seed(1)
        network = EncoderReranker.from_pretrained(name, EncoderSettings("pair")).eval()
        tokenizer = pretrained.load_tokenizer(name)
        if args.part != "training":
            print(f"\nScoring {len(lists)} lists with {name} on {args.threads} threads")
            with tempfile.TemporaryDirectory() as folder:
                scoring(network, tokenizer, lists, Path(folder))
        if args.part != "scoring" and name == args.encoder[0]:
            print(f"\nTraining on {len(lists[::2])} lists a step with {name}")
            training(network, tokenizer, lists[::2], [p for p in ("fp32", "bf16") if p in NATIVE])


if __name__ == "__main__":
    main()
