"""A pick, with what a person needs to know before it ships."""

from dataclasses import dataclass

from fairseq_ext.tuning.columns import Ranking


@dataclass(frozen=True)
class Choice:
    """`index` is None for an empty list, and `risk` unless the weights have learned one.

    `review` says that a person should check it: it has a gross fault, or too high a risk.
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
        risk = None if ranking.risks is None else round(float(ranking.risks[index]), 4)
        text = ranking.nbest.hypotheses[index].text
        return cls(text, index, risk, demerits.faults(index), demerits.missed_terms(index), review)


def needs_review(ranking: Ranking, index: int | None, max_risk: float | None) -> bool:
    if index is None:
        return ranking.nbest.source is None or bool(ranking.nbest.source.strip())
    if (
        max_risk is not None
        and ranking.risks is not None
        and round(float(ranking.risks[index]), 4) > max_risk
    ):
        return True
    return bool(ranking.demerits.gross_faults(index))
