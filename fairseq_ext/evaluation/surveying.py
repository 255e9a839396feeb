"""What ranked lists show without references: agreement, faults, terms, and the picks to review."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from fairseq_ext.errors import counted
from fairseq_ext.evaluation.reasons import MEANINGS, MEMORY, describe_faults, is_from_memory
from fairseq_ext.evaluation.review import Choice, is_damaged
from fairseq_ext.lists.matches import attached_matches
from fairseq_ext.lists.nbest import KEY, NBestList
from fairseq_ext.text.memory.pairs import Match
from fairseq_ext.tuning.columns import Ranking

MOST_SHOWN, _MOST_DISPUTED, _MOST_OTHERS = 200, 20, 5
_MOST_OF_A_CATALOGUE = 10_000
_NO_SYSTEM = "all hypotheses"
_CLOSE_ENOUGH = 0.5  # A match that is further off helps no reviewer.


@dataclass
class Tally:
    """The counts for one system's texts, or for the picks. `agreement` is a sum."""

    texts: int = 0
    picked: int = 0
    agreement: float = 0.0
    terms: int = 0
    missed_terms: int = 0
    faulty: int = 0
    faults: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, order=True)
class Flagged:
    """A pick as the page shows it. `origin` is its system, or the memory."""

    gravity: tuple[float, ...]
    line: int
    key: str
    origin: str | None
    source: str | None
    text: str
    risk: float | None
    reasons: str
    match: Match | None
    others: tuple[tuple[str, str], ...]  # The best other texts, each after its systems or rank.
    more_others: int


@dataclass
class Survey:
    """Gathers each system's agreement and faults, and the picks that a person should review.

    `mean_chrf` scores each hypothesis against its whole list, as `mbr=chrf` does.
    `file` names the filled catalogue, if the picks' lines are those of one.
    """

    mean_chrf: Callable[[NBestList], np.ndarray]
    max_risk: float | None = None
    shows_every_pick: bool = False
    file: str = ""
    has_risks: bool = False
    lists: int = 0
    to_review: int = 0
    doubtful: int = 0
    systems: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    picks: Tally = field(default_factory=Tally)
    _reviews: list[Flagged] = field(default_factory=list)
    _doubts: list[Flagged] = field(default_factory=list)
    _disputes: list[Flagged] = field(default_factory=list)

    def add(self, ranking: Ranking, line: int, objection: str | None = None) -> None:
        """Count a ranked list and flag its pick. `objection` says why the pick was not written."""
        nbest, demerits, best = ranking.nbest, ranking.demerits, ranking.best
        for index, agreement in enumerate(agreements := _agreement(nbest, self.mean_chrf(nbest))):
            own = self.systems[nbest.hypotheses[index].system or _NO_SYSTEM]
            for tally in (own, self.picks) if index == best else (own,):
                tally.texts += 1
                tally.picked += index == best
                tally.agreement += agreement
                tally.terms += len(demerits.terms.terms)
                tally.missed_terms += len(demerits.missed_terms(index))
                tally.faults.update(faults := demerits.faults(index))
                tally.faulty += bool(faults)
        self.lists += 1
        choice = Choice.of(ranking, best, self.max_risk)
        self.has_risks |= choice.risk is not None
        risk, is_missing = choice.risk or 0.0, best is None or bool(objection)
        gravity: tuple[float, ...]
        if choice.review or choice.faults or objection:
            is_urgent = choice.review or bool(objection)
            self.to_review += is_urgent
            self.doubtful += not is_urgent
            is_gross = best is None or bool(demerits.gross_faults(best))
            gravity = (is_missing, risk, is_gross, is_damaged(choice.faults, choice.missed_terms))
            heap, most = self._reviews if is_urgent else self._doubts, MOST_SHOWN
        elif best is not None and (self.shows_all_others or len(set(nbest.texts)) > 1):
            gravity, heap, most = (risk, -agreements[best]), self._disputes, _MOST_DISPUTED
        else:
            return
        # The count keeps plural forms, which share a line, in their order.
        flagged = _flagged((*gravity, -self.lists), line, ranking, choice, objection)
        _keep(heap, flagged, _MOST_OF_A_CATALOGUE if self.shows_every_pick else most)

    @property
    def shows_all_others(self) -> bool:
        """Whether a pick without a fault may be shown although its candidates all agree."""
        return self.shows_every_pick or self.has_risks

    @property
    def reviews(self) -> list[Flagged]:
        """The picks to review: missing translations first, and then by risk and gravity."""
        return sorted(self._reviews, reverse=True)

    @property
    def doubts(self) -> list[Flagged]:
        return sorted(self._doubts, reverse=True)

    @property
    def disputes(self) -> list[Flagged]:
        """The picks without a fault that are the riskiest, or that their lists agree with least."""
        return sorted(self._disputes, reverse=True)

    @property
    def causes(self) -> str:
        return describe_causes(bool(self.picks.terms), self.max_risk)

    def describe(self) -> list[str]:
        counts = describe_reviews(self.lists, self.to_review, self.causes, self.shows_every_pick)
        sentences = [f"{counts}."]
        if self.doubtful:
            sentences.append(f"Another {counted(self.doubtful, 'has', 'have')} an unusual length.")
        if terms := self.picks.terms:
            sentences.append(
                f"The picks meet {1 - self.picks.missed_terms / terms:.0%} "
                f"of the {counted(terms, 'term')}."
            )
        sentences.append("Only mechanical faults were looked for, and not meaning or grammar.")
        if self.has_risks:
            sentences.append("A risk is an estimate, and a pick with a low one may be wrong too.")
        return sentences

    def meanings(self) -> list[tuple[str, str]]:
        """Return each fault that the table names, with what it means."""
        found = {name for tally in self.systems.values() for name in tally.faults}
        return [(name, meaning) for name, meaning in MEANINGS.items() if name in found]

    def table(self) -> list[list[str]]:
        has_terms = bool(self.picks.terms)
        rows = [
            [
                "written by",
                "agreement",
                "picked",
                *(["terms met"] if has_terms else []),
                "faulty",
                "faults",
            ]
        ]
        ordered = sorted(self.systems.items(), key=lambda item: -item[1].agreement / item[1].texts)
        for name, tally in [*ordered, ("the picks", self.picks)]:
            terms = [f"{1 - tally.missed_terms / (tally.terms or 1):.0%}"] if has_terms else []
            faults = ", ".join(f"{kind} {count:,}" for kind, count in tally.faults.most_common())
            rows.append(
                [
                    name,
                    f"{tally.agreement / (tally.texts or 1):.1f}",
                    "" if name == _NO_SYSTEM and len(ordered) == 1 else f"{tally.picked:,}",
                    *terms,
                    f"{tally.faulty:,}",
                    faults,
                ]
            )
        return rows

    def to_dict(self) -> dict[str, object]:
        def record(tally: Tally) -> dict[str, object]:
            return vars(tally) | {"agreement": tally.agreement / (tally.texts or 1)}

        systems = {name: record(tally) for name, tally in self.systems.items()}
        return {
            "systems": systems,
            "picks": record(self.picks),
            "to_review": self.to_review,
            "lines_to_review": [each.line for each in self.reviews],
        }


