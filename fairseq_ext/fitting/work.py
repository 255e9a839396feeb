"""The work of a route, which settles a tie: the weights that a token meets, times the tokens.

It is counted and not timed, so that the same data give the same route on a busy machine too.
"""

from collections.abc import Mapping, Sequence

from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.pretrained import measure_model
from fairseq_ext.fitting.routes import Routes

# COMET's models have no configuration to count by. Most are built on XLM-R large, which has these.
_WEIGHTS_OF_A_LEARNED_METRIC = 300_000_000


def route_work(routes: Routes, name: str, features: Sequence[FeatureSpec], split: Split) -> float:
    """Return the work of a route that uses these features. The user's decoder is not counted."""
    lineup, work = routes.lineups[name], 0.0
    for each in lineup.own:
        weights = each.work_for_a_token + _weights_met(each.feature, routes.origins)
        work += weights * _tokens(routes.proposed(split, each))
    if lineup.reranks:  # Reading the lists counts as one weight, and so does each feature.
        weights = 1 + sum(1 + _weights_met(spec, routes.origins) for spec in features)
        work += weights * _tokens(routes.lists_of(split, name))
    return work


def _tokens(lists: Split) -> int:
    return lists.source_tokens + lists.hypothesis_tokens


def _weights_met(spec: FeatureSpec | None, origins: Mapping[str, str]) -> float:
    if not (spec and spec.model):
        return 0
    origin = origins.get(spec.name)
    sizes = map(measure_model, [origin] if origin else spec.model.members)
    weights = sum(size.layers + size.head for size in sizes)
    return _WEIGHTS_OF_A_LEARNED_METRIC if spec.feature.metric_name and not weights else weights
