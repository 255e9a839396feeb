"""`Reranker` and `score_lists`"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fairseq_ext.api.arguments import Features, collect
from fairseq_ext.errors import InputError
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import NBestList, decoder_order
from fairseq_ext.lists.reading import Shard
from fairseq_ext.lists.scorer import Lists, Progress, ScoringOptions, no_progress
from fairseq_ext.tuning.columns import (
    DECODER_RANK,
    DECODER_SCORE,
    SYNONYMS,
    Ranking,
    ScoredList,
    is_built_in,
)
from fairseq_ext.tuning.pools import renamed_systems
from fairseq_ext.weights import Weights, model_hash

logger = logging.getLogger(__name__)


class Reranker:
    """Picks from lists, with its models loaded once.

    With `weights`, it picks by them; `features` then replace theirs of the same name, which is
    how a `column` gets the file for new lists. Without weights it picks by one feature alone,
    or with none as the decoder does. With `reuse_scores` the lists must hold the features' columns.
    """

    def __init__(
        self,
        weights: Weights | StrPath | None = None,
        features: Features = (),
        *,
        tokenize: str | None = None,
        reuse_scores: bool = False,
        options: ScoringOptions | None = None,
    ) -> None:
        specs = name_features(features, tokenize)
        if weights is not None:
            weights = weights if isinstance(weights, Weights) else Weights.load(weights)
            self._weights = weights.columns
            specs = _features_for(weights, specs, check_models=not reuse_scores)
        elif len(specs) > 1:
            raise InputError(
                "several features need weights", "Run `fairseq-ext tune`, and give --weights"
            )
        else:
            self._weights = {column: 1.0 for spec in specs for column in spec.columns}
        self._follows_decoder = weights is None and not specs
        self._features = LoadedFeatures(specs, options, reuse_scores)
        _ = self._features.scorers  # A mistake in a model shows now, and not at the first list.

    def pick(
        self, lists: Iterable[NBestList], *, progress: Progress = no_progress
    ) -> Iterator[tuple[NBestList, int | None]]:
        """Each list with the index of its best hypothesis, or with None if it is empty."""
        for ranking in self.rank(lists, progress=progress):
            yield ranking.nbest, next(iter(ranking.order), None)

    def rerank(self, lists: Iterable[NBestList]) -> list[str]:
        """The best text of each list; an empty list gives an empty string."""
        return [ranking.best_text for ranking in self.rank(lists)]

    def rank(
        self, lists: Iterable[NBestList], *, progress: Progress = no_progress
    ) -> Iterator[Ranking]:
        """Each list's new order, with the combined scores and each column's share of them."""
        collected = collect(lists)
        # A sparse column may be absent from one shard.
        weights = self._weights_for(collected.whole if isinstance(collected, Shard) else collected)
        return (self._rank(scored, weights) for scored in self._features.run(collected, progress))

    def stream(self, lists: Iterable[NBestList]) -> Iterator[Ranking]:
        """As `rank`, but each list is ranked before the next is read. The first must show all the
        systems and columns that the weights use."""
        if files := [path for spec in self._features.specs for path in spec.feature.list_files]:
            raise InputError("cannot follow a stream", "Store it with `score`", path=files[0])
        weights: dict[str, float] | None = None
        for nbest in lists:
            if weights is None and nbest.hypotheses:
                weights = self._weights_for(collect([nbest]))
            yield from (self._rank(s, weights or {}) for s in self._features.run(collect([nbest])))

    def _rank(self, scored: ScoredList, weights: dict[str, float]) -> Ranking:
        if not self._follows_decoder:
            return scored.rank(weights)
        has_scores = all(hypothesis.score is not None for hypothesis in scored.nbest.hypotheses)
        ranking = scored.rank({DECODER_SCORE if has_scores else DECODER_RANK: 1.0})
        return replace(ranking, order=decoder_order(scored.nbest))

    def _weights_for(self, lists: Lists) -> dict[str, float]:
        """The weights that are not 0, under the names that these lists use."""
        computed = [column for spec in self._features.specs for column in spec.columns]
        weights = {name: weight for name, weight in self._weights.items() if weight}
        needed = {name for name in weights if not (name in computed or is_built_in(name))}
        stored: set[str] = set()
        systems: dict[str, None] = {}
        has_hypotheses = False
        for nbest in (nbest for nbest in lists if nbest.hypotheses):
            has_hypotheses = True
            stored.update(*(hypothesis.features for hypothesis in nbest.hypotheses))
            systems.update((h.system, None) for h in nbest.hypotheses if h.system)
            if needed <= stored and not systems:
                break
        if not has_hypotheses:
            return weights
        names = renamed_systems(self._weights, systems)
        missing = needed - stored
        names |= {n: SYNONYMS[n] for n in missing if SYNONYMS.get(n) in stored - weights.keys()}
        if missing := missing - names.keys():
            name = min(missing)
            raise InputError(
                f"the weights use {', '.join(sorted(missing))}, which these lists do not have",
                f"Give it as `--feature column=FILE name={name}` or as the feature that made it, "
                f"or tune with `--exclude {name}`",
            )
        return {names.get(name, name): weight for name, weight in weights.items()}


def score_lists(
    lists: Iterable[NBestList],
    features: Features,
    *,
    tokenize: str | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Iterator[NBestList]:
    """Each list, with the features' columns added to its hypotheses' `features`."""
    loaded = LoadedFeatures(name_features(features, tokenize), options)
    for scored in loaded.run(collect(lists), progress):
        for name, column in scored.computed.items():
            for hypothesis, value in zip(scored.nbest.hypotheses, column.tolist(), strict=True):
                hypothesis.features[name] = value
        yield scored.nbest


def _features_for(
    weights: Weights, given: list[FeatureSpec], *, check_models: bool
) -> list[FeatureSpec]:
    """The features to run: those given, and the rest of those that the weights use."""
    tuned = {spec.name: spec for spec in weights.features}
    specs = []
    for spec in given:
        if not weights.columns.keys() & spec.columns:
            raise InputError(
                f"the weights have no column {spec.name} for the feature {spec}",
                f"Add name= with one of {', '.join(weights.columns)}, or tune again with it",
            )
        if (old := tuned.get(spec.name)) and old.kind == spec.kind:
            spec = replace(spec, options={**old.options, **spec.options})
            if spec.name in weights.hashes and model_hash(spec) != weights.hashes[spec.name]:
                logger.warning(f"{spec.model} is not the model that {spec.name} was tuned with.")
        specs.append(spec)
    for spec in weights.features:
        if spec.feature.list_files or any(spec.name == each.name for each in given):
            continue
        if any(weights.columns.get(column) for column in spec.columns):
            if check_models:
                check_model(spec, weights.hashes.get(spec.name))
            specs.append(spec)
    return specs


def check_model(spec: FeatureSpec, tuned_hash: str | None) -> None:
    if not (tuned_hash and spec.model) or (found := model_hash(spec)) == tuned_hash:
        return
    for option, path in spec.model.files.items():
        if found and not Path(path).exists():
            raise InputError(
                f"the {option} of the feature {spec.name} is missing",
                f"Say where it is with `--feature {spec} name={spec.name} {option}=FILE`",
                path=path,
            )
    again = f"{spec.kind}=PATH" if spec.feature.value_name == "MODEL" else f"{spec} model=PATH"
    problem = "is missing" if found is None else "has changed since the weights were tuned"
    raise InputError(
        f"the model of the feature {spec.name} {problem}",
        f"Tune again, or say which to use with `--feature {again} name={spec.name}`",
        path=spec.model.name,
    )
