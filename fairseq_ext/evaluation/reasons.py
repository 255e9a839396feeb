"""What is wrong with a pick and where it came from, in words for the person who reviews it."""

from collections import Counter
from collections.abc import Iterable

from fairseq_ext.evaluation.review import Choice
from fairseq_ext.faults.particulars import wrong_markup, wrong_numbers, wrong_terms
from fairseq_ext.lists.matches import IS_APPROVED
from fairseq_ext.lists.merging import PROPOSED_BY
from fairseq_ext.tuning.columns import Ranking

MEMORY = "the memory"
MEANINGS = {
    "blocked": "a text that the decoder ruled out",
    "copy": "an untranslated text",
    "cut_off": "a text that stops early",
    "empty": "a missing translation",
    "forbidden_term": "a term that the glossary forbids",
    "language": "the wrong language",
    "length_ratio": "a text much longer or shorter than its source",
    "loop": "words that repeat over and over",
    "markup": "a broken placeholder or tag",
    "note": "a remark after the translation",
    "numbers": "a changed number",
    "omission": "a dropped sentence",
    "preamble": "a remark before the translation",
    "refusal": "a refusal to translate",
    "repaired": "a text that had to be mended, as by putting its markup back",
    "repetition": "more repeated words than the source has",
    "script": "a word in a foreign script",
    "thinking": "a model's reasoning",
    "unknown": "a character that the model could not write",
    "unmended": "the unchanged translation of a different source in the memory",
}
_PARTICULARS = {"markup": wrong_markup, "numbers": wrong_numbers}


def describe_faults(ranking: Ranking, choice: Choice) -> list[str]:
    """Return a phrase for each fault and each missed term."""
    source, phrases = ranking.nbest.source, []
    for name in choice.faults:
        if name == "forbidden_term":  # The terms below say which.
            continue
        phrase = MEANINGS.get(name, name.replace("_", " "))
        if source and name in _PARTICULARS and (own := _PARTICULARS[name](choice.text, source)):
            phrase += f" ({own})"
        phrases.append(phrase)
    return phrases + wrong_terms(choice.text, ranking.demerits.terms)


def is_from_memory(ranking: Ranking, choice: Choice) -> bool:
    """Whether the pick is a translation that a person has approved for this source."""
    extra = {} if choice.index is None else ranking.nbest.hypotheses[choice.index].extra
    return IS_APPROVED.items() <= extra.items()


def count_origins(rankings: Iterable[Ranking], sole_proposer: str) -> dict[str, int]:
    """Count the picks that each proposer offered. An approved one counts only for the memory.

    Lists that were not merged name no proposer, and count for `sole_proposer`.
    """
    counts: Counter[str] = Counter()
    for ranking in rankings:
        if (best := ranking.best) is not None:
            extra = ranking.nbest.hypotheses[best].extra
            is_approved = IS_APPROVED.items() <= extra.items()
            counts.update([MEMORY] if is_approved else extra.get(PROPOSED_BY, [sole_proposer]))
    return dict(counts.most_common())
