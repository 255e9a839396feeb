"""`fairseq-ext evaluate`"""

import argparse
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from fairseq_ext.api.judging import Judging, evaluate_several
from fairseq_ext.cli import arguments
from fairseq_ext.cli.results import describe, describe_several, evenly_spaced
from fairseq_ext.cli.terminal import output, progress
from fairseq_ext.errors import InputError, counted
from fairseq_ext.evaluation.explaining import explain
from fairseq_ext.evaluation.result import Evaluation, Explanation
from fairseq_ext.files import check_writable
from fairseq_ext.lists.answers import keep_answers
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.lists.sentences import OUTPUT_KEYS, SentenceFile, in_order_of, read_sentences
from fairseq_ext.text.subwords import join_plain_marks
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
    arguments.add_examples(parser)
    add("--seed", type=arguments.natural, default=1, help="for the test (default: 1)")
    arguments.add_scoring_options(parser.add_argument_group("for a learned metric"))


def run(args: argparse.Namespace) -> None:
    metric = arguments.metric_name(args)
    if args.html and args.html != "-":
        check_writable(args.html)
    weights = None if args.weights is None else Weights.load(args.weights)
    lists = arguments.open_lists(args, weights) if args.nbest or args.systems else None
    baseline, files = args.baseline, [_open_output(path, args) for path in args.translations]
    if lists and not (baseline and baseline not in pool_systems(lists) and Path(baseline).exists()):
        judged = arguments.with_targets(lists, args)
    elif baseline:
        first = _open_output(baseline, args)
        baseline, judged = first.name, _as_pool([first, *files], lists, args)
    else:
        remedy = "Give --nbest, --systems, or another output as --baseline FILE"
        raise InputError("there is nothing to compare the translations with", remedy)
    other = lists.name if lists else baseline
    outputs = {file.name: _texts(file, judged, other, args) for file in files}
    about = (args.metrics, args.metric_tokenize, baseline, weights, args.picked_by)
    judging = Judging(metric, *about, args.seed, arguments.scoring_options(args, []))
    evaluations = evaluate_several(
        judged, list(outputs.values()), judging, progress, [_risks(file, judged) for file in files]
    )
    results = dict(zip(outputs, evaluations, strict=True))
    if args.html:
        from fairseq_ext.evaluation.report import render_reports

        with output(args.html) as file:
            name = lists.name if lists and args.nbest else "the pool"
            file.write(render_reports(results, name, _explanation(weights, args.command)))
    if args.json:
        print(_as_json(results, args.examples))
    elif len(results) == 1:
        print(describe(evaluations[0], args.examples))
    else:
        print(describe_several(results, args.examples))


def _open_output(path: str, args: argparse.Namespace) -> SentenceFile:
    # `rerank` calls the pick "text", whatever other keys it passes through.
    return read_sentences(path, ("text", *OUTPUT_KEYS), args.text_key)


def _as_pool(
    files: list[SentenceFile], lists: NBestFile | None, args: argparse.Namespace
) -> list[NBestList]:
    """The outputs as the systems of a pool, with the sources and references of `lists` or files."""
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
    systems = {file.name: _texts(file, lists, lists.name, args) for file in files}
    return [
        replace(
            nbest, hypotheses=[Hypothesis(own[i], system=name) for name, own in systems.items()]
        )
        for i, nbest in enumerate(lists)
    ]


def _explanation(weights: Weights | None, command: str) -> Explanation:
    """Weights with routes do not tell whether `rerank` or `translate` made these translations."""
    if weights is None or weights.routes:
        return Explanation(command=command)
    return explain(weights, None, command)


def _texts(file: SentenceFile, lists: Lists, other: str, args: argparse.Namespace) -> list[str]:
    """In the order of the lists, and cleaned as their hypotheses are."""
    if not file.fits(len(lists)):
        raise InputError(
            f"has {counted(len(file), 'line')}, but {other} has {counted(len(lists), 'list')}",
            "Give the output of `rerank` for the same lists",
            path=file.name,
        )
    texts = [file[index] for index in in_order_of(file, [nbest.id for nbest in lists])]
    if not ReadingOptions.of(args).cleans:
        return texts
    pairs = zip(lists, map(join_plain_marks, texts), strict=True)
    own = [replace(nbest, hypotheses=[Hypothesis(text)]) for nbest, text in pairs]
    for nbest in own:
        keep_answers(nbest)
    return [nbest.texts[0] for nbest in own]


def _risks(file: SentenceFile, lists: Lists) -> list[float | None] | None:
    """Those in the JSON lines of `rerank`."""
    if not (records := file.records):
        return None
    found = (records[index].get("risk") for index in in_order_of(file, [n.id for n in lists]))
    return [risk if isinstance(risk, float) and 0 <= risk <= 1 else None for risk in found]


def _as_json(results: Mapping[str, Evaluation], examples: int) -> str:
    """One object, or for several files an object of them by name."""
    records = {name: result.to_dict() for name, result in results.items()}
    for name, result in results.items() if examples else ():
        records[name]["examples"] = [asdict(c) for c in evenly_spaced(result.changes, examples)]
    return json.dumps(
        records if len(records) > 1 else records.popitem()[1], indent=2, ensure_ascii=False
    )
