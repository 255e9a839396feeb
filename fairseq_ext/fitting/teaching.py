"""The steps that train the writer further on the picks of a reranked route."""

import logging
from collections.abc import Callable, Container, Iterator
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
    """`train_further` gives the step that trains the writer on a split, into a folder."""

    routes: Routes
    train: Split
    judged: list[Split]
    train_further: Callable[[Split, Path], Step]

    @property
    def teacher(self) -> str:
        lineups = self.routes.lineups
        return next(name for name in self.routes.tuned if not lineups[name].needs_lists)

    def steps(self, unused: Container[str]) -> list[Step]:
        """The features that are `unused` have no weight, and are not run."""
        space, text = self.routes.settings.space, self._text
        routes = replace(self.routes, memories=None)  # The text has its matches already.
        scored = routes.scored(text, self.teacher, unused)
        picks, weights = (
            text.made(space.work / "text/picks.jsonl"),
            tuned_folder(space, self.teacher),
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
            *routes.list_steps(text, [self.teacher]),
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
        return list(map(Path, self.routes.settings.training.student or ()))

    @cached_property
    def _text(self) -> Split:
        path = self.routes.settings.space.work / "text/unlabelled.jsonl"
        tokens = sum(len(source.encode()) for source in self._sources) // BYTES_OF_A_TOKEN
        count, files = len(self._sources), MadeFile(path, reads_hypotheses=False)
        return Split("unlabelled", files, count, 0, 0, True, tokens, tokens, 0)

    def _text_step(self) -> Step:
        """A training source must not find its own pair, or its pick would be its reference."""

        def lists() -> Iterator[NBestList]:
            bare = [NBestList(i, [Hypothesis("")], text) for i, text in enumerate(self._sources)]
            yield from cross_matched(self.train, bare) if self.routes.memories else bare

        output, splits = self._text.files.paths[0], [self.train, *self.judged]
        inputs = [*self._files, *(path for split in splits for path in split.files.paths)]
        known_by = [bool(self.routes.memories), self.train.files.settings]
        return Step("", output, inputs, known_by, lambda _: write_lists(output, lists()))


def _has_a_sound_pick(ranking: Ranking) -> bool:
    return ranking.best is not None and not ranking.demerits.gross_faults(ranking.best)
