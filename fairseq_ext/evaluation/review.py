"""A pick, with what a person needs to know before it ships."""

from dataclasses import dataclass

from fairseq_ext.tuning.columns import Ranking

# Every other fault is damage. A sound translation may well be much longer or shorter.
_MILD_FAULTS = {"length_ratio"}


@dataclass(frozen=True)
class Choice:
    """The pick for one source, with its risk, its faults and its missed terms.

    `index` is None for an empty list, and `risk` unless the weights have learned one.
    `review` says that a person should check it: it has a fault other than its length, a missed
    term, or too high a risk.
    """

    text: str
    index: int | None
    risk: float | None
    faults: list[str]
    missed_terms: list[str]
    review: bool

    @classmethod
    def of(cls, ranking: Ranking, index: int | None, max_risk: float | None) -> "Choice":
        review, demerits = needs_review(ranking, index, max_risk), ranking.demerits
        if index is None:
            return cls(
                "", None, None, ["empty"] if review else [], list(demerits.terms.terms), review
            )
        text, risk = ranking.nbest.hypotheses[index].text, _risk(ranking, index)
        return cls(text, index, risk, demerits.faults(index), demerits.missed_terms(index), review)


def needs_review(ranking: Ranking, index: int | None, max_risk: float | None) -> bool:
    """Whether a translator must see a hypothesis. Its risk is worked out only if it has a limit."""
    if index is None:
        return ranking.nbest.source is None or bool(ranking.nbest.source.strip())
    if is_damaged(ranking.demerits.faults(index), ranking.demerits.missed_terms(index)):
        return True
    return max_risk is not None and (_risk(ranking, index) or 0.0) > max_risk


def is_damaged(faults: list[str], missed_terms: list[str]) -> bool:
    return bool(missed_terms) or not _MILD_FAULTS.issuperset(faults)


def _risk(ranking: Ranking, index: int) -> float | None:
    return round(ranking.risk_of(index), 4) if ranking.risk_of else None
