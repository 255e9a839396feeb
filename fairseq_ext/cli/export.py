"""`fairseq-ext export`"""

import argparse

from fairseq_ext.features.model_scores import TrainedReranker
from fairseq_ext.features.options import option_help
from fairseq_ext.models.spec import ModelSpec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a file that fairseq-train wrote")
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--adapter", action="store_true", help="write a causal LM's LoRA weights alone, for peft"
    )
    group = parser.add_argument_group("for a checkpoint that needs other files")
    for option, content in option_help(TrainedReranker).items():
        group.add_argument(f"--{option}", dest=option, metavar="FILE", help=content)


def run(args: argparse.Namespace) -> None:
    from fairseq_ext.models.storage.opening import open_model

    files = {option: getattr(args, option) for option in option_help(TrainedReranker)}
    model = open_model(ModelSpec.parse(args.checkpoint, files=files))
    (model.export_adapter if args.adapter else model.export)(args.folder)
