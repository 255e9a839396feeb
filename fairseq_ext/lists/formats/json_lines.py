"""One JSON object for each list: our own format, and Sockeye's."""

import math
from collections.abc import Sequence
from typing import Any

from fairseq_ext.errors import InputError, check_version
from fairseq_ext.lists.formats.base import Format, check_size, mostly
from fairseq_ext.lists.json_fields import (
    JSON_START,
    as_array,
    as_id,
    as_number,
    as_string,
    json_line,
    parse_object,
    wrong_field,
)
from fairseq_ext.lists.nbest import MINUS_INFINITY, Hypothesis, NBestList
from fairseq_ext.migrations import migrate_columns

VERSION = 1
_LIST_KEYS = {"version", "id", "source", "references", "hypotheses"}
_HYPOTHESIS_KEYS = {"text", "score", "features"}


def to_json(nbest: NBestList) -> str:
    hypotheses = [hypothesis_record(hypothesis) for hypothesis in nbest.hypotheses]
    record = with_users_keys({"version": VERSION, "hypotheses": hypotheses}, list_record(nbest))
    record["hypotheses"] = record.pop("hypotheses")  # They go last.
    return json_line(record)


def list_record(nbest: NBestList) -> dict[str, Any]:
    """Return a list's JSON record without its hypotheses."""
    own = {"id": nbest.id, "source": nbest.source, "references": nbest.references or None}
    own |= {"document": nbest.document, "domain": nbest.domain}
    return _with_extra(own, nbest.extra)


def hypothesis_record(hypothesis: Hypothesis) -> dict[str, Any]:
    own = {"text": hypothesis.text, "system": hypothesis.system, "score": hypothesis.score}
    return _with_extra(own | {"features": hypothesis.features or None}, hypothesis.extra)


def _with_extra(own: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    return with_users_keys({key: value for key, value in own.items() if value is not None}, extra)


def with_users_keys(ours: dict[str, Any], users: dict[str, Any]) -> dict[str, Any]:
    """Merge our keys and the user's into one record.

    A user's key whose value contradicts ours is kept with the prefix `own_`.
    """
    record = dict(ours)
    for key, value in users.items():
        if key not in ours:
            record[key] = value
        elif value != ours[key] and str(value) != str(ours[key]):
            record[f"own_{key}"] = value
    return record


def _name(extra: dict[str, Any], key: str) -> str | None:
    """Pop a key's value from `extra` if it is a string. Any other value stays there."""
    return as_string(extra.pop(key), f'"{key}"') if isinstance(extra.get(key), str) else None


def _hypothesis(record: object, system: str | None = None) -> Hypothesis:
    if not isinstance(record, dict):
        return Hypothesis(as_string(record, "a hypothesis"), system=system)
    score, features = record.get("score"), record.get("features") or {}
    if not isinstance(features, dict):
        raise wrong_field('"features"', "an object", features)
    extra = {key: value for key, value in record.items() if key not in _HYPOTHESIS_KEYS}
    return Hypothesis(
        as_string(record.get("text"), '"text"'),
        None if score is None else as_number(score, '"score"'),
        {
            as_string(name, "a name"): as_number(value, f"feature {name}")
            for name, value in features.items()
        },
        _name(extra, "system") or system,
        extra,
    )


def _hypotheses(value: Any) -> list[Hypothesis]:
    """Parse a record's hypotheses: an array, or an object with a key for each system."""
    check_size(value if isinstance(value, dict) else as_array(value, '"hypotheses"'))
    if isinstance(value, dict):
        return [_hypothesis(each, as_string(name, "a name")) for name, each in value.items()]
    return list(map(_hypothesis, value))


def _check_scores(hypotheses: list[Hypothesis]) -> None:
    if len({hypothesis.score is None for hypothesis in hypotheses}) > 1:
        raise InputError("only some hypotheses have a score", "Give all of them one, or none")


def from_record(record: dict[str, Any], position: int) -> NBestList:
    check_version(record.get("version", VERSION), VERSION)
    hypotheses = _hypotheses(record.get("hypotheses"))
    _check_scores(hypotheses)
    if "version" in record:  # We wrote it, and perhaps in an earlier release.
        for hypothesis in hypotheses:
            migrate_columns(hypothesis.features, hypothesis.system)
    source = record.get("source")
    references = as_array(record.get("references", []), '"references"')
    extra = {key: value for key, value in record.items() if key not in _LIST_KEYS}
    number = str(extra["document"]) if type(extra.get("document")) is int else None
    return NBestList(
        as_id(record.get("id", position), '"id"'),
        hypotheses,
        None if source is None else as_string(source, '"source"'),
        [as_string(reference, "a reference") for reference in references],
        _name(extra, "document") or number,
        _name(extra, "domain"),
        extra,
    )


def _ours(line: str, position: int) -> NBestList:
    return from_record(parse_object(line), position)


def _sockeye_score(cost: Any) -> float | None:
    if isinstance(cost, list) and cost:
        cost = cost[0]  # The costs of target factors follow the total.
    if cost == -math.inf:  # Sockeye's cost for the empty translation of a blank line.
        return MINUS_INFINITY
    is_number = type(cost) in (int, float)
    return None if cost is None else as_number(-cost if is_number else cost, "a score")


def _sockeye(line: str, position: int) -> NBestList:
    record = parse_object(line)
    if "translations" in record:
        texts = as_array(record["translations"], '"translations"')
        costs = as_array(record.get("scores", [None] * len(texts)), '"scores"')
    else:
        texts, costs = [record.get("translation")], [record.get("score")]
    check_size(texts)
    if len(texts) != len(costs):
        raise InputError(
            f"there are {len(texts)} translations but {len(costs)} scores", "Fix the line"
        )
    hypotheses = [
        Hypothesis(as_string(text, "a translation"), _sockeye_score(cost))
        for text, cost in zip(texts, costs, strict=True)
    ]
    _check_scores(hypotheses)
    source = record.get("text")
    list_id = as_id(record.get("sentence_id", position + 1), '"sentence_id"')
    source = None if source is None else as_string(source, '"text"')
    return NBestList(list_id, hypotheses, source)


def is_json(sample: Sequence[str]) -> bool:
    """Whether the lines look like JSON.

    An array or indented JSON counts too, so that it is refused and not read as plain text.
    """
    return mostly(JSON_START.match, sample) or bool(JSON_START.match("".join(sample[:3])))


def _is_sockeye(sample: Sequence[str]) -> bool:
    return is_json(sample) and mostly(
        lambda line: '"translation' in line and '"hypotheses"' not in line, sample
    )


JSON_LINES = Format(is_json, lambda lines: lines.parsed(_ours), has_separators=False)
SOCKEYE = Format(_is_sockeye, lambda lines: lines.parsed(_sockeye), has_separators=False)
