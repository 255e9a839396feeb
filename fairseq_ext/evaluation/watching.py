"""What a user has to know of the picks that `rerank` and `translate` write."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fairseq_ext.errors import InputError, counted
from fairseq_ext.evaluation.review import needs_review
from fairseq_ext.evaluation.surveying import Survey, describe_causes, describe_reviews
from fairseq_ext.lists.nbest import ERROR
from fairseq_ext.tuning.columns import Ranking

logger = logging.getLogger(__name__)

_SHOWN_LINES = 5


@dataclass
class Watch:
    max_risk: float | None
    survey: Survey | None
    has_glossary: bool
    fills_catalogue: bool = False
    picks: int = 0
    errors: int = 0
    terms: int = 0
    missed_terms: int = 0
    to_review: int = 0
    first_lines: list[int] = field(default_factory=list)

    def over(self, rankings: Iterable[Ranking], start: int) -> Iterator[Ranking]:
        for line, ranking in enumerate(rankings, start + 1):
            self.see(ranking, line)
            yield ranking

    def see(self, ranking: Ranking, line: int, objection: str | None = None) -> None:
        """Count one pick. `objection` says why the pick was not written."""
        self.picks += 1
        if not ranking.nbest.hypotheses and ERROR in ranking.nbest.extra:
            self.errors += 1
            logger.warning(ranking.nbest.extra[ERROR])
        elif objection or needs_review(ranking, ranking.best, self.max_risk):
            self.to_review += 1
            self.first_lines = [*self.first_lines, line][:_SHOWN_LINES]
        if terms := ranking.demerits.terms.terms:
            self.terms += len(terms)
            self.missed_terms += len(ranking.demerits.terms.missed(ranking.best_text))
        if self.survey:
            self.survey.add(ranking, line, objection)

    def report(self, page: str | None, *, has_details: bool) -> None:
        """Log the counts. `page` names the survey's file, if one was written."""
        if self.terms:
            logger.info(
                f"The picks meet {self.terms - self.missed_terms:,} "
                f"of {counted(self.terms, 'term')}."
            )
        elif self.has_glossary:
            logger.warning("No source has a term of the glossary.")
        if self.to_review or page or self.max_risk is not None:
            where = describe_lines(self.first_lines, self.to_review)
            how = "" if has_details or not where else " `--to jsonl` and --html say why."
            if page:
                how = f" The page is {page}."
            causes = describe_causes(bool(self.terms), self.max_risk)
            counts = describe_reviews(self.picks, self.to_review, causes, self.fills_catalogue)
            logger.info(f"{counts}{where}.{how}")
        if self.errors:
            raise InputError(f"{counted(self.errors, 'line')} of the stream got no translation")


def describe_lines(lines: list[int], total: int) -> str:
    """Return the first of `total` lines in brackets after a space, or nothing if there are none."""
    shown = list(dict.fromkeys(map(str, lines[:_SHOWN_LINES])))
    listed = ", ".join(shown) + (", …" if total > _SHOWN_LINES else "")
    return f" ({'line' if len(shown) == 1 else 'lines'} {listed})" if shown else ""
