"""Faults of the data that would make a metric mislead, without any error."""

import html
import logging
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice

from fairseq_ext.errors import counted
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.subwords import subword_scheme
from fairseq_ext.lists.words import ALPHABETS_WITHOUT_SPACES, CHINESE_AND_JAPANESE
from fairseq_ext.tuning.metrics.overlap import ASIAN_TOKENIZERS, sacrebleu_metric

logger = logging.getLogger(__name__)

SAMPLE_LISTS = 500
_LONG_ALPHABET_RUN = re.compile(f"[{ALPHABETS_WITHOUT_SPACES}\u0f00-\u0fff]{{12,}}")  # Tibetan too
_LONG_RUN = re.compile(f"[{CHINESE_AND_JAPANESE}]{{5,}}|{_LONG_ALPHABET_RUN.pattern}")
_KANA = re.compile("[\u3041-\u30fa]")
_UNSPLIT_SHARE = 0.3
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
            blank += sum(not reference.strip() for reference in nbest.references)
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
    if unsplit := find_unsplit_text(references, metrics, tokenize, "--metric-tokenize "):
        faults.append(f"The references have {unsplit}")
    return faults


def find_unsplit_text(
    texts: Iterable[str], metrics: Collection[str], tokenize: str | None, option: str
) -> str | None:
    """The end of a warning, if BLEU or TER would take whole phrases for words."""
    text = " ".join(each[:2000] for each in islice(texts, SAMPLE_LISTS))
    if _share(_LONG_RUN, text) < _UNSPLIT_SHARE:
        return None
    is_alphabet = _share(_LONG_ALPHABET_RUN, text) >= _UNSPLIT_SHARE
    misled = []
    if any("bleu" in metric for metric in metrics):
        tokens = sacrebleu_metric("bleu", tokenize).tokenizer(text)
        if _share(_LONG_RUN, tokens) >= _UNSPLIT_SHARE:
            misled.append("BLEU")
    if "ter" in metrics and (is_alphabet or tokenize not in ASIAN_TOKENIZERS):
        misled.append("TER")
    if not misled:
        return None
    is_japanese = _share(_KANA, text) > 0.1
    advice = (
        f"Give {option}{'char' if is_alphabet else 'ja-mecab or char' if is_japanese else 'zh'}."
    )
    if misled == ["TER"] and is_alphabet:
        advice = "TER has no tokenizer for this script."
    return f"few spaces between their words, so {' and '.join(misled)} will mean little. {advice}"


def _share(pattern: re.Pattern[str], text: str) -> float:
    return sum(map(len, pattern.findall(text))) / (len("".join(text.split())) or 1)
