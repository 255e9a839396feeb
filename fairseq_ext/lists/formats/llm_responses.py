"""Answers of an OpenAI-style API or of vLLM: batch output, or one bare response on each line."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError, counted
from fairseq_ext.files import StrPath
from fairseq_ext.lists.formats.base import Format, Lines, Located, check_size, mostly
from fairseq_ext.lists.formats.json_lines import is_json
from fairseq_ext.lists.json_fields import (
    as_array,
    as_id,
    as_number,
    as_string,
    parse_object,
    wrong_field,
)
from fairseq_ext.lists.lines import excerpt
from fairseq_ext.lists.nbest import (
    CUSTOM_ID,
    ERROR,
    FINISH_REASON,
    MINUS_INFINITY,
    SAMPLED,
    Hypothesis,
    NBestList,
)

logger = logging.getLogger(__name__)

_KEYS = re.compile(r'"(?:custom_id|choices|outputs|error)"\s*:|"output"\s*:\s*\[')
_OTHERS = re.compile(r'"(?:hypotheses|translations?)"\s*:')
_NUMBERED = re.compile(r"(.*?)(?<![0-9])([0-9]{1,18})", re.DOTALL)
# OpenAI gives this for a token outside its 20 likeliest, whose log-probability is then a guess.
_UNRANKED, _OF_AN_UNRANKED_TOKEN = -9999.0, -10.0
_WITHOUT_TEXT = ("length", "content_filter")


def _object(value: object, what: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise wrong_field(what, "an object", value)
    return value or {}


def _token_scores(choice: dict[str, Any]) -> list[float]:
    """Return the log-probability of each token of a response's choice.

    Chat completions have a record for each token, and plain completions an array.
    """
    logprobs = choice.get("logprobs")
    if not isinstance(logprobs, dict):
        return []
    tokens = as_array(logprobs.get("content") or [], '"content" of "logprobs"')
    scores = [_object(token, "a token").get("logprob") for token in tokens]
    scores = scores or as_array(logprobs.get("token_logprobs") or [], '"token_logprobs"')
    numbers = (as_number(score, "a log-probability") for score in scores)
    return [_OF_AN_UNRANKED_TOKEN if number == _UNRANKED else number for number in numbers]


def _hypothesis(value: object) -> Hypothesis:
    choice = _object(value, "a choice")
    message = _object(choice.get("message"), '"message"')
    text = message.get("content") if message else choice.get("text")
    reason = choice.get(FINISH_REASON)
    if text is None and (message or reason in _WITHOUT_TEXT):
        text, reason = "", reason if reason in _WITHOUT_TEXT else "refusal"
    hypothesis = Hypothesis(as_string(text, "the text of a choice").strip())
    if reason not in (None, "stop"):
        hypothesis.extra[FINISH_REASON] = as_string(reason, f'"{FINISH_REASON}"')
    scores = _token_scores(choice)
    total, tokens = sum(scores), len(scores)
    if choice.get("cumulative_logprob") is not None and choice.get("token_ids"):  # vLLM offline
        total = as_number(choice["cumulative_logprob"], '"cumulative_logprob"')
        tokens = len(as_array(choice["token_ids"], '"token_ids"'))
    if tokens:
        total = as_number(total, "a log-probability")
        hypothesis.score, hypothesis.features = total / tokens, {"log_probability": total}
    return hypothesis


def _as_choice(body: dict[str, Any]) -> dict[str, Any]:
    """An answer of the Responses API as a chat completion's choice. Its reasoning is left out."""
    items = (
        _object(item, "an item of the output") for item in as_array(body["output"], '"output"')
    )
    messages = (item.get("content") for item in items if item.get("type") == "message")
    parts = [
        _object(part, "a part") for content in messages for part in as_array(content, '"content"')
    ]
    parts = [part for part in parts if part.get("type") == "output_text"]
    text = "".join(as_string(part.get("text"), '"text"') for part in parts) if parts else None
    tokens = [
        token for part in parts for token in as_array(part.get("logprobs") or [], '"logprobs"')
    ]
    reason = None
    if body.get("status", "completed") != "completed":
        cause = _object(body.get("incomplete_details"), '"incomplete_details"').get("reason")
        reason = "content_filter" if cause == "content_filter" else "length"
    return {"message": {"content": text}, "logprobs": {"content": tokens}, FINISH_REASON: reason}


def _hypotheses(body: dict[str, Any]) -> list[Hypothesis]:
    if "output" in body and "choices" not in body:
        return [_hypothesis(_as_choice(body))]
    choices = as_array(body.get("choices", body.get("outputs")), '"choices"')
    check_size(choices)
    hypotheses = [_hypothesis(choice) for choice in choices]
    unscored = [hypothesis for hypothesis in hypotheses if hypothesis.score is None]
    if len(unscored) < len(hypotheses) and any(hypothesis.text for hypothesis in unscored):
        raise InputError("only some choices have log-probabilities", "Give them for all, or none")
    return hypotheses


def _failure(record: dict[str, Any], response: dict[str, Any], body: dict[str, Any]) -> str | None:
    error = record.get("error") or body.get("error")
    if error or body.get("object") == "error" or response.get("status_code", 200) != 200:
        error = error or body
        if isinstance(error, dict) and isinstance(error.get("error"), dict):  # As vLLM nests it.
            error = error["error"]
        return str((error.get("message") if isinstance(error, dict) else error) or "no reason")
    return None


