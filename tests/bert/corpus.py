"""Tiny text, the task as fairseq-train sets it up, and its batches as transformers takes them."""

from types import SimpleNamespace

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_ext

PRETRAINING = ["--task", "bert_pretraining", "--arch", "hf_bert", "--criterion", "mlm_nsp"]


def configure(data, model, flags):
    fairseq_ext.register()
    arguments = [data, *PRETRAINING, "--hf-model", model, "--save-dir", data / "none"]
    arguments += ["--max-positions", 24, *flags.split()]
    return convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), list(map(str, arguments)))
    )


def set_up(data, model, flags=""):
    cfg = configure(data, model, flags)
    task = tasks.setup_task(cfg.task)
    run = SimpleNamespace(task=task, model=task.build_model(cfg.model))
    run.criterion = task.build_criterion(cfg.criterion)
    for split in ("train", "valid"):
        task.load_dataset(split)
    run.train, run.valid = task.dataset("train"), task.dataset("valid")
    return run


def padded(sequences, pad=1):
    shape = (len(sequences), max(len(sequence.tokens) for sequence in sequences))
    tokens, labels = torch.full(shape, pad), torch.full(shape, -100)
    segments, mask = torch.zeros_like(tokens), torch.zeros_like(tokens)
    for row, sequence in enumerate(sequences):
        length = len(sequence.tokens)
        tokens[row, :length], mask[row, :length] = torch.from_numpy(sequence.tokens), 1
        segments[row, :length] = torch.from_numpy(sequence.segments)
        labels[row, sequence.masked] = torch.from_numpy(sequence.targets)
    return {
        "input_ids": tokens,
        "token_type_ids": segments,
        "attention_mask": mask,
        "labels": labels,
    }


def next_sentence_labels(sequences):
    return torch.tensor([sequence.next_sentence_label for sequence in sequences])
