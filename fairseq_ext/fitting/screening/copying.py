"""Copies of the training split: without its flawed lines, or with a validation split drawn."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path

from fairseq_ext.errors import counted, located
from fairseq_ext.files import drafted, write_lines
from fairseq_ext.fitting.data import AS_IT_IS, Split, open_split
from fairseq_ext.fitting.screening.drawing import draw_lines
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.training.reranking.split import NBestSplit, only_scored
from fairseq_ext.tuning.metrics.from_file import TARGET_COLUMN

logger = logging.getLogger(__name__)


def without_lines(
    settings: FitSettings, train: Split, lines: Collection[int], valid: Split
) -> Split:
    """Return `train` without these lines, counted from 0, in a folder of its own.

    A copy of `valid` lies beside training lists, since `fairseq-train` reads both from one folder.
    """
    folder = _folder(settings)
    copied = [train, valid] if train.has_lists else [train]

    def make(_: Path) -> None:
        with drafted(folder) as draft:
            draft.mkdir()
            _copy(train, lambda line: line not in lines, draft / train.name)
            if train.has_lists:
                _copy(valid, lambda _: True, draft / valid.name)

    inputs = [path for split in copied for path in split.files.paths]
    known_by = [sorted(lines), [split.files.settings for split in copied]]
    settings.space.run(Step("", folder, inputs, known_by, make))
    return _open(settings, train.name, has_lists=train.has_lists)


def with_drawn_validation(
    settings: FitSettings, text: Split, left_out: Collection[int]
) -> tuple[Split, Split]:
    """Return `valid` and `train`, which share out the lines of `text` that are not left out."""
    folder, seed = _folder(settings), settings.tuning.seed

    def make(_: Path) -> None:
        with located(settings.data.paths[0]):
            drawn = set(draw_lines(text.files.lists, left_out, seed))
        with drafted(folder) as draft:
            draft.mkdir()
            _copy(text, drawn.__contains__, draft / "valid")
            _copy(text, lambda line: line not in drawn and line not in left_out, draft / "train")

    known_by = ["drawn", seed, sorted(left_out), text.files.settings]
    settings.space.run(Step("", folder, text.files.paths, known_by, make))
    valid, train = (_open(settings, name, has_lists=False) for name in ("valid", "train"))
    logger.info(
        f"There is no validation split, so {counted(valid.lists, 'pair is', 'pairs are')} "
        f"set aside as one, which leaves {train.lists:,} to train on. It is {valid.files.paths[0]}."
    )
    return valid, train


def _folder(settings: FitSettings) -> Path:
    return settings.space.work / "clean"


def _open(settings: FitSettings, name: str, *, has_lists: bool) -> Split:
    files = settings.data.files(name, _folder(settings), AS_IT_IS, settings.target, has_lists)
    return open_split(name, files, settings.space, f"clean.{name}")


def _copy(split: Split, keeps: Callable[[int], bool], stem: Path) -> None:
    files = split.files
    scores: list[float] = []
    has_scores = isinstance(files, NBestSplit) and files.scores is not None

    def kept() -> Iterable[NBestList]:
        for line, nbest in enumerate(files.with_scores(files.lists)):
            if not keeps(line):
                continue
            if has_scores:
                nbest = only_scored(nbest)
                scores.extend(each.features.pop(TARGET_COLUMN) for each in nbest.hypotheses)
            yield nbest

    lines = (f"{to_json(replace(nbest, id=index))}\n" for index, nbest in enumerate(kept()))
    write_lines(f"{stem}.jsonl", lines)
    if has_scores:
        write_lines(f"{stem}.scores", (f"{score!r}\n" for score in scores))
