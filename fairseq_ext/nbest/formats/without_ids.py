"""Formats with a fixed number of lines for each source: CTranslate2, OpenNMT-py, plain text."""

import re
from collections.abc import Callable, Iterator, Sequence

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.formats.base import Format, Lines, Located, mostly
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nbest.text import excerpt, parse_number

# Wider than what parses: a score such as −0,41 must be refused, not taken for text.
_NUMBER = r"(?i:[-+−]?(?:\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|nan|inf))"
_SCORE_FIRST = re.compile(rf"(?!\d+\s*\|){_NUMBER} \|\|\|")  # A whole number would be an id.
_SCORE_LAST = re.compile(rf"\t{_NUMBER}\s*$")


def _ctranslate2(line: str) -> Hypothesis:
    score, separator, text = line.partition("|||")
    if not separator:
        raise InputError(f"expected `score ||| text`, found {excerpt(line)}", "Fix the line")
    return Hypothesis(text.strip(), parse_number(score))


def _opennmt(line: str) -> Hypothesis:
    text, separator, score = line.rstrip().rpartition("\t")
    if not separator:
        raise InputError(f"expected `text<tab>score`, found {excerpt(line)}", "Fix the line")
    return Hypothesis(text, parse_number(score))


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


def _plain_hypotheses(lines: Lines) -> Iterator[Hypothesis]:
    """A blank line is an empty hypothesis, except at the end where no list needs it."""
    count = blanks = 0
    for line in lines:
        if not line.strip():
            blanks += 1
            continue
        yield from (Hypothesis("") for _ in range(blanks))
        yield Hypothesis(line)
        count, blanks = count + blanks + 1, 0
    needed = max(-count % _beam(lines), lines.expected * _beam(lines) - count)
    yield from (Hypothesis("") for _ in range(min(blanks, needed)))


def _scored(pattern: Callable[[str], object], parse: Callable[[str], Hypothesis]) -> Format:
    def matches(sample: Sequence[str]) -> bool:
        return mostly(pattern, sample)

    return Format(matches, lambda lines: _group(lines, map(parse, lines.filled())), first_id=0)


def _is_plain(sample: Sequence[str]) -> bool:
    return not mostly(lambda line: " ||| " in line, sample)


CTRANSLATE2 = _scored(_SCORE_FIRST.match, _ctranslate2)
OPENNMT = _scored(_SCORE_LAST.search, _opennmt)
PLAIN = Format(_is_plain, lambda lines: _group(lines, _plain_hypotheses(lines)), first_id=0)
