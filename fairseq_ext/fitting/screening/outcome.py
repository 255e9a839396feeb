"""What follows from the findings: a refusal, a warning, or a training split without some pairs."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from fairseq_ext.errors import InputError, counted
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.screening.copying import without_lines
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
    settings: FitSettings, valid: Split, test: Split | None, train: Split | None
) -> tuple[Split | None, Split | None]:
    """Check the parallel text. Return `test` with notes for its verdict, and the clean `train`."""
    splits = [split for split in (valid, test, train) if split]
    trusts = settings.training.trust_pairs
    stored = settings.space.remember(
        "screening",
        [path for split in splits for path in split.files.paths],
        [[split.name, split.files.settings, split.has_lists, trusts] for split in splits],
        lambda: {name: asdict(each) for name, each in examine(splits, only_leaks=trusts).items()},
    )
    found = {name: as_dataclass(Findings, each) for name, each in stored.items()}
    judged = [valid, test] if test else [valid]
    for split in judged:
        _refuse_or_warn(split, found[split.name])
    if train is None:
        return test, None

    left_out = _to_leave_out(train, found["train"], " or ".join(split.name for split in judged))
    for split in judged:
        if found[split.name].seen:
            logger.info(_on_stock_phrases(split.name, found[split.name]))
    if test and found["test"].seen:
        test = replace(test, notes=(_on_stock_phrases("test", found["test"]),))
    return test, without_lines(settings, train, left_out, valid) if left_out else train


def _refuse_or_warn(split: Split, found: Findings) -> None:
    """No line of a judged split is left out, since its scores would then be for another text."""
    for version, stretches in enumerate(found.flaws):
        path = _references(split, version)
        sure = [s for s in stretches if s.evidence >= _BEYOND_DOUBT and s.flaw not in _MAY_BE_MEANT]
        if sure:
            raise InputError(_describe(sure), _REMEDY, path=path, line=sure[0].start + 1)
        if stretches:
            logger.warning(f"{path}: it seems that {_describe(stretches)}. Check those lines.")


def _to_leave_out(train: Split, found: Findings, judged: str) -> set[int]:
    flawed = found.flawed
    for version, stretches in enumerate(found.flaws):
        path = _references(train, version)
        if stretches and 2 * len(flawed) > found.lines:
            cause = (
                f"{_describe(stretches)}. That spoils {len(flawed):,} of {found.lines:,} "
                "training pairs"
            )
            raise InputError(cause, _REMEDY, path=path, line=stretches[0].start + 1)
        if stretches:
            logger.warning(f"{path}: {_describe(stretches)}. Those pairs are left out.")
    left_out = flawed.union(found.leaks)
    if len(left_out) == found.lines:
        raise InputError(
            f"nothing is left to train on, since every sound pair is also in {judged}",
            f"Give training pairs that are not in {judged}",
            path=_references(train, 0),
        )
    if not left_out:
        logger.info(f"train: checked {counted(found.lines, 'pair')}, and none is left out.")
        return left_out
    reasons = []
    if found.leaks:
        first = found.leaks[0] + 1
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


def _describe(stretches: Sequence[Stretch]) -> str:
    """Name each flaw with its first few ranges of lines."""
    ranges = defaultdict(list)
    for each in stretches:
        first = each.start + 1
        ranges[each.flaw].append(f"{first}-{each.stop}" if each.stop > first else str(first))
    parts = []
    for flaw, lines in ranges.items():
        noun = "line" if len(lines) == 1 and lines[0].isdigit() else "lines"
        more = f" and {len(lines) - _RANGES_SHOWN:,} more" if len(lines) > _RANGES_SHOWN else ""
        parts.append(f"on {noun} {', '.join(lines[:_RANGES_SHOWN])}{more}, {flaw}")
    return "; ".join(parts)


def _references(split: Split, version: int) -> Path:
    """Return the file that holds this version of the references."""
    files = split.files
    assert isinstance(files, NBestSplit)
    return files.references[: version + 1][-1] if files.references else files.nbest
