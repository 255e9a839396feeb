"""Faults of the data that would make a metric mislead, without any error."""

import hashlib
import html
import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice

from fairseq_ext.errors import counted
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.text.subwords import subword_scheme
from fairseq_ext.tuning.metrics.scripts import tokenizer_of_script

logger = logging.getLogger(__name__)

SAMPLE_LISTS = 500
_FOR_SPACED_SCRIPTS = ("13a", "intl")
# French puts a space before the other marks.
_STOP = re.compile(r"[\w.)\"] ?[.,](?: |$)")
_STOP_APART = re.compile(r"(?<!\.) [.,](?: |$)(?!\.)| @-@ ")
_ESCAPE = re.compile("&(?:apos|quot);")
_MARKS = re.compile(r"@@|@(?=-@)|(?<=@-)@|▁|￭|\s")


def _has(pattern: re.Pattern[str]) -> Callable[[str], bool]:
    return lambda text: bool(pattern.search(text))


# A way to write text; which texts can show it; which do; and the remedy.
_STYLES: list[tuple[str, Callable[[str], bool], Callable[[str], bool], str]] = [
    ("tokenized", _has(_STOP), _has(_STOP_APART), "Detokenize them, as with sacremoses"),
    ("lowercased", lambda t: t.lower() != t.upper(), str.islower, "Restore their case"),
    (
        "escaped (&quot;)",
        lambda t: "'" in t or '"' in t or bool(_ESCAPE.search(t)),
        _has(_ESCAPE),
        "Undo that; --unescape does it for the lists",
    ),
    (
        "in decomposed Unicode (NFD)",
        lambda t: unicodedata.normalize("NFD", t) != unicodedata.normalize("NFC", t),
        lambda t: unicodedata.is_normalized("NFD", t) and not unicodedata.is_normalized("NFC", t),
        "Normalize them to NFC",
    ),
    ("split into subwords", bool, lambda t: bool(subword_scheme(t)), "Join them"),
]
_FEWEST_SIGNS, _MOST, _FEW = 3, 0.7, 0.2


def style_difference(texts: dict[str, Sequence[str]]) -> str | None:
    """A sentence on how one of two named sets of texts was processed, if the other was not."""
    for style, can_show, shows, remedy in _STYLES:
        shares = {}
        for name, sample in texts.items():
            signs = [shows(text) for text in sample if can_show(text)]
            if len(signs) >= _FEWEST_SIGNS:
                shares[name] = sum(signs) / len(signs)
        if len(shares) == 2 and max(shares.values()) >= _MOST and min(shares.values()) <= _FEW:
            plain, processed = sorted(shares, key=shares.__getitem__)
            return f"the {processed} are {style} and the {plain} are not. {remedy}"
    return None


def bare(text: str) -> str:
    """What is left of a text however it was tokenized, cased or escaped."""
    return _MARKS.sub(
        "", unicodedata.normalize("NFKC", html.unescape(text).replace("￭", ""))
    ).casefold()


def decoder_text(nbest: NBestList) -> str:
    return nbest.hypotheses[nbest.decoder_pick].text if nbest.hypotheses else ""


def fingerprint(lists: Iterable[NBestList]) -> str:
    """It tells later whether some lists are those that weights were tuned on."""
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
    """What is wrong with judging these lists by their references in these metrics."""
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
