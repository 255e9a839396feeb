"""`fairseq-ext evaluate`"""

import argparse
import json
from collections.abc import Mapping
from dataclasses import asdict

from fairseq_ext.api.judging import Judging, evaluate_several
from fairseq_ext.cli import arguments
from fairseq_ext.cli.results import describe, describe_several, evenly_spaced
from fairseq_ext.cli.terminal import output, progress
from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import check_writable
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.sentences import OUTPUT_KEYS, SentenceFile
from fairseq_ext.tuning.evaluation import Evaluation
from fairseq_ext.tuning.metrics import METRICS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    arguments.add_metric(parser, "what picks the oracle and gives the verdict")
    arguments.add_other_metrics(parser)
    add = parser.add_argument
    add(
        "--translations",
        required=True,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="one line for each list, as text or JSON; several files are each compared",
    )
    add(
        "--weights",
        metavar="PATH",
        help="that picked them; they tell the baseline and the metrics used",
    )
    add(
        "--picked-by",
        nargs="*",
        choices=METRICS,
        metavar="METRIC",
        help="the metrics that took part in picking them, if no weights tell",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add("--html", metavar="REPORT", help="also write a self-contained page")
    arguments.add_examples(parser)
    add("--seed", type=arguments.natural, default=1, help="for the test (default: 1)")
    arguments.add_model_options(parser.add_argument_group("for a learned metric"))


def run(args: argparse.Namespace) -> None:
    metric = arguments.metric_name(args)
    if args.html and args.html != "-":
        check_writable(args.html)
    lists = arguments.open_lists(args)
    outputs = dict(_read_translations(path, lists, args.text_key) for path in args.translations)
    about = (args.metrics, args.metric_tokenize, args.baseline, args.weights, args.picked_by)
    judging = Judging(metric, *about, args.seed, arguments.scoring_options(args, []))
    judged = arguments.with_targets(lists, args)
    evaluations = evaluate_several(judged, list(outputs.values()), judging, progress)
    results = dict(zip(outputs, evaluations, strict=True))
    if args.html:
        from fairseq_ext.tuning.report import render_reports

        with output(args.html) as file:
            file.write(render_reports(results, "the pool" if args.systems else lists.name))
    if args.json:
        print(_as_json(results, args.examples))
    elif len(results) == 1:
        print(describe(evaluations[0], args.examples))
    else:
        print(describe_several(results, args.examples))


def _read_translations(path: str, lists: NBestFile, text_key: str | None) -> tuple[str, list[str]]:
    # `rerank` calls the pick "text", whatever other keys it passes through.
    file = SentenceFile(path, ("text", *OUTPUT_KEYS), text_key)
    if not file.fits(len(lists)):
        raise InputError(
            f"has {counted(len(file), 'line')}, but {lists.name} has {counted(len(lists), 'list')}",
            "Give the output of `rerank` for the same lists",
            path=file.name,
        )
    return file.name, [file[index] for index in range(len(lists))]


def _as_json(results: Mapping[str, Evaluation], examples: int) -> str:
    """One object, or for several files an object of them by name."""
    records = {name: result.to_dict() for name, result in results.items()}
    for name, result in results.items() if examples else ():
        records[name]["examples"] = [asdict(c) for c in evenly_spaced(result.changes, examples)]
    return json.dumps(
        records if len(records) > 1 else records.popitem()[1], indent=2, ensure_ascii=False
    )
