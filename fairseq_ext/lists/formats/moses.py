"""`id ||| text ||| features ||| score`, as Moses, Marian, cdec, Phrasal and Nematus write."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.base import (
    Format,
    Lines,
    Located,
    check_size,
    mostly,
    text_of,
    too_many_for_beam,
)
from fairseq_ext.lists.lines import excerpt, parse_number
from fairseq_ext.lists.nbest import Hypothesis, NBestList

_START = re.compile(r"\s*[0-9]{1,18}\s*\|\|\|")
_PHRASE_MARK = re.compile(r"(?<!\s)\s*\|\d+-\d+(?:,[^|]*)?\|(?=\s|$)")
_FEATURE_NAME = re.compile(r" *\S+[=:]")
_FEATURES = re.compile(r" *[^\s=]+(?:[=:] +|=)[-+]?[\d.i]")
_EXPECTED = "`id ||| text ||| features ||| score`"
MAX_LIST_VALUES = 2_000_000


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _are_numbers(field: str) -> bool:
    tokens = field.split()
    return bool(tokens) and all(map(_is_number, tokens))


def _values(field: str) -> list[str]:
    tokens = field.split(maxsplit=MAX_LIST_VALUES)
    _check_values(len(tokens))
    return tokens


def _check_values(count: int) -> None:
    if count > MAX_LIST_VALUES:
        raise InputError(
            f"a list has more than the limit of {MAX_LIST_VALUES:,} feature values",
            "Leave the sparse features out",
        )


def _parse_features(field: str) -> dict[str, float]:
    """Parse a field of features, such as `LM= -8 TM= -1 -2`, `lm: -8` or `LM=-8`.

    Several values of one name become TM_0, TM_1 and so on.
    """
    groups: dict[str, list[float]] = {}
    name = "F"
    for token in _values(field):
        if token[-1] in "=:":
            name = token[:-1]
            continue
        if "=" in token:
            name, _, token = token.rpartition("=")
        groups.setdefault(name, []).append(parse_number(token, f"value of {name}"))
    features = {}
    for name, values in groups.items():
        if len(values) == 1:
            features[name] = values[0]
        else:
            features.update((f"{name}_{index}", value) for index, value in enumerate(values))
    return features


def _text(fields: list[str]) -> str:
    text = text_of(fields)
    if text.endswith("|") and _PHRASE_MARK.fullmatch(text.rpartition(" ")[2]):
        return _PHRASE_MARK.sub("", text).strip()
    return text


def _with_features(fields: list[str]) -> Hypothesis:
    if len(fields) < 3:
        raise InputError(f"expected {_EXPECTED}, found {len(fields) + 1} fields", "Fix the line")
    total = len(fields) - 1
    if total > 2:  # Moses and cdec may write alignments or a derivation after the score.
        total = next((i for i in range(total, 1, -1) if _is_number(fields[i])), total)
    score = parse_number(fields[total])
    return Hypothesis(_text(fields[: total - 1]), score, _parse_features(fields[total - 1]))


def _without_total(fields: list[str]) -> Hypothesis:
    if len(fields) < 2 or not _FEATURES.match(fields[-1]):
        raise InputError("expected `id ||| text ||| features`, as on other lines", "Fix the line")
    return Hypothesis(_text(fields[:-1]), None, _parse_features(fields[-1]))


def _with_score(fields: list[str], *, is_cost: bool = False) -> Hypothesis:
    """Parse a hypothesis whose text is followed by a bare score for each model of an ensemble."""
    if len(fields) < 2 or not fields[-1].strip():
        raise InputError("expected `id ||| text ||| score`, found no score", "Fix the line")
    scores = [parse_number(token, is_cost=is_cost) for token in _values(fields[-1])]
    features = {f"F{i}": score for i, score in enumerate(scores)} if len(scores) > 1 else {}
    return Hypothesis(_text(fields[:-1]), sum(scores), features)


def _without_score(fields: list[str]) -> Hypothesis:
    return Hypothesis("|||".join(fields).strip())


def _has_bare_score(line: str) -> bool:
    fields = line.split("|||")
    return len(fields) == 3 and _are_numbers(fields[2])


def _ends_with_features(line: str) -> bool:
    """Whether a line's last field holds features, and the line has no total score.

    After a total, such a field would be something else that follows the score.
    """
    fields = line.split("|||")
    has_total = any(map(_is_number, fields[3:]))
    return len(fields) > 2 and bool(_FEATURES.match(fields[-1])) and not has_total


def _read(lines: Lines, parse: Callable[[list[str]], Hypothesis]) -> Iterator[Located]:
    current: Located | None = None
    values, whole = 0, None
    for line in lines.filled():
        if not _START.match(line):
            raise InputError(
                f"expected {_EXPECTED}, found {excerpt(line)}", "Fix or remove the line"
            )
        id_field, *fields = line.split("|||")
        list_id, hypothesis = int(id_field), parse(fields)
        if list_id == whole:
            raise too_many_for_beam(list_id, lines.beam or 0)
        if current is None or current[1].id != list_id:
            if current is not None:
                yield current
            current, values = (lines.number, NBestList(list_id, [])), 0
        current[1].hypotheses.append(hypothesis)
        check_size(current[1].hypotheses)
        _check_values(values := values + len(hypothesis.features))
        if len(current[1].hypotheses) == lines.beam:  # A stream need not wait for the next list.
            yield current
            current, whole = None, list_id
    if current is not None:
        yield current


def _read_moses(lines: Lines) -> Iterator[Located]:
    # One layout holds for the whole file. Otherwise a line that lost its end would pass.
    if all(line.count("|||") == 1 for line in lines.sample):
        return _read(lines, _without_score)
    if all(map(_ends_with_features, lines.sample)):
        return _read(lines, _without_total)
    later_fields = (field for line in lines.sample for field in line.split("|||", 20)[2:])
    has_features = any(_FEATURE_NAME.match(field[:5000]) for field in later_fields)
    if not has_features and mostly(_has_bare_score, lines.sample):
        return _read(lines, _with_score)
    return _read(lines, _with_features)


def _is_nematus(sample: Sequence[str]) -> bool:
    """Whether the lines have Nematus's costs as their scores.

    Costs are never negative and rise down a list, where probabilities would fall.
    """
    rows = [line.split("|||") for line in sample if _START.match(line) and _has_bare_score(line)]
    costs = [(row[0].strip(), sum(map(float, row[2].split()))) for row in rows]
    if 2 * len(rows) <= len(sample) or any(cost < 0 for _, cost in costs):
        return False
    steps = [after - before for (a, before), (b, after) in pairwise(costs) if a == b]
    return sum(step > 0 for step in steps) >= sum(step < 0 for step in steps)


MOSES = Format(lambda sample: mostly(_START.match, sample), _read_moses)
NEMATUS = Format(_is_nematus, lambda lines: _read(lines, partial(_with_score, is_cost=True)))
