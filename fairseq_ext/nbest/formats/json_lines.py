"""One JSON object for each list: our own format, and Sockeye's."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.formats.base import Format, Lines, Located, check_size, mostly
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nbest.text import excerpt

VERSION = 1
_JSON_START = re.compile(r'[\s\[]*\{\s*"')


def to_json(nbest: NBestList) -> str:
    record: dict[str, Any] = {"version": VERSION, "id": nbest.id}
    if nbest.source is not None:
        record["source"] = nbest.source
    if nbest.references:
        record["references"] = nbest.references
    record["hypotheses"] = [_hypothesis_record(hypothesis) for hypothesis in nbest.hypotheses]
    return json.dumps(record, ensure_ascii=False, allow_nan=False)


def _hypothesis_record(hypothesis: Hypothesis) -> dict[str, Any]:
    record: dict[str, Any] = {"text": hypothesis.text}
    if hypothesis.score is not None:
        record["score"] = hypothesis.score
    if hypothesis.features:
        record["features"] = hypothesis.features
    return record


def _wrong(what: str, expected: str, value: object) -> InputError:
    found = "nothing" if value is None else excerpt(json.dumps(value))
    return InputError(f"expected {expected} as {what}, found {found}", "Fix the line")


def _object(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        reason = f" at column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"this is not valid JSON{reason}", "Write one whole object on each line"
        ) from None
    if not isinstance(record, dict):
        raise InputError("this is not a JSON object", "Write one object on each line, in no array")
    return record


def _number(value: Any, what: str) -> float:
    if type(value) not in (int, float) or abs(value) > 1e300 or math.isnan(value):
        raise _wrong(what, "a finite number", value)
    return float(value)


def _string(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise _wrong(what, "a string", value)
    try:
        value.encode()
    except UnicodeEncodeError:  # JSON can escape half of a surrogate pair.
        raise _wrong(what, "valid Unicode", value) from None
    return value


def _array(value: object, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise _wrong(what, "an array", value)
    check_size(value)
    return value


def _id(value: Any, what: str) -> int | str:
    if isinstance(value, str):
        return _string(value, what)
    if type(value) is not int or not 0 <= value < 2**63:
        raise _wrong(what, "a string or a whole number from 0", value)
    return value


def _hypothesis(record: object) -> Hypothesis:
    if not isinstance(record, dict):
        return Hypothesis(_string(record, "a hypothesis"))
    score, features = record.get("score"), record.get("features") or {}
    if not isinstance(features, dict):
        raise _wrong('"features"', "an object", features)
    return Hypothesis(
        _string(record.get("text"), '"text"'),
        None if score is None else _number(score, '"score"'),
        {
            _string(name, "a name"): _number(value, f"feature {name}")
            for name, value in features.items()
        },
    )


def _check_scores(hypotheses: list[Hypothesis]) -> None:
    if len({hypothesis.score is None for hypothesis in hypotheses}) > 1:
        raise InputError("only some hypotheses have a score", "Give all of them one, or none")


def _read_ours(lines: Lines) -> Iterator[Located]:
    for position, line in enumerate(lines.filled()):
        record = _object(line)
        if record.get("version", VERSION) != VERSION:
            raise InputError(
                f"these lists have version {record['version']}, and this release reads {VERSION}",
                "Upgrade fairseq-ext",
            )
        hypotheses = [_hypothesis(h) for h in _array(record.get("hypotheses"), '"hypotheses"')]
        _check_scores(hypotheses)
        source = record.get("source")
        references = _array(record.get("references", []), '"references"')
        nbest = NBestList(
            _id(record.get("id", position), '"id"'),
            hypotheses,
            None if source is None else _string(source, '"source"'),
            [_string(reference, "a reference") for reference in references],
        )
        yield lines.number, nbest


def _sockeye_score(cost: object) -> float | None:
    if isinstance(cost, list) and cost:
        cost = cost[0]  # The costs of target factors follow the total.
    return None if cost is None else -_number(cost, "a score")


def _read_sockeye(lines: Lines) -> Iterator[Located]:
    for position, line in enumerate(lines.filled(), 1):
        record = _object(line)
        if "translations" in record:
            texts = _array(record["translations"], '"translations"')
            costs = _array(record.get("scores", [None] * len(texts)), '"scores"')
        else:
            texts, costs = [record.get("translation")], [record.get("score")]
        if len(texts) != len(costs):
            raise InputError(
                f"there are {len(texts)} translations but {len(costs)} scores", "Fix the line"
            )
        hypotheses = [
            Hypothesis(_string(text, "a translation"), _sockeye_score(cost))
            for text, cost in zip(texts, costs, strict=True)
        ]
        _check_scores(hypotheses)
        source = record.get("text")
        list_id = _id(record.get("sentence_id", position), '"sentence_id"')
        source = None if source is None else _string(source, '"text"')
        yield lines.number, NBestList(list_id, hypotheses, source)


def _is_json(sample: Sequence[str]) -> bool:
    """Also an array or indented JSON, so that it is refused and not read as plain text."""
    return mostly(_JSON_START.match, sample) or bool(_JSON_START.match("".join(sample[:3])))


def _is_sockeye(sample: Sequence[str]) -> bool:
    return _is_json(sample) and mostly(
        lambda line: '"translation' in line and '"hypotheses"' not in line, sample
    )


JSON_LINES = Format(_is_json, _read_ours)
SOCKEYE = Format(_is_sockeye, _read_sockeye)
