"""`fairseq-ext fit`"""

import argparse
import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fairseq_ext.cli import arguments, terminal
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.explaining import describe_risk, describe_systems
from fairseq_ext.evaluation.kept_route import validation_verdict
from fairseq_ext.evaluation.summaries import choice, results, tuning
from fairseq_ext.evaluation.summaries.layout import printable
from fairseq_ext.features.options import describe_options, split_options
from fairseq_ext.fitting.data import SPLIT, find_glossary
from fairseq_ext.fitting.entry import FLAGS, fit
from fairseq_ext.fitting.neural import ModelOptions
from fairseq_ext.lists.catalogues import is_catalogue
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.past.reading import files_in
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.routes.table import ROUTES
from fairseq_ext.tuning.metrics import METRICS, format_score, unit
from fairseq_ext.tuning.side_effects import MAY_BE_CHANCE
from fairseq_ext.weights import MODELS_FOLDER, Weights

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "data",
        metavar="DATA",
        nargs="+",
        help="past translations in PO, XLIFF, TMX, TSV or CSV files, or a folder of them. Or a "
        "folder with train.src and train.ref, the same for valid and test, and perhaps their "
        "lists, as in valid.nbest, or a pool in valid/",
    )
    add("out", metavar="OUT", help="the folder for the weights, the models and the logs")
    add(
        "--model",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "OPTION=VALUE"),
        help="a translation model, a causal LM or an encoder to train: a hub name, a folder or "
        "a checkpoint of fairseq. Options follow as further words "
        f"({describe_options(ModelOptions)})",
    )
    add(
        "--languages",
        nargs=2,
        metavar=("SOURCE", "TARGET"),
        help="two codes, such as `en de`, for files with more languages or the other direction "
        "(default: those that the files name)",
    )
    add(
        "--translator-updates",
        type=arguments.natural,
        metavar="N",
        help="train a small translation model from scratch (default: 3000 with 10,000 training "
        "pairs and no --model, or else 0)",
    )
    add(
        "--reverse-updates",
        type=arguments.natural,
        metavar="N",
        help="train such a model for the other direction, as the feature `reverse` (default: up "
        "to 3000 with 4,000 pairs, a fairseq --model and no channel, or else 0)",
    )
    add(
        "--student",
        nargs="*",
        metavar="FILE",
        help="train the writer further on reranked picks, for the training sources and the "
        "sources in any FILE, and offer it as the route `student`",
    )
    add(
        "--trust-pairs",
        action="store_true",
        help="do not look for slipped lines and wrong languages in the parallel text",
    )
    add(
        "--no-memory",
        action="store_true",
        help="do not keep the training pairs with the weights, and translate without them",
    )
    add(
        "--routes",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="compare only these: "
        + ", ".join(f"{name} ({route.help})" for name, route in ROUTES.items()),
    )
    add(
        "--verbose",
        action="store_true",
        help="show every step and each fairseq-train command, which is otherwise only in OUT/logs",
    )
    group = parser.add_argument_group("metric (in a file's name, {split} is valid or test)")
    group.add_argument(
        "--metric",
        choices=METRICS,
        help="to train and tune for, and to judge by (default: the target scores, or bleu+chrf)",
    )
    group.add_argument("--target-scores", metavar="FILE", help="(default: a pool's human.tsv)")
    group.add_argument("--documents", metavar="FILE", help=arguments.DOCUMENTS_HELP)
    group.add_argument("--glossary", metavar="FILE", help=arguments.GLOSSARY_HELP)
    arguments.add_metric_options(group)
    arguments.add_other_metrics(group)
    arguments.add_tuning(parser)
    arguments.add_examples(parser)
    parser.set_defaults(feature=[])
    arguments.add_features(
        parser, "a further feature, as it is; in a file's name, {split} is valid or test"
    )
    arguments.add_reading(parser.add_argument_group("reading the lists"))


