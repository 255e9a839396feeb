"""The flags that several commands share, and what they turn into."""

import argparse
import math
from collections.abc import Iterable
from dataclasses import replace

from fairseq_ext.errors import InputError, check_range
from fairseq_ext.features import FEATURES
from fairseq_ext.features.options import describe_options, parse_float
from fairseq_ext.features.spec import USAGES, FeatureSpec, parse_feature
from fairseq_ext.lists import FORMATS
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.reading import NBestFile, Shard
from fairseq_ext.lists.score_files import check_order_is_certain, is_table
from fairseq_ext.lists.scorer import PRECISIONS, Lists, ScoringOptions
from fairseq_ext.tuning.metrics import METRICS
from fairseq_ext.tuning.metrics.from_file import with_target_scores
from fairseq_ext.weights import Weights

BASELINE_HELP = "the system to beat in a pool (default: the best one)"
GLOSSARY_HELP = "a table of terms, a term base in TBX, or JSON lines with each source's `terms`"
DOCUMENTS_HELP = "`domain<tab>document` for each source; folds and tests then go by document"


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, found {text!r}")
    return int(text)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, found {text!r}")
    return int(text)


def finite(text: str) -> float:
    if not math.isfinite(number := parse_float(text)):
        raise argparse.ArgumentTypeError(f"expected a number, found {text!r}")
    return number


def add_input(
    parser: argparse.ArgumentParser, *, references: bool = True, needs_lists: bool = True
) -> None:
    group = parser.add_argument_group("input (files may be gzipped; - is stdin)")
    lists = group.add_mutually_exclusive_group(required=needs_lists)
    lists.add_argument("--nbest", metavar="FILE", help="a decoder's n-best lists")
    lists.add_argument(
        "--systems",
        nargs="+",
        action="extend",
        metavar="FILE",
        help="one output for each system, which is named after its file or as NAME=FILE",
    )
    group.add_argument("--source", metavar="FILE", help="the source sentences")
    group.add_argument("--errors", metavar="FILE", help="the failed requests of an LLM's batch")
    group.add_argument("--glossary", metavar="FILE", help=GLOSSARY_HELP)
    parser.set_defaults(reference=[], target_scores=None, feature=[], documents=None)
    if references:
        group.add_argument(
            "--reference",
            nargs="+",
            action="extend",
            metavar="FILE",
            help="reference translations; several files are several references",
        )
        group.add_argument("--documents", metavar="FILE", help=DOCUMENTS_HELP)
    add_reading(group)


def add_reading(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--format",
        choices=FORMATS,
        metavar="NAME",
        help=f"{', '.join(FORMATS)} (default: detected)",
    )
    group.add_argument(
        "--beam", type=positive, metavar="N", help="the list size, if the lines do not tell"
    )
    group.add_argument(
        "--remove-bpe",
        nargs="?",
        const="subword_nmt",
        metavar="SCHEME",
        help="join subwords whose marks are not plain: wordpiece, letter, or a mark of your own. "
        "`none` leaves every text as it is, with its marks, thinking and control tokens",
    )
    group.add_argument(
        "--unescape", action="store_true", help="undo Moses escapes such as &quot; in the lists"
    )
    group.add_argument(
        "--text-key",
        metavar="KEY",
        help="where JSON lines of systems, sources or references have their text",
    )


def reading_options(args: argparse.Namespace, weights: Weights | None) -> ReadingOptions:
    """Return the reading options that the weights recorded, unless a flag says otherwise."""
    given = ReadingOptions.of(args)
    return replace(given, **{**weights.reading, **given.lasting}) if weights else given


def open_lists(
    args: argparse.Namespace,
    weights: Weights | None = None,
    *,
    allow_gaps: bool = False,
    keeps_keys: bool = False,
) -> NBestFile:
    files = (args.systems or args.nbest, args.source, args.reference)
    options = reading_options(args, weights)
    languages = weights.languages if weights else LanguagePair()
    return NBestFile(
        *files,
        options,
        documents=args.documents,
        errors=args.errors,
        glossary=Glossary.of(args.glossary, languages) if args.glossary else None,
        allow_gaps=allow_gaps,
        keeps_keys=keeps_keys,
    )


