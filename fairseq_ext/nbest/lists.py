"""An n-best list in memory."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Hypothesis:
    """One candidate translation. `score` is the decoder's: a natural log, higher is better."""

    text: str
    score: float | None = None
    features: dict[str, float] = field(default_factory=dict)


@dataclass
class NBestList:
    """The hypotheses for one source sentence, in the decoder's order."""

    id: int | str
    hypotheses: list[Hypothesis]
    source: str | None = None
    references: list[str] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        return [hypothesis.text for hypothesis in self.hypotheses]

    @property
    def decoder_pick(self) -> int:
        """The index of the best score, the earlier on a tie; 0 without scores or hypotheses."""
        scores = [h.score for h in self.hypotheses if h.score is not None]
        if not scores or len(scores) < len(self.hypotheses):
            return 0
        return scores.index(max(scores))
