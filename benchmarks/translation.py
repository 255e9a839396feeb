"""`forward=` against CTranslate2's int8 `score_batch`, on the same lists and threads.

    python benchmarks/translation.py NBEST SOURCE [--model NAME] [--prompt TEXT] [--profile]

The peer needs the `bench` extra.
"""

import argparse
import logging
import tempfile
import time

import ctranslate2
import numpy as np
import torch
from speed import product
from torch.utils.flop_counter import FlopCounterMode

from fairseq_ext import FeatureSpec, ScoringOptions, read_lists
from fairseq_ext.engine.precision import DTYPES, fast_precisions
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.storage import pretrained

PEER = "CTranslate2, int8"
# One round for each. Everyone is judged by their best round.
PEER_BATCH_SIZES = (16, 32)


def peer(args, folder):
    ctranslate2.converters.TransformersConverter(args.model).convert(
        folder, quantization="int8", force=True
    )
    model = ctranslate2.Translator(folder, compute_type="int8", intra_threads=args.threads)
    tokenizer = pretrained.load_tokenizer(args.model)

    def pieces(text):
        return tokenizer.convert_ids_to_tokens(tokenizer.encode(text))

    def score(lists, batch_size):
        """It sorts by length itself, and adds the end of the sentence to each target."""
        pairs = list(dict.fromkeys((nbest.source, text) for nbest in lists for text in nbest.texts))
        sources = [pieces(args.prompt + source) for source, _ in pairs]
        targets = [pieces(text)[:-1] for _, text in pairs]
        results = model.score_batch(sources, targets, max_batch_size=batch_size)
        sums = {pair: sum(each.log_probs) for pair, each in zip(pairs, results, strict=True)}
        return [np.array([sums[nbest.source, text] for text in nbest.texts]) for nbest in lists]

    return score


def ours(args, precision):
    spec = FeatureSpec("forward", args.model, options={"prompt": args.prompt})
    scorer = load_feature(spec, ScoringOptions("cpu", precision))
    return lambda lists, _: scorer.score(lists)


def centred(rows):
    return np.concatenate([row - row.mean() for row in rows])


def noise(scores, exact):
    """The error within lists, over the spread within lists."""
    return np.linalg.norm(scores - exact) / np.linalg.norm(exact)


def operations(score, lists):
    """Of the dense products in float32, where nothing hides them from torch's counter."""
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        score(lists, None)
    return counter.get_total_flops()


@torch.inference_mode()
def operations_a_second(precision):
    """Of one large product, on operands that are already in the cache."""
    left, right = (torch.randn(2048, 1024).to(DTYPES.get(precision, torch.int8)) for _ in range(2))
    multiply, times = product(left, right), []
    for _ in range(10):
        start = time.perf_counter()
        multiply()
        times.append(time.perf_counter() - start)
    return 2 * left.numel() * len(right) / min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("nbest")
    parser.add_argument("source")
    parser.add_argument("--model", default="google-t5/t5-base")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--lists", type=int, default=24)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--profile", action="store_true", help="show where our time goes")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fairseq_ext").setLevel(logging.INFO)  # It says what `auto` comes to.

    everything = list(read_lists(args.nbest, args.source))
    lists = everything[:: max(1, len(everything) // args.lists)][: args.lists]
    native = fast_precisions(torch.device("cpu"))
    precisions = ["auto"] * (len(native) > 1) + native
    contestants = {precision: ours(args, precision) for precision in precisions}
    with tempfile.TemporaryDirectory() as folder:
        contestants[PEER] = peer(args, folder)
    seconds, scores = dict.fromkeys(contestants, np.inf), {}
    for batch_size in PEER_BATCH_SIZES:
        for name, score in contestants.items():
            score(lists[:1], batch_size)
            start = time.perf_counter()
            scores[name] = centred(score(lists, batch_size))
            seconds[name] = min(seconds[name], time.perf_counter() - start)

    exact, work = scores["fp32"], operations(contestants["fp32"], lists)
    print(f"| | Hypotheses/s | × {PEER} | Noise | Of limit |")
    for name, time_taken in seconds.items():
        share = f"{work / time_taken / operations_a_second(name):.0%}" if name in native else ""
        rate, ratio = len(exact) / time_taken, seconds[PEER] / time_taken
        print(f"| {name} | {rate:.1f} | {ratio:.2f} | {noise(scores[name], exact):.1%} | {share} |")
    if args.profile:
        with torch.profiler.profile() as profile:
            contestants[precisions[0]](lists, None)
        print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=15))


if __name__ == "__main__":
    main()
