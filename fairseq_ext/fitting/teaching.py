"""The steps that train the writer further on the picks of a reranked route."""

import logging
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fairseq_ext.api import Reranker
from fairseq_ext.errors import InputError, counted
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.data import BYTES_OF_A_TOKEN, MadeFile, Split
from fairseq_ext.fitting.deciding import tuned_folder
from fairseq_ext.fitting.remembering import cross_matched
from fairseq_ext.fitting.routes import Routes
from fairseq_ext.fitting.screening.leaks import sentence_key
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step
from fairseq_ext.fitting.writing import write_lists
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.sentences import SOURCE_KEYS, read_sentences
from fairseq_ext.routes.student import STUDENT
from fairseq_ext.tuning.columns import Ranking
from fairseq_ext.weights import Weights

logger = logging.getLogger(__name__)


def student_feature(models: Path) -> FeatureSpec:
    return FeatureSpec("reranker", str(models / STUDENT), name=STUDENT)


@dataclass(frozen=True)
class Teaching:
    """A student's lessons. `train_further` gives the step that trains the writer on a split."""

    train: Split
    judged: list[Split]
    train_further: Callable[[Split, Path], Step]
    settings: FitSettings
    remembers: bool

    def steps(self, routes: Routes, unused: Mapping[str, Container[str]]) -> list[Step]:
        """Return its steps, which do not run the features that are `unused` in each route."""
        space, text = self.settings.space, self._text
        teacher = next(name for name in routes.tuned if not routes.lineups[name].needs_lists)
        routes = replace(routes, memories=None)  # The text has its matches already.
        scored = routes.scored(text, teacher, {teacher: unused[teacher]})
        picks, weights = (
            text.made(space.work / "text/picks.jsonl"),
            tuned_folder(space, teacher),
        )

        def pick(unfinished: Path) -> None:
            reranker = Reranker(Weights.load(weights), reuse_scores=True)
            sound = (each for each in reranker.rank(scored) if _has_a_sound_pick(each))
            pairs = ((each.nbest.source, each.best_text) for each in sound)
            lists = (NBestList(i, [Hypothesis(b)], a, [b]) for i, (a, b) in enumerate(pairs))
            write_lists(picks.files.paths[0], lists)

        scoring = [scored.feature_step(spec) for spec in scored.specs]
        inputs = [weights, *scored.split.files.paths, *(step.output for step in scoring)]
        return [
            self._text_step(),
            *routes.list_steps(text, [teacher]),
            *scoring,
            Step("", picks.files.paths[0], inputs, None, pick),
            self.train_further(picks, space.models / STUDENT),
        ]

    @cached_property
    def _sources(self) -> list[str]:
        """The distinct sources of the training pairs and of the user's further text."""
        sources = [nbest.source or "" for nbest in self.train.pairs()]
        lists = (nbest for split in self.judged for nbest in split.files.lists)
        judged = {sentence_key(nbest.source or "") for nbest in lists}
        for path in self._files:
            sentences = read_sentences(path, SOURCE_KEYS)
            if not sentences.filled:
                raise InputError("holds no sentences", "Give one on each line", path=path)
            own = [sentences[index] for index in range(sentences.filled)]
            kept = [source for source in own if sentence_key(source) not in judged]
            if len(kept) < len(own):
                lines = counted(len(own) - len(kept), "line")
                logger.warning(f"{path}: left out {lines} for being in valid or test too.")
            sources += kept
        return list(filter(str.strip, dict.fromkeys(sources)))

    @property
    def _files(self) -> list[Path]:
        return list(map(Path, self.settings.training.student or ()))

    @cached_property
    def _text(self) -> Split:
        path = self.settings.space.work / "text/unlabelled.jsonl"
        tokens = sum(len(source.encode()) for source in self._sources) // BYTES_OF_A_TOKEN
        count, files = len(self._sources), MadeFile(path, reads_hypotheses=False)
        return Split("unlabelled", files, count, 0, 0, True, tokens, tokens, 0)

    def _text_step(self) -> Step:
        """Return the step that writes the sources with matches, but none with its own pair."""

        def lists() -> Iterator[NBestList]:
            bare = [NBestList(i, [Hypothesis("")], text) for i, text in enumerate(self._sources)]
            yield from cross_matched(self.train, bare) if self.remembers else bare

        output, splits = self._text.files.paths[0], [self.train, *self.judged]
        inputs = [*self._files, *(path for split in splits for path in split.files.paths)]
        known_by = [self.remembers, self.train.files.settings]
        return Step("", output, inputs, known_by, lambda _: write_lists(output, lists()))


def _has_a_sound_pick(ranking: Ranking) -> bool:
    return ranking.best is not None and not ranking.demerits.gross_faults(ranking.best)
