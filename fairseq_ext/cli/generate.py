"""`fairseq-ext generate`"""

import argparse

from fairseq_ext.api.generating import generate_lists
from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import output, resumable, slow_progress
from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.lists.sentences import SOURCE_KEYS, read_sentences

# The flags that `generate_lists` takes under the same names.
_SETTINGS = (
    "prompt chat_template source_lang target_lang tokenizer beam sampling temperature top_p "
    "epsilon max_length prune seed"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        "--hf-model",
        required=True,
        metavar="NAME",
        help="a translation model or a causal LM: a hub name, a folder, a checkpoint or a.pt:b.pt",
    )
    add(
        "--source",
        required=True,
        metavar="FILE",
        help="a text on each line, or JSON lines; - is stdin",
    )
    add("--output", metavar="FILE", help="JSON Lines; with a file, an interrupted run resumes")
    add("--prompt", metavar="TEXT", help="goes before each source, or around it at {source}")
    add(
        "--chat-template",
        action="store_true",
        help="make the prompt a user's message to a chat model",
    )
    add("--source-lang", metavar="CODE", help="for NLLB, mBART, M2M100 and TranslateGemma")
    add("--target-lang", metavar="CODE")
    add("--tokenizer", metavar="moses", help="for a fairseq model that reads its tokens")
    add = parser.add_argument_group("search").add_argument
    add("--beam", type=arguments.positive, default=16, metavar="N", help="list size (default: 16)")
    add(
        "--no-pruning",
        dest="prune",
        action="store_false",
        help="keep the beam full to the end, as transformers does; it is slower",
    )
    add("--sampling", action="store_true", help="draw the hypotheses instead of searching")
    add("--temperature", type=float, metavar="T", help="for sampling (default: 1)")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that sum to P")
    add("--epsilon", type=float, metavar="P", help="never sample a token less likely than P")
    add("--seed", type=arguments.natural, default=1, help="for sampling (default: 1)")
    add(
        "--max-length",
        type=arguments.positive,
        metavar="N",
        help="tokens in a hypothesis (default: twice the source's and 20, or more at need)",
    )
    group = parser.add_argument_group("hardware")
    group.add_argument(
        "--batch-size",
        type=arguments.positive,
        metavar="N",
        help="sources at once (default: as many as suit the device)",
    )
    arguments.add_model_options(group)
    parser.set_defaults(resumes=True)


def run(args: argparse.Namespace) -> None:
    sources = read_sentences(args.source, SOURCE_KEYS)
    if not sources.filled:
        raise InputError("holds no sentences", "Give one on each line", path=sources.name)
    arguments.set_threads(args)
    with resumable(args.output) as journal, output(args.output) as file:
        lists = generate_lists(
            args.model,
            [sources[index] for index in range(sources.filled)],
            **{name: getattr(args, name) for name in _SETTINGS.split()},
            batch_size=args.batch_size,
            journal=journal,
            options=ScoringOptions(args.device, args.precision),
            progress=slow_progress,
        )
        file.writelines(f"{to_json(nbest)}\n" for nbest in lists)
