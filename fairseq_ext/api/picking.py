"""`Reranker`, which picks from lists, and `score_lists`, which stores features with them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from fairseq_ext.api.arguments import Features, GivenGlossary, collect
from fairseq_ext.api.functions import Function, split_features, with_functions
from fairseq_ext.api.memories import GivenMemory, open_memory
from fairseq_ext.api.provenance import (
    WHOLE_LIST,
    Maker,
    check_makers,
    makers,
    stored_makers,
    with_makers,
)
from fairseq_ext.api.weighting import (
    check_max_risk,
    default_features,
    features_for,
    scores_add_nothing,
    untuned_weights,
    weights_from_mapping,
)
from fairseq_ext.errors import InputError
from fairseq_ext.evaluation.review import Choice
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import FeatureSpec, name_features
from fairseq_ext.files import StrPath
from fairseq_ext.lists.answers import keep_answers
from fairseq_ext.lists.glossary import Glossary
from fairseq_ext.lists.journal import Journal
from fairseq_ext.lists.json_fields import as_string
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.matches import has_close_match
from fairseq_ext.lists.nbest import ERROR, Hypothesis, NBestList, decoder_order
from fairseq_ext.lists.reading import Shard
from fairseq_ext.lists.scorer import Lists, Progress, ScoringOptions, no_progress
from fairseq_ext.text.subwords import join_plain_marks
from fairseq_ext.tuning.columns import (
    DECODER_RANK,
    DECODER_SCORE,
    SYNONYMS,
    Ranking,
    ScoredList,
    is_built_in,
)
from fairseq_ext.tuning.pools import renamed_systems
from fairseq_ext.tuning.risk import RiskModel
from fairseq_ext.weights import Weights


class Reranker:
    """Picks the best hypothesis of each n-best list, with its models loaded once.

    With `weights`, it picks by them; `features` then replace theirs of the same name, which is
    how a `column` gets the file for new lists. Without weights it picks by one feature, or by `mbr`
    and `guards`. With neither it follows the decoder's scores, and in a list that has none MBR
    with the guards. With `reuse_scores` the lists must hold the features' columns. A hypothesis
    with a gross fault loses to any sound one, unless `allow_faults` is set.

    A feature may be a function of a hypothesis's text, or of the source and that text. Weights may
    be a mapping from columns to numbers. Among sound hypotheses, the one that meets more terms of
    the `glossary` wins. `choose` asks for a review of a fault, a missed term or a risk over
    `max_risk`.

    `memory` names files of approved translations, which count beside those that `fit` kept with the
    weights. A source that is there gets its approved translation, even if its list lacks it.

    Threads may share it, and take turns at its models.
    """

    def __init__(
        self,
        weights: Weights | Mapping[str, float] | StrPath | None = None,
        features: Sequence[FeatureSpec | str | Function] = (),
        *,
        glossary: GivenGlossary = None,
        memory: GivenMemory = None,
        max_risk: float | None = None,
        tokenize: str | None = None,
        reuse_scores: bool = False,
        allow_faults: bool = False,
        options: ScoringOptions | None = None,
    ) -> None:
        others, self._functions = split_features(features)
        specs = name_features(others, tokenize)
        self._makers: dict[str, Maker] = {}
        self._risk: RiskModel | None = None
        self._can_do_without_scores = False
        if isinstance(weights, Mapping):
            weights = weights_from_mapping(weights, specs)
        if weights is not None:
            weights = weights if isinstance(weights, Weights) else Weights.load(weights)
            self._weights, self._risk = weights.columns, weights.risk
            self._can_do_without_scores = scores_add_nothing(weights)
            hashes = {n: h for n, h in weights.hashes.items() if n not in {s.name for s in specs}}
            specs = features_for(weights, specs, check_models=not reuse_scores)
            tuned_on = stored_makers(weights.tuning)
            self._makers = {n: m for n, m in tuned_on.items() if n not in {s.name for s in specs}}
        else:
            self._weights, hashes = untuned_weights(specs, list(self._functions)), {}
        languages = weights.languages if weights else LanguagePair()
        self._glossary = None if glossary is None else Glossary.of(glossary, languages)
        check_max_risk(max_risk, self._risk, weights)
        self._max_risk = max_risk
        if reuse_scores:
            self._makers |= makers(specs, hashes)
        self._allow_faults = allow_faults
        self._has_no_settings = weights is None and not self._weights
        self._features = LoadedFeatures(specs, options, reuse_scores, open_memory(memory, weights))
        self._features.load()  # A mistake in a model shows now, and not at the first list.

    def choose(
        self, hypotheses: Sequence[str] | Mapping[str, str], source: str | None = None
    ) -> Choice:
        """Choose the best of one source's translations, which a mapping may name by system."""
        if isinstance(hypotheses, str):
            raise InputError(
                "expected several translations, found one string", "Give a list of them"
            )
        systems = list(hypotheses) if isinstance(hypotheses, Mapping) else [None] * len(hypotheses)
        texts = hypotheses.values() if isinstance(hypotheses, Mapping) else hypotheses
        nbest = NBestList(
            0, [Hypothesis(t, system=s) for t, s in zip(texts, systems, strict=True)], source
        )
        for each in nbest.hypotheses:
            each.text = join_plain_marks(as_string(each.text, "a translation"))
        keep_answers(nbest)
        [ranking] = self.rank([nbest])
        return Choice.of(ranking, ranking.best, self._max_risk)

    def pick(
        self, lists: Iterable[NBestList], *, progress: Progress = no_progress
    ) -> Iterator[tuple[NBestList, int | None]]:
        """Yield each list with the index of its best hypothesis, or with None if it is empty."""
        for ranking in self.rank(lists, progress=progress):
            yield ranking.nbest, ranking.best

    def rerank(self, lists: Iterable[NBestList]) -> list[str]:
        """The best text of each list; an empty list gives an empty string."""
        return [ranking.best_text for ranking in self.rank(lists)]

    def rank(
        self,
        lists: Iterable[NBestList],
        *,
        progress: Progress = no_progress,
        journal: Journal | None = None,
    ) -> Iterator[Ranking]:
        """Rank each list, giving its new order, the combined scores and each column's share."""
        collected = collect(lists)
        # A sparse column may be absent from one shard.
        whole, start = (
            (collected.whole, collected.start) if isinstance(collected, Shard) else (collected, 0)
        )
        weights, risk = self._weights_for(whole)
        if self._glossary:
            self._glossary.check_fits(len(whole))
        scored = enumerate(self._features.run(collected, progress, journal), start)
        return (self._rank(each, position, weights, risk) for position, each in scored)

    def stream(self, lists: Iterable[NBestList]) -> Iterator[Ranking]:
        """Rank each list before the next is read, and otherwise as `rank` does.

        The first list must show all the systems and columns that the weights use.
        """
        if files := [path for spec in self._features.specs for path in spec.feature.list_files]:
            raise InputError("cannot follow a stream", "Store it with `score`", path=files[0])
        weights: dict[str, float] | None = None
        risk = None
        for position, nbest in enumerate(lists):
            try:
                if weights is None and nbest.hypotheses:
                    weights, risk = self._weights_for(collect([nbest]))
                [scored] = self._features.run(collect([nbest]))
                yield self._rank(scored, position, weights or {}, risk)
            except InputError as error:
                if weights is None:  # Then the fault is not in this one list.
                    raise
                yield failed_ranking(nbest, error)

    def _rank(
        self, scored: ScoredList, position: int, weights: dict[str, float], risk: RiskModel | None
    ) -> Ranking:
        nbest = self._glossary.attach(scored.nbest, position) if self._glossary else scored.nbest
        nbest = with_functions(nbest, self._functions) if self._functions else nbest
        scored = replace(scored, nbest=nbest).with_approved()
        lacks_scores = any(h.score is None for h in nbest.hypotheses)
        check_makers(nbest, self._makers)
        has_match = self._has_no_settings and has_close_match(nbest)
        if self._has_no_settings and (lacks_scores or has_match):
            facts = {"has_source": nbest.source is not None, "has_memory": has_match}
            specs = default_features(len(nbest.hypotheses), **facts)
            [scored] = LoadedFeatures(specs, None).run([scored.nbest])
            weights = untuned_weights(specs)
        elif self._has_no_settings:
            weights = {DECODER_SCORE: 1.0}
        elif not self._weights:
            return _in_decoder_order(scored, self._allow_faults, risk)
        elif lacks_scores and self._can_do_without_scores:
            weights = {name: weight for name, weight in weights.items() if name != DECODER_SCORE}
        return scored.rank(weights, allow_faults=self._allow_faults, risk=risk)

    def _weights_for(self, lists: Lists) -> tuple[dict[str, float], RiskModel | None]:
        """The weights that are not 0, and the risk, under the names that these lists use."""
        computed = [column for spec in self._features.specs for column in spec.columns]
        computed += self._functions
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
            return weights, self._risk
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
        renamed = {names.get(name, name): weight for name, weight in weights.items()}
        return renamed, self._risk and self._risk.renamed(names)


