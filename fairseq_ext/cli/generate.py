"""`fairseq-ext generate`"""

import argparse
import hashlib
import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fairseq_ext.cli import arguments
from fairseq_ext.cli.terminal import is_stream, output, progress
from fairseq_ext.errors import InputError
from fairseq_ext.feature_loading import device_and_dtype
from fairseq_ext.files import check_writable, content_hash
from fairseq_ext.nbest.journal import Journal
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nbest.spool import SentenceFile
from fairseq_ext.rerank.scorer import ScoringOptions

logger = logging.getLogger(__name__)

_HYPOTHESES_IN_A_BATCH = 128
_SAMPLING_DEFAULTS = {"temperature": 1.0, "top_p": 1.0, "epsilon": 0.0}
# A run may go on with other hardware or batches, but these must stay as they were.
_SETTINGS = ("prompt", "source_lang", "target_lang", "beam", "sampling", "max_length", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--hf-model", required=True, metavar="NAME", help="a hub name or a folder")
    add("--source", required=True, metavar="FILE", help="one sentence on each line; - is stdin")
    add("--output", metavar="FILE", help="JSON Lines; with a file, an interrupted run resumes")
    add("--prompt", metavar="TEXT", help="goes before each source, or around it at {text}")
    add("--source-lang", metavar="CODE", help="for NLLB, mBART and M2M100")
    add("--target-lang", metavar="CODE")
    add = parser.add_argument_group("search").add_argument
    add("--beam", type=arguments.positive, default=16, metavar="N", help="list size (default: 16)")
    add("--sampling", action="store_true", help="draw the hypotheses instead of searching")
    add("--temperature", type=float, metavar="T", help="for sampling (default: 1)")
    add("--top-p", type=float, metavar="P", help="sample from the likeliest tokens that sum to P")
    add("--epsilon", type=float, metavar="P", help="never sample a token less likely than P")
    add("--seed", type=arguments.natural, default=1, help="for sampling (default: 1)")
    add(
        "--max-length",
        type=arguments.positive,
        metavar="N",
        help="tokens in a hypothesis (default: twice the source's, and 20)",
    )
    group = parser.add_argument_group("hardware")
    group.add_argument(
        "--batch-size",
        type=arguments.positive,
        metavar="N",
        help=f"sources at once (default: those of {_HYPOTHESES_IN_A_BATCH} hypotheses)",
    )
    arguments.add_model_options(group)


def run(args: argparse.Namespace) -> None:
    sampling = _sampling_settings(args)
    file = SentenceFile(args.source)
    sources = [file[index] for index in range(file.filled)]
    if not sources:
        raise InputError("holds no sentences", "Give one on each line", path=file.name)
    is_folder = Path(args.hf_model).is_dir()
    settings = {
        "model": content_hash(args.hf_model) if is_folder else args.hf_model,
        "source": hashlib.sha256("\n".join(sources).encode()).hexdigest(),
        **{name: getattr(args, name) for name in _SETTINGS},
        **sampling,
    }
    with _journal(args.output, settings) as journal:
        if len(journal):
            logger.info(f"Resuming: {len(journal):,} of {len(sources):,} lists are done.")
        _translate(args, sampling, sources, journal)
        with output(args.output) as result:
            result.writelines(map(journal.line, range(len(sources))))


def _sampling_settings(args: argparse.Namespace) -> dict[str, Any]:
    given = {
        name: value for name in _SAMPLING_DEFAULTS if (value := getattr(args, name)) is not None
    }
    if given and not args.sampling:
        raise InputError("--temperature, --top-p and --epsilon are for sampling", "Add --sampling")
    settings = _SAMPLING_DEFAULTS | given
    temperature, top_p, epsilon = settings.values()
    if not (0 < temperature < math.inf and 0 < top_p <= 1 and 0 <= epsilon < 1):
        raise InputError(
            "a sampling setting is out of range",
            "--temperature must be above 0, and --top-p and --epsilon between 0 and 1",
        )
    return settings


@contextmanager
def _journal(path: str | None, settings: dict[str, Any]) -> Iterator[Journal]:
    file: IO[bytes]
    if path is None or is_stream(path):
        with tempfile.TemporaryFile("a+b") as file:
            yield Journal(file, settings)
        return
    check_writable(path)
    partial = Path(f"{path}.partial")
    with partial.open("a+b") as file:
        journal = Journal(file, settings)
        try:
            yield journal
        except BaseException:
            if len(journal):
                logger.info(f"{partial} keeps {len(journal):,} lists. The same command resumes.")
            else:
                partial.unlink()
            raise
    partial.unlink()


def _translate(
    args: argparse.Namespace, sampling: dict[str, Any], sources: list[str], journal: Journal
) -> None:
    from fairseq_ext.nn.generation import Search, generate
    from fairseq_ext.nn.hf_translation import HfTranslationModel

    arguments.set_threads(args)
    model = HfTranslationModel(
        args.hf_model,
        *device_and_dtype(ScoringOptions(args.device, args.precision)),
        prompt=args.prompt,
        languages=(args.source_lang, args.target_lang),
    )
    search = Search(args.beam, args.sampling, max_length=args.max_length, **sampling)
    size = args.batch_size or max(1, _HYPOTHESES_IN_A_BATCH // args.beam)
    # The longest come first, so that a lack of memory shows at once.
    order = sorted(range(len(sources)), key=lambda index: -len(sources[index].strip()))
    filled = [index for index in order if sources[index].strip()]
    batches = [filled[start : start + size] for start in range(0, len(filled), size)]
    to_do = [batch for batch in batches if not all(index in journal for index in batch)]
    cut_off = 0

    def translate() -> Iterator[NBestList]:
        nonlocal cut_off
        for batch in to_do:
            ids = model.encode([sources[index] for index in batch], as_target=False)
            # A seed for each batch makes a resumed run draw what an unbroken one would.
            lists, count = generate(model, ids, search, hash((args.seed, batch[0])))
            cut_off += count
            for index, hypotheses in zip(batch, lists, strict=True):
                yield NBestList(index, hypotheses, sources[index])

    for nbest in progress(translate(), "generate", sum(map(len, to_do))):
        journal.add(nbest)
    for index in order[len(filled) :]:  # A model would make something up for a blank line.
        journal.add(NBestList(index, [Hypothesis("", 0.0)], sources[index]))
    if cut_off:
        logger.warning(f"{cut_off:,} hypotheses ran into the length limit. See --max-length.")
