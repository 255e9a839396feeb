"""`fairseq-ext evaluate`"""

import argparse
import json
from dataclasses import asdict

from fairseq_ext import api
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import is_stream, output, printable, progress, table
from fairseq_ext.errors import InputError
from fairseq_ext.files import check_writable
from fairseq_ext.nbest.spool import SentenceFile
from fairseq_ext.rerank.evaluation import Change, Evaluation, describe_p, format_score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_input(parser)
    arguments.add_metric(parser, "what picks the oracle and gives the verdict")
    parser.add_argument(
        "--translations", required=True, metavar="FILE", help="one line for each list"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--html", metavar="REPORT", help="also write a self-contained page")
    parser.add_argument(
        "--examples",
        type=arguments.natural,
        default=0,
        metavar="N",
        help="show N changed translations, evenly spaced from the biggest win to the biggest loss",
    )
    parser.add_argument(
        "--seed", type=arguments.natural, default=1, help="for the bootstrap (default: 1)"
    )


def run(args: argparse.Namespace) -> None:
    metric = arguments.metric_name(args)
    if args.html and not is_stream(args.html):
        check_writable(args.html)
    lists, translations = arguments.open_lists(args), SentenceFile(args.translations)
    if not translations.fits(len(lists)):
        raise InputError(
            f"has {len(translations):,} lines, but {lists.name} has {len(lists):,} lists",
            "Give the output of `rerank` for the same lists",
            path=translations.name,
        )
    result = api.evaluate(
        arguments.with_targets(lists, args),
        [translations[index] for index in range(len(lists))],
        metric=metric,
        tokenize=args.metric_tokenize,
        seed=args.seed,
        progress=progress,
    )
    if args.html:
        from fairseq_ext.rerank.report import render_report

        with output(args.html) as file:
            file.write(render_report(result, translations.name, lists.name))
    if args.json:
        examples = _evenly_spaced(result.changes, args.examples)
        extra = {"examples": [asdict(change) for change in examples]} if args.examples else {}
        print(json.dumps(result.to_dict() | extra, indent=2, ensure_ascii=False))
    else:
        print(describe(result, args.examples))


def describe(result: Evaluation, examples: int) -> str:
    shown = [_example(change, result) for change in _evenly_spaced(result.changes, examples)]
    return "\n\n".join([*shown, _summary(result)])


def _evenly_spaced(changes: list[Change], count: int) -> list[Change]:
    """The middle of each of `count` equal parts: a fair sample, where the best would flatter."""
    count = min(count, len(changes))
    return [changes[(2 * part + 1) * len(changes) // (2 * count)] for part in range(count)]


def _example(change: Change, result: Evaluation) -> str:
    texts = {
        "source": change.source,
        "reference": change.reference,
        "decoder": change.decoder,
        "translation": change.translation,
    }
    lines = [f"  {name:<12} {printable(text)}" for name, text in texts.items() if text is not None]
    return "\n".join([f"Line {change.line}: {result.describe_gain(change)}", *lines])


def _summary(result: Evaluation) -> str:
    names, comparisons = list(result.labels), result.comparisons
    rows = [[f"{result.sentences:,} sentences", *result.labels.values()]]
    for row in ("decoder", "translations", "oracle"):
        rows.append([row, *(format_score(getattr(result, row)[name], name) for name in names)])
    rows.append(["difference", *(format_score(comparisons[n].difference, n, "+") for n in names)])
    rows.append(["", *(describe_p(comparisons[name].p_value) for name in names)])
    signatures = [f"{result.labels[name]}: {result.signatures[name]}" for name in names]
    facts = [f"{len(result.changes):,} translations differ from the decoder's."]
    if outside := result.ranks.get(0):
        facts.append(f"{outside:,} are not in their list.")
    facts.append(result.describe_gap())
    return "\n\n".join([table(rows), "\n".join(signatures), f"{' '.join(facts)}\n{result.verdict}"])