def describe_reviews(picks: int, flagged: int, causes: str, is_catalogue: bool) -> str:
    """Count the picks to review. In a catalogue, that is all of them, and some come first."""
    if is_catalogue:
        total = f"{counted(picks, 'string awaits', 'strings await')} a review"
        first = f"Begin with the {flagged:,} that a check has flagged for {causes}"
        return f"{total}. {first}" if flagged else total
    sentence = f"Of {counted(picks, 'pick')}, {counted(flagged, 'needs', 'need')} a review"
    return f"{sentence}, for {causes}" if flagged else sentence


def describe_causes(has_terms: bool, max_risk: float | None) -> str:
    """Name what can flag a pick in this run."""
    causes = ["a fault"]
    if has_terms:
        causes.append("a missed term")
    if max_risk is not None:
        causes.append(f"a risk over {max_risk:g}")
    *first, last = causes
    return f"{', '.join(first)} or {last}" if first else last


def _keep(heap: list[Flagged], pick: Flagged, most: int) -> None:
    """Add a pick to a heap that keeps only the `most` gravest."""
    (heapq.heappush if len(heap) < most else heapq.heappushpop)(heap, pick)


def _agreement(nbest: NBestList, means: np.ndarray) -> list[float]:
    """Return each hypothesis's mean chrF against the others of its list."""
    size = len(nbest.hypotheses)
    if size < 2:
        return means.tolist()
    own = [100.0 if text.strip() else 0.0 for text in nbest.texts]
    return ((size * means - own) / (size - 1)).tolist()


def _flagged(
    gravity: tuple[float, ...], line: int, ranking: Ranking, choice: Choice, objection: str | None
) -> Flagged:
    nbest = ranking.nbest
    system = None if choice.index is None else nbest.hypotheses[choice.index].system
    reasons = [f"left empty, since {objection}"] if objection else []
    others = _other_texts(ranking, choice.text)
    return Flagged(
        gravity,
        line,
        key=str(nbest.extra.get(KEY, "")),
        origin=MEMORY if is_from_memory(ranking, choice) else system,
        source=nbest.source,
        text=choice.text,
        risk=choice.risk,
        reasons="; ".join(reasons + describe_faults(ranking, choice)),
        match=_match_to_show(nbest, choice.text),
        others=tuple(others[:_MOST_OTHERS]),
        more_others=len(others[_MOST_OTHERS:]),
    )


def _other_texts(ranking: Ranking, pick: str) -> list[tuple[str, str]]:
    """Return the distinct texts beside the pick from the best down, each after its label."""
    hypotheses, systems = ranking.nbest.hypotheses, defaultdict(list)
    # A catalogue that cannot hold the best text leaves only its pick in the order.
    for index in dict.fromkeys([*ranking.order, *(-ranking.scores).argsort(kind="stable")]):
        if (each := hypotheses[index]).text != pick:
            systems[each.text].append(each.system)
    return [
        (", ".join(dict.fromkeys(filter(None, names))) or f"Choice {rank}", text)
        for rank, (text, names) in enumerate(systems.items(), 2)
    ]


def _match_to_show(nbest: NBestList, text: str) -> Match | None:
    """Return the match whose translation the pick is, or else the closest."""
    close = [each for each in attached_matches(nbest) if each.closeness >= _CLOSE_ENOUGH]
    return min(close, key=lambda each: each.translation.strip() != text.strip(), default=None)
