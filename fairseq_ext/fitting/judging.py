"""The last steps: the translations of the test split, the verdict and the report."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from fairseq_ext.api import Reranker
from fairseq_ext.api.judging import Judging, evaluate_several
from fairseq_ext.api.loaded_route import weights_for_systems
from fairseq_ext.api.outputs import Output
from fairseq_ext.evaluation.choosing import Outputs
from fairseq_ext.evaluation.explaining import describe_systems, explain
from fairseq_ext.evaluation.parts import describe_proposer
from fairseq_ext.evaluation.reasons import count_origins
from fairseq_ext.evaluation.result import Evaluation, RouteScore
from fairseq_ext.files import write_lines
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.routes import Routes
from fairseq_ext.fitting.scoring import ScoredSplit
from fairseq_ext.fitting.settings import FitSettings
from fairseq_ext.fitting.steps import Step, Workspace
from fairseq_ext.lists.json_fields import as_dataclass
from fairseq_ext.lists.lines import MAX_LINE_CHARACTERS, read_lines
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import Lists
from fairseq_ext.lists.writing import as_lines, has_line_break
from fairseq_ext.tuning.columns import Ranking
from fairseq_ext.tuning.pools import pool_systems
from fairseq_ext.weights import FILE_NAME, FittedRoute, Weights

logger = logging.getLogger(__name__)

_HYPOTHESES_A_SECOND = 1500
REPORT, _PICKS = "report.html", "test.out.jsonl"


def judge_metric(settings: FitSettings) -> str:
    return "bleu" if settings.measuring.metric == "bleu+chrf" else settings.measuring.metric


def stored_evaluation(space: Workspace) -> Evaluation:
    """Read the last verdict, which a run that reuses every step does not work out again."""
    return as_dataclass(Evaluation, json.loads((space.work / "verdict.json").read_bytes()))


@dataclass(frozen=True)
class Verdict:
    """The steps that judge the kept route. `scored` has the test lists of each tuned route."""

    routes: Routes
    test: Split
    scored: Mapping[str, ScoredSplit]

    def steps(self) -> list[Step]:
        routes, settings, space = self.routes, self.routes.settings, self.routes.settings.space
        picks, weights = space.folder / _PICKS, space.folder / FILE_NAME
        result, lists = space.work / "verdict.json", [each.path for each in self.scored.values()]
        for name in routes.compared:
            lists += routes.lists_of(self.test, name).files.paths
        lists += routes.baseline(self.test).files.paths

        def step(path: Path, inputs: list[Path], lines: Callable[[], Iterable[str]]) -> Step:
            return Step("", path, inputs, None, lambda _: write_lines(path, lines()))

        def write_texts(_: Path) -> None:
            texts = [json.loads(line)["text"] for line in self._picks()]
            if any(map(has_line_break, texts)):
                logger.info(f"Some translations hold line breaks, so they are only in {picks}.")
            else:
                write_lines(space.folder / "test.out", as_lines(texts, lambda text, _: [text]))

        files, target = settings.target_identity
        return [
            step(
                picks, [*lists, weights], lambda: as_lines(self._rank(self._kept), Output().jsonl)
            ),
            Step("", space.folder / "test.out", [picks], None, write_texts),
            replace(
                step(result, [*lists, picks, weights, *files], self._judge),
                title="Judge the result on test",
                settings=[
                    target,
                    settings.measuring.metrics,
                    settings.tuning.seed,
                    self.test.notes,
                ],
                seconds=lambda: self.test.hypotheses / _HYPOTHESES_A_SECOND,
            ),
            replace(
                step(space.folder / REPORT, [result, weights], self._draw),
                settings=settings.command,
            ),
        ]

    @cached_property
    def _weights(self) -> Weights:
        return Weights.load(self.routes.settings.space.folder)

    @property
    def _compared(self) -> dict[str, FittedRoute]:
        return self._weights.routes or {self.routes.for_rerank: self._weights.plain_route}

    @property
    def _kept(self) -> str:
        return next(iter(self._compared))

    def _picks(self) -> Iterable[str]:
        return read_lines(self.routes.settings.space.folder / _PICKS, limit=MAX_LINE_CHARACTERS)

    def _rank(self, name: str) -> Iterable[Ranking]:
        systems = pool_systems(self.test.files.lists)
        weights = weights_for_systems(self._compared[name], self._weights, systems)
        lists: Lists = self.routes.lists_of(self.test, name).files.lists
        lists = self.scored.get(name, lists)
        allow_faults = self.routes.settings.tuning.allow_faults
        return Reranker(weights, reuse_scores=True, allow_faults=allow_faults).rank(lists)

    def _judge(self) -> list[str]:
        routes, settings, seed = self.routes, self.routes.settings, self.routes.settings.tuning.seed
        kept = self._compared[self._kept]
        texts = {name: [each.best_text for each in self._rank(name)] for name in self._compared}
        # A route that only takes the user's lists shares its oracle with the baseline.
        rankings = list(self._rank(self._kept)) if kept.own else []
        risks = [json.loads(line)["risk"] for line in self._picks()]
        weights, lists = replace(self._weights, risk=kept.weights.risk), self._baseline()
        used = kept.weights.features
        picked_by = [spec.feature.metric_name for spec in used if spec.feature.metric_name]
        measuring = settings.measuring
        about = (measuring.metrics, measuring.tokenize, None, weights, picked_by, seed)
        judging = Judging(
            judge_metric(settings),
            *about,
            settings.options,
            is_checked=True,
            stand_in=routes.stand_in.name if routes.stand_in else None,
            candidates=[each.nbest for each in rankings] or None,
        )
        results = evaluate_several(
            lists, list(texts.values()), judging, settings.metric_progress, [risks]
        )
        if self._weights.routes:
            outputs = Outputs.measure(lists, texts, settings.target, seed)
            results[0].routes = {
                name: RouteScore(result.translations, outputs.p_value(name, self._kept))
                for name, result in zip(texts, results, strict=True)
            }
        results[0].origins = count_origins(rankings, kept.proposers[0].name)
        results[0].notes += [*self._on_baseline(results[0]), *self.test.notes]
        return [json.dumps(asdict(results[0]))]

    def _baseline(self) -> Lists:
        """Return the lists whose first hypotheses the verdict is against."""
        routes = self.routes
        if not routes.lineups[routes.for_rerank].own:
            return self.scored[routes.for_rerank]
        lists = routes.baseline(self.test).files.lists
        if not routes.stand_in:
            return lists
        # A model of ours picks as its route does, past gross faults, so that it has one score.
        reranker = Reranker(Weights({}), allow_faults=routes.settings.tuning.allow_faults)
        return list(map(_only_the_pick, reranker.rank(lists)))

    def _on_baseline(self, result: Evaluation) -> list[str]:
        """Say what the baseline is, where the table of routes leaves that in doubt."""
        if stand_in := self.routes.stand_in:
            model = describe_proposer(stand_in)
            return [f"The baseline is the {stand_in.name} model translating alone: {model}."]
        if result.routes and not (result.baseline or self.routes.settings.tuning.allow_faults):
            return [
                "The baseline is your decoder's first choice, even where that has a gross fault. "
                "Every route passes over those."
            ]
        return []

    def _draw(self) -> list[str]:
        from fairseq_ext.evaluation.report import render_reports

        settings = self.routes.settings
        result = stored_evaluation(settings.space)
        about = explain(self._weights, result, settings.command)
        about = replace(about, on_systems=describe_systems(self._weights))
        return [render_reports({"test.out": result}, "the test split", about)]


def _only_the_pick(ranking: Ranking) -> NBestList:
    hypotheses = ranking.nbest.hypotheses
    return replace(ranking.nbest, hypotheses=[hypotheses[index] for index in ranking.top(1)])
