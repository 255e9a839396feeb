"""The steps that train `--model` as a reranker: first on the references, and then on the lists."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError, check_known
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.fairseq_train import OutOfGpuMemory
from fairseq_ext.fitting.pretrained import model_identity, survey_model
from fairseq_ext.fitting.steps import Step
from fairseq_ext.fitting.trainings import (
    LABELS_A_SECOND,
    START_SECONDS,
    Trained,
    Trainings,
    export,
    schedule,
)

logger = logging.getLogger(__name__)

MODEL_OPTIONS = {
    "prompt": "goes before the source, or around it at {source}",
    "chat-template": "yes makes the prompt a user's message in the model's template",
    "source-lang": "a language code, for NLLB, mBART and M2M100",
    "target-lang": "the same for the hypotheses",
    "lora-rank": "0 trains every weight (default: 0, or 16 above 500M weights)",
    "epochs": "passes over the lists, which may be a fraction",
    "lr": "the highest learning rate",
    "name": "of its column (default: neural)",
}
_TRANSLATOR_OPTIONS = ("prompt", "chat-template", "source-lang", "target-lang", "lora-rank")
_COMMON = "--optimizer fused_adam --freeze-embeddings --clip-norm 1 --disable-validation"
_ENCODER = "--arch hf_reranker --temperature 0.5"
_TRANSLATOR = "--arch translation_reranker --dropout 0 --adam-betas (0.9,0.98)"
_ON_REFERENCES = "--reference-weight 1 --kl-weight 0"
_ON_LISTS = "--reference-weight 0.3 --temperature 0.25 --score-scale 5 --shortlist"
_BATCH_PAIRS, _BATCH_LISTS = 32, 16
# A list costs three times what its reference does, and on Multi30k 6,000 did no better than 2,400.
_FEWEST_LISTS, _LEAST_SHARE_OF_LISTS = 2400, 0.15
# Adam moves every weight by about the rate, and T5's weights are ten times the size of Marian's.
_RATE_FOR_A_WEIGHT_OF_1, _HIGHEST_RATE, _LORA_RATE, _ENCODER_RATE = 4e-3, 2e-3, 5e-4, 1e-4


def neural_reranker(trainings: Trainings, model: str, options: Mapping[str, str]) -> Trained:
    for option in options:
        check_known("option of --model", option, MODEL_OPTIONS)
    name, space = options.get("name") or "neural", trainings.space
    spec = FeatureSpec("reranker", str(space.models / name), name=name)
    if not name.strip(".") or name in ("ngram", "translator"):
        raise InputError(f"--model cannot be named {name!r}", "Give another name=")
    if not (trainings.train.has_sources and trainings.valid.has_sources):
        remedy = "Put train.src and valid.src in DATA"
        raise InputError("--model reads the source sentences", remedy, path=trainings.data)
    files, revision = model_identity(model)
    facts = space.remember(f"model.{name}", files, revision, lambda: survey_model(model))
    stages = _Stages(trainings, model, options, space.models / name, files, revision, facts)
    return stages.for_encoder() if facts["is_encoder"] else stages.for_translator(), spec


@dataclass(frozen=True)
class _Stages:
    trainings: Trainings
    model: str
    options: Mapping[str, str]
    output: Path
    files: list[Path]
    revision: str | None
    facts: dict[str, Any]

    def for_encoder(self) -> list[Step]:
        for option in self.options.keys() & _TRANSLATOR_OPTIONS:
            raise InputError(f"an encoder takes no {option}=", "Leave it out", path=self.model)
        if not self.trainings.train.has_lists:
            remedy = "Put train.nbest in DATA, or give a translation model"
            raise InputError("an encoder learns from lists only", remedy, path=self.trainings.data)
        flags = f"{_ENCODER} --lr {_number(self.options, 'lr', _ENCODER_RATE)}".split()
        return [self._stage(None, self.output, flags, _number(self.options, "epochs", 1))]

    def for_translator(self) -> list[Step]:
        train, weight_size = self.trainings.train, self.facts["weight_size"]
        rank = self.options.get("lora-rank", "0" if weight_size else "16")
        if not rank.isdecimal():
            raise InputError(f"lora-rank is {rank!r}", "Give a whole number from 0")
        rate = min(_RATE_FOR_A_WEIGHT_OF_1 * (weight_size or 0.02), _HIGHEST_RATE)
        rate = _number(self.options, "lr", _LORA_RATE if int(rank) else float(f"{rate:.1g}"))
        common = _TRANSLATOR + f" --lora-rank {rank} --lora-targets all-linear" * (int(rank) > 0)

        first = self.trainings.space.work / "models" / self.output.name
        flags = [*f"{common} {_ON_REFERENCES} --lr {rate}".split(), *_reading_flags(self.options)]
        if not train.has_lists:
            return [self._stage(None, self.output, flags, _number(self.options, "epochs", 1))]
        share = min(1, max(_LEAST_SHARE_OF_LISTS, _FEWEST_LISTS / train.lists))
        on_lists = f"{common} {_ON_LISTS} --lr {rate / 4}".split()
        return [
            self._stage(None, first, flags, 1),
            self._stage(first, self.output, on_lists, _number(self.options, "epochs", share)),
        ]

    def _stage(self, start: Path | None, output: Path, flags: list[str], epochs: float) -> Step:
        """It starts from an earlier stage's output, or else from the user's model."""
        trainings, train = self.trainings, self.trainings.train
        reads_lists = "--kl-weight" not in flags
        batch = _BATCH_LISTS if reads_lists else _BATCH_PAIRS
        updates = math.ceil(epochs * train.lists / batch)
        flags = [*trainings.list_flags(trainings.target.metric.name), *_COMMON.split(), *flags]
        flags += schedule(updates)

        def make(unfinished: Path) -> None:
            # GPUs and passes share one batch, so that the schedule holds for any number of them.
            ranks = math.gcd(batch, 2 ** int(math.log2(trainings.hardware.gpus or 1)))
            command, size = [*flags, f"--hf-model={start or self.model}"], batch // ranks
            while True:
                sizes = f"--distributed-world-size {ranks} --batch-size {size}"
                sizes += f" --update-freq {batch // ranks // size}"
                hardware = [*sizes.split(), *trainings.device_flags()]
                try:
                    saved = trainings.run(
                        output, trainings.data, command, hardware, updates, unfinished
                    )
                    return export(saved / "checkpoint_last.pt", output)
                except OutOfGpuMemory:
                    if not (size := size // 2):
                        raise
                    logger.info("The GPU ran out of memory, so each pass now takes half as much.")

        def seconds() -> float:
            tokens = train.source_tokens + train.reference_tokens
            tokens += train.hypothesis_tokens * reads_lists
            # On the lists, the shortlist leaves little of the head.
            weights = self.facts["layers"] + self.facts["head"] / (10 if reads_lists else 3)
            work = trainings.hardware.seconds(weights, tokens * epochs, learning=True)
            labels = train.hypotheses / LABELS_A_SECOND * reads_lists
            return 2 * START_SECONDS + labels + work / (trainings.hardware.gpus or 1)

        title = f"Train {self.model} on the {'lists' if reads_lists else 'references'}"
        inputs = [*train.files.paths, *([start] if start else self.files), *trainings.target.files]
        settings = [self.revision, flags, batch, trainings.forbids_bf16]
        return Step(title, output, inputs, settings, make, seconds)


def _reading_flags(options: Mapping[str, str]) -> list[str]:
    chat = options.get("chat-template", "no")
    check_known("value of chat-template", chat, ("yes", "no"))
    names = ("prompt", "source-lang", "target-lang")
    flags = [f"--{name}={options[name]}" for name in names if name in options]
    return flags + ["--chat-template"] * (chat == "yes")


def _number(options: Mapping[str, str], name: str, default: float) -> float:
    try:
        number = float(options.get(name, default))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name} is {options[name]!r}", "Give a number above 0")
    return number
