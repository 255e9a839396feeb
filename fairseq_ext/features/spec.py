"""A feature as the user asks for it, before anything is loaded."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from fairseq_ext.errors import InputError
from fairseq_ext.features import FEATURES
from fairseq_ext.features.base import Feature, ensemble_members
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.tuning.columns import BUILT_IN

USAGES = {kind: f"{kind}={each.value}".rstrip("=") for kind, each in FEATURES.items()}


@dataclass(frozen=True)
class FeatureSpec:
    """`--feature KIND=VALUE name=NAME OPTION=VALUE`"""

    kind: str
    value: str = ""
    _: KW_ONLY
    name: str = ""
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in FEATURES:
            known = ", ".join(USAGES.values())
            raise InputError(f"unknown feature {self.kind!r}", f"Choose from {known}")
        if bool(self.value) != bool(self._feature.value):
            raise InputError(f"the feature {self} is not well formed", f"Write {USAGES[self.kind]}")
        for option in self.options.keys() - self._feature.options.keys():
            raise InputError(
                f"the feature {self.kind} has no option {option!r}",
                f"It takes {', '.join(('name', *self._feature.options))}; "
                "each further feature needs its own --feature",
            )
        if self.name in BUILT_IN or not re.fullmatch(r"[\w.+-]*", self.name):
            raise InputError(
                f"a feature cannot be named {self.name!r}",
                f"Use letters, digits and _.+-, and none of {', '.join(BUILT_IN)}",
            )

    def __str__(self) -> str:
        return f"{self.kind}={self.value}" if self.value else self.kind

    @property
    def _feature(self) -> Feature:
        return FEATURES[self.kind]

    @property
    def files(self) -> dict[str, str]:
        return {
            key: path
            for key, path in self.options.items()
            if path and self._feature.options_are_files
        }

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}_{part}" for part in self._feature.parts] or [self.name]


def model_of(spec: FeatureSpec) -> str:
    """The path or hub name of what the feature runs, or nothing."""
    feature = FEATURES[spec.kind]
    if feature.is_model:
        return spec.value
    default = feature.default_models.get(spec.value, "")
    return default and (spec.options.get("model") or default)


def models_of(spec: FeatureSpec) -> list[str]:
    """Several, for an ensemble."""
    return ensemble_members(model_of(spec)) if model_of(spec) else []


def with_model(spec: FeatureSpec, model: str) -> FeatureSpec:
    if FEATURES[spec.kind].is_model:
        return replace(spec, value=model)
    return replace(spec, options={**spec.options, "model": model})


def parse_feature(words: Sequence[str]) -> FeatureSpec:
    """The words after one `--feature`."""
    kind, _, value = words[0].partition("=")
    for word in words[1:]:
        if "=" not in word:
            raise InputError(
                f"expected OPTION=VALUE after the feature {words[0]}, found {word!r}",
                "Put quotes around a value with spaces, and give each feature its own --feature",
            )
    options = {key: setting for key, _, setting in (word.partition("=") for word in words[1:])}
    return FeatureSpec(kind, value, name=options.pop("name", ""), options=options)


def load_feature(spec: FeatureSpec, scoring: ScoringOptions | None = None) -> Scorer:
    return FEATURES[spec.kind].load(spec.value, spec.options, scoring or ScoringOptions())


def name_features(
    features: Iterable[FeatureSpec | str], tokenize: str | None = None
) -> list[FeatureSpec]:
    """Give each feature a name of its own: `reranker`, `reranker2`, `mbr_chrf`.

    Those that count words as the metric does remember its tokenizer.
    """
    features = [features] if isinstance(features, str) else features
    specs = [parse_feature([f]) if isinstance(f, str) else f for f in features]
    taken = [spec.name for spec in specs if spec.name]
    for name in taken:
        if taken.count(name) > 1:
            raise InputError(f"two features are named {name}", "Give each its own name=")
    named = []
    for spec in specs:
        feature = FEATURES[spec.kind]
        if tokenize and spec.value in feature.tokenized_values:
            spec = replace(spec, options={"tokenize": tokenize, **spec.options})
        if not spec.name:
            stem = f"{spec.kind}_{spec.value}" if feature.is_named_by_value else spec.kind
            names = (f"{stem}{number if number > 1 else ''}" for number in range(1, len(specs) + 1))
            spec = replace(spec, name=next(name for name in names if name not in taken))
            taken.append(spec.name)
        named.append(spec)
    return named
