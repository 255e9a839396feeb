"""`Reranker` and `score_lists`"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from fairseq_ext.api.arguments import Features, collect
from fairseq_ext.api.provenance import Maker, check_makers, makers, stored_makers, with_makers
from fairseq_ext.errors import InputError
from fairseq_ext.features.learned import MAX_EXACT_HYPOTHESES
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import ERROR, NBestList, decoder_order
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
    how a `column` gets the file for new lists. Without weights it picks by one feature, or by `mbr`
    and `guards`. With neither it follows the decoder's scores, and in a list that has none MBR
    with the guards. With `reuse_scores` the lists must hold the features' columns. A hypothesis
    with a gross fault loses to any sound one, unless `allow_faults` is set.
    """

    def __init__(
        self,
        weights: Weights | StrPath | None = None,
        features: Features = (),
        *,
        tokenize: str | None = None,
        reuse_scores: bool = False,
        allow_faults: bool = False,
        options: ScoringOptions | None = None,
    ) -> None:
        specs = name_features(features, tokenize)
        self._makers: dict[str, Maker] = {}
        if weights is not None:
            weights = weights if isinstance(weights, Weights) else Weights.load(weights)
            self._weights = weights.columns
            hashes = {n: h for n, h in weights.hashes.items() if n not in {s.name for s in specs}}
            specs = _features_for(weights, specs, check_models=not reuse_scores)
            tuned_on = stored_makers(weights.tuning)
            self._makers = {n: m for n, m in tuned_on.items() if n not in {s.name for s in specs}}
        else:
            self._weights, hashes = _untuned_weights(specs), {}
        if reuse_scores:
            self._makers |= makers(specs, hashes)
        self._allow_faults = allow_faults
        self._has_no_settings = weights is None and not specs
        self._features = LoadedFeatures(specs, options, reuse_scores)
        _ = self._features.scorers  # A mistake in a model shows now, and not at the first list.

    def pick(
        self, lists: Iterable[NBestList], *, progress: Progress = no_progress
    ) -> Iterator[tuple[NBestList, int | None]]:
        """Each list with the index of its best hypothesis, or with None if it is empty."""
        for ranking in self.rank(lists, progress=progress):
            yield ranking.nbest, ranking.best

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
            try:
                if weights is None and nbest.hypotheses:
                    weights = self._weights_for(collect([nbest]))
                [scored] = self._features.run(collect([nbest]))
                yield self._rank(scored, weights or {})
            except InputError as error:
                if weights is None:  # Then the fault is not in this one list.
                    raise
                failed = NBestList(nbest.id, [], nbest.source, extra={ERROR: str(error)})
                yield ScoredList(failed, {}).rank({})

    def _rank(self, scored: ScoredList, weights: dict[str, float]) -> Ranking:
        nbest = scored.nbest
        check_makers(nbest, self._makers)
        if self._has_no_settings and any(each.score is None for each in nbest.hypotheses):
            specs = default_features(len(nbest.hypotheses), has_source=nbest.source is not None)
            [scored], weights = LoadedFeatures(specs, None).run([nbest]), _untuned_weights(specs)
        elif self._has_no_settings:
            weights = {DECODER_SCORE: 1.0}
        elif not self._weights:
            return _in_decoder_order(scored, self._allow_faults)
        return scored.rank(weights, allow_faults=self._allow_faults)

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
    loaded = LoadedFeatures(specs := name_features(features, tokenize), options)
    scored_lists = loaded.run(collect(lists), progress)
    made_by = makers(specs)  # A hub model's revision is known once it has loaded.
    for scored in scored_lists:
        with_makers(scored.nbest, made_by, [spec.name for spec in specs])
        for name, column in scored.computed.items():
            for hypothesis, value in zip(scored.nbest.hypotheses, column.tolist(), strict=True):
                hypothesis.features[name] = value
        yield scored.nbest


def default_features(largest_list: int, *, has_source: bool) -> list[FeatureSpec]:
    """The two that cost almost nothing."""
    options = {"aggregate": "yes"} if largest_list > MAX_EXACT_HYPOTHESES else {}
    guards = [FeatureSpec("guards")] if has_source else []
    return name_features([FeatureSpec("mbr", "chrf", options=options), *guards])


def _untuned_weights(specs: list[FeatureSpec]) -> dict[str, float]:
    if len(specs) < 2:
        return {column: 1.0 for spec in specs for column in spec.columns}
    main, *guards = sorted(specs, key=lambda spec: spec.feature.is_penalty)
    worth = main.feature.worth_of_a_fault
    if worth is None or not all(spec.feature.is_penalty for spec in guards):
        remedy = (
            "Run `fairseq-ext tune`, and give --weights. Only mbr and guards go together untuned"
        )
        raise InputError("several features need weights", remedy)
    return {main.name: 1.0} | {column: worth for spec in guards for column in spec.columns}


def _in_decoder_order(scored: ScoredList, allow_faults: bool) -> Ranking:
    """For weights without any column."""
    has_scores = all(hypothesis.score is not None for hypothesis in scored.nbest.hypotheses)
    column = DECODER_SCORE if has_scores else DECODER_RANK
    ranking = scored.rank({column: 1.0}, allow_faults=allow_faults)
    return replace(ranking, by_score=decoder_order(scored.nbest))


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
