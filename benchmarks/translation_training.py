"""Training speed of `translation_reranker` on references, against a plain transformers loop.

    python benchmarks/translation_training.py SOURCE REFERENCE [--model NAME] [--profile]

Ours is a whole update of fairseq's trainer, from collating to Adam: once exact, and once with the
flags that trade exactness for speed. `--int8-products` does nothing in bf16, or without VNNI.
The peer gets its padded batches ready-made and trains as transformers' Trainer does: autocast,
clipping and torch's fused AdamW. All have no dropout, freeze the embeddings, and take turns on the
same batches, whose pairs have like lengths. The last column is the loss on held-out pairs after
those updates, by transformers in float32 over the whole vocabulary. It favours the peer, which also
weighs each token alike and reads a text whole, where we weigh each pair alike and split sentences.

`fit` keeps freed memory, which helps everyone here. For that, set MALLOC_MMAP_MAX_=0 and
MALLOC_TRIM_THRESHOLD_=17179869184.
"""

import argparse
import json
import logging
import random
import tempfile
import time
from pathlib import Path

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer
from transformers import AutoModelForSeq2SeqLM

import fairseq_ext
from fairseq_ext.engine.precision import fast_precisions
from fairseq_ext.models.storage import pretrained
from fairseq_ext.text.markup import find_marks

RATE, BETAS, HELD_OUT = 5e-4, (0.9, 0.98), 128
PEER, FURTHER_FLAGS = "transformers", ["", "--shortlist --int8-products"]
FLAGS = (
    "--task nbest_reranking --criterion kl_divergence_reranking --arch translation_reranker "
    "--reference-weight 1 --kl-weight 0 --optimizer fused_adam --freeze-embeddings --clip-norm 1 "
    f"--dropout 0 --lr {RATE} --cpu --distributed-world-size 1"
)


def ours(args, further_flags, pairs, folder):
    lists = ({"source": s, "references": [r], "hypotheses": [{"text": r}]} for s, r in pairs)
    Path(folder, "train.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lists))
    flags = [folder, *FLAGS.split(), "--adam-betas", str(BETAS), *further_flags.split()]
    flags += ["--hf-model", args.model, "--prompt", args.prompt]
    flags += ["--save-dir", folder, "--cache-dir", folder]
    if args.precision == "bf16":
        flags.append("--bf16")
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), flags)
    )
    task = tasks.setup_task(cfg.task)
    model = task.build_model(cfg.model)
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    task.load_dataset("train")
    dataset = task.dataset("train")

    def update(rows):
        trainer.train_step([dataset.collater([dataset[i] for i in rows])])

    return model.network.stock_model, update


def stock(args):
    model = pretrained.load_model(AutoModelForSeq2SeqLM, args.model).eval()  # No dropout.
    for module in (*model.modules(), model.get_output_embeddings()):
        if isinstance(module, torch.nn.Embedding) or module is model.get_output_embeddings():
            module.requires_grad_(False)
    learning = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(learning, RATE, BETAS, weight_decay=0, fused=True)

    def update(batch):
        with torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bf16"):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(learning, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return model, update


def padded(tokenizer, prompt, pairs):
    sources, references = [prompt + source for source, _ in pairs], [text for _, text in pairs]
    batch = tokenizer(sources, text_target=references, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    return batch


def batches_of_like_lengths(tokenizer, pairs, size, count):
    """As transformers' `group_by_length`: 50 batches at a time are sorted by length."""
    lengths = list(map(len, tokenizer([" ".join(pair) for pair in pairs])["input_ids"]))
    batches = []
    for first in range(0, len(pairs), 50 * size):
        rows = sorted(range(len(pairs))[first : first + 50 * size], key=lengths.__getitem__)
        batches += [rows[start : start + size] for start in range(0, len(rows), size)]
    return random.Random(0).sample(batches, count)


def seconds(update, batch):
    """Of the CPU for each thread, which other programs disturb less than they do the clock."""
    start = time.process_time()
    update(batch)
    return (time.process_time() - start) / torch.get_num_threads()


def read_pairs(args):
    lines = (Path(path).read_text().splitlines() for path in (args.source, args.reference))
    # We mask markup and the peer does not, so the two would learn from different tokens.
    pairs = [pair for pair in zip(*lines, strict=True) if not any(map(find_marks, pair))]
    return random.Random(0).sample(pairs, min(len(pairs), HELD_OUT + 8000))


def parse_arguments():
    native = "bf16" if "bf16" in fast_precisions(torch.device("cpu")) else "fp32"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source")
    parser.add_argument("reference")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prompt", default="translate English to German: ")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default=native)
    parser.add_argument(
        "--flags", action="append", help="further flags of fairseq-train; each use gives a row"
    )
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--updates", type=int, default=12)
    parser.add_argument("--profile", action="store_true", help="show where our time goes")
    return parser.parse_args()


def main():
    args = parse_arguments()
    fairseq_ext.register()
    logging.disable(logging.WARNING)
    tokenizer, pairs = pretrained.load_tokenizer(args.model), read_pairs(args)
    held_out, pairs = padded(tokenizer, args.prompt, pairs[:HELD_OUT]), pairs[HELD_OUT:]
    batches = batches_of_like_lengths(tokenizer, pairs, args.batch_size, 1 + args.updates)
    judge, stock_update = stock(args)
    with tempfile.TemporaryDirectory() as folder:
        own = {
            f"Ours {flags}".strip(): ours(args, flags, pairs, folder)
            for flags in args.flags or FURTHER_FLAGS
        }
        tokens, times = 0, dict.fromkeys([PEER, *own], 0.0)
        for turn, rows in enumerate(batches):
            batch = padded(tokenizer, args.prompt, [pairs[i] for i in rows])
            taken = {name: seconds(update, rows) for name, (_, update) in own.items()}
            taken[PEER] = seconds(stock_update, batch)
            if turn:  # The first allocates the optimizers' state.
                tokens += int(batch["attention_mask"].sum() + (batch["labels"] >= 0).sum())
                times = {name: times[name] + taken[name] for name in times}

        print(f"{args.updates} updates of {args.batch_size} pairs in {args.precision}")
        print("| | Tokens/s | Ratio | Loss |\n|---|--:|--:|--:|")
        for name, total in times.items():
            if name in own:
                judge.load_state_dict(own[name][0].state_dict())
            with torch.no_grad():
                loss = judge(**held_out, use_cache=False).loss
            print(f"| {name} | {tokens / total:,.0f} | {times[PEER] / total:.2f}× | {loss:.3f} |")
        if args.profile:
            with torch.profiler.profile() as profile:
                own[name][1](batches[-1])
            print(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=20))


if __name__ == "__main__":
    main()
