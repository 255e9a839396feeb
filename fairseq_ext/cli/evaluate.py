"""`fairseq-ext evaluate`"""

import argparse
from pathlib import Path

from fairseq_ext.api.judging import Judging, evaluate_several
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import output, progress
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.explaining import explain
from fairseq_ext.evaluation.result import Explanation
from fairseq_ext.evaluation.summaries.results import as_json, describe, describe_several
from fairseq_ext.evaluation.tables.saving import check_folder, save_table
from fairseq_ext.evaluation.tables.table import table_of
from fairseq_ext.files import check_writable
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.sentences import SentenceFile
from fairseq_ext.lists.translations import as_pool, read_translations, risks_for, texts_for
from fairseq_ext.tuning.metrics import METRICS
from fairseq_ext.tuning.pools import pool_systems
from fairseq_ext.weights import Weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser, needs_lists=False)
    baseline = f"a file of translations to compare with, or {arguments.BASELINE_HELP}"
    arguments.add_metric(parser, "what picks the oracle and gives the verdict", baseline)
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
    add("--table", metavar="FOLDER", help="also write the scores in Markdown, LaTeX and CSV")
    arguments.add_examples(parser)
    add("--seed", type=arguments.natural, default=1, help="for the test (default: 1)")
    arguments.add_scoring_options(parser.add_argument_group("for a learned metric"))


def run(args: argparse.Namespace) -> None:
    metric = arguments.metric_name(args)
    if args.html and args.html != "-":
        check_writable(args.html)
    if args.table:
        check_folder(args.table)
    weights = None if args.weights is None else Weights.load(args.weights)
    lists = arguments.open_lists(args, weights) if args.nbest or args.systems else None
    baseline, reading = args.baseline, ReadingOptions.of(args)
    files = [read_translations(path, args.text_key) for path in args.translations]
    if lists and not (baseline and baseline not in pool_systems(lists) and Path(baseline).exists()):
        judged = arguments.with_targets(lists, args)
    elif baseline:
        first = read_translations(baseline, args.text_key)
        baseline, judged = first.name, _as_pool([first, *files], lists, args)
    else:
        remedy = "Give --nbest, --systems, or another output as --baseline FILE"
        raise InputError("there is nothing to compare the translations with", remedy)
    other = lists.name if lists else baseline
    outputs = {file.name: texts_for(file, judged, other, reading) for file in files}
    about = (args.metrics, args.metric_tokenize, baseline, weights, args.picked_by)
    judging = Judging(metric, *about, args.seed, arguments.scoring_options(args, []))
    risks = [risks_for(file, judged) for file in files]
    evaluations = evaluate_several(judged, list(outputs.values()), judging, progress, risks)
    results = dict(zip(outputs, evaluations, strict=True))
    if args.html:
        from fairseq_ext.evaluation.report import render_reports

        with output(args.html) as file:
            name = lists.name if lists and args.nbest else "the pool"
            file.write(render_reports(results, name, _explanation(weights, args.command)))
    if args.table:
        save_table(table_of(results), args.table)
    if args.json:
        print(as_json(results, args.examples))
    elif len(results) == 1:
        print(describe(evaluations[0], args.examples))
    else:
        print(describe_several(results, args.examples))


def _as_pool(
    files: list[SentenceFile], lists: NBestFile | None, args: argparse.Namespace
) -> list[NBestList]:
    """Make a pool of the outputs, with the sources and references of `lists` or of their files."""
    if args.target_scores:
        raise InputError("--target-scores are for lists", "Give the outputs as --systems")
    if files[0].name in (file.name for file in files[1:]):
        raise InputError(
            "is the baseline and also a translation", "Give two files", path=files[0].name
        )
    if lists is None:
        options = ReadingOptions(text_key=args.text_key)
        lists = NBestFile(
            files[0],
            args.source,
            args.reference,
            options,
            documents=args.documents,
            glossary=args.glossary,
        )
    return as_pool(files, lists, ReadingOptions.of(args))


def _explanation(weights: Weights | None, command: str) -> Explanation:
    """Describe the weights for the report, unless they have routes.

    Those do not tell whether `rerank` or `translate` made the translations.
    """
    if weights is None or weights.routes:
        return Explanation(command=command)
    return explain(weights, None, command)
