"""`generate` beside a plain script for CTranslate2, from texts to texts and without start-up.

    python benchmarks/generation.py SOURCE [--reference FILE] [--model NAME] [--stream]

`--model random-opus` is a Marian of OPUS-MT's shape with random weights. It never ends a sentence,
so both programs write 30 tokens. The peer needs the `bench` extra.
"""

import argparse
import json
import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import ctranslate2
import sacrebleu
import torch
import transformers
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor

from fairseq_ext import ScoringOptions
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.writer import Writer

COMPUTE_TYPES = {"int8": "int8", "fp32": "float32", "bf16": "bfloat16"}
OPUS_WORDS, OPUS_LENGTH = 58101, 30


def save_random_opus(folder):
    """Its first words are T5's, so that a source has a real model's number of tokens."""
    subwords = hf_hub_download("google-t5/t5-small", "spiece.model")
    pieces = SentencePieceProcessor(subwords)
    words = ["</s>", "<unk>", *map(pieces.id_to_piece, range(3, len(pieces)))]
    words += [*(f"▁word{number}" for number in range(len(words), OPUS_WORDS - 1)), "<pad>"]
    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    config = transformers.MarianConfig(
        vocab_size=OPUS_WORDS,
        d_model=512,
        activation_function="swish",
        scale_embedding=True,
        max_position_embeddings=512,
        pad_token_id=OPUS_WORDS - 1,
        decoder_start_token_id=OPUS_WORDS - 1,
        eos_token_id=0,
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()},
    )
    torch.manual_seed(0)
    model = transformers.MarianMTModel(config)
    model.generation_config.bad_words_ids = [[OPUS_WORDS - 1]]
    model.save_pretrained(folder)
    for side in ("source", "target"):
        shutil.copyfile(subwords, f"{folder}/{side}.spm")
    Path(folder, "vocab.json").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    return folder


def peer(args, folder, workers, threads):
    """It takes a batch size and sources, and gives each one's best text."""
    translator = ctranslate2.Translator(
        folder,
        compute_type=COMPUTE_TYPES[args.precision],
        inter_threads=workers,
        intra_threads=threads,
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    settings = {"beam_size": args.beam, "num_hypotheses": args.beam, "return_scores": True}
    if args.sampling:
        settings |= {"beam_size": 1, "sampling_topk": 0}

    def translate(batch_size, sources):
        ids = tokenizer([args.prompt + source for source in sources])["input_ids"]
        rows = list(map(tokenizer.convert_ids_to_tokens, ids))
        length = args.max_length or 2 * max(map(len, rows)) + 20
        results = translator.translate_batch(
            rows, max_batch_size=batch_size, max_decoding_length=length, **settings
        )
        lists = [map(tokenizer.convert_tokens_to_ids, each.hypotheses) for each in results]
        decode = partial(tokenizer.batch_decode, clean_up_tokenization_spaces=False)
        return [decode(list(ids), skip_special_tokens=True)[0].strip() for ids in lists]

    return translate


def contestants(args, sources, folder):
    spec, options = ModelSpec.parse(args.model, args.prompt), ScoringOptions("cpu", args.precision)
    search = Search(args.beam, args.sampling, max_length=args.max_length)
    writer, threads = Writer(spec, search, sources, options), torch.get_num_threads()

    def ours(texts):
        return [nbest.texts[0] for nbest in sorted(writer.write(texts), key=lambda n: n.id)]

    runs = {"ours": ours}
    ctranslate2.converters.TransformersConverter(args.model).convert(folder, force=True)
    for workers in {1} if args.stream else {1, threads}:
        translate = peer(args, folder, workers, threads // workers)
        for size in [1] if args.stream else args.peer_batches:
            runs[f"CTranslate2, {workers} workers, batches of {size}"] = partial(translate, size)
    torch.set_num_threads(threads)  # CTranslate2 changes OpenMP's count, which torch shares.
    return runs


def spread(path, count):
    lines = path.read_text(encoding="utf-8").splitlines()
    return lines[:: max(1, len(lines) // count)][:count]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--reference", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--precision", choices=COMPUTE_TYPES, default="int8")
    parser.add_argument("--beam", type=int, default=8)
    parser.add_argument("--sampling", action="store_true")
    parser.add_argument("--max-length", type=int)
    parser.add_argument("--sentences", type=int, default=128)
    parser.add_argument("--stream", action="store_true", help="one sentence at a time")
    parser.add_argument("--peer-batches", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--rounds", type=int, default=2, help="each is judged by its best")
    args = parser.parse_args()
    sources = spread(args.source, args.sentences)
    with tempfile.TemporaryDirectory() as folder:
        if args.model == "random-opus":
            args.model, args.prompt = save_random_opus(f"{folder}/opus"), ""
            args.max_length = args.max_length or OPUS_LENGTH
        runs = contestants(args, sources, f"{folder}/converted")

    calls = [[source] for source in sources] if args.stream else [sources]
    seconds, texts = dict.fromkeys(runs, float("inf")), {}
    for name, run in [*runs.items()] * args.rounds:
        run(sources[:1])
        start = time.perf_counter()
        texts[name] = [text for call in calls for text in run(call)]
        seconds[name] = min(seconds[name], time.perf_counter() - start)
    fastest = min(time for name, time in seconds.items() if name != "ours")
    references = [spread(args.reference, args.sentences)] if args.reference else None
    print("| | Sentences/s | × the fastest peer's speed | Best texts that are ours | chrF |")
    for name in runs:
        same = sum(a == b for a, b in zip(texts["ours"], texts[name], strict=True)) / len(sources)
        chrf = f"{sacrebleu.corpus_chrf(texts[name], references).score:.2f}" if references else ""
        rate, ratio = len(sources) / seconds[name], fastest / seconds[name]
        print(f"| {name} | {rate:.1f} | {ratio:.2f} | {same:.0%} | {chrf} |")


if __name__ == "__main__":
    main()
