"""What `rerank` can write of each ranked list."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

from fairseq_ext.api.provenance import stored_features
from fairseq_ext.api.shortening import shortened
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.review import Choice
from fairseq_ext.lists.formats.json_lines import (
    hypothesis_record,
    list_record,
    to_json,
    with_users_keys,
)
from fairseq_ext.lists.json_fields import json_line
from fairseq_ext.lists.matches import attached_matches
from fairseq_ext.lists.nbest import (
    FORBIDDEN_TERMS,
    LIST_ID,
    MEMORY_KEYS,
    OWN_ID,
    REQUIRED_TERMS,
    SCORED_BY,
    Hypothesis,
    NBestList,
    without_keys,
)
from fairseq_ext.lists.writing import WRITERS
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.text.memory.pairs import CLOSE
from fairseq_ext.tuning.columns import Ranking

_NO_THINKING = {"enable_thinking": False, "thinking": False}


@dataclass
class Output:
    """Turns a ranked list into lines, with a method for each format.

    `top` is the number of hypotheses to keep.
    """

    top: int | None = None
    prompt: Prompt = Prompt()
    max_risk: float | None = None
    lists_without_a_pair: int = 0
    lost_features: set[str] = field(default_factory=set)

    def text(self, ranking: Ranking, position: int) -> list[str]:
        """Return the best texts. Blank lines fill up a short list, so that lines stay aligned."""
        count = self.top or 1
        texts = [ranking.nbest.hypotheses[index].text for index in ranking.top(count)]
        return texts + [""] * (count - len(texts))

    def jsonl(self, ranking: Ranking, position: int) -> list[str]:
        hidden = (OWN_ID, SCORED_BY, REQUIRED_TERMS, FORBIDDEN_TERMS, *MEMORY_KEYS)
        about = list_record(without_keys(ranking.nbest, hidden))
        ids = _ids(ranking.nbest)
        about |= {"id": ids["id"]}
        if (matches := attached_matches(ranking.nbest)) and matches[0].closeness >= CLOSE:
            about["closest_match"] = asdict(matches[0])
        hypotheses = _ranked(ranking, self.top or 1).hypotheses or [Hypothesis("")]
        indices: list[int | None] = [*ranking.top(self.top or 1)] or [None]
        lines = []
        for rank, (hypothesis, index) in enumerate(zip(hypotheses, indices, strict=True), 1):
            choice = asdict(Choice.of(ranking, index, self.max_risk))
            del choice["index"]
            own, ours = hypothesis_record(hypothesis), ids | {"rank": rank}
            # The user's keys stand on the left too, for their order.
            pick = ours | own | with_users_keys(ours | choice, own)
            lines.append(json_line(about | with_users_keys(pick, about)))
        return lines

    def lists(self, ranking: Ranking, position: int) -> list[str]:
        return [to_json(self._kept(ranking))]

    def moses(self, ranking: Ranking, position: int) -> list[str]:
        return WRITERS["moses"](self._kept(ranking), position)

    def _kept(self, ranking: Ranking) -> NBestList:
        """The list as it is written for a later command, which may take its stored columns."""
        ranked = _ranked(ranking, self.top)
        if self.top is None:
            return ranked
        whole = replace(ranked, hypotheses=ranking.nbest.hypotheses)
        short, lost = shortened(whole, ranked.hypotheses, stored_features(whole))
        self.lost_features.update(lost)
        return short

    def pairs(self, ranking: Ranking, position: int) -> list[str]:
        """The best and the worst text, as TRL's DPO trainer reads them."""
        nbest, order = ranking.nbest, ranking.order[: self.top]
        if order and nbest.source is None:
            raise InputError("a pair needs its source as the prompt", "Give --source")
        texts, scores = nbest.texts, ranking.scores
        worse = [i for i in order if texts[i] != texts[order[0]] and scores[i] != scores[order[0]]]
        if not worse:
            self.lists_without_a_pair += 1
            return []
        prompt = self.prompt.with_source().fill(nbest.source or "")
        answers = {"chosen": texts[order[0]], "rejected": texts[worse[-1]]}
        if self.prompt.is_chat:  # TRL applies a template only to messages.
            messages = {
                key: [{"role": "assistant", "content": text}] for key, text in answers.items()
            }
            asked = {"prompt": [{"role": "user", "content": prompt}]}
            return [json_line(asked | messages | {"chat_template_kwargs": _NO_THINKING})]
        # TRL tokenizes the two as one text, so they must part where tokens do: before a space,
        # which belongs to the next word, or after a line break.
        start, gap = prompt.rstrip(" "), prompt[len(prompt.rstrip(" ")) :]
        if not self.prompt.with_source().parts[-1]:  # Nothing would set the answer off.
            start, gap = f"{start}\n", ""
        return [json_line({"prompt": start} | {key: gap + text for key, text in answers.items()})]


OUTPUTS: dict[str, Callable[[Output, Ranking, int], list[str]]] = {
    "text": Output.text,
    "jsonl": Output.jsonl,
    "lists": Output.lists,
    "moses": Output.moses,
    "pairs": Output.pairs,
}


def _ids(nbest: NBestList) -> dict[str, object]:
    """Return a pick's ids: that of its source's JSON line, and its list's if that differs."""
    if (own := nbest.extra.get(OWN_ID)) is None:
        own = nbest.id
    if own == nbest.id and LIST_ID not in nbest.extra:
        return {"id": own}
    return {"id": own, LIST_ID: nbest.id}


def _ranked(ranking: Ranking, top: int | None) -> NBestList:
    """The list in its new order, with the combined scores in the place of the decoder's."""
    hypotheses = []
    for index in ranking.top(top):
        old = ranking.nbest.hypotheses[index]
        extra = old.extra | ({} if old.score is None else {"decoder_score": old.score})
        extra["shares"] = {name: float(row[index]) + 0.0 for name, row in ranking.shares.items()}
        hypotheses.append(replace(old, score=float(ranking.scores[index]), extra=extra))
    return replace(without_keys(ranking.nbest, MEMORY_KEYS), hypotheses=hypotheses)
