"""How to reach a model and how to speak to it. Importing this needs no torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_ext.files import StrPath
from fairseq_ext.models.prompt import Prompt

_HUB_NAME_AT_REVISION = re.compile(r"(\w[\w.-]*(?:/[\w.-]+)?)@([\w./-]+)")


@dataclass(frozen=True)
class ModelSpec:
    """A model as flags, features, exports and weights name it.

    A prompt or a language that is None is the one that the model was trained with, if it is one
    of ours. `options` are for one family alone, such as the `dictionary` of a DrNMT checkpoint.
    """

    name: str  # A hub name, a folder or a checkpoint.
    revision: str | None = None  # Of a hub model: a commit, a tag or a branch.
    prompt: Prompt | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        name: StrPath,
        prompt: str | None = None,
        chat_template: bool = False,
        source_lang: str | None = None,
        target_lang: str | None = None,
        options: Mapping[str, str] | None = None,
    ) -> "ModelSpec":
        """From what users write. A hub model's name may end in `@REVISION`."""
        name, revision = str(name), None
        if not Path(name).exists() and (match := _HUB_NAME_AT_REVISION.fullmatch(name)):
            name, revision = match.groups()
        has_prompt = prompt is not None or chat_template
        parsed = Prompt.parse(prompt or "", chat_template) if has_prompt else None
        return cls(name, revision, parsed, source_lang, target_lang, options or {})

    def __str__(self) -> str:
        """The name and the revision, as `parse` reads them."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @property
    def members(self) -> list[str]:
        """fairseq writes an ensemble as `a.pt:b.pt`. Any other model is its own one member."""
        return re.split(r"(?<=\.pt):", self.name)

    @property
    def is_local(self) -> bool:
        return all(Path(member).exists() for member in self.members)

    def pinned(self) -> "ModelSpec":
        """A hub model at the commit that this machine has loaded. Any other stays as it is."""
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        if self.is_local:
            return self
        for file in ("config.json", "hparams.yaml"):  # COMET's models have only the second.
            try:
                cached = try_to_load_from_cache(self.name, file, revision=self.revision)
            except HFValidationError:
                break
            if isinstance(cached, str):
                return replace(self, revision=Path(cached).parent.name)
        return self