def run(args: argparse.Namespace) -> None:
    if len(args.model) > 1:
        raise InputError("--model is given twice", "Give one, and any others as --feature")
    words = args.model[0] if args.model else []
    if args.threads:  # For fairseq-train, and for torch here, which is yet to be imported.
        os.environ["OMP_NUM_THREADS"] = str(args.threads)
    flags = vars(args) | {
        "model_options": split_options(words, "put DATA and OUT first"),
        "metric": arguments.metric_name(args) if args.metric or args.metric_model else None,
        "tokenize": args.metric_tokenize,
    }
    with _saying(verbose=args.verbose):
        result = fit(
            args.data,
            args.out,
            words[0] if words else None,
            arguments.features(args),
            routes=args.routes,
            languages=args.languages,
            options=ScoringOptions(
                args.device, args.precision, not args.no_fused_encoder, args.cut_long_texts
            ),
            progress=lambda items, unit, total: terminal.progress(items, "", total, unit),
            command=args.command,
            **{name: flags[name] for name in FLAGS},
        )
    weights, evaluation = result.weights, result.evaluation
    route = next(iter(weights.routes.values()), None)
    kept = route.weights if route else weights
    for warning in kept.tuning.get("warnings", ()):
        if not (route and route.own):
            logger.warning(warning)
        elif warning != MAY_BE_CHANCE:  # The description of the route puts that in its place.
            logger.warning(f"This concerns only the reranking. {warning}")
    print()
    print(choice.describe(weights, evaluation))
    if not evaluation and describe_risk(kept):
        print(describe_risk(kept))
    if evaluation:
        print(f"\n{results.describe(evaluation, args.examples, describe_systems(weights))}\n")
        print(f"The report is {Path(args.out, 'report.html')}.")
    elif weights.routes:
        print(f"\n{printable(validation_verdict(weights))}")
        print("That split also chose the route. Add a test split for an independent verdict.\n")
    else:
        print(f"\n{tuning.score_table(weights)}\n\n{_verdict_without_a_test(weights)}\n")
    if weights.memory:
        folder = Path(args.out, MODELS_FOLDER, weights.memory.name)
        print(f"The training pairs are kept in {folder}, as a translation memory.")
    print(_next_command(weights, args))


@contextmanager
def _saying(*, verbose: bool) -> Iterator[None]:
    """Show all of the steps, or else hide the line that each loading of a model writes."""
    levels = dict.fromkeys(("engine", "models.translation.loading"), logging.WARNING)
    if verbose:
        levels = {"fitting": logging.DEBUG}
    for name, level in levels.items():
        logging.getLogger(f"fairseq_ext.{name}").setLevel(level)
    try:
        yield
    finally:
        for name in levels:
            logging.getLogger(f"fairseq_ext.{name}").setLevel(logging.NOTSET)


def _next_command(weights: Weights, args: argparse.Namespace) -> str:
    route = next(iter(weights.routes.values()), weights.plain_route)
    words = ["--source", "FILE", "--weights", args.out]
    if route.needs_lists:
        lists = ["--systems", "FILE..."] if weights.tuning["baseline"] else ["--nbest", "FILE"]
        words = [
            *lists,
            *words,
            *replace(ReadingOptions.of(args), remove_bpe=None, unescape=False).flags,
        ]
    elif suffix := _catalogue_suffix(args.data):
        words = ["--source", f"FILE{suffix}", "--weights", args.out]
        words += ["--output", f"FILLED{suffix}", "--html", "review.html"]
    if glossary := args.glossary or find_glossary(Path(args.data[0])):
        words += ["--glossary", "FILE" if SPLIT in glossary else glossary]
    for spec in (spec for spec in route.weights.features if spec.feature.list_files):
        words += ["--feature", "column=FILE", f"name={spec.name}"]
    command = "translate" if weights.routes else "rerank"
    return f"{command.capitalize()} with: fairseq-ext {command} {shlex.join(words)}"


def _catalogue_suffix(data: list[str]) -> str | None:
    """Return the suffix of the first PO or XLIFF file in DATA, if it has one."""
    files = (f for path in map(Path, data) for f in (files_in(path) if path.is_dir() else [path]))
    first = next(filter(is_catalogue, files), None)
    return Path(first.name.lower().removesuffix(".gz")).suffix if first else None


def _verdict_without_a_test(weights: Weights) -> str:
    record, advice = weights.tuning, "Add a test split for a verdict with a p-value."
    if record["cross_validated"] is None:
        return f"There are too few lists to tell whether the gain will hold. {advice}"
    metric = METRICS[record["metric"]]()
    gain = metric.sign * record["cross_validated_gain"]
    amount = f"{format_score(abs(gain), metric.name)} {unit(metric.name)}"
    return f"On held-out lists, the weights {'gain' if gain >= 0 else 'lose'} {amount}. {advice}"
