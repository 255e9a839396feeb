"""How to reach a model and how to speak to it. Importing this needs no torch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.models.chat import takes_languages
from fairseq_ext.models.prompt import Prompt

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_HUB_NAME_AT_REVISION = re.compile(r"(\w[\w.-]*(?:/[\w.-]+)?)@([\w./-]+)")


@dataclass(frozen=True)
class ModelSpec:
    """A model as flags, features, exports and weights name it.

    A prompt or a language that is None is the one that the model was trained with, if it is one
    of ours. `files` are those that it needs beside its own, by the name of their option.
    """

    name: str  # A hub name, a folder or a checkpoint.
    revision: str | None = None  # Of a hub model: a commit, a tag or a branch.
    prompt: Prompt | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    tokenizer: str | None = None  # The one that a fairseq checkpoint's text went through.

    @classmethod
    def parse(
        cls,
        name: StrPath,
        prompt: str | None = None,
        chat_template: bool = False,
        source_lang: str | None = None,
        target_lang: str | None = None,
        files: Mapping[str, str | None] | None = None,
        tokenizer: str | None = None,
    ) -> "ModelSpec":
        """Make a spec from what users write. A hub model's name may end in `@REVISION`."""
        name, revision = str(name), None
        if not Path(name).exists() and (match := _HUB_NAME_AT_REVISION.fullmatch(name)):
            name, revision = match.groups()
        has_prompt = prompt is not None or chat_template
        parsed = Prompt.parse(prompt or "", chat_template) if has_prompt else None
        given = {option: path for option, path in (files or {}).items() if path}
        return cls(name, revision, parsed, source_lang, target_lang, given, tokenizer)

    def __str__(self) -> str:
        """The name and the revision, as `parse` reads them."""
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @property
    def members(self) -> list[str]:
        """The paths of an ensemble, which fairseq writes as `a.pt:b.pt`, or else the one name."""
        return re.split(r"(?<=\.pt):", self.name)

    @property
    def is_local(self) -> bool:
        return all(Path(member).exists() for member in self.members)

    @property
    def settings(self) -> dict[str, Any]:
        """How the model is spoken to, as checkpoints and exports store it."""
        prompt = self.prompt and str(self.prompt)
        end = {"prompt_end": self.prompt.end} if self.prompt and self.prompt.end else {}
        tokenizer = {"text_tokenizer": self.tokenizer} if self.tokenizer else {}
        languages = {"source_lang": self.source_lang, "target_lang": self.target_lang}
        return {"prompt": prompt, **languages, **end, **tokenizer}

    @property
    def flags(self) -> list[str]:
        """The prompt, languages and tokenizer as flags for fairseq-train."""
        given = {name: text for name, text in self.settings.items() if text is not None}
        flags = [f"--{name.replace('_', '-')}={text}" for name, text in given.items()]
        return [*flags, "--chat-template"] if self.prompt and self.prompt.is_chat else flags

    def completed(self, settings: Mapping[str, Any]) -> "ModelSpec":
        """Return the spec with a stored model's `settings` for whatever was left out."""
        if settings.get("prompt_end") and (self.source_lang or self.target_lang):
            return self  # The languages fill the chat template anew.
        stored = None if (text := settings.get("prompt")) is None else Prompt.parse(text)
        return replace(
            self,
            prompt=self.prompt or (stored and replace(stored, end=settings.get("prompt_end"))),
            source_lang=self.source_lang or settings.get("source_lang"),
            target_lang=self.target_lang or settings.get("target_lang"),
            tokenizer=self.tokenizer or settings.get("text_tokenizer"),
        )

    def refuse_a_tokenizer(self) -> None:
        """Refuse a named tokenizer, for a model that brings its own."""
        if self.tokenizer is not None:
            raise InputError(
                "only a fairseq model takes a tokenizer", "Leave it out", path=self.name
            )

    def for_causal_lm(self, tokenizer: "PreTrainedTokenizerBase") -> "ModelSpec":
        """Return the spec with its chat template and language codes turned into a plain prompt.

        Only a chat template can take language codes.
        """
        languages, prompt = (self.source_lang, self.target_lang), self.prompt
        if any(languages):
            if not takes_languages(tokenizer):
                cause = "this causal LM takes no language codes"
                raise InputError(cause, "Name the languages in its prompt", path=str(self))
            prompt = replace(prompt or Prompt(), is_chat=True)
        prompt = prompt and prompt.for_model(str(self), tokenizer, languages)
        return replace(self, prompt=prompt, source_lang=None, target_lang=None)

    def moved(self, place: Callable[[str], str]) -> "ModelSpec":
        """Return the spec of a local model with each of its paths changed by `place`."""
        files = {option: place(path) for option, path in self.files.items()}
        name = ":".join(map(place, ModelSpec(str(self)).members))  # A path may hold an @.
        return replace(self, name=name, revision=None, files=files)

    def fetch_snapshot(self) -> Path:
        """Fetch a hub model's config, and return its cache folder, named after its commit.

        As transformers would, it asks the hub unless the revision is a commit.
        """
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.name, "config.json", revision=self.revision)).parent

    def fetch_commit(self) -> str | None:
        """Fetch a hub model's commit, which `pinned` then knows too, or return None on failure."""
        try:
            return self.fetch_snapshot().name
        except Exception:  # The hub client has many errors. Loading the model reports them.
            return None

    def cached_commit(self) -> str | None:
        """The commit of a hub model that this machine has loaded."""
        folder = self.cached_snapshot()
        return folder.name if folder else None

    def cached_snapshot(self) -> Path | None:
        """Return the folder in the hub's cache that holds the model's revision, or None."""
        from huggingface_hub import try_to_load_from_cache
        from huggingface_hub.errors import HFValidationError

        for file in ("config.json", "hparams.yaml"):  # COMET's models have only the second.
            try:
                cached = try_to_load_from_cache(self.name, file, revision=self.revision)
            except HFValidationError:
                break
            if isinstance(cached, str):
                return Path(cached).parent
        return None

    def pinned(self) -> "ModelSpec":
        """Return a hub model's spec at the commit that this machine has loaded, others as is."""
        commit = None if self.is_local else self.cached_commit()
        return replace(self, revision=commit) if commit else self
