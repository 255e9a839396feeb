"""What fairseq-generate and fairseq-interactive print, log lines and all."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.base import Format, Lines, Located, check_size, too_many_for_beam
from fairseq_ext.lists.lines import excerpt, parse_number
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.text.words import UNSPACED

logger = logging.getLogger(__name__)

_RECORD = re.compile(r"([STHDP])-([0-9]{1,18})(?:\t|$)")
_SCORED = re.compile(r"[HD]-\d+\t|S-\d+\t")
_BROKEN_RECORD = re.compile(r"[STHDP]-[0-9]*$|[HD]-[0-9]+ ")
_TWO_WORDS = re.compile(r"[^\W\d]{2} [^\W\d]{2}")


@dataclass
class _Block:
    """The lines of one sentence."""

    id: int
    line: int
    source: str | None = None
    references: list[str] = field(default_factory=list)
    tokenized: list[Hypothesis] = field(default_factory=list)
    detokenized: list[Hypothesis] = field(default_factory=list)

    def add(self, kind: str, rest: str) -> None:
        if kind == "S":
            self.source = rest
        elif kind == "T":
            self.references = [rest]
        elif kind == "P":
            for hypothesis in self.tokenized[-1:] + self.detokenized[-1:]:
                hypothesis.features["tokens"] = float(len(rest.split()))
        else:
            score, _, text = rest.partition("\t")
            hypotheses = self.tokenized if kind == "H" else self.detokenized
            hypotheses.append(Hypothesis(text, parse_number(score) * math.log(2)))
            check_size(hypotheses)

    def finish(self, *, expect_detokenized: bool) -> Located:
        if expect_detokenized and self.tokenized and len(self.tokenized) != len(self.detokenized):
            raise InputError(
                f"sentence {self.id} has {len(self.tokenized)} H- lines "
                f"but {len(self.detokenized)} D- lines, so the log is cut off or damaged",
                "Decode again, or remove this sentence's lines",
                line=self.line,
            )
        hypotheses = self.detokenized or self.tokenized
        return self.line, NBestList(self.id, hypotheses, self.source, self.references)


def _is_joined_twice(sample: Sequence[str]) -> bool:
    """Whether a log's subwords were joined twice.

    Then a D- line is its H- line less the spaces, in a script that has them.
    """
    texts = [(line[0], line.split("\t", 2)[-1]) for line in sample if _SCORED.match(line)]
    pairs = [(old, new) for (a, old), (b, new) in pairwise(texts) if (a, b) == ("H", "D")]
    spaced = [pair for pair in pairs if _TWO_WORDS.search(UNSPACED.sub(".", pair[0]))]
    are_joined = all(" " not in new for _, new in pairs) and not any("▁" in old for old, _ in pairs)
    return are_joined and any(old.replace(" ", "") == new for old, new in spaced)


def _read(lines: Lines) -> Iterator[Located]:
    block: _Block | None = None
    has_detokenized = ends_at_score = False
    whole = None
    kinds = "HP" if _is_joined_twice(lines.sample) else "STHDP"
    if "D" not in kinds:
        logger.warning(
            f"{lines.name}: the D- lines have lost their spaces, as when subwords are joined twice "
            "(--remove-bpe with --bpe). The H- lines are read instead, and no S- or T- line."
        )
    for line in lines.filled():
        record = _RECORD.match(line)
        if record is None:
            if _BROKEN_RECORD.match(line):
                raise InputError(
                    f"expected tab-separated fields, found {excerpt(line)}", "Fix the line"
                )
            continue
        kind, list_id, rest = record[1], int(record[2]), line[record.end() :]
        if block is None and list_id == whole and kind != "S":
            raise too_many_for_beam(list_id, lines.beam or 0)
        if block is None or block.id != list_id or kind == "S":
            if block is not None:
                yield block.finish(expect_detokenized=has_detokenized)
            block = _Block(list_id, lines.number)
        if kind in kinds:
            block.add(kind, rest)
            has_detokenized |= kind == "D"
        ends_at_score = kind in "HD" and "\t" not in rest
        if kind == "P" and len(block.tokenized) == lines.beam:  # A stream need not wait.
            yield block.finish(expect_detokenized=has_detokenized)
            block, whole = None, list_id
    if block is None:
        return
    if ends_at_score or not (block.tokenized or block.detokenized):
        raise InputError(
            f"the log is cut off before the translation of sentence {block.id}",
            "Decode again, or remove this sentence's lines",
            line=lines.number,
        )
    yield block.finish(expect_detokenized=has_detokenized)


def _matches(sample: Sequence[str]) -> bool:
    return any(map(_SCORED.match, sample))


FAIRSEQ = Format(_matches, _read, first_id=0)