def score_lists(
    lists: Iterable[NBestList],
    features: Features,
    *,
    tokenize: str | None = None,
    options: ScoringOptions | None = None,
    progress: Progress = no_progress,
) -> Iterator[NBestList]:
    """Yield each list, with the features' columns added to its hypotheses' `features`."""
    loaded = LoadedFeatures(specs := name_features(features, tokenize), options)
    scored_lists = loaded.run(collect(lists), progress)
    made_by = makers(specs)  # A hub model's revision is known once it has loaded.
    for spec, scorer in zip(specs, loaded.load(), strict=True):
        if scorer.reads_whole_list:
            made_by[spec.name][WHOLE_LIST] = "yes"
    for scored in scored_lists:
        with_makers(scored.nbest, made_by, [spec.name for spec in specs])
        for name, column in scored.computed.items():
            for hypothesis, value in zip(scored.nbest.hypotheses, column.tolist(), strict=True):
                hypothesis.features[name] = value
        yield scored.nbest


def failed_ranking(nbest: NBestList, error: InputError) -> Ranking:
    """Return a stream's answer to an input that it cannot take, with that input's own keys."""
    failed = NBestList(nbest.id, [], nbest.source, extra=nbest.extra | {ERROR: str(error)})
    return ScoredList(failed, {}).rank({})


def _in_decoder_order(scored: ScoredList, allow_faults: bool, risk: RiskModel | None) -> Ranking:
    """Rank a list in the decoder's order, as weights without any column do."""
    has_scores = all(hypothesis.score is not None for hypothesis in scored.nbest.hypotheses)
    column = DECODER_SCORE if has_scores else DECODER_RANK
    ranking = scored.rank({column: 1.0}, allow_faults=allow_faults, risk=risk)
    return replace(ranking, by_score=decoder_order(scored.nbest))
