"""The check that keeps a command from writing over a file that it reads."""

import argparse
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from fairseq_ext.cli.terminal import journal_path
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.tables.saving import FILE_NAMES
from fairseq_ext.features.spec import FeatureSpec, parse_feature
from fairseq_ext.files import real_path
from fairseq_ext.lists.systems import name_systems
from fairseq_ext.models.identity import model_files
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.weights import FILE_NAME, Weights

_INPUT_FLAGS = (
    "nbest errors systems source reference documents target_scores translations baseline "
    "weights glossary memory valid test"
).split()
_CHECKPOINTS = ("*.pt", "*.ckpt", "*/*.ckpt")
_STDIN, _STDOUT = 0, 1


def refuse_to_overwrite_inputs(args: argparse.Namespace) -> None:
    """Refuse a command whose output is also one of its inputs.

    Files are compared by identity, which sees through links, `<` and `>>`.
    """
    flags = vars(args)
    outputs = [flags.get("output") or "-", flags.get("html") or "-"]
    if flags.get("html") and flags.get("output") and real_path(args.html) == real_path(args.output):
        raise InputError("is both --output and --html", "Give each its own file", path=args.html)
    if flags.get("resumes") and (journal := journal_path(args.output)):
        outputs.append(journal)
    if flags.get("table"):
        outputs += [str(Path(args.table, name)) for name in FILE_NAMES]
    written = {_identity(name, _STDOUT): name for name in outputs}
    if not written.keys() - {None}:
        return
    for name in _inputs(args):
        if (identity := _identity(name, _STDIN)) and identity in written:
            output = "stdout" if written[identity] == "-" else written[identity]
            same = "an input" if output == name else f"the input {'stdin' if name == '-' else name}"
            raise InputError(
                f"is the output and also {same}, which would be overwritten",
                "Write to another file",
                path=output,
            )


def _identity(name: str, standard: int) -> tuple[int, int] | None:
    """Return a regular file's device and inode, or None for any other or a missing path."""
    try:
        status = os.fstat(standard) if name == "-" else Path(name).stat()
    except OSError:
        real_path(name)  # It refuses a loop of links.
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _inputs(args: argparse.Namespace) -> Iterator[str]:
    flags = vars(args)
    for value in filter(None, map(flags.get, _INPUT_FLAGS)):
        yield from [value] if isinstance(value, str) else value
    yield from map(str, name_systems(flags.get("systems") or []).values())
    specs: list[FeatureSpec] = [parse_feature(words) for words in flags.get("feature", [])]
    if weights := flags.get("weights"):
        yield str(Path(weights, FILE_NAME))
        if Path(weights).is_file() or Path(weights).is_dir():  # A pipe can be read only once.
            specs += Weights.load(weights).models
    names = map(flags.get, ("model", "metric_model"))  # `fit` has a list there, and its own check.
    models = [ModelSpec(name) for name in names if isinstance(name, str)]
    for spec in specs:
        yield from spec.feature.list_files
        if spec.model:
            models.append(spec.model)
    for model in models:
        yield from map(str, model_files(model))
        for pattern in _CHECKPOINTS:  # Any other file in a model's folder may be replaced.
            yield from map(str, Path(model.name).glob(pattern))
