"""The last steps: tuning on the validation lists, and the verdict on the test lists."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from fairseq_ext.api import Reranker
from fairseq_ext.api.judging import Judging, evaluate_several
from fairseq_ext.api.outputs import Output
from fairseq_ext.api.tuning import tune_for
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.files import write_lines
from fairseq_ext.fitting.scoring import ScoredSplit, for_split
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.lists.json_fields import as_dataclass
from fairseq_ext.lists.scorer import Progress, no_progress
from fairseq_ext.lists.writing import as_lines, one_line
from fairseq_ext.tuning.evaluation import Evaluation
from fairseq_ext.weights import FILE_NAME, Weights

_HYPOTHESES_A_SECOND = 1500
TEST_FILES = ("test.jsonl", "test.out.jsonl", "test.out", "report.html")


def judge_metric(settings: FitSettings) -> str:
    return "bleu" if settings.metric == "bleu+chrf" else settings.metric


def tuning_step(valid: ScoredSplit) -> Step:
    settings, space = valid.settings, valid.settings.space
    output, specs = space.folder / FILE_NAME, [for_split(spec, "valid") for spec in valid.specs]

    def make(unfinished: Path) -> None:
        features = LoadedFeatures(specs, settings.options, reuse_scores=True)
        weights = tune_for(settings.target, valid, features, settings.tuning, _progress(settings))
        _leave_out_unused(weights)
        weights.save(output)

    # The weights name each model and hold its hash.
    models = [Path(path) for spec in specs if spec.model for path in spec.model.members]
    models = [path for path in models if path.exists() or path.is_relative_to(space.models)]
    places = [[spec.kind, _place(space, spec.value), spec.options] for spec in specs]
    files, target = settings.target_identity
    inputs, known_by = [valid.path, *files, *models], [target, asdict(settings.tuning), places]
    seconds = valid.split.hypotheses / _HYPOTHESES_A_SECOND
    return Step("Tune the weights on valid", output, inputs, known_by, make, lambda: seconds)


def verdict_steps(test: ScoredSplit) -> list[Step]:
    settings, space = test.settings, test.settings.space
    lists, picks, translations, report = (space.folder / name for name in TEST_FILES)
    weights, result = space.folder / FILE_NAME, space.work / "verdict.json"
    reranker = cache(lambda: Reranker(weights, reuse_scores=True))
    texts = cache(lambda: reranker().rerank(test))

    def judge() -> list[str]:
        about = (settings.metrics, settings.tokenize, None, weights, None, settings.tuning.seed)
        judging = Judging(judge_metric(settings), *about, settings.options, is_checked=True)
        (evaluation,) = evaluate_several(test, [texts()], judging, _progress(settings))
        return [json.dumps(asdict(evaluation))]

    def draw() -> list[str]:
        from fairseq_ext.tuning.report import render_reports

        return [render_reports({"test.out": stored_evaluation(space)}, "the test split")]

    def step(path: Path, inputs: list[Path], lines: Callable[[], Iterable[str]]) -> Step:
        return Step("", path, inputs, None, lambda _: write_lines(path, lines()))

    files, target = settings.target_identity
    return [
        step(picks, [lists, weights], lambda: as_lines(reranker().rank(test), Output().jsonl)),
        step(translations, [picks], lambda: (f"{one_line(text)}\n" for text in texts())),
        replace(
            step(result, [lists, picks, weights, *files], judge),
            title="Judge the result on test",
            settings=[target, settings.metrics, settings.tuning.seed],
            seconds=lambda: test.split.hypotheses / _HYPOTHESES_A_SECOND,
        ),
        step(report, [result], draw),
    ]


def stored_evaluation(space: Workspace) -> Evaluation:
    """The last verdict, which a run that reuses every step does not work out again."""
    return as_dataclass(Evaluation, json.loads((space.work / "verdict.json").read_bytes()))


def _progress(settings: FitSettings) -> Progress:
    """Only a learned metric is slow enough to need it."""
    if not settings.target.is_learned:
        return no_progress
    return lambda items, _, total: settings.progress(items, "lists", total)


def _place(space: Workspace, value: str) -> str:
    """A feature's value in a form that stays the same when OUT moves."""
    path = Path(value)
    if path.is_relative_to(space.models):
        return str(path.relative_to(space.models))
    return str(path.resolve()) if value and path.exists() else value


def _leave_out_unused(weights: Weights) -> None:
    """Drop the features without weight, so that they cost nothing and need no model later."""
    unused = [s for s in weights.features if not any(weights.columns[c] for c in s.columns)]
    weights.tuning["left_out"] = [spec.name for spec in unused]
    for spec in unused:
        weights.features.remove(spec)
        weights.hashes.pop(spec.name, None)
        for column in spec.columns:
            del weights.columns[column]
