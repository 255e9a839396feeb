"""The last steps: tuning on the validation lists, and the verdict on the test lists."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fairseq_ext.api import Reranker, evaluate, tune
from fairseq_ext.features import FEATURES
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.files import atomic_output
from fairseq_ext.nbest.reading import NBestFile
from fairseq_ext.nbest.spool import SentenceFile
from fairseq_ext.nbest.writing import one_line
from fairseq_ext.recipes.data import Split
from fairseq_ext.recipes.scoring import for_split
from fairseq_ext.recipes.steps import Step, Workspace, write_json
from fairseq_ext.rerank.evaluation import Change, Comparison, Evaluation
from fairseq_ext.weights import FILE_NAME, Weights

_HYPOTHESES_A_SECOND = 1500
TEST_FILES = ("test.jsonl", "test.out", "report.html")


@dataclass(frozen=True)
class Judging:
    space: Workspace
    metric: str
    tokenize: str | None
    seed: int

    @property
    def weights(self) -> Path:
        return self.space.folder / FILE_NAME

    def tuning(self, valid: Split, specs: Sequence[FeatureSpec], keep_length: bool) -> Step:
        lists, specs = self.space.folder / "valid.jsonl", [for_split(s, "valid") for s in specs]

        def make(unfinished: Path) -> None:
            weights = tune(
                NBestFile(lists),
                specs,
                metric=self.metric,
                tokenize=self.tokenize,
                keep_length=keep_length,
                seed=self.seed,
                reuse_scores=True,
            )
            _leave_out_unused(weights)
            weights.save(self.weights)

        # The weights name each model and hold its hash.
        models = [Path(spec.value) for spec in specs if FEATURES[spec.kind].is_model]
        places = [[spec.kind, self._place(spec.value), spec.options] for spec in specs]
        inputs = [lists, *(path for path in models if path.exists() or self._is_trained(path))]
        settings = [self.metric, self.tokenize, self.seed, keep_length, places]
        seconds = valid.hypotheses / _HYPOTHESES_A_SECOND
        return Step(
            "Tune the weights on valid", self.weights, inputs, settings, make, lambda: seconds
        )

    def verdict(self, test: Split) -> list[Step]:
        lists, translations, report = (self.space.folder / name for name in TEST_FILES)
        result = self.space.work / "verdict.json"
        metric = "bleu" if self.metric == "bleu+chrf" else self.metric

        def rerank(unfinished: Path) -> None:
            reranker = Reranker(self.weights, reuse_scores=True)
            with atomic_output(translations) as file:
                for nbest, pick in reranker.pick(NBestFile(lists)):
                    text = "" if pick is None else one_line(nbest.texts[pick], nbest)
                    file.write(f"{text}\n".encode())

        def judge(unfinished: Path) -> None:
            stored, lines = NBestFile(lists), SentenceFile(translations)
            texts = [lines[index] for index in range(len(stored))]
            evaluation = evaluate(
                stored, texts, metric=metric, tokenize=self.tokenize, seed=self.seed
            )
            write_json(result, asdict(evaluation))

        def draw(unfinished: Path) -> None:
            from fairseq_ext.rerank.report import render_report

            with atomic_output(report) as file:
                file.write(render_report(self.evaluation(), "test.out", "test.nbest").encode())

        seconds, settings = (
            test.hypotheses / _HYPOTHESES_A_SECOND,
            [metric, self.tokenize, self.seed],
        )
        return [
            Step("", translations, [lists, self.weights], None, rerank),
            Step(
                "Judge the result on test",
                result,
                [lists, translations],
                settings,
                judge,
                lambda: seconds,
            ),
            Step("", report, [result], None, draw),
        ]

    def evaluation(self) -> Evaluation:
        """As the last verdict stored it. JSON has neither tuples nor numbers as keys."""
        record = json.loads((self.space.work / "verdict.json").read_bytes())
        for name in ("oracle_curve", "ranks"):
            record[name] = {int(key): value for key, value in record[name].items()}
        record["changes"] = [Change(**change) for change in record["changes"]]
        for metric, parts in record["comparisons"].items():
            difference, p_value, *intervals = parts.values()
            record["comparisons"][metric] = Comparison(difference, p_value, *map(tuple, intervals))
        return Evaluation(**record)

    def _is_trained(self, path: Path) -> bool:
        return path.is_relative_to(self.space.models)

    def _place(self, value: str) -> str:
        """What stays the same when OUT moves."""
        path = Path(value)
        if self._is_trained(path):
            return str(path.relative_to(self.space.models))
        return str(path.resolve()) if value and path.exists() else value


def _leave_out_unused(weights: Weights) -> None:
    """Then such a feature costs nothing when reranking, and its model need not be there."""
    unused = [s for s in weights.features if not any(weights.columns[c] for c in s.columns)]
    weights.tuning["left_out"] = [spec.name for spec in unused]
    for spec in unused:
        weights.features.remove(spec)
        weights.hashes.pop(spec.name, None)
        for column in spec.columns:
            del weights.columns[column]
