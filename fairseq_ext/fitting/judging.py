"""The last steps: tuning on the validation lists, and the verdict on the test lists."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairseq_ext.api import Reranker, evaluate, tune
from fairseq_ext.api.outputs import Output
from fairseq_ext.features.spec import FeatureSpec, models_of
from fairseq_ext.files import atomic_output
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.scoring import for_split
from fairseq_ext.fitting.steps import Step, Workspace, write_json
from fairseq_ext.fitting.target import Target
from fairseq_ext.lists import reading
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.scorer import Progress
from fairseq_ext.lists.sentences import SentenceFile
from fairseq_ext.lists.writing import as_lines, one_line
from fairseq_ext.tuning import checks
from fairseq_ext.tuning.evaluation import Evaluation, from_record
from fairseq_ext.weights import FILE_NAME, Weights

_HYPOTHESES_A_SECOND = 1500
TEST_FILES = ("test.jsonl", "test.out.jsonl", "test.out", "report.html")


@dataclass(frozen=True)
class Judging:
    space: Workspace
    target: Target
    metrics: Sequence[str] | None
    baseline: str | None
    seed: int
    progress: Progress

    @property
    def judge(self) -> str:
        return "bleu" if self.target.spec == "bleu+chrf" else self.target.spec

    @property
    def shown_metrics(self) -> list[str]:
        return [self.judge, *(["bleu", "ter"] if self.metrics is None else self.metrics)]

    @property
    def weights(self) -> Path:
        return self.space.folder / FILE_NAME

    def tuning(self, valid: Split, specs: Sequence[FeatureSpec], keep_length: bool) -> Step:
        lists, specs = self.space.folder / "valid.jsonl", [for_split(s, "valid") for s in specs]

        @_without_repeated_warnings()
        def make(unfinished: Path) -> None:
            weights = tune(
                NBestFile(lists),
                specs,
                metric=self.target.spec,
                tokenize=self.target.tokenize,
                baseline=self.baseline,
                options=self.target.options,
                progress=self._progress,
                keep_length=keep_length,
                seed=self.seed,
                reuse_scores=True,
            )
            _leave_out_unused(weights)
            weights.save(self.weights)

        # The weights name each model and hold its hash.
        models = [Path(model) for spec in specs for model in models_of(spec)]
        places = [[spec.kind, self._place(spec.value), spec.options] for spec in specs]
        inputs = [
            lists,
            *self.target.files,
            *(path for path in models if path.exists() or self._is_trained(path)),
        ]
        settings = [self.target.settings, self.baseline, self.seed, keep_length, places]
        seconds = valid.hypotheses / _HYPOTHESES_A_SECOND
        return Step(
            "Tune the weights on valid", self.weights, inputs, settings, make, lambda: seconds
        )

    def verdict(self, test: Split) -> list[Step]:
        lists, picks, translations, report = (self.space.folder / name for name in TEST_FILES)
        result = self.space.work / "verdict.json"

        def texts() -> list[str]:
            lines = SentenceFile(picks, ["text"])
            return [lines[index] for index in range(len(lines))]

        @_without_repeated_warnings()
        def rerank(unfinished: Path) -> None:
            rankings = Reranker(self.weights, reuse_scores=True).rank(NBestFile(lists))
            _write(picks, as_lines(rankings, Output().jsonl))

        def write_text(unfinished: Path) -> None:
            _write(translations, (f"{one_line(text)}\n" for text in texts()))

        @_without_repeated_warnings()
        def judge(unfinished: Path) -> None:
            evaluation = evaluate(
                NBestFile(lists),
                texts(),
                metric=self.judge,
                metrics=self.metrics,
                tokenize=self.target.tokenize,
                weights=self.weights,
                seed=self.seed,
                options=self.target.options,
                progress=self._progress,
            )
            write_json(result, asdict(evaluation))

        def draw(unfinished: Path) -> None:
            from fairseq_ext.tuning.report import render_report

            _write(report, [render_report(self.evaluation(), "test.out", "the test split")])

        inputs = [lists, picks, self.weights, *self.target.files]
        settings = [self.target.settings, self.metrics, self.seed]
        seconds = test.hypotheses / _HYPOTHESES_A_SECOND
        return [
            Step("", picks, [lists, self.weights], None, rerank),
            Step("", translations, [picks], None, write_text),
            Step("Judge the result on test", result, inputs, settings, judge, lambda: seconds),
            Step("", report, [result], None, draw),
        ]

    def evaluation(self) -> Evaluation:
        """As the last verdict stored it."""
        return from_record(json.loads((self.space.work / "verdict.json").read_bytes()))

    def _progress(self, items: Iterable[Any], description: str, total: int) -> Iterable[Any]:
        """Only a model is slow enough to need it."""
        return self.progress(items, "lists", total) if self.target.metric.is_learned else items

    def _is_trained(self, path: Path) -> bool:
        return path.is_relative_to(self.space.models)

    def _place(self, value: str) -> str:
        """What stays the same when OUT moves."""
        path = Path(value)
        if self._is_trained(path):
            return str(path.relative_to(self.space.models))
        return str(path.resolve()) if value and path.exists() else value


def _write(path: Path, lines: Iterable[str]) -> None:
    with atomic_output(path) as file:
        file.writelines(line.encode() for line in lines)


@contextmanager
def _without_repeated_warnings() -> Iterator[None]:
    """The stored lists have the faults of the user's files, which were reported at the start."""
    loggers = [reading.logger, checks.logger]
    before = [logger.disabled for logger in loggers]
    try:
        for logger in loggers:
            logger.disabled = True
        yield
    finally:
        for logger, was_disabled in zip(loggers, before, strict=True):
            logger.disabled = was_disabled


def _leave_out_unused(weights: Weights) -> None:
    """Then such a feature costs nothing when reranking, and its model need not be there."""
    unused = [s for s in weights.features if not any(weights.columns[c] for c in s.columns)]
    weights.tuning["left_out"] = [spec.name for spec in unused]
    for spec in unused:
        weights.features.remove(spec)
        weights.hashes.pop(spec.name, None)
        for column in spec.columns:
            del weights.columns[column]
