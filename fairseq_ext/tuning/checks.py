"""Faults of the data that would make a metric mislead, without any error."""

import hashlib
import logging
from collections.abc import Collection, Iterable
from itertools import islice

from fairseq_ext.errors import counted
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.text.styles import style_difference
from fairseq_ext.tuning.metrics.scripts import tokenizer_of_script

logger = logging.getLogger(__name__)

SAMPLE_LISTS = 500
_FOR_SPACED_SCRIPTS = ("13a", "intl")


def decoder_text(nbest: NBestList) -> str:
    return nbest.hypotheses[nbest.decoder_pick].text if nbest.hypotheses else ""


def fingerprint(lists: Iterable[NBestList]) -> str:
    """Return a hash of the first lists, to tell later whether weights were tuned on them."""
    texts = (text for nbest in islice(lists, SAMPLE_LISTS) for text in sorted(nbest.texts))
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:16]


def warn_of_faults(
    lists: Iterable[NBestList], metrics: Collection[str], tokenize: str | None
) -> None:
    for fault in find_faults(lists, metrics, tokenize):
        logger.warning(fault)


def find_faults(
    lists: Iterable[NBestList], metrics: Collection[str], tokenize: str | None
) -> list[str]:
    """Return warnings on what would mislead when these metrics judge these lists."""
    sample: list[NBestList] = []
    blank = first_blank = 0
    for line, nbest in enumerate(lists, 1):
        if not nbest.references and nbest.hypotheses and not sample:
            return []
        if line <= SAMPLE_LISTS:
            sample.append(
                NBestList(line, nbest.hypotheses[nbest.decoder_pick :][:1], None, nbest.references)
            )
        if nbest.source is None or nbest.source.strip():  # A blank line translates a blank line.
            blank += bool(nbest.references) and not "".join(nbest.references).strip()
        first_blank = first_blank or (line if blank else 0)
    references = [text for nbest in sample for text in nbest.references]
    faults = []
    if blank:
        faults.append(
            f"Found {counted(blank, 'blank reference')}, the first on line {first_blank}. Tuning "
            "and training leave those out. `evaluate` counts them, as sacrebleu does."
        )
    hypotheses = [decoder_text(nbest) for nbest in sample]
    if difference := style_difference({"hypotheses": hypotheses, "references": references}):
        faults.append(f"The scores will mislead: {difference}, so that both are written alike.")
    suited = tokenizer_of_script(references)
    counts_words = any("bleu" in metric or metric == "ter" for metric in metrics)
    if suited and counts_words and tokenize in _FOR_SPACED_SCRIPTS:
        faults.append(
            f"The references have few spaces between their words, so BLEU and TER mean little with "
            f"the tokenizer {tokenize}. Without --metric-tokenize, it would be {suited}."
        )
    return faults
