"""The steps that train `--model` as a reranker: first on the references, and then on the lists."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.features.options import option, typed_options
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
from fairseq_ext.models.spec import ModelSpec

logger = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class ModelOptions:
    prompt: str | None = option("goes before the source, or around it at {source}")
    chat_template: bool = option("yes makes the prompt a user's message to a chat model", False)
    source_lang: str | None = option("a language code, for NLLB, mBART and M2M100")
    target_lang: str | None = option("the same for the hypotheses")
    lora_rank: int | None = option("0 trains every weight (default: 0, or 16 above 500M weights)")
    epochs: float | None = option("passes over the lists, which may be a fraction")
    lr: float | None = option("the highest learning rate")
    name: str = option("of its column (default: neural)", "neural")

    def __post_init__(self) -> None:
        for name, number in (("epochs", self.epochs), ("lr", self.lr)):
            if number is not None and number <= 0:
                raise InputError(f"{name} is {number:g}", "Give a number above 0")
        if not self.name.strip(".") or self.name in ("ngram", "translator"):
            raise InputError(f"--model cannot be named {self.name!r}", "Give another name=")


def neural_reranker(trainings: Trainings, name: str) -> Trained:
    settings, space = trainings.settings, trainings.settings.space
    options = ModelOptions(**typed_options(ModelOptions, settings.model_options, "--model"))
    words = (options.prompt, options.chat_template, options.source_lang, options.target_lang)
    model, output = ModelSpec.parse(name, *words), space.models / options.name
    feature = FeatureSpec("reranker", str(output), name=options.name)
    trainings.require_sources("--model")
    files, revision = model_identity(model)
    facts = space.remember(f"model.{options.name}", files, revision, lambda: survey_model(name))
    stages = _Stages(trainings, model, options, output, files, revision, facts)
    steps = stages.for_encoder() if facts["is_encoder"] else stages.for_translator()
    return Trained(steps, feature, name)


@dataclass(frozen=True)
class _Stages:
    trainings: Trainings
    model: ModelSpec
    options: ModelOptions
    output: Path
    files: list[Path]
    revision: str | None
    facts: dict[str, Any]

    def for_encoder(self) -> list[Step]:
        settings = self.trainings.settings
        if unfit := sorted(settings.model_options.keys() - {"epochs", "lr", "name"}):
            raise InputError(
                f"an encoder takes no {unfit[0]}=", "Leave it out", path=str(self.model)
            )
        if not self.trainings.train.has_lists:
            remedy = "Put train.nbest in DATA, or give a translation model"
            raise InputError("an encoder learns from lists only", remedy, path=settings.data.folder)
        flags = f"{_ENCODER} --lr {self.options.lr or _ENCODER_RATE}".split()
        return [self._stage(None, self.output, flags, self.options.epochs or 1, on_lists=True)]

    def for_translator(self) -> list[Step]:
        train, options, weight_size = self.trainings.train, self.options, self.facts["weight_size"]
        rank = (0 if weight_size else 16) if options.lora_rank is None else options.lora_rank
        rate = min(_RATE_FOR_A_WEIGHT_OF_1 * (weight_size or 0.02), _HIGHEST_RATE)
        rate = options.lr or (_LORA_RATE if rank else float(f"{rate:.1g}"))
        common = (
            f"{_TRANSLATOR} --lora-rank {rank} --lora-targets all-linear" if rank else _TRANSLATOR
        )

        flags = [*f"{common} {_ON_REFERENCES} --lr {rate}".split(), *self.model.flags]
        if not train.has_lists:
            return [self._stage(None, self.output, flags, options.epochs or 1, on_lists=False)]
        first = self.trainings.settings.space.work / "models" / self.output.name
        share = min(1, max(_LEAST_SHARE_OF_LISTS, _FEWEST_LISTS / train.lists))
        later_flags = f"{common} {_ON_LISTS} --lr {rate / 4}".split()
        return [
            self._stage(None, first, flags, 1, on_lists=False),
            self._stage(first, self.output, later_flags, options.epochs or share, on_lists=True),
        ]

    def _stage(
        self, start: Path | None, output: Path, flags: list[str], epochs: float, *, on_lists: bool
    ) -> Step:
        """One training, which starts from an earlier stage's output or else the user's model."""
        trainings, train, settings = self.trainings, self.trainings.train, self.trainings.settings
        hardware, batch = settings.hardware, _BATCH_LISTS if on_lists else _BATCH_PAIRS
        updates = math.ceil(epochs * train.lists / batch)
        flags = [*trainings.list_flags(settings.target.name), *_COMMON.split(), *flags]
        flags += schedule(updates)

        def make(unfinished: Path) -> None:
            saving = (
                f"--save-interval-updates {max(20, updates // 8 + 1)} --keep-interval-updates 1"
            )
            command = [str(settings.data.folder), *flags, f"--hf-model={start or self.model}"]
            # GPUs and passes share one batch, so that the schedule holds for any number of them.
            ranks = math.gcd(batch, 2 ** int(math.log2(hardware.gpus or 1)))
            size = batch // ranks
            while True:
                sizes = f"--batch-size {size} --update-freq {batch // ranks // size}".split()
                sizes += hardware.flags(ranks)
                try:
                    saved = trainings.run(
                        output, command + saving.split(), sizes, updates, unfinished
                    )
                    return export(saved / "checkpoint_last.pt", output)
                except OutOfGpuMemory:
                    if not (size := size // 2):
                        raise
                    logger.info("The GPU ran out of memory, so each pass now takes half as much.")

        def seconds() -> float:
            tokens, head, labelling = train.source_tokens + train.reference_tokens, 1 / 3, 0.0
            if on_lists:  # There, the shortlist leaves little of the head.
                tokens, head = tokens + train.hypothesis_tokens, 1 / 10
                labelling = train.hypotheses / LABELS_A_SECOND
            weights = self.facts["layers"] + head * self.facts["head"]
            work = hardware.seconds(weights, tokens * epochs, learning=True) / (hardware.gpus or 1)
            return 2 * START_SECONDS + labelling + work

        title = f"Train {self.model} on the {'lists' if on_lists else 'references'}"
        inputs = [
            *train.files.paths,
            *([start] if start else self.files),
            *settings.target_identity[0],
        ]
        known_by = [self.revision, flags, batch, hardware.forbids_bf16]
        return Step(title, output, inputs, known_by, make, seconds)
