"""Reading a checkpoint of stock fairseq with its dictionaries, and writing one again."""

import copy
import json
from argparse import Namespace
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from itertools import permutations
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, models
from fairseq.data import Dictionary
from fairseq.data.data_utils import infer_language_pair
from fairseq.tasks.translation import TranslationTask
from omegaconf import OmegaConf

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import read_lines
from fairseq_ext.models.identity import (
    FAIRSEQ_EXPORT_FILE,
    LANGUAGE_MODELING,
    dictionary_name,
    find_vocabulary,
    stock_checkpoint,
    vocabulary_folders,
)
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.from_fairseq.reader import FairseqReader, read_subword_file
from fairseq_ext.training.checkpoint import Checkpoint, NamedTensors, read_checkpoint, task_name

Config = dict[str, Any]  # fairseq's groups of flags, as plain data.


@dataclass(frozen=True)
class Blueprint:
    """All that makes up a fairseq model but its weights. `files` are read as Latin-1."""

    config: Config
    files: dict[str, str]

    @property
    def languages(self) -> list[str]:
        """The source's and the target's language. A language model has one, which has no name."""
        task = self.config["task"]
        if task["_name"] == LANGUAGE_MODELING:
            return [""]
        return [task["source_lang"], task["target_lang"]]

    @cached_property
    def dictionaries(self) -> list[Dictionary]:
        texts = (self.files[dictionary_name(language)] for language in self.languages)
        return [Dictionary.load(StringIO(text.encode("latin-1").decode())) for text in texts]

    def build(self, name: str, weights: NamedTensors | None = None) -> models.BaseFairseqModel:
        """Return the stock model. Without `weights`, its own are yet to be loaded."""
        cfg = OmegaConf.create(self.config)
        try:
            task = TranslationTask(cfg.task, self.dictionaries[0], self.dictionaries[-1])
            model = models.build_model(cfg.model, task, from_checkpoint=True)
            if weights:
                model.load_state_dict(weights, model_cfg=cfg.model)
        except (AssertionError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(
                f"cannot build the model: {' '.join(str(error).split())[:200]}",
                "Check that the dictionaries are its own and its architecture is one of fairseq's",
                path=name,
            ) from None
        return model

    def reader(self, spec: ModelSpec, max_length: int) -> FairseqReader:
        symbols = [each.symbols for each in self.dictionaries]
        subwords = {name: text for name, text in self.files.items() if not name.startswith("dict.")}
        languages = [language or spec.target_lang or "en" for language in self.languages]
        adds_beginning = bool(self.config["task"].get("add_bos_token"))
        return FairseqReader(
            spec.name, languages, symbols, subwords, spec.tokenizer, max_length, adds_beginning
        )

    def write_checkpoint(self, model: models.BaseFairseqModel, folder: Path) -> None:
        """Write a stock checkpoint of only tensors and plain data, which `weights_only` admits."""
        history = {"criterion_name": "", "optimizer_name": "", "num_updates": 0}
        state = {
            "cfg": self.config,
            "model": dict(model.state_dict()),
            "optimizer_history": [history | {"lr_scheduler_state": {}}],
            "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
        }
        torch.save(state, folder / FAIRSEQ_EXPORT_FILE)


def read_models(spec: ModelSpec, task: str) -> tuple[Blueprint, list[models.BaseFairseqModel]]:
    """Return the first member's blueprint, and every member's model. They must have this task."""
    paths = [stock_checkpoint(Path(member)) for member in spec.members]
    first, members = None, []
    for path in paths:
        state = _read(path, task)
        config = _as_plain_data(state["cfg"])
        config["task"]["_name"] = task
        if first is None:
            first = _blueprint(path, config, state["model"], (spec.source_lang, spec.target_lang))
        own = Blueprint(config | {"task": first.config["task"]}, first.files)
        members.append(own.build(str(path), state["model"]))
    assert first is not None
    return first, members


def _read(path: Path, task: str) -> Checkpoint:
    """Return a checkpoint of this task, in the layout of today's fairseq."""
    state = read_checkpoint(path)
    if (name := task_name(state)) != task:
        raise InputError(
            f"this is a checkpoint of the task {name}",
            f"Give one trained with --task {task}, or a Hugging Face model",
            path=path,
        )
    # fairseq's `load_checkpoint_to_cpu` does the same, but reads the optimizer's state too.
    if state.get("cfg") is not None:
        state["cfg"] = OmegaConf.create(state["cfg"], flags={"allow_objects": True})
    return checkpoint_utils._upgrade_state_dict(state)


def _as_plain_data(cfg: Any) -> Config:
    def plain(value: object) -> object:
        if OmegaConf.is_config(value):
            return OmegaConf.to_container(value, resolve=True)
        return vars(value) if isinstance(value, Namespace) else str(value)

    return json.loads(json.dumps(cfg, default=plain))


def _blueprint(
    path: Path, config: Config, weights: NamedTensors, given: tuple[str | None, str | None]
) -> Blueprint:
    config = copy.deepcopy(config)
    task, blueprint = config["task"], Blueprint(config, {})
    folders = vocabulary_folders(path, task.get("data"))
    if task["_name"] != LANGUAGE_MODELING:
        trained = task.get("source_lang"), task.get("target_lang")
        pair = _language_pair(path, weights, folders, given, trained)
        task["source_lang"], task["target_lang"] = pair
    for name in map(dictionary_name, blueprint.languages):
        if not (file := find_vocabulary(folders, [name])):
            remedy = "Put it beside the checkpoint"
            raise InputError(f"its dictionary {name} is missing", remedy, path=path)
        blueprint.files[name] = _checked_dictionary(file).encode().decode("latin-1")
    if file := find_vocabulary(folders):
        blueprint.files.update(read_subword_file(file))
    return blueprint


def _checked_dictionary(path: Path) -> str:
    text = "".join(f"{line}\n" for line in read_lines(path))
    try:
        Dictionary.load(StringIO(text))
    except (ValueError, RuntimeError) as error:
        remedy = "Give the dictionary that fairseq-preprocess wrote"
        raise InputError(str(error).partition(". ")[0], remedy, path=path) from None
    return text


def _language_pair(
    path: Path,
    weights: NamedTensors,
    folders: list[Path],
    given: tuple[str | None, str | None],
    trained: tuple[str | None, str | None],
) -> tuple[str, str]:
    """Return a checkpoint's source and target language.

    One that was trained without -s and -t does not hold them, so they come from its data.
    """
    inferred = (infer_language_pair(str(folder)) for folder in folders[::-1] if folder.is_dir())
    for source, target in (given, trained, *inferred):
        if source and target and (given == (None, None) or (source, target) == given):
            return source, target
    rows = [len(weights.get(f"{half}.embed_tokens.weight", ())) for half in ("encoder", "decoder")]
    for folder in folders if given == (None, None) else ():
        files = {file.name[5:-4]: file for file in sorted(folder.glob("dict.*.txt"))}
        sizes = {language: len(Dictionary.load(str(file))) for language, file in files.items()}
        pairs = [(a, b) for a, b in permutations(sizes, 2) if [sizes[a], sizes[b]] == rows]
        if len(pairs) == 1 or (pairs and len({file.read_bytes() for file in files.values()}) == 1):
            return pairs[0]
    raise InputError(
        "it does not say which of its dictionaries is the source's",
        "Put dict.LANG.txt for both languages beside it, and give source-lang= and target-lang=",
        path=path,
    )
