"""`generate` beside a plain script for CTranslate2, from texts to texts and without start-up.

python benchmarks/generation.py SOURCE [--model NAME] [--precision int8|fp32]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import ctranslate2
import torch
from transformers import AutoTokenizer

from fairseq_ext import ScoringOptions
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.writer import Writer

COMPUTE_TYPES = {"int8": "int8", "fp32": "float32", "bf16": "bfloat16"}


def peer(model, folder, device, precision, workers=1):
    """It takes sources with their prompt, the beam and a batch size, and gives each best text."""
    ctranslate2.converters.TransformersConverter(model).convert(folder, force=True)
    threads = {"inter_threads": workers, "intra_threads": torch.get_num_threads() // workers}
    translator = ctranslate2.Translator(
        folder, device, compute_type=COMPUTE_TYPES[precision], **threads
    )
    tokenizer = AutoTokenizer.from_pretrained(model)

    def translate(sources, beam, batch_size, **settings):
        rows = list(map(tokenizer.convert_ids_to_tokens, tokenizer(sources)["input_ids"]))
        settings |= {"beam_size": beam, "num_hypotheses": beam, "return_scores": True}
        results = translator.translate_batch(rows, max_batch_size=batch_size, **settings)
        lists = [map(tokenizer.convert_tokens_to_ids, each.hypotheses) for each in results]
        return [tokenizer.batch_decode(list(ids), skip_special_tokens=True)[0] for ids in lists]

    return translate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--precision", choices=COMPUTE_TYPES, default="int8")
    parser.add_argument("--beam", type=int, default=8)
    parser.add_argument("--sentences", type=int, default=128)
    args = parser.parse_args()
    sources = args.source.read_text(encoding="utf-8").splitlines()[: args.sentences]
    spec, options = ModelSpec.parse(args.model, args.prompt), ScoringOptions("cpu", args.precision)
    writer = Writer(spec, Search(args.beam), sources, options)
    runs = {"ours": lambda: [n.texts[0] for n in sorted(writer.write(sources), key=lambda n: n.id)]}
    prompted = [args.prompt + source for source in sources]
    for workers in {1, torch.get_num_threads()}:
        with tempfile.TemporaryDirectory() as folder:
            translate = peer(args.model, folder, "cpu", args.precision, workers)
        for size in (8, 32):
            name = f"CTranslate2, inter_threads={workers}, batches of {size}"
            runs[name] = partial(translate, prompted, args.beam, size)
    seconds, texts = dict.fromkeys(runs, float("inf")), {}
    for name, run in [*runs.items()] * 2:
        start = time.perf_counter()
        texts[name] = run()
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    fastest = min(time for name, time in seconds.items() if name != "ours")
    print("| | Sentences/s | × the faster peer's time | Best texts that are ours |")
    for name in runs:
        same = sum(a == b.strip() for a, b in zip(texts["ours"], texts[name], strict=True))
        rate, ratio = len(sources) / seconds[name], seconds[name] / fastest
        print(f"| {name} | {rate:.1f} | {ratio:.2f} | {same / len(sources):.0%} |")


if __name__ == "__main__":
    main()
