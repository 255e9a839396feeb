"""A feature as the user asks for it, before anything is loaded."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace

from fairseq_ext.errors import InputError
from fairseq_ext.rerank.features.guards import GUARDS

DECODER_SCORE, DECODER_RANK, LENGTH = "decoder_score", "decoder_rank", "length"
BUILT_IN = (DECODER_SCORE, DECODER_RANK, LENGTH)
CHUNK_HYPOTHESES = 4096


@dataclass(frozen=True)
class Kind:
    """`value` says what follows the `=`. Each of `parts` is a column; none means one column.

    `chunk` is how many hypotheses it gets at once: enough to sort into even batches, and few enough
    for a progress bar to move.
    """

    value: str
    options: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    chunk: int = CHUNK_HYPOTHESES

    @property
    def is_model(self) -> bool:
        return self.value == "MODEL"


# The options that name a file, and what that is. Only DrNMT checkpoints have use for them.
FILE_OPTIONS = {
    "sentencepiece-model": "the model that split the training data",
    "dictionary": "the dict.txt of the training data",
    "pretrained-model": "the model.pt that training started from, if it has moved",
}
_TRANSLATION_OPTIONS = ("prompt", "source-lang", "target-lang", "tokenizer")
KINDS = {
    "reranker": Kind("MODEL", tuple(FILE_OPTIONS)),
    "mbr": Kind("chrf|bleu", ("aggregate", "tokenize")),
    "forward": Kind("MODEL", _TRANSLATION_OPTIONS, chunk=2048),
    "channel": Kind("MODEL", _TRANSLATION_OPTIONS, chunk=512),
    "lm": Kind("MODEL", ("prompt",), chunk=1024),
    "similarity": Kind("MODEL", ("prompt",)),
    "normalized": Kind("LENPEN"),
    "column": Kind("FILE"),
    "guards": Kind("", parts=tuple(GUARDS)),
}
USAGE = ", ".join(f"{name}={kind.value}" if kind.value else name for name, kind in KINDS.items())


@dataclass(frozen=True)
class FeatureSpec:
    """`--feature KIND=VALUE name=NAME OPTION=VALUE`"""

    kind: str
    value: str = ""
    _: KW_ONLY
    name: str = ""
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"unknown feature {self.kind!r}", f"Choose from {USAGE}")
        kind = KINDS[self.kind]
        if bool(self.value) != bool(kind.value):
            usage = f"{self.kind}={kind.value}" if kind.value else self.kind
            raise InputError(f"the feature {self} is not well formed", f"Write {usage}")
        for option in self.options.keys() - set(kind.options):
            raise InputError(
                f"the feature {self.kind} has no option {option!r}",
                f"It takes {', '.join(('name', *kind.options))}; "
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
    def files(self) -> dict[str, str]:
        return {key: path for key, path in self.options.items() if key in FILE_OPTIONS and path}

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}_{part}" for part in KINDS[self.kind].parts] or [self.name]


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


def name_features(features: Iterable[FeatureSpec | str]) -> list[FeatureSpec]:
    """Give each feature a name of its own: `reranker`, `reranker2`, `mbr_chrf`."""
    specs = [parse_feature([f]) if isinstance(f, str) else f for f in features]
    taken = [spec.name for spec in specs if spec.name]
    for name in taken:
        if taken.count(name) > 1:
            raise InputError(f"two features are named {name}", "Give each its own name=")
    named = []
    for spec in specs:
        if not spec.name:
            stem = f"mbr_{spec.value}" if spec.kind == "mbr" else spec.kind
            names = (f"{stem}{number if number > 1 else ''}" for number in range(1, len(specs) + 1))
            spec = replace(spec, name=next(name for name in names if name not in taken))
            taken.append(spec.name)
        named.append(spec)
    return named
