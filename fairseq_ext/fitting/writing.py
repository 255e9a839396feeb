"""The steps that make lists: a proposer learns, it proposes, and its lists are merged."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_ext.features.ranks import release_models
from fairseq_ext.files import drafted, write_lines
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.pretrained import measure_model
from fairseq_ext.fitting.scoring import identity_of
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.journal import open_journal
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.routes.lineup import Lineup
from fairseq_ext.routes.proposer import Learner, Proposer
from fairseq_ext.routes.running import LoadedProposer

logger = logging.getLogger(__name__)

_LOADING_SECONDS = 5


def proposer_identity(
    proposer: Proposer, settings: FitSettings, origins: Mapping[str, str]
) -> tuple[list[Path], list[object]]:
    """Return the inputs and the settings that a proposer adds to a step that runs it."""
    feature = proposer.feature
    files, known_by = identity_of(feature, settings, origins) if feature else ([], [])
    if isinstance(proposer, Learner):
        files = [*files, proposer.folder]
    return files, [proposer.kind, proposer.size, known_by]


def learning_step(learner: Learner, train: Split) -> Step:
    def make(unfinished: Path) -> None:
        with drafted(learner.folder) as draft:
            draft.mkdir()
            learner.learn(train.pairs(), draft)

    title, known_by = (
        f"Give {learner.name} the training pairs",
        [learner.kind, learner.size, train.files.settings],
    )
    return Step(title, learner.folder, train.files.paths, known_by, make)


def proposing_step(
    settings: FitSettings, proposer: Proposer, origins: Mapping[str, str], text: Split, made: Split
) -> Step:
    """Return the step that writes a proposer's lists for `text` into `made`."""
    output = made.files.paths[0]

    def timed(lists: Iterable[Any], _: str, total: int) -> Iterable[Any]:
        return settings.progress(settings.space.timed(output, lists), "lists", total)

    def make(unfinished: Path) -> None:
        release_models()
        lists = list(text.files.lists)
        # It needs no settings, since a step with other inputs gets another folder.
        with open_journal(unfinished / "journal", {}) as journal:
            if done := journal.count_lists:
                logger.info(f"Resuming: {done:,} of {len(lists):,} lists are done.")
            loaded = LoadedProposer(proposer, settings.options, lists)
            write_lists(output, loaded.run(lists, timed, journal))

    def seconds() -> float:
        if not (proposer.feature and (model := proposer.feature.model)):
            return 1.0
        size = measure_model(origins.get(proposer.feature.name, model.members[0]) or model.name)
        tokens = made.source_tokens + proposer.size * made.reference_tokens
        work = settings.hardware.seconds(size.layers + size.head, tokens, learning=False)
        return _LOADING_SECONDS + proposer.searches * work

    files, known_by = proposer_identity(proposer, settings, origins)
    title = f"Translate {text.name} with {proposer.name}"
    inputs = [*text.files.paths, *files]
    return Step(title, output, inputs, [known_by, text.files.settings], make, seconds)


def merging_step(lineup: Lineup, parts: list[Split], made: Split) -> Step:
    """Return the step that merges `parts`, the lists of each of a route's proposers."""
    output, inputs = made.files.paths[0], [path for part in parts for path in part.files.paths]

    def make(unfinished: Path) -> None:
        write_lists(output, map(lineup.combine, zip(*(p.files.lists for p in parts), strict=True)))

    known_by = [[[p.kind, p.name] for p in lineup.proposers], [p.files.settings for p in parts]]
    return Step("", output, inputs, known_by, make)


def text_step(
    split: Split,
    made: Split,
    choose: Callable[[list[NBestList]], list[NBestList]],
    known_by: object,
) -> Step:
    """Return the step that writes those of a split's sentence pairs that `choose` takes."""
    output = made.files.paths[0]

    def make(unfinished: Path) -> None:
        chosen = enumerate(choose(split.pairs()))
        write_lists(output, (replace(pair, id=index) for index, pair in chosen))

    return Step("", output, split.files.paths, [split.files.settings, known_by], make)


def write_lists(path: Path, lists: Iterable[NBestList]) -> None:
    write_lines(path, (f"{to_json(nbest)}\n" for nbest in lists))
