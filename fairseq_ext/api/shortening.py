"""Lists with fewer hypotheses, whose stored columns no longer tell of those that are gone."""

from collections.abc import Sequence
from dataclasses import replace

from fairseq_ext.api.provenance import WHOLE_LIST, stored_makers, with_makers
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.lists.nbest import Hypothesis, NBestList


def shortened(
    whole: NBestList, kept: Sequence[Hypothesis], specs: Sequence[FeatureSpec]
) -> tuple[NBestList, list[str]]:
    """Return the list with only the `kept` hypotheses, and the names of the features that it lost.

    `specs` are the features whose columns it holds.
    A column that depends on the rest of its list is computed anew. Where that would take a model,
    or a source that the list lacks, it is removed, so that nobody takes it for the right one.
    """
    short = replace(whole, hypotheses=[replace(h, features=dict(h.features)) for h in kept])
    makers, lost = stored_makers(whole.extra), []
    for spec in specs if kept else ():
        reads_whole_list = WHOLE_LIST in makers.get(spec.name, ())
        if not reads_whole_list and spec.feature.update_shortened(spec.name, whole, short):
            continue
        lost.append(spec.name)
        for hypothesis in short.hypotheses:
            for column in spec.columns:
                hypothesis.features.pop(column, None)
    with_makers(short, {}, lost)
    return short, lost
