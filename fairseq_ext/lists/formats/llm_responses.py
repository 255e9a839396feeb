"""Answers of an OpenAI-style API or of vLLM: batch output, or one bare response on each line."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fairseq_ext.errors import InputError, counted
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
from fairseq_ext.lists.nbest import FINISH_REASON, MINUS_INFINITY, SAMPLED, Hypothesis, NBestList
from fairseq_ext.lists.text import excerpt

logger = logging.getLogger(__name__)

_KEYS = re.compile(r'"(?:custom_id|choices|outputs|error)"\s*:')
_OTHERS = re.compile(r'"(?:hypotheses|translations?)"\s*:')
_NUMBERED = re.compile(r"(.*?)(?<![0-9])([0-9]{1,18})", re.DOTALL)


def _object(value: object, what: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise wrong_field(what, "an object", value)
    return value or {}


def _token_scores(choice: dict[str, Any]) -> list[float]:
    """Chat completions have a record for each token, and plain completions an array."""
    logprobs = choice.get("logprobs")
    if not isinstance(logprobs, dict):
        return []
    tokens = as_array(logprobs.get("content") or [], '"content" of "logprobs"')
    scores = [_object(token, "a token").get("logprob") for token in tokens]
    scores = scores or as_array(logprobs.get("token_logprobs") or [], '"token_logprobs"')
    return [as_number(score, "a log-probability") for score in scores]


def _hypothesis(value: object) -> Hypothesis:
    choice = _object(value, "a choice")
    message = _object(choice.get("message"), '"message"')
    text = message.get("content") if message else choice.get("text")
    reason = choice.get(FINISH_REASON)
    if text is None and message:
        text, reason = "", "length" if reason == "length" else "refusal"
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


def _hypotheses(body: dict[str, Any]) -> list[Hypothesis]:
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
        return str((error.get("message") if isinstance(error, dict) else error) or "no reason")
    return None


class _Numbering:
    """Batch output comes in any order, so only the number that ends an id can place a list."""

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


def _read(lines: Lines) -> Iterator[Located]:
    number_of, failed, first_failure, has_scores = _Numbering(), 0, "", False
    for position, line in enumerate(lines.filled()):
        record = parse_object(line)
        response = _object(record.get("response"), '"response"')
        body = _object(response.get("body", response), '"body"') if "response" in record else record
        given = record.get("custom_id")
        list_id = position if given is None else number_of(as_id(given, '"custom_id"'))
        extra = SAMPLED | ({} if given is None else {"custom_id": given})
        if reason := _failure(record, response, body):
            failed += 1
            first_failure = first_failure or f"line {lines.number}: {excerpt(reason, 100)}"
        hypotheses = [] if reason else _hypotheses(body)
        has_scores = has_scores or any(h.score is not None for h in hypotheses)
        for hypothesis in hypotheses:
            if has_scores and hypothesis.score is None and not hypothesis.text:
                hypothesis.score = MINUS_INFINITY  # An empty answer has no token to score.
        yield lines.number, NBestList(list_id, hypotheses, extra=extra)
    if failed:
        logger.warning(
            f"{lines.name}: {counted(failed, 'request')} failed, the first on {first_failure}."
        )


def _matches(sample: Sequence[str]) -> bool:
    return is_json(sample) and mostly(
        lambda line: _KEYS.search(line) and not _OTHERS.search(line), sample
    )


LLM_RESPONSES = Format(_matches, _read, has_separators=False)
