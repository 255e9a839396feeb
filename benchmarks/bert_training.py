"""Training speed of `bert_pretraining` against stock BertForPreTraining, on the same batches.

    python benchmarks/bert_training.py DATA [--model NAME ...] [--precision fp32|bf16 ...]

DATA holds train.txt. Ours is a whole update of fairseq's trainer, from masking to Adam. The peer
gets its padded batches ready-made and trains as transformers' Trainer does: autocast, clipping and
torch's fused AdamW. Both keep the model's dropout, take turns, and are judged by their best round.
"""

import argparse
import logging
import tempfile
import time

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer
from torch.nn.utils.rnn import pad_sequence
from transformers import BertForPreTraining

import fairseq_ext
from fairseq_ext.models.storage import pretrained

MODELS = ("google/bert_uncased_L-2_H-128_A-2", "google-bert/bert-base-uncased")


def ours(data, model, precision, device, save_dir):
    flags = "--task bert_pretraining --arch hf_bert --criterion mlm_nsp --optimizer adam"
    flags += " --cpu" * (device == "cpu")
    flags += " --lr 1e-4 --clip-norm 1 --distributed-world-size 1" + " --bf16" * (
        precision == "bf16"
    )
    arguments = [data, *flags.split(), "--hf-model", model, "--save-dir", save_dir]
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), arguments)
    )
    task = tasks.setup_task(cfg.task)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    task.load_dataset("train")
    dataset = task.dataset("train")
    return dataset, lambda rows: trainer.train_step([dataset.collater([dataset[i] for i in rows])])


def stock(name, precision, device):
    model = pretrained.load_model(BertForPreTraining, name, attn_implementation="sdpa").train()
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def update(batch):
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = model(**{key: rows.to(device) for key, rows in batch.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return update


def padded(sequences):
    def rows(arrays, fill=0):
        return pad_sequence([torch.as_tensor(array) for array in arrays], True, fill)

    labels = rows([s.tokens for s in sequences]).fill_(-100)
    for row, sequence in zip(labels, sequences, strict=True):
        row[sequence.masked] = torch.from_numpy(sequence.targets)
    return {
        "input_ids": rows(s.tokens for s in sequences),
        "token_type_ids": rows(s.segments for s in sequences),
        "attention_mask": rows([1] * len(s.tokens) for s in sequences),
        "labels": labels,
        "next_sentence_label": torch.tensor([s.next_sentence_label for s in sequences]),
    }


def seconds(update, batch):
    start = time.perf_counter()
    update(batch)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def compare(args, model, precision):
    with tempfile.TemporaryDirectory() as save_dir:
        dataset, our_update = ours(args.data, model, precision, args.device, save_dir)
        stock_update = stock(model, precision, args.device)
        order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0)).tolist()
        our_speed = stock_speed = 0
        for turn in range(1 + args.rounds):
            rows = order[turn * args.batch_size :][: args.batch_size]
            tokens, batch = dataset.sizes[rows].sum(), padded([dataset[i] for i in rows])
            our_time, stock_time = seconds(our_update, rows), seconds(stock_update, batch)
            if turn:  # The first allocates the optimizers' state.
                our_speed = max(our_speed, tokens / our_time)
                stock_speed = max(stock_speed, tokens / stock_time)
    print(
        f"| {model} | {precision} | {stock_speed:,.0f} | {our_speed:,.0f} "
        f"| {our_speed / stock_speed:.2f}× |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--model", nargs="+", default=MODELS)
    parser.add_argument(
        "--precision", nargs="+", choices=["fp32", "bf16"], default=["fp32", "bf16"]
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    fairseq_ext.register()
    logging.disable(logging.INFO)
    print(f"{args.batch_size} pairs of up to 128 tokens, {torch.get_num_threads()} threads")
    print("| Model | Precision | Stock, tokens/s | Ours, tokens/s | Ratio |\n|---|---|--:|--:|--:|")
    for model in args.model:
        for precision in args.precision:
            compare(args, model, precision)


if __name__ == "__main__":
    main()