class _Numbering:
    """Turns the ids of a batch's requests into the numbers of their lists.

    Batch output comes in any order, so only the number that ends an id can place a list.
    """

    def __init__(self) -> None:
        self._prefix: str | None = None

    def __call__(self, given: int | str) -> int:
        match = _NUMBERED.fullmatch(str(given)[-200:])
        if match and self._prefix in (None, match[1]):
            self._prefix = match[1]
            return int(match[2])
        raise InputError(
            f"the id {excerpt(str(given))} does not say which source this answers, and a batch's "
            "results come in any order",
            "Give each source one request, with ids that differ only in a number at their end: "
            "request-0, request-1, ...",
        )


@dataclass
class _Responses:
    """Iterates over a file's responses as n-best lists, and warns of failed requests."""

    lines: Lines
    number_of: _Numbering = field(default_factory=_Numbering)
    failures: list[str] = field(default_factory=list)
    has_scores: bool = False

    def __iter__(self) -> Iterator[Located]:
        yield from self.lines.parsed(self._parse)
        if path := self.lines.errors:
            errors = Lines(path)
            try:
                yield from errors.parsed(self._parse)
            except InputError as error:
                raise errors.locate(error) from None
        if self.failures:
            failed = counted(len(self.failures), "request")
            logger.warning(
                f"{self.lines.name}: {failed} failed, the first being {self.failures[0]}."
            )

    def _parse(self, line: str, position: int) -> NBestList:
        record = parse_object(line)
        response = _object(record.get("response"), '"response"')
        body = _object(response.get("body", response), '"body"') if "response" in record else record
        given = record.get(CUSTOM_ID)
        list_id = position if given is None else self.number_of(as_id(given, '"custom_id"'))
        if reason := _failure(record, response, body):
            which = f"line {self.lines.number}" if given is None else excerpt(str(given))
            self.failures.append(f"{which}: {excerpt(reason, 100)}")
        hypotheses = [] if reason else _hypotheses(body)
        self.has_scores = self.has_scores or any(h.score is not None for h in hypotheses)
        for hypothesis in hypotheses:
            if self.has_scores and hypothesis.score is None and not hypothesis.text:
                hypothesis.score = MINUS_INFINITY  # An empty answer has no token to score.
        extra = SAMPLED | ({} if given is None else {CUSTOM_ID: given})
        return NBestList(list_id, hypotheses, extra=extra)


def _read(lines: Lines) -> Iterator[Located]:
    """Read an LLM's responses as n-best lists.

    With a `beam` that is larger than a response, several requests in a row make one list.
    """
    responses, head = iter(_Responses(lines)), []
    for located in responses if lines.beam else ():
        head.append(located)
        if located[1].hypotheses:
            break
    choices = len(head[-1][1].hypotheses) if head else 0
    if not (lines.beam and 0 < choices < lines.beam):
        return chain(head, responses)
    if lines.beam % choices:
        cause = f"responses with {choices} choices do not make lists of {lines.beam}"
        raise InputError(cause, "Check --beam, or leave it out")
    every, size = chain(head, responses), lines.beam // choices
    if CUSTOM_ID not in head[-1][1].extra or lines.is_stream:
        return _joined(every, size, lines.name, None)
    ordered = sorted(every, key=lambda each: each[1].id)
    counts_from_1 = lines.errors or ordered[-1][1].id == size * lines.expected
    return _joined(iter(ordered), size, lines.name, 1 if counts_from_1 and ordered[0][1].id else 0)


def _joined(
    responses: Iterator[Located], size: int, name: str, due: int | None
) -> Iterator[Located]:
    """Join each `size` responses in a row into one list.

    `due` is the number of the first request, if they have numbers.
    """
    remedy = "Check --beam, and give a batch's failed requests with --errors"
    for index, group in enumerate(iter(lambda: list(islice(responses, size)), [])):
        for line, nbest in group:
            if ERROR not in nbest.extra and due not in (None, nbest.id):
                raise InputError(f"request {due} is missing or here twice", remedy, line=line)
            due = int(nbest.id) + 1
        if len(group) < size:
            raise InputError(f"the responses do not make whole lists of {size}", remedy, path=name)
        hypotheses = [hypothesis for _, nbest in group for hypothesis in nbest.hypotheses]
        yield group[0][0], NBestList(index, hypotheses, extra=SAMPLED | group[0][1].extra)


def errors_beside(path: StrPath) -> Path | None:
    """Return the file of failed requests beside a batch's output, or None.

    OpenAI names a batch's two files `…_output.jsonl` and `…_error.jsonl`.
    """
    before, found, after = Path(path).name.rpartition("output")
    others = (Path(path).with_name(before + word + after) for word in ("error", "errors") if found)
    return next(filter(Path.is_file, others), None)


def _matches(sample: Sequence[str]) -> bool:
    return is_json(sample) and mostly(
        lambda line: _KEYS.search(line) and not _OTHERS.search(line), sample
    )


LLM_RESPONSES = Format(_matches, _read, has_separators=False)
