"""What follows from the findings: a refusal, a warning, or a training split without some pairs."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from fairseq_ext.errors import InputError, counted
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.screening.copying import with_drawn_validation, without_lines
from fairseq_ext.fitting.screening.findings import Findings, examine
from fairseq_ext.fitting.screening.languages import FOREIGN, UNTRANSLATED
from fairseq_ext.fitting.screening.stretches import Stretch
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.lists.json_fields import as_dataclass
from fairseq_ext.training.reranking.split import NBestSplit

logger = logging.getLogger(__name__)

_BEYOND_DOUBT = 20.0  # In log odds. One pair alone never has as much.
_MAY_BE_MEANT = (UNTRANSLATED, FOREIGN)
_RANGES_SHOWN = 5
_REMEDY = (
    "Mend or remove those lines, so that each reference translates the source on its line. "
    "If they are right, give --trust-pairs"
)


def screen(
    settings: FitSettings, valid: Split | None, test: Split | None, train: Split | None
) -> tuple[Split, Split | None, Split | None]:
    """Check the parallel text. Return `valid`, `test` with notes, and the clean `train`.

    A `valid` that DATA lacks is drawn only now, since a slip shows only among its neighbours.
    """
    splits = [split for split in (valid, test, train) if split]
    trusts = settings.training.trust_pairs
    stored = settings.space.remember(
        "screening",
        [path for split in splits for path in split.files.paths],
        [[split.name, split.files.settings, split.has_lists, trusts] for split in splits],
        lambda: {name: asdict(each) for name, each in examine(splits, only_leaks=trusts).items()},
    )
    found = {name: as_dataclass(Findings, each) for name, each in stored.items()}
    judged = [split for split in (valid, test) if split]
    for split in judged:
        _refuse_or_warn(split, found[split.name])
    if train is None:
        assert valid is not None
        return valid, test, None

    left_out = _to_leave_out(train, found["train"], " or ".join(split.name for split in judged))
    for split in judged:
        if found[split.name].seen:
            logger.info(_on_stock_phrases(split.name, found[split.name]))
    if test and found["test"].seen:
        test = replace(test, notes=(_on_stock_phrases("test", found["test"]),))
    if valid is None:
        valid, train = with_drawn_validation(settings, train, left_out)
        return valid, test, train
    return valid, test, without_lines(settings, train, left_out, valid) if left_out else train


def _refuse_or_warn(split: Split, found: Findings) -> None:
    """Refuse a validation or test split with a sure flaw, and warn of a doubtful one.

    No line of such a split is left out, since its scores would then be for another text.
    """
    for version, stretches in enumerate(found.flaws):
        sure = [s for s in stretches if s.evidence >= _BEYOND_DOUBT and s.flaw not in _MAY_BE_MEANT]
        if sure:
            path, line, flaws = _describe(split, version, sure)
            raise InputError(flaws, _REMEDY, path=path, line=line)
        if stretches:
            path, _, flaws = _describe(split, version, stretches)
            logger.warning(f"{path}: it seems that {flaws}. Check those lines.")


def _to_leave_out(train: Split, found: Findings, judged: str) -> set[int]:
    flawed = found.flawed
    for version, stretches in enumerate(found.flaws):
        if not stretches:
            continue
        path, line, flaws = _describe(train, version, stretches)
        if 2 * len(flawed) > found.lines:
            cause = f"{flaws}. That spoils {len(flawed):,} of {found.lines:,} training pairs"
            raise InputError(cause, _REMEDY, path=path, line=line)
        logger.warning(f"{path}: {flaws}. Those pairs are left out.")
    left_out = flawed.union(found.leaks)
    if len(left_out) == found.lines:
        raise InputError(
            f"nothing is left to train on, since every sound pair is also in {judged}",
            f"Give training pairs that are not in {judged}",
            path=_place(train, 0, 0)[0],
        )
    if not left_out:
        logger.info(f"train: checked {counted(found.lines, 'pair')}, and none is left out.")
        return left_out
    reasons = []
    if found.leaks:
        path, line = _place(train, 0, found.leaks[0])
        first = f"{line} of {path}" if train.origins else line
        reasons.append(f"{len(found.leaks):,} for being in {judged} too (first on line {first})")
    if flawed:
        reasons.append(f"{len(flawed):,} for slipped lines or a wrong language")
    logger.warning(
        f"train: left out {len(left_out):,} of {found.lines:,} pairs: {', and '.join(reasons)}."
    )
    return left_out


def _on_stock_phrases(name: str, found: Findings) -> str:
    return (
        f"Training sees {found.seen:,} of the {counted(found.lines, 'sentence')} of {name}: short "
        "ones that recur within train stay there. Text without such repeats may score lower."
    )


def _describe(split: Split, version: int, stretches: Sequence[Stretch]) -> tuple[Path, int, str]:
    """Return the first stretch's file and line, and a text that lists each flaw's lines."""
    path, line = _place(split, version, stretches[0].start)
    ranges = defaultdict(list)
    for each in stretches:
        ends = dict.fromkeys(_place(split, version, i) for i in (each.start, each.stop - 1))
        ranges[each.flaw].append(_range(list(ends), path))
    parts = []
    for flaw, lines in ranges.items():
        noun = "line" if len(lines) == 1 and lines[0].isdigit() else "lines"
        more = f" and {len(lines) - _RANGES_SHOWN:,} more" if len(lines) > _RANGES_SHOWN else ""
        parts.append(f"on {noun} {', '.join(lines[:_RANGES_SHOWN])}{more}, {flaw}")
    return path, line, "; ".join(parts)


def _range(ends: list[tuple[Path, int]], named: Path) -> str:
    """Write a range of lines, with its files unless it lies in the one that the message names."""
    if ends[0][0] != ends[-1][0]:
        return " to ".join(f"{line} of {path}" for path, line in ends)
    lines = "-".join(str(line) for _, line in ends)
    return lines if ends[0][0] == named else f"{lines} of {ends[0][0]}"


def _place(split: Split, version: int, index: int) -> tuple[Path, int]:
    """Return the user's file and line that hold this version of a pair's reference."""
    if split.origins:
        return split.origins.place(index)
    files = split.files
    assert isinstance(files, NBestSplit)
    return files.references[: version + 1][-1] if files.references else files.nbest, index + 1
