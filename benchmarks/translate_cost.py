"""`translate` by each route of a fit, beside a plain beam search with the writer alone.

    python benchmarks/translate_cost.py OUT SOURCE REFERENCE [--nbest FILE]

OUT is from `fit` with a T5. The peer is CTranslate2 in int8 with a beam of 8, a worker for each
thread and its best batch size, and needs the `bench` extra. Both go from texts to texts, without
start-up. Each round loads a route anew, so that it remembers nothing of the sentences.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import ctranslate2
import sacrebleu
import torch
from generation import peer

from fairseq_ext import Translator, Weights, read_lists

WARM_UP = "This sentence only loads the models."


def timed(run, inputs):
    start = time.perf_counter()
    texts = run(inputs)
    return time.perf_counter() - start, texts


def time_route(args):
    """Print the seconds, and then the translations. It runs in a process of its own."""
    translator = Translator(args.out, args.route)
    inputs = args.source.read_text().splitlines()
    if Weights.load(args.out).routes[args.route].needs_lists:
        inputs = list(read_lists(args.nbest, args.source))
    translator.translate([WARM_UP] if isinstance(inputs[0], str) else inputs[:1])
    seconds, texts = timed(translator.translate, inputs)
    print(seconds, *texts, sep="\n")


def run_route(name):
    command = [sys.executable, *sys.argv, "--route", name]
    seconds, *texts = subprocess.check_output(command, text=True).splitlines()
    return float(seconds), texts


def main(args):
    sources, routes = args.source.read_text().splitlines(), Weights.load(args.out).routes
    names = [name for name in args.routes or routes if args.nbest or not routes[name].needs_lists]
    runs = {name: partial(run_route, name) for name in names if routes[name].own}
    args.model, threads = str(args.out / "models/writer"), torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(args.model).convert(folder, force=True)
        for size in args.peer_batches:
            translate = partial(peer(args, folder, threads, 1), size)
            runs[f"CTranslate2, batches of {size}"] = partial(timed, translate, sources)
    found = {}
    for name, run in [*runs.items()] * args.rounds:
        found[name] = min(found.get(name, (float("inf"),)), run())

    references = [args.reference.read_text().splitlines()]
    plain = min(seconds for name, (seconds, _) in found.items() if name not in routes)
    print("| | ms for a sentence | × the fastest peer's time | BLEU | chrF |")
    for name, (seconds, texts) in found.items():
        bleu = sacrebleu.corpus_bleu(texts, references).score
        chrf = sacrebleu.corpus_chrf(texts, references).score
        pace = 1000 * seconds / len(sources)
        print(f"| {name} | {pace:.1f} | {seconds / plain:.2f} | {bleu:.2f} | {chrf:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for argument in ("out", "source", "reference"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("--nbest", type=Path)
    parser.add_argument("--routes", nargs="+", help="(default: all that write hypotheses)")
    parser.add_argument("--route", help=argparse.SUPPRESS)
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--rounds", type=int, default=1, help="each is judged by its best")
    parser.set_defaults(precision="int8", beam=8, sampling=False, max_length=None)
    arguments = parser.parse_args()
    (time_route if arguments.route else main)(arguments)
