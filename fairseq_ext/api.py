"""Inspect, score, tune, rerank and evaluate from Python. The commands only call these."""

import logging
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import cast

from fairseq_ext.errors import InputError
from fairseq_ext.features import FEATURES
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nbest.reading import Shard
from fairseq_ext.rerank import tuning
from fairseq_ext.rerank.columns import BUILT_IN, LENGTH
from fairseq_ext.rerank.evaluation import Evaluation, compare
from fairseq_ext.rerank.inspection import Inspection, count_and_compare
from fairseq_ext.rerank.metrics import get_metric
from fairseq_ext.rerank.scorer import Lists, Progress, ScoringOptions, no_progress
from fairseq_ext.weights import Weights, model_hash

logger = logging.getLogger(__name__)
Features = Sequence[FeatureSpec | str]


def tune(
    lists: Iterable[NBestList],
    features: Features = (),
    *,
    metric: str = "bleu",
    tokenize: str | None = None,
    keep_length: bool = False,
    exclude: Sequence[str] = (),
    seed: int = 1,
    reuse_scores: bool = False,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Weights:
    """Weights for the decoder's score, the length, the lists' own columns and `features`.

    `keep_length` holds the output's total length at the decoder's. `exclude` has names or
    patterns of columns to leave out. The scores and any warnings are in the result's `tuning`.
    With `reuse_scores` no feature is run: the lists hold their columns, as `score` stored them.
    """
    collected, target = _collect(lists), get_metric(metric, tokenize)
    first = _first(collected)
    target.choice_statistics(first)  # Without references, fail before any model is loaded.
    specs = name_features(features, tokenize)
    names = tuning.choose_columns(collected, [c for spec in specs for c in spec.columns], exclude)
    if keep_length and LENGTH not in names:
        raise InputError("--keep-length works through the column length", "Do not exclude it")
    hashes = {spec.name: digest for spec in specs if (digest := model_hash(spec))}
    loaded = LoadedFeatures(specs, options, reuse_scores)
    data = tuning.tuning_set(loaded.run(collected, progress), names, target)
    fit = tuning.fit_weights(data, names, target, seed=seed, keep_length=keep_length)

    checks = [name for name in ("bleu", "chrf") if name != metric and first.references]
    picks = data.picks(fit.weights) - data.starts
    effects = tuning.side_effects(collected, picks, [get_metric(n, tokenize) for n in checks])
    record = {
        "metric": metric,
        "signature": target.signature(len(first.references)),
        "lists": len(collected),
        "seed": seed,
        "keep_length": keep_length,
        "decoder": fit.decoder,
        "tuned": fit.tuned,
        "cross_validated": fit.cross_validated,
        "adds": dict(zip(names, fit.adds, strict=False)),
        "side_effects": effects,
        "warnings": tuning.warnings(target, fit, effects),
    }
    specs = [_with_absolute_paths(spec) if spec.name in hashes else spec for spec in specs]
    return Weights(dict(zip(names, fit.weights.tolist(), strict=True)), specs, hashes, record)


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
            self._weights = {name: weight for name, weight in weights.columns.items() if weight}
            specs = _features_for(weights, specs, check_models=not reuse_scores)
        elif len(specs) > 1:
            raise InputError(
                "several features need weights", "Run `fairseq-ext tune`, and give --weights"
            )
        else:
            self._weights = {column: 1.0 for spec in specs for column in spec.columns}
        self._follows_decoder = weights is None and not specs
        self._features = LoadedFeatures(specs, options, reuse_scores)

    def pick(
        self, lists: Iterable[NBestList], *, progress: Progress = no_progress
    ) -> Iterator[tuple[NBestList, int | None]]:
        """Each list with the index of its best hypothesis, or with None if it is empty."""
        collected = _collect(lists)
        # A sparse column may be absent from one shard.
        self._check_stored_columns(collected.whole if isinstance(collected, Shard) else collected)
        for scored in self._features.run(collected, progress):
            nbest = scored.nbest
            if not nbest.hypotheses:
                yield nbest, None
            else:
                yield (
                    nbest,
                    nbest.decoder_pick if self._follows_decoder else scored.pick(self._weights),
                )

    def rerank(self, lists: Iterable[NBestList]) -> list[str]:
        """The best text of each list; an empty list gives an empty string."""
        return ["" if i is None else nbest.hypotheses[i].text for nbest, i in self.pick(lists)]

    def _check_stored_columns(self, lists: Lists) -> None:
        computed = [column for spec in self._features.specs for column in spec.columns]
        missing = set(self._weights).difference(BUILT_IN, computed)
        has_hypotheses = False
        for nbest in lists:
            for hypothesis in nbest.hypotheses:
                has_hypotheses = True
                missing.difference_update(hypothesis.features)
            if not missing:
                return
        if has_hypotheses:
            name = min(missing)
            raise InputError(
                f"the weights use {', '.join(sorted(missing))}, which these lists do not have",
                f"Give it as `--feature column=FILE name={name}` or as the feature that made it, "
                f"or tune with `--exclude {name}`",
            )


def evaluate(
    lists: Iterable[NBestList],
    translations: Sequence[str],
    *,
    metric: str = "bleu",
    tokenize: str | None = None,
    seed: int = 1,
    progress: Progress = no_progress,
) -> Evaluation:
    """Compare one translation for each list with the decoder's and the oracle's picks.

    `metric` chooses the oracle's picks and gives the verdict. `seed` is the bootstrap's.
    """
    collected = _collect(lists)
    if len(translations) != len(collected):
        raise InputError(
            f"there are {len(translations):,} translations for {len(collected):,} lists",
            "Give one for each list",
        )
    names = [n for n in ("bleu", "chrf", "ter") if n != metric and _first(collected).references]
    target, *others = (get_metric(name, tokenize) for name in (metric, *names))
    shown = progress(collected, "metrics", len(collected))
    return compare(shown, translations, target, others, seed=seed)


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
    for scored in loaded.run(_collect(lists), progress):
        for name, column in scored.computed.items():
            for hypothesis, value in zip(scored.nbest.hypotheses, column.tolist(), strict=True):
                hypothesis.features[name] = value
        yield scored.nbest


def inspect_lists(
    lists: Iterable[NBestList],
    *,
    metric: str | None = None,
    tokenize: str | None = None,
    progress: Progress = no_progress,
) -> Inspection:
    """What the lists hold, and the headroom in `metric`, which is BLEU if they have references."""
    collected = _collect(lists)
    has_references = bool(_first(collected).references)
    target = get_metric(metric or "bleu", tokenize) if metric or has_references else None
    return count_and_compare(progress(collected, "lists", len(collected)), target)


def _with_absolute_paths(spec: FeatureSpec) -> FeatureSpec:
    files = {option: str(Path(path).absolute()) for option, path in spec.files.items()}
    return replace(spec, value=str(Path(spec.value).absolute()), options={**spec.options, **files})


def _collect(lists: Iterable[NBestList]) -> Lists:
    return cast(Lists, lists) if isinstance(lists, Sized) else list(lists)


def _first(lists: Lists) -> NBestList:
    for nbest in lists:
        return nbest
    raise InputError("there are no lists", "Give at least one")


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
                logger.warning(f"{spec.value} is not the model that {spec.name} was tuned with.")
        specs.append(spec)
    for spec in weights.features:
        if FEATURES[spec.kind].belongs_to_lists or any(spec.name == each.name for each in given):
            continue
        if any(weights.columns.get(column) for column in spec.columns):
            if check_models:
                _check_model(spec, weights.hashes.get(spec.name))
            specs.append(spec)
    return specs


def _check_model(spec: FeatureSpec, tuned_hash: str | None) -> None:
    if tuned_hash is None or (found := model_hash(spec)) == tuned_hash:
        return
    for option, path in spec.files.items():
        if found and not Path(path).exists():
            raise InputError(
                f"the {option} of the feature {spec.name} is missing",
                f"Say where it is with `--feature {spec} name={spec.name} {option}=FILE`",
                path=path,
            )
    problem = "is missing" if found is None else "has changed since the weights were tuned"
    raise InputError(
        f"the model of the feature {spec.name} {problem}",
        f"Tune again, or say which to use with `--feature {spec.kind}=PATH name={spec.name}`",
        path=spec.value,
    )
