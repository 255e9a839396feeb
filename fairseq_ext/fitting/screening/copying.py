"""A copy of the training split without some of its lines, which every training then reads."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from fairseq_ext.files import drafted, write_lines
from fairseq_ext.fitting.data import Split, open_split
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.training.reranking.split import NBestSplit, only_scored
from fairseq_ext.tuning.metrics.from_file import TARGET_COLUMN

_AS_IT_IS = ReadingOptions(remove_bpe="none")  # The copy's texts have been cleaned already.


def without_lines(
    settings: FitSettings, train: Split, lines: Collection[int], valid: Split
) -> Split:
    """Return `train` without these lines, counted from 0, in a folder of its own.

    A copy of `valid` lies beside training lists, since `fairseq-train` reads both from one folder.
    """
    folder = settings.space.work / "clean"
    copied = [(train, lines), (valid, ())] if train.has_lists else [(train, lines)]

    def make(_: Path) -> None:
        with drafted(folder) as draft:
            draft.mkdir()
            for split, left_out in copied:
                _copy(split, left_out, draft)

    inputs = [path for split, _ in copied for path in split.files.paths]
    known_by = [sorted(lines), [split.files.settings for split, _ in copied]]
    settings.space.run(Step("", folder, inputs, known_by, make))
    files = NBestSplit(
        str(folder),
        train.name,
        _AS_IT_IS,
        needs_references=settings.target.needs_references,
        uses_scores=settings.target.is_given,
        reads_hypotheses=train.has_lists,
    )
    return open_split(train.name, files, settings.space, "clean")


def _copy(split: Split, left_out: Collection[int], folder: Path) -> None:
    files = split.files
    scores: list[float] = []
    has_scores = isinstance(files, NBestSplit) and files.scores is not None

    def kept() -> Iterable[NBestList]:
        for line, nbest in enumerate(files.with_scores(files.lists)):
            if line in left_out:
                continue
            if has_scores:
                nbest = only_scored(nbest)
                scores.extend(each.features.pop(TARGET_COLUMN) for each in nbest.hypotheses)
            yield nbest

    lines = (f"{to_json(replace(nbest, id=index))}\n" for index, nbest in enumerate(kept()))
    write_lines(folder / f"{split.name}.jsonl", lines)
    if has_scores:
        write_lines(folder / f"{split.name}.scores", (f"{score!r}\n" for score in scores))
