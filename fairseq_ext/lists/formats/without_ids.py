"""Formats whose lists are told apart by counting lines, since they have no ids."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat

from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.base import (
    MAX_HYPOTHESES,
    Format,
    Lines,
    Located,
    check_size,
    mostly,
    text_of,
)
from fairseq_ext.lists.leftovers import check_is_plain
from fairseq_ext.lists.lines import excerpt, parse_number
from fairseq_ext.lists.nbest import Hypothesis, NBestList

# Wider than what parses: a score such as −0,41 must be refused, not taken for text.
_NUMBER = r"(?i:[-+−]?(?:\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|nan|inf(?:inity)?))"
_IS_NUMBER = re.compile(rf"\s*{_NUMBER}\s*").fullmatch
_SCORE_FIRST = re.compile(rf"(?!\d+\s*\|){_NUMBER} \|\|\|")  # A whole number would be an id.
_HAS_ID = re.compile(r"\S+ \|\|\| .* \|\|\| ")  # Of a kind that the Moses reader refuses.
_LOG_PROBABILITY = re.compile(r"-.|0\.0+$")


def _ctranslate2(line: str) -> Hypothesis:
    score, *fields = line.split("|||")
    if not fields:
        raise InputError(f"expected `score ||| text`, found {excerpt(line)}", "Fix the line")
    return Hypothesis(text_of(fields), parse_number(score))


def _tabbed(line: str, layout: str) -> list[str]:
    """Split a line with tabs into its text, without alignments, and the numbers after it."""
    text, *numbers = line.rstrip().rsplit("\t", layout.count("<tab>"))
    if len(numbers) < layout.count("<tab>"):
        raise InputError(f"expected `{layout}`, found {excerpt(line)}", "Fix the line")
    return [text_of(text.split("|||")) if "|||" in text else text, *numbers]


def _opennmt(line: str) -> Hypothesis:
    text, score = _tabbed(line, "text<tab>score")
    return Hypothesis(text, parse_number(score))


def _eole(line: str) -> Hypothesis:
    text, score, estimate = _tabbed(line, "text<tab>score<tab>estimate")
    return Hypothesis(text, parse_number(score), {"estimate": parse_number(estimate, "estimate")})


def _is_opennmt(line: str) -> bool:
    _, tab, last = line.rstrip().rpartition("\t")
    return bool(tab and _IS_NUMBER(last))


def _is_eole(line: str) -> bool:
    """Whether a line ends as Eole's do, with a log-probability and an estimate.

    Any other number before the last might be an id or a length, and the last the score.
    """
    numbers = line.rstrip().rsplit("\t", 2)[1:]
    are_numbers = len(numbers) == 2 and all(map(_IS_NUMBER, numbers))
    return are_numbers and bool(_LOG_PROBABILITY.match(numbers[0]))


def _has_scores_between_texts(line: str, fewest: int = 1) -> bool:
    fields = line.split("\t", 200)[:200]
    are_pairs = len(fields) >= 2 * fewest and line.count("\t") % 2 == 1
    return (
        are_pairs
        and all(map(_IS_NUMBER, fields[1::2]))
        and not all(map(_IS_NUMBER, fields[2::2] or [""]))
    )


def _read_tensor2tensor(lines: Lines) -> Iterator[Located]:
    """Read a list from each line: texts between tabs, perhaps with a score after each."""
    has_scores = mostly(_has_scores_between_texts, lines.sample)
    for index, line in enumerate(_counted_lines(lines, 1)):
        fields = line.split("\t", 2 * MAX_HYPOTHESES + 2)
        if not has_scores or not line:
            hypotheses = [Hypothesis(text) for text in fields]
        elif len(fields) % 2:
            raise InputError("expected a score after each text, as on other lines", "Fix the line")
        else:
            pairs = zip(fields[::2], fields[1::2], strict=True)
            hypotheses = [Hypothesis(text, parse_number(score)) for text, score in pairs]
        check_size(hypotheses)
        yield index + 1, NBestList(index, [] if has_scores and not line else hypotheses)


def _beam(lines: Lines) -> int:
    if lines.beam is None and lines.sample:
        raise InputError(
            "the lines have no ids, so the size of a list is unknown",
            "Give it as --beam N, or name the format with --format if the lines do have ids",
            path=lines.name,
        )
    return lines.beam or 1


def _group(lines: Lines, hypotheses: Iterator[Hypothesis]) -> Iterator[Located]:
    beam, count = _beam(lines), 0
    group: list[Hypothesis] = []
    for count, hypothesis in enumerate(hypotheses, 1):
        group.append(hypothesis)
        if len(group) == beam:
            yield lines.number - beam + 1, NBestList(count // beam - 1, group)
            group = []
    if group:
        raise InputError(
            f"{count:,} lines do not make whole lists of {beam}",
            "Check --beam, and whether a line was lost or the file is cut off",
            path=lines.name,
        )


def _counted_lines(lines: Lines, for_each_list: int) -> Iterator[str]:
    """Yield the lines, with blank ones as empty. Drop those at the end that no list needs."""
    count = blanks = 0
    for line in lines:
        if not line.strip():
            blanks += 1
            continue
        yield from repeat("", blanks)
        yield line
        count, blanks = count + blanks + 1, 0
    needed = max(-count % for_each_list, lines.expected * for_each_list - count)
    yield from repeat("", min(blanks, needed))


def _read_plain(lines: Lines) -> Iterator[Located]:
    check_is_plain(lines.sample, lines.name, is_forced=lines.is_forced)
    return _group(lines, map(Hypothesis, _counted_lines(lines, _beam(lines))))


def _scored(pattern: Callable[[str], object], parse: Callable[[str], Hypothesis]) -> Format:
    def matches(sample: Sequence[str]) -> bool:
        return mostly(pattern, sample)

    return Format(matches, lambda lines: _group(lines, map(parse, lines.filled())), first_id=0)


CTRANSLATE2 = _scored(_SCORE_FIRST.match, _ctranslate2)
EOLE = _scored(_is_eole, _eole)
OPENNMT = _scored(_is_opennmt, _opennmt)
# Without scores, such a line could as well be a source and its translation.
TENSOR2TENSOR = Format(
    partial(mostly, partial(_has_scores_between_texts, fewest=2)),
    _read_tensor2tensor,
    first_id=0,
    texts_at_a_line_start=1,
)
PLAIN = Format(lambda sample: not mostly(_HAS_ID.match, sample), _read_plain, first_id=0)
