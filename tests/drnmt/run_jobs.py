"""Run many fairseq commands in one process, because importing fairseq takes seconds.

Usage: run_jobs.py JOBS.json. A job is a program's name, its flags and a file for its results.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq_cli import train


class Updates(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        self.records.append(json.loads(record.getMessage()))


def fairseq_train():
    """The logged record of each update."""
    vars(checkpoint_utils.save_checkpoint).pop("best", None)  # Left by the previous job.
    updates = Updates()
    logging.getLogger("fairseq.logging.progress_bar").addHandler(updates)
    train.cli_main()
    logging.getLogger("fairseq.logging.progress_bar").removeHandler(updates)
    return [record for record in updates.records if "loss" in record]


def drnmt_rerank():
    """The model's score for each hypothesis, which the script does not print."""
    # Importable as the earlier jobs' --user-dir. Another name would register the plugin twice.
    from discriminative_reranking_nmt import drnmt_rerank as script

    np.compat = argparse.Namespace(long=int)  # fairseq uses it here, and NumPy 2 has none.
    decode, scores = script.decode_rerank_scores, []

    def decode_and_keep(args):
        result = decode(args)
        scores.extend(result[-1])
        return result

    script.decode_rerank_scores = decode_and_keep
    script.cli_main()
    script.decode_rerank_scores = decode
    return scores


if __name__ == "__main__":
    torch.serialization.add_safe_globals([argparse.Namespace])
    logging.getLogger().handlers.clear()  # A full pipe would stop the jobs until it is read.
    for program, flags, results in json.loads(Path(sys.argv[1]).read_text()):
        sys.argv = [program, *flags]
        run = {"fairseq-train": fairseq_train, "drnmt_rerank.py": drnmt_rerank}[program]
        Path(results).write_text(json.dumps(run()))
