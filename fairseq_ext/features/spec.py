"""A feature as the user asks for it, before anything is loaded."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

from fairseq_ext.errors import InputError, needing_memory
from fairseq_ext.features import FEATURES
from fairseq_ext.features.base import Feature
from fairseq_ext.features.options import option_help, split_options, typed_options
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.tuning.columns import BUILT_IN

USAGES = {kind: f"{kind}={each.value_name}".rstrip("=") for kind, each in FEATURES.items()}


@dataclass(frozen=True)
class FeatureSpec:
    """A feature as the user asks for it: `--feature KIND=VALUE name=NAME OPTION=VALUE`."""

    kind: str
    value: str = ""
    _: KW_ONLY
    name: str = ""
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in FEATURES:
            known = ", ".join(USAGES.values())
            raise InputError(f"unknown feature {self.kind!r}", f"Choose from {known}")
        if bool(self.value) != bool(FEATURES[self.kind].value_name):
            raise InputError(f"the feature {self} is not well formed", f"Write {USAGES[self.kind]}")
        _ = self.model  # This checks the options and the prompt.
        if self.name in BUILT_IN or not re.fullmatch(r"[\w.+-]*", self.name):
            raise InputError(
                f"a feature cannot be named {self.name!r}",
                f"Use letters, digits and _.+-, and none of {', '.join(BUILT_IN)}",
            )

    def __str__(self) -> str:
        return f"{self.kind}={self.value}" if self.value else self.kind

    @cached_property
    def feature(self) -> Feature:
        kind = FEATURES[self.kind]
        return kind(self.value, **typed_options(kind, self.options, f"the feature {self.kind}"))

    @property
    def columns(self) -> list[str]:
        return self.feature.columns(self.name)

    @property
    def model(self) -> ModelSpec | None:
        return self.feature.model_spec

    def with_model(self, model: ModelSpec) -> "FeatureSpec":
        """The same feature with its model, and that model's further files, somewhere else."""
        if self.feature.value_name == "MODEL":
            return replace(self, value=str(model), options={**self.options, **model.files})
        return replace(self, options={**self.options, "model": str(model)})


def parse_feature(words: Sequence[str]) -> FeatureSpec:
    """The feature that the words after one `--feature` ask for."""
    kind, _, value = words[0].partition("=")
    options = split_options(words, "give each feature its own --feature")
    return FeatureSpec(kind, value, name=options.pop("name", ""), options=options)


def load_feature(spec: FeatureSpec, scoring: ScoringOptions | None = None) -> Scorer:
    with needing_memory(spec):
        return spec.feature.load(scoring or ScoringOptions())


def name_features(
    features: Iterable[FeatureSpec | str], tokenize: str | None = None
) -> list[FeatureSpec]:
    """Give each feature a name of its own: `reranker`, `reranker2`, `mbr_chrf`.

    One with the option `tokenize` takes the metric's tokenizer, unless it has its own.
    """
    features = [features] if isinstance(features, str) else features
    specs = [parse_feature([f]) if isinstance(f, str) else f for f in features]
    taken = [spec.name for spec in specs if spec.name]
    if twice := [name for name in taken if taken.count(name) > 1]:
        raise InputError(f"two features are named {twice[0]}", "Give each its own name=")
    named = []
    for spec in specs:
        if tokenize and "tokenize" in option_help(spec.feature):
            spec = replace(spec, options={"tokenize": tokenize, **spec.options})
        if not spec.name:
            stem = spec.feature.default_name(spec.kind)
            names = (f"{stem}{number if number > 1 else ''}" for number in range(1, len(specs) + 1))
            spec = replace(spec, name=next(name for name in names if name not in taken))
            taken.append(spec.name)
        named.append(spec)
    return named
