"""The work before a comparison: checking the translations, and choosing and running the metrics."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.scorer import Lists, Progress
from fairseq_ext.text.unicode_forms import Forms
from fairseq_ext.tuning.checks import SAMPLE_LISTS
from fairseq_ext.tuning.metrics.base import Metric
from fairseq_ext.tuning.metrics.overlap import Ter

logger = logging.getLogger(__name__)

# TER is left out if it would take both this long in all, and this long for each translation.
_LONGEST_TER_SECONDS, _SLOWEST_TER_SECONDS = 10, 0.04
_NO_TER = (
    "TER is left out, since it would take minutes on texts this long. --metrics ter asks for it."
)


def default_metrics(lists: Lists, judge: str, tokenize: str | None) -> tuple[list[str], list[str]]:
    """Return the metrics that stand beside the judge, and a note on any that is left out."""
    if judge != "ter" and _ter_is_slow(lists, tokenize):
        return ["bleu", "chrf"], [_NO_TER]
    return ["bleu", "chrf", "ter"], []


def _ter_is_slow(lists: Lists, tokenize: str | None) -> bool:
    ter, step = Ter(tokenize), len(lists) // 500 + 1
    sample = [nbest.references for index, nbest in enumerate(lists) if index % step == 0]
    each = sum(ter.seconds(text) for references in sample for text in references) / len(sample)
    return each > _SLOWEST_TER_SECONDS and 3 * each * len(lists) > _LONGEST_TER_SECONDS


def prepare_metrics(
    metrics: Sequence[Metric], lists: Lists, outputs: Sequence[Sequence[str]], progress: Progress
) -> None:
    """Run the first metric on all hypotheses, and learned ones on the baseline and the outputs."""
    check_stand_beside(metrics[1:])
    metrics[0].prepare(lists, progress)
    for learned in (each for each in metrics if each.is_learned):
        rows = zip(lists, *outputs, strict=True)
        learned.prepare([_with_picks(nbest, texts) for nbest, *texts in rows], progress)


def check_stand_beside(metrics: Sequence[Metric]) -> None:
    """Refuse a metric that cannot stand beside the one that judges."""
    if any(each.is_given for each in metrics):
        raise InputError("target scores can only give the verdict", "Leave `file` out of --metrics")


def in_form_of_lists(translations: Sequence[str], lists: Lists) -> Sequence[str]:
    """Give translations the Unicode form of the references, or they would match no word."""
    references = (text for nbest in islice(lists, SAMPLE_LISTS) for text in nbest.references)
    own, wanted = Forms.of(translations).usual, Forms.of(references).usual
    if own is None or wanted is None or own == wanted:
        return translations
    logger.info(f"The translations are normalized to {wanted}, the Unicode form of the references.")
    return [unicodedata.normalize(wanted, text) for text in translations]


def _with_picks(nbest: NBestList, texts: list[str]) -> NBestList:
    decoders = nbest.hypotheses[nbest.decoder_pick :][:1]
    return replace(nbest, hypotheses=[*decoders, *map(Hypothesis, texts)])


def check_translations(translations: Sequence[str], lists: int) -> None:
    if isinstance(translations, str) or not all(isinstance(text, str) for text in translations):
        raise InputError("the translations are not a list of strings", "Give one for each list")
    if len(translations) != lists:
        cause = f"there are {len(translations):,} translations for {lists:,} lists"
        raise InputError(cause, "Give one for each list")