def add_join_lines(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    purpose = "outside JSON, write a space for a line break in a text, which is otherwise refused"
    parser.add_argument("--join-lines", action="store_true", help=purpose)


def add_allow_faults(parser: argparse.ArgumentParser) -> None:
    purpose = "let the weights pick a hypothesis with a gross fault, such as a copy of the source"
    parser.add_argument("--allow-faults", action="store_true", help=purpose)


def add_shards(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "shards", "Every job gets the whole input; `cat` joins their outputs in the order of I."
    )
    group.add_argument("--num-shards", type=positive, metavar="N", help="cut the lists in N parts")
    group.add_argument("--shard-id", type=natural, metavar="I", help="do part I, from 0 to N - 1")


def open_shard(
    args: argparse.Namespace,
    weights: Weights | None = None,
    *,
    allow_gaps: bool = False,
    keeps_keys: bool = False,
) -> Lists:
    if (args.num_shards is None) != (args.shard_id is None):
        raise InputError("--num-shards and --shard-id have no effect alone", "Give both")
    if args.num_shards is not None:
        check_range("--shard-id", args.shard_id, 0, args.num_shards - 1)
    lists = open_lists(args, weights, allow_gaps=allow_gaps, keeps_keys=keeps_keys)
    if args.num_shards is None:
        return lists
    start, stop = (len(lists) * (args.shard_id + end) // args.num_shards for end in (0, 1))
    return Shard(lists, start, stop)


def add_tokenizer(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--metric-tokenize",
        metavar="NAME",
        help="sacrebleu's tokenizer: 13a, zh, ja-mecab, char, none, ... (default: by the script)",
    )


def add_metric(
    parser: argparse.ArgumentParser, purpose: str, baseline: str = BASELINE_HELP
) -> None:
    group = parser.add_argument_group("metric")
    group.add_argument("--metric", choices=METRICS, help=f"{purpose} (default: bleu)")
    group.add_argument(
        "--target-scores",
        metavar="FILE",
        help="the metric `file`, higher is better: a score on each line for each hypothesis, or a "
        "table of system, line and score, which may lack some",
    )
    add_metric_options(group, baseline)


def add_metric_options(group: argparse._ArgumentGroup, baseline: str = BASELINE_HELP) -> None:
    group.add_argument(
        "--metric-model", metavar="MODEL", help="for comet or metricx: a hub name or a folder"
    )
    add_tokenizer(group)
    group.add_argument("--baseline", metavar="NAME", help=baseline)


def add_other_metrics(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument(
        "--metrics",
        nargs="*",
        metavar="NAME",
        help="to show beside the one that judges, as NAME or NAME=MODEL (default: bleu chrf ter)",
    )


def metric_name(args: argparse.Namespace) -> str:
    """The metric as `NAME`, or as `NAME=MODEL` if a model is named."""
    if args.target_scores and args.metric not in (None, "file"):
        raise InputError(f"--target-scores takes the place of --metric {args.metric}", "Give one")
    name = args.metric or ("file" if args.target_scores else "bleu")
    return f"{name}={args.metric_model}" if args.metric_model else name


def with_targets(lists: NBestFile, args: argparse.Namespace) -> Lists:
    if not args.target_scores:
        return lists
    for path in (path for spec in features(args) for path in spec.feature.list_files):
        if not (lists.is_in_source_order or is_table(path)):
            check_order_is_certain(lists, path)  # What is returned no longer knows its file.
    return list(with_target_scores(lists, args.target_scores))


def add_features(parser: argparse.ArgumentParser, purpose: str) -> None:
    group = parser.add_argument_group("features")
    group.add_argument(
        "--feature",
        nargs="+",
        action="append",
        metavar=("KIND=VALUE", "OPTION=VALUE"),
        help=f"{purpose}; repeat the flag for more. Options follow as further words, and name=NAME "
        "is one for every feature. "
        + " ".join(map(_describe_feature, FEATURES)).replace("%", "%%"),
    )
    add_scoring_options(group)
    group.add_argument(
        "--no-fused-encoder", action="store_true", help="run stock Hugging Face encoder layers"
    )


def _describe_feature(kind: str) -> str:
    options = describe_options(FEATURES[kind])
    return f"{USAGES[kind]} is {FEATURES[kind].help}" + (f" ({options})." if options else ".")


def add_examples(parser: argparse.ArgumentParser) -> None:
    purpose = "show N changed translations, evenly spaced from the biggest win to the biggest loss"
    parser.add_argument("--examples", type=natural, default=0, metavar="N", help=purpose)


def add_keep_length(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-length",
        action=argparse.BooleanOptionalAction,
        help="keep the output as long as the decoder's (default: if length gains much)",
    )


def add_tuning(parser: argparse.ArgumentParser) -> None:
    add_keep_length(parser)
    add_allow_faults(parser)
    purpose = "a pick's risk is that of this score or worse (default: of being in the worst fifth)"
    parser.add_argument("--bad-at", type=finite, metavar="SCORE", help=purpose)
    parser.add_argument("--seed", type=natural, default=1, help="(default: 1)")


def add_reuse_scores(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reuse-scores",
        action="store_true",
        help="run no feature, but take their columns from lists that `score` wrote",
    )


def add_model_options(group: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    group.add_argument("--device", default="auto", help="cpu, cuda, cuda:1, ... (default: auto)")
    group.add_argument("--threads", type=positive, metavar="N", help="CPU threads for models")
    group.add_argument(
        "--precision", choices=PRECISIONS, default="auto", help="for models (default: auto)"
    )


def add_scoring_options(group: argparse._ArgumentGroup) -> None:
    add_model_options(group)
    group.add_argument(
        "--cut-long-texts",
        action="store_true",
        help="score only the start of a text that is too long for a model, and do not refuse it",
    )


def features(args: argparse.Namespace) -> list[FeatureSpec]:
    return [parse_feature(words) for words in args.feature]


def scoring_options(args: argparse.Namespace, specs: Iterable[FeatureSpec]) -> ScoringOptions:
    """Return the options for running models, and apply --threads if any model will run."""
    metrics = [getattr(args, "metric", None) or "bleu", *(getattr(args, "metrics", None) or ())]
    learned = (name for name, metric in METRICS.items() if metric.is_learned)
    if any(spec.model for spec in specs) or any(
        m.startswith(name) for name in learned for m in metrics
    ):
        set_threads(args)
    is_fused = not getattr(args, "no_fused_encoder", False)
    return ScoringOptions(args.device, args.precision, is_fused, args.cut_long_texts)


def set_threads(args: argparse.Namespace) -> None:
    if args.threads:
        import torch

        torch.set_num_threads(args.threads)
