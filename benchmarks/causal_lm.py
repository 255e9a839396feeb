"""Causal language models against stock transformers.

    python benchmarks/causal_lm.py scoring NBEST [--lists 60]
    python benchmarks/causal_lm.py training DATA [--rounds 2]

`scoring` times `lm=` against length-sorted batches. `training` compares the peak memory and the
speed of LoRA updates on 2,048 tokens of DATA/train.txt, each side in a process of its own. Both
sides have the same precision and take turns, since a shared machine's speed drifts.
"""

import argparse
import logging
import multiprocessing
import resource
import tempfile
import time
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

import fairseq_ext
from fairseq_ext.engine.batching import padded
from fairseq_ext.engine.precision import DTYPES
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.storage import pretrained

ROWS, LENGTH = 4, 512


def timed(run, *arguments):
    start = time.perf_counter()
    result = run(*arguments)
    return time.perf_counter() - start, result


@torch.inference_mode()
def score_in_batches(model, tokenizer, texts, size=32):
    rows = [
        [tokenizer.bos_token_id, *ids, tokenizer.eos_token_id]
        for ids in tokenizer(texts, add_special_tokens=False)["input_ids"]
    ]
    order, scores = np.argsort([len(row) for row in rows]), np.zeros(len(rows))
    for first in range(0, len(rows), size):
        batch = order[first : first + size]
        labels = padded([rows[i] for i in batch], -100)
        logits = model(labels[:, :-1].clamp(min=0), use_cache=False).logits.float()
        losses = F.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten(), reduction="none")
        scores[batch] = -losses.view(len(batch), -1).sum(1).numpy()
    return scores


def scoring(args):
    spec = fairseq_ext.FeatureSpec("lm", args.model)
    ours = load_feature(spec, fairseq_ext.ScoringOptions("cpu", args.precision))
    model = pretrained.load_model(AutoModelForCausalLM, args.model, dtype=DTYPES[args.precision])
    tokenizer = pretrained.load_tokenizer(args.model)
    lists = list(islice(fairseq_ext.read_lists(args.path), args.lists))
    ours.score(lists[:1])
    score_in_batches(model, tokenizer, lists[0].texts)
    seconds, error, count = np.zeros(2), 0, 0
    for first in range(0, len(lists), 20):
        texts = [text for nbest in lists[first : first + 20] for text in nbest.texts]
        our_time, found = timed(ours.score, lists[first : first + 20])
        stock_time, expected = timed(score_in_batches, model, tokenizer, texts)
        seconds += our_time, stock_time
        error, count = max(error, abs(np.concatenate(found) - expected).max()), count + len(texts)
    print(f"hypotheses a second: ours {count / seconds[0]:.1f}, stock {count / seconds[1]:.1f}")
    print(f"{seconds[1] / seconds[0]:.2f}× as fast; largest difference {error:.1e} nats")


def our_update(args):
    """A whole update of fairseq's trainer."""
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.trainer import Trainer

    fairseq_ext.register()
    flags = "--task causal_language_modeling --pack documents --arch hf_causal_lm --lora-rank 8"
    flags += " --criterion causal_lm --optimizer adam --lr 1e-4 --cpu --distributed-world-size 1"
    flags += " --bf16" * (args.precision == "bf16")
    with tempfile.TemporaryDirectory() as folder:
        arguments = [args.path, *flags.split(), "--hf-model", args.model, "--save-dir", folder]
        parsed = options.parse_args_and_arch(options.get_training_parser(), arguments)
        cfg = convert_namespace_to_omegaconf(parsed)
        task = tasks.setup_task(cfg.task)
        trainer = Trainer(
            cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion)
        )
    task.load_dataset("train")
    dataset = task.dataset("train")
    return lambda: trainer.train_step([dataset.collater([dataset[i] for i in range(ROWS)])])


def stock_update(args):
    from peft import LoraConfig, get_peft_model

    model = pretrained.load_model(AutoModelForCausalLM, args.model, dtype=DTYPES[args.precision])
    config = LoraConfig(r=8, lora_alpha=16, target_modules=[f"{x}_proj" for x in "qkvo"])
    model = get_peft_model(model, config).train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    tokens = torch.randint(model.config.vocab_size, (ROWS, LENGTH))

    def update():
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return update


def serve(prepare, args, pipe):
    logging.disable(logging.INFO)
    update = prepare(args)
    pipe.send(None)
    while pipe.recv():
        pipe.send((timed(update)[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20))


def training(args):
    context, pipes = multiprocessing.get_context("spawn"), []
    for prepare in (our_update, stock_update):
        pipe, other_end = context.Pipe()
        context.Process(target=serve, args=(prepare, args, other_end), daemon=True).start()
        pipe.recv()
        pipes.append(pipe)
    rounds = np.array(
        [[pipe.send(True) or pipe.recv() for pipe in pipes] for _ in range(1 + args.rounds)]
    )
    for pipe in pipes:
        pipe.send(False)
    speeds, peaks = ROWS * LENGTH / rounds[1:, :, 0].mean(0), rounds[-1, :, 1]
    for name, speed, peak in zip(("ours", "stock"), speeds, peaks, strict=True):
        print(f"{name}: {speed:.0f} tokens a second, {peak:.2f} GiB resident at the peak")
    print(f"{speeds[0] / speeds[1]:.2f}× the speed in {peaks[0] / peaks[1]:.2f} of the memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=("scoring", "training"))
    parser.add_argument("path", metavar="NBEST|DATA")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--lists", type=int, default=60)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    {"scoring": scoring, "training": training}[arguments.part](arguments)
