"""`id ||| text ||| features ||| score`, as Moses, Marian, cdec and Nematus write it."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.formats.base import Format, Lines, Located, check_size, mostly
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nbest.text import excerpt, parse_number

_START = re.compile(r"\s*[0-9]{1,18}\s*\|\|\|")
_PHRASE_MARK = re.compile(r"\s*\|\d+-\d+(?:,[^|]*)?\|(?=\s|$)")
_ALIGNMENT_LINK = re.compile(r"\d+-\d+|[\d.e+-]+(?:,[\d.e+-]+)+")
_EXPECTED = "`id ||| text ||| features ||| score`"


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _are_numbers(field: str) -> bool:
    tokens = field.split()
    return bool(tokens) and all(map(_is_number, tokens))


def _is_annotation(field: str) -> bool:
    """Marian's alignments and word scores, which stand between the text and the features."""
    tokens = field.split()
    return tokens[:1] == ["WordScores="] or all(map(_ALIGNMENT_LINK.fullmatch, tokens))


def _parse_features(field: str) -> dict[str, float]:
    """`LM= -8 TM= -1 -2`, `lm: -8` or `LM=-8`. The values of one name become TM_0, TM_1."""
    groups: dict[str, list[float]] = {}
    name = "F"
    for token in field.split():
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
    # Text is not escaped, so the fields that nothing else explains belong to it.
    while len(fields) > 1 and _is_annotation(fields[-1]):
        fields.pop()
    text = "|||".join(fields).strip()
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


def _with_score(fields: list[str]) -> Hypothesis:
    """Bare numbers after the text: one for each model of an ensemble."""
    if len(fields) < 2 or not fields[-1].strip():
        raise InputError("expected `id ||| text ||| score`, found no score", "Fix the line")
    scores = [parse_number(token) for token in fields[-1].split()]
    features = {f"F{i}": score for i, score in enumerate(scores)} if len(scores) > 1 else {}
    return Hypothesis(_text(fields[:-1]), sum(scores), features)


def _with_costs(fields: list[str]) -> Hypothesis:
    costs = _with_score(fields)
    features = {name: -cost for name, cost in costs.features.items()}
    return Hypothesis(costs.text, -(costs.score or 0.0), features)


def _without_score(fields: list[str]) -> Hypothesis:
    return Hypothesis("|||".join(fields).strip())


def _has_bare_score(line: str) -> bool:
    fields = line.split("|||")
    return len(fields) == 3 and _are_numbers(fields[2])


def _read(lines: Lines, parse: Callable[[list[str]], Hypothesis]) -> Iterator[Located]:
    current: Located | None = None
    for line in lines.filled():
        if not _START.match(line):
            raise InputError(
                f"expected {_EXPECTED}, found {excerpt(line)}", "Fix or remove the line"
            )
        id_field, *fields = line.split("|||")
        list_id, hypothesis = int(id_field), parse(fields)
        if current is None or current[1].id != list_id:
            if current is not None:
                yield current
            current = lines.number, NBestList(list_id, [])
        current[1].hypotheses.append(hypothesis)
        check_size(current[1].hypotheses)
    if current is not None:
        yield current


def _read_moses(lines: Lines) -> Iterator[Located]:
    # One layout holds for the whole file. Otherwise a line that lost its end would pass.
    if all(line.count("|||") == 1 for line in lines.sample):
        return _read(lines, _without_score)
    has_features = any(re.search(r"\|\|\|.*\|\|\| *\S+[=:]", line[:5000]) for line in lines.sample)
    if not has_features and mostly(_has_bare_score, lines.sample):
        return _read(lines, _with_score)
    return _read(lines, _with_features)


def _is_nematus(sample: Sequence[str]) -> bool:
    """Costs are never negative and rise down a list, where probabilities would fall."""
    rows = [line.split("|||") for line in sample if _START.match(line) and _has_bare_score(line)]
    costs = [(row[0].strip(), sum(map(float, row[2].split()))) for row in rows]
    if 2 * len(rows) <= len(sample) or any(cost < 0 for _, cost in costs):
        return False
    steps = [after - before for (a, before), (b, after) in pairwise(costs) if a == b]
    return sum(step > 0 for step in steps) >= sum(step < 0 for step in steps)


MOSES = Format(lambda sample: mostly(_START.match, sample), _read_moses)
NEMATUS = Format(_is_nematus, lambda lines: _read(lines, _with_costs))
