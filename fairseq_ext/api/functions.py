"""Plain functions as features. Each gives a column that is named after it."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real

from fairseq_ext.errors import InputError
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.lists.nbest import NBestList

# It takes a hypothesis's text, or the source and that text. Higher is better.
Function = Callable[..., float]


def split_features(
    features: Sequence[FeatureSpec | str | Function] | str | Function,
) -> tuple[list[FeatureSpec | str], dict[str, Function]]:
    """The other features, and the functions by name."""
    given = [features] if isinstance(features, str) or callable(features) else features
    functions = [each for each in given if callable(each)]
    named = {getattr(each, "__name__", type(each).__name__).strip("<>"): each for each in functions}
    if len(named) < len(functions):
        raise InputError("two functions have the same name", "Define each under its own")
    return [each for each in given if not callable(each)], named


def with_functions(nbest: NBestList, functions: dict[str, Function]) -> NBestList:
    """A copy of the list whose hypotheses have the functions' columns."""
    hypotheses = [replace(each, features=dict(each.features)) for each in nbest.hypotheses]
    for name, function in functions.items():
        parameters = inspect.signature(function).parameters.values()
        takes_source = sum(each.default is each.empty for each in parameters) > 1
        if takes_source and nbest.source is None and hypotheses:
            raise InputError(f"the function {name} needs the source", "Give it")
        for each in hypotheses:
            value = function(nbest.source, each.text) if takes_source else function(each.text)
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(
                    f"the function {name} gave {value!r:.40}", "Return a finite number"
                )
            each.features[name] = float(value)
    return replace(nbest, hypotheses=hypotheses)
