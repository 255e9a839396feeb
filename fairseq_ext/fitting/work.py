"""The work of a route: the weights that a token meets, times the tokens.

It is counted and not timed, so that the same data give the same route on a busy machine too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.pretrained import measure_model
from fairseq_ext.fitting.routes import Routes
from fairseq_ext.routes.lineup import Lineup
from fairseq_ext.routes.proposer import BEAM, Proposer

# COMET's models have no configuration to count by. Most are built on XLM-R large, which has these.
_WEIGHTS_OF_A_LEARNED_METRIC = 300_000_000
_SCORING_BESIDE_SEARCHING = 0.4  # For a token, since scoring takes far larger batches.
_PLAIN_BESIDE_OUR_SEARCH = 1.8  # CTranslate2's time for the same beam, by benchmarks/generation.py.


@dataclass(frozen=True)
class Work:
    """The work that routes do on a split. The user's decoder is not counted."""

    routes: Routes
    split: Split

    def of_route(self, lineup: Lineup, features: Iterable[FeatureSpec] = ()) -> float:
        work, tokens = 0.0, float(self.split.source_tokens)
        for each in lineup.proposers:
            lists, share = self.routes.proposed(self.split, each), self.share_wanted(each)
            tokens += share * lists.hypothesis_tokens
            if not each.is_given:
                weights = each.work_for_a_token + each.searches * self.weights_met(each.feature)
                work += share * weights * (lists.source_tokens + lists.hypothesis_tokens)
        if lineup.reranks:  # Reading the lists counts as one weight, and so does each feature.
            scoring = (1 + _SCORING_BESIDE_SEARCHING * self.weights_met(s) for s in features)
            work += (1 + sum(scoring)) * tokens
        return work

    def charged(self, lineup: Lineup, features: Iterable[FeatureSpec] = ()) -> float:
        """Return the work that a route has to earn. All up to a plain beam search's is the same."""
        return max(self.of_route(lineup, features), self._of_a_plain_search)

    @property
    def _of_a_plain_search(self) -> float:
        """The work of the first writer alone, as a stock decoder would do it."""
        first = next((each.feature for each in self.routes.own if each.feature), None)
        lists = self.split.made(Path(), beam=BEAM)
        tokens = lists.source_tokens + lists.hypothesis_tokens
        return _PLAIN_BESIDE_OUR_SEARCH * self.weights_met(first) * tokens

    def share_wanted(self, proposer: Proposer) -> float:
        """Return the share of the sources for which a proposer runs."""
        if not proposer.is_selective:
            return 1.0
        lists = self.routes.proposed(self.split, proposer).files.lists
        return sum(map(proposer.wants, lists)) / len(lists)

    def weights_met(self, spec: FeatureSpec | None) -> float:
        """Return the weights that a token meets in a feature's model. A light model has none."""
        if not (spec and spec.model):
            return 0
        origin = self.routes.origins.get(spec.name)
        sizes = map(measure_model, [origin] if origin else spec.model.members)
        weights = sum(size.layers + size.head for size in sizes)
        return _WEIGHTS_OF_A_LEARNED_METRIC if spec.feature.metric_name and not weights else weights
