"""Time for a token and size of the state, for a linearized model and for its softmax original.

    python benchmarks/linearized_decoding.py EXPORT [--original NAME] [--lengths 250 500 ...]

Both read the same random context. At each length they then take turns at single tokens, and each is
judged by its median.
"""

import argparse
import statistics
import time

import torch
from transformers import DynamicCache

import fairseq_ext

STEPS, PREFILL_TOKENS = 30, 1000


def state_bytes(cache):
    memories = [getattr(layer, "memory", None) for layer in cache.layers]
    tensors = [t for memory in memories if memory for t in vars(memory).values()]
    tensors += [t for layer in cache.layers for t in (layer.keys, layer.values)]
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)


def advance(model, cache, count):
    tokens = torch.randint(model.config.vocab_size, (1, count))
    start = time.perf_counter()
    model(tokens, cache=cache, logits_to_keep=1)
    return time.perf_counter() - start


@torch.inference_mode()
def main(args):
    sides = [
        (fairseq_ext.load_causal_lm(name), DynamicCache()) for name in (args.export, args.original)
    ]
    print("| Context | Linear, ms | Softmax, ms | Ratio | Linear, MB | Softmax, MB |")
    for length in sorted(args.lengths):
        for model, cache in sides:
            while (missing := length - cache.get_seq_length()) > 0:
                advance(model, cache, min(missing, PREFILL_TOKENS))
        sizes = " | ".join(f"{state_bytes(cache) / 1e6:.1f}" for _, cache in sides)
        turns = [[1000 * advance(*side, 1) for side in sides] for _ in range(STEPS)]
        linear, softmax = map(statistics.median, zip(*turns, strict=True))
        print(f"| {length:,} | {linear:.0f} | {softmax:.0f} | {softmax / linear:.2f}× | {sizes} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export")
    parser.add_argument("--original", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument(
        "--lengths", type=int, nargs="+", default=[250, 500, 1000, 2000, 4000, 8000]
    )
    main(parser.parse_args())
