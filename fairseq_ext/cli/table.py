"""`fairseq-ext table`"""

import argparse
import logging
from dataclasses import replace
from typing import Any

from fairseq_ext.api.tables.making import make_table
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import progress
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.tables.grid import main_grid, sweep_grid
from fairseq_ext.evaluation.tables.saving import check_folder, save_table
from fairseq_ext.evaluation.tables.text import as_plain_text
from fairseq_ext.tuning.metrics import METRICS

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("input (several are runs of one experiment)").add_argument
    add("out", nargs="*", metavar="OUT", help="what `fit` wrote, for DATA with a test split")
    add("--route", metavar="NAME", help="one that reranks (default: the best in the first OUT)")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--valid", metavar="FILE", help="in place of OUT: scored lists to tune on", **several)
    add("--test", metavar="FILE", help="and those to test on; both hold references", **several)
    add = parser.add_argument
    add(
        "--output",
        dest="table",
        default="table",
        metavar="FOLDER",
        help="for the table and the sweep in Markdown, LaTeX and CSV, and a plot (default: table)",
    )
    add(
        "--group",
        type=_group,
        metavar="[NAME=]A,B",
        help="a further row, which leaves these features out together",
        **several,
    )
    add("--exclude", metavar="NAME", help="features or columns that no row has", **several)
    add(
        "--sizes",
        nargs="*",
        type=arguments.positive,
        metavar="N",
        help="the sweep's list sizes, or none for no sweep (default: 1, 2, 4, ... and all)",
    )
    add(
        "--seeds",
        type=arguments.positive,
        default=1,
        metavar="N",
        help="tune each row N times, for a mean and a deviation (default: 1)",
    )
    arguments.add_keep_length(parser)
    arguments.add_allow_faults(parser)
    group = parser.add_argument_group("metric")
    group.add_argument("--metric", choices=METRICS, help="to tune for (default: OUT's, or bleu)")
    arguments.add_metric_options(group)
    arguments.add_other_metrics(group)
    arguments.add_features(
        parser, "a feature that the lists lack, or where a stored one's model is"
    )
    parser.set_defaults(feature=[], target_scores=None)


def _group(text: str) -> tuple[str, list[str]]:
    name, _, members = text.rpartition("=")
    features = [member.strip() for member in members.split(",")]
    return name or ", ".join(features), features


def run(args: argparse.Namespace) -> None:
    check_folder(args.table)
    if args.metric_model and not args.metric:
        raise InputError("--metric-model has no effect by itself", "Give --metric too")
    if len(groups := dict(args.group)) < len(args.group):
        raise InputError("two groups have the same name", "Give each its own")
    specs = arguments.features(args)
    arguments.set_threads(args)  # OUT may name a model that the flags do not.
    table = make_table(
        args.out,
        route=args.route,
        valid=args.valid,
        test=args.test,
        features=specs,
        groups=groups,
        exclude=args.exclude,
        sizes=args.sizes,
        seeds=args.seeds,
        metric=arguments.metric_name(args) if args.metric else None,
        metrics=args.metrics,
        tokenize=args.metric_tokenize,
        baseline=args.baseline,
        keep_length=args.keep_length,
        allow_faults=args.allow_faults,
        options=arguments.scoring_options(args, specs),
        progress=progress,
    )
    files = save_table(table, args.table)
    print(as_plain_text(main_grid(table)), flush=True)
    if table.sweep:
        print(f"\n{as_plain_text(replace(sweep_grid(table), signatures=[]))}", flush=True)
    logger.info(f"Wrote {', '.join(file.name for file in files)} in the folder {args.table}.")
