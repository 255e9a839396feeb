"""The steps that train `--model`: on the references to write, and on lists to judge.

The model first gets the characters that it lacks.

draft ── on most references ─┬─► writer: once more on all references
                             └─► its lists for the sentences that it never saw ─► KL rerankers
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.features.options import option, typed_options
from fairseq_ext.features.spec import FeatureSpec
from fairseq_ext.fitting.data import Split
from fairseq_ext.fitting.pretrained import (
    Size,
    copy_as_base,
    copy_with_letters,
    extend_model,
    model_identity,
    survey_model,
    survey_writer,
)
from fairseq_ext.fitting.remembering import MEMORY_FOLDER, KeptMemory
from fairseq_ext.fitting.steps import Bytes, Step
from fairseq_ext.fitting.trainings import (
    BY_MEMORY,
    LABELS_A_SECOND,
    REVERSE,
    SPARING_THE_DISK,
    START_SECONDS,
    Trained,
    Trainings,
    export,
    last_checkpoints,
    schedule,
)
from fairseq_ext.fitting.writing import proposing_step, text_step
from fairseq_ext.lists.merging import MENDER, WRITER
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.models import FAMILIES
from fairseq_ext.models.identity import fairseq_task
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.routes.mender import Mender
from fairseq_ext.routes.model import ModelProposer
from fairseq_ext.routes.proposer import BEAM
from fairseq_ext.routes.student import STUDENT

_COMMON = "--optimizer fused_adam --freeze-embeddings --clip-norm 1"
_ENCODER = "--arch hf_reranker --temperature 0.5"
_TRANSLATOR = "--arch translation_reranker --dropout 0 --adam-betas (0.9,0.98)"
_ON_REFERENCES = "--reference-weight 1 --kl-weight 0"  # --shortlist would raise the loss.
_ON_LISTS = "--reference-weight 0.3 --temperature 0.25 --score-scale 5 --shortlist"
# The writer is the mean of its last checkpoints, a third of an epoch apart. After one epoch the
# rate is still high, which gave a lower validation loss than a rate that falls to 0 there.
_SAVES_IN_AN_EPOCH, _AVERAGED, _EPOCHS_OF_ITS_SCHEDULE = 3, 3, 2
# On larger sets, the validation loss rose in the writer's second epoch.
_FEWEST_PAIRS_FOR_ONE_EPOCH = 4000
_MOST_HELD_OUT = 0.3
# A student has to move far: at a quarter of the rate, one epoch kept a third as much of the gain.
_STUDENTS_EPOCHS, _STUDENTS_SHARE_OF_RATE = 3, 2
UNTRAINED, BASE = "untrained", "base"
# A weight that learns has a gradient, a copy in float32 and Adam's two moments.
_BYTES_WHILE_LEARNING, _BYTES_IN_A_CHECKPOINT = 16, 12
_CHECKPOINTS = 3  # On the disk at once, as a new one is written.
_BATCH_PAIRS, _BATCH_LISTS = 32, 16
# A list costs three times what its reference does, and on Multi30k 6,000 did no better than 2,400.
_FEWEST_LISTS, _LEAST_SHARE_OF_LISTS = 2400, 0.15
_LISTS_FOR_LIGHT_JUDGES = 1200  # Or that least share. They learn little from more.
# Adam moves every weight by about the rate, and T5's weights are ten times the size of Marian's.
_RATE_FOR_A_WEIGHT_OF_1, _HIGHEST_RATE, _LORA_RATE, _ENCODER_RATE = 4e-3, 2e-3, 5e-4, 1e-4


@dataclass(frozen=True)
class ModelOptions:
    prompt: str | None = option("goes before the source, or around it at {source}")
    chat_template: bool = option("yes makes the prompt a user's message to a chat model", False)
    source_lang: str | None = option("a language code, for NLLB, mBART and M2M100")
    target_lang: str | None = option("the same for the hypotheses")
    tokenizer: str | None = option("moses, for a fairseq checkpoint that was trained on its tokens")
    lora_rank: int | None = option("0 trains every weight (default: 0, or 16 above 500M weights)")
    epochs: float | None = option(
        "passes over the lists, which trains it as a judge beside the writer"
    )
    lr: float | None = option("the highest learning rate")
    name: str = option("of its column (default: neural)", "neural")

    def __post_init__(self) -> None:
        for name, number in (("epochs", self.epochs), ("lr", self.lr)):
            if number is not None and number <= 0:
                raise InputError(f"{name} is {number:g}", "Give a number above 0")
        if not self.name.strip(".") or self.name in (
            "ngram",
            "own_ngram",
            "translator",
            BY_MEMORY,
            MEMORY_FOLDER,
            WRITER,
            MENDER,
            REVERSE,
            STUDENT,
            UNTRAINED,
            BASE,
            "draft",
        ):
            raise InputError(f"--model cannot be named {self.name!r}", "Give another name=")


def neural_models(trainings: Trainings, name: str, *, writes: bool, judges: bool) -> list[Trained]:
    """Return what --model becomes: a judge, or with `writes` a writer and perhaps its `judges`."""
    settings, space = trainings.settings, trainings.settings.space
    options = ModelOptions(
        **typed_options(ModelOptions, settings.training.model_options, "--model")
    )
    words = (options.prompt, options.chat_template, options.source_lang, options.target_lang)
    model = ModelSpec.parse(name, *words, tokenizer=options.tokenizer)
    trainings.require_sources("--model")
    files, revision = model_identity(model)
    facts = space.remember(f"model.{options.name}", files, revision, lambda: survey_model(model))
    stages = _Stages(trainings, model, options, files, revision, facts)
    if facts["is_encoder"]:
        return [stages.encoder()]
    return stages.writer_and_judges(judges=judges) if writes else [stages.judge_alone()]


@dataclass(frozen=True)
class _Stage:
    """One training. It starts from an earlier step's model, or else from the user's."""

    data: Split
    output: Path
    flags: list[str]
    epochs: float = 1
    start: Path | None = None
    on_lists: bool = False
    is_averaged: bool = False  # Whether the result is the mean of several checkpoints.


@dataclass(frozen=True)
class _Stages:
    trainings: Trainings
    model: ModelSpec
    options: ModelOptions
    files: list[Path]
    revision: str | None
    facts: dict[str, Any]

    def encoder(self) -> Trained:
        settings, train = self.trainings.settings, self.trainings.train
        if unfit := sorted(settings.training.model_options.keys() - {"epochs", "lr", "name"}):
            cause = f"an encoder takes no {unfit[0]}="
            raise InputError(cause, "Leave it out", path=str(self.model))
        if not train.has_lists:
            remedy = "Put train.nbest in DATA, or give a translation model"
            raise InputError("an encoder learns from lists only", remedy, path=settings.data.folder)
        flags = f"{_ENCODER} --lr {self.options.lr or _ENCODER_RATE}".split()
        stage = _Stage(train, self._judge, flags, self.options.epochs or 1, on_lists=True)
        return self._trained([self._step(stage)])

    def judge_alone(self) -> Trained:
        """Train a judge for the user's lists: on all references, then on the training lists."""
        train, epochs = self.trainings.train, self.options.epochs
        extending, first = self._extending(), self._first_stage(train, self._judge)
        if not train.has_lists:
            return self._trained([extending, self._step(replace(first, epochs=epochs or 1))])
        second = self._on_lists(train, epochs or min(1, self._share_of_lists))
        first = replace(first, output=self._draft)
        return self._trained([extending, self._step(first), self._step(second)])

    def writer_and_judges(self, *, judges: bool) -> list[Trained]:
        trainings, settings = self.trainings, self.trainings.settings
        train, folder, seed = trainings.train, settings.space.work / "text", settings.tuning.seed
        share = used = min(_MOST_HELD_OUT, self._share_of_lists)
        if not self._has_neural_judge:
            used = min(share, max(_LEAST_SHARE_OF_LISTS, _LISTS_FOR_LIGHT_JUDGES / train.lists))
        pairs, seen = (
            train.made(folder / "train.jsonl"),
            train.made(folder / "draft.jsonl", share=1 - share),
        )
        held_out = replace(train.made(folder / "held_out.jsonl", share=used), name="held-out text")
        own = train.made(folder / "own.jsonl", beam=BEAM, share=used)

        def to_translate(each: list[NBestList]) -> list[NBestList]:
            unseen = _parted(each, share, seed)[1]
            return random.Random(seed).sample(unseen, math.ceil(used / share * len(unseen)))

        texts = [
            text_step(train, pairs, list, None),
            text_step(train, seen, lambda each: _parted(each, share, seed)[0], [share, seed]),
            text_step(train, held_out, to_translate, [share, used, seed]),
        ]

        draft = self._first_stage(seen, self._draft)
        flags, output = self._flags(_ON_REFERENCES, 1 / 2), settings.space.models / WRITER
        epochs = 1 if train.lists >= _FEWEST_PAIRS_FOR_ONE_EPOCH else _EPOCHS_OF_ITS_SCHEDULE
        writer = _Stage(pairs, output, flags, epochs, self._draft, is_averaged=True)
        feature = FeatureSpec("reranker", str(self._draft), name="draft")
        writing = self._writing(feature, seen, held_out, own)
        steps = [*texts, self._extending(), self._step(draft), self._step(writer)]
        written = self._trained(steps)._replace(
            writes=True,
            is_neural_judge=False,
            train_further=self._student,
            title=f"Train {self.model} on your pairs",
        )
        trained = [written, *(self._judges_of(own, writing) if judges else ())]
        return [*trained, self._untrained()] if self._needs_untrained else trained

    def _judges_of(self, own: Split, writing: list[Step]) -> list[Trained]:
        """Return the judges that learn from the draft's lists, which the steps `writing` make."""
        on_own, judges = replace(self.trainings, train=own), []
        if "ngram" in FAMILIES:
            judges += [on_own.ngram("own_ngram"), *on_own.memory_reranker([])]
        if self._has_neural_judge:
            step = self._step(self._on_lists(own, self.options.epochs or 1))
            judges.insert(0, self._trained([step]))
        if judges:
            judges[0] = judges[0]._replace(steps=[*writing, *judges[0].steps])
        return judges

    @property
    def _has_neural_judge(self) -> bool:
        """Whether the user asks for a judge beside the writer, which rarely pays."""
        return bool(self.trainings.settings.training.model_options.keys() & {"epochs", "name"})

    def _student(self, picks: Split, output: Path) -> Step:
        """Return the step that trains the writer further on a route's picks."""
        writer = self.trainings.settings.space.models / WRITER
        flags = self._flags(_ON_REFERENCES, _STUDENTS_SHARE_OF_RATE)
        step = self._step(_Stage(picks, output, flags, _STUDENTS_EPOCHS, writer))
        return replace(step, title=f"Train the {WRITER} further on those picks, as the {STUDENT}")

    def _writing(self, draft: FeatureSpec, seen: Split, held_out: Split, own: Split) -> list[Step]:
        """Return the steps for the draft's lists, whose memory lacks the held-out pairs."""
        settings, origins = self.trainings.settings, {draft.name: str(self.model)}
        if not self.trainings.remembers:
            drafter = ModelProposer(draft.name, feature=draft)
            return [proposing_step(settings, drafter, origins, held_out, own)]
        memory = KeptMemory(settings.space.work / "memories" / draft.name, [seen])
        drafter, text = Mender(draft.name, feature=draft), memory.applied_to(held_out)
        return [memory.step(), proposing_step(settings, drafter, origins, text, own)]

    @property
    def _needs_untrained(self) -> bool:
        """Whether the model as it came takes the decoder's part, since there are no lists.

        It is the floor if training does harm, and its hypotheses differ from the writer's.
        """
        settings = self.trainings.settings
        is_given = any(
            s.feature.can_write and s.value == settings.training.model for s in settings.features
        )
        # A checkpoint of ours has no folder to copy.
        is_checkpoint = Path(self.model.name).is_file() and not fairseq_task(self.model)
        return settings.data.is_text and not (is_given or is_checkpoint)

    def _untrained(self) -> Trained:
        """Copy the untrained model, so that `translate` needs nothing outside OUT."""
        settings, model = self.trainings.settings, self.model
        facts = settings.space.remember(
            UNTRAINED, self.files, self.revision, lambda: survey_writer(model)
        )
        output, is_lm = self._base or settings.space.models / UNTRAINED, facts["is_lm"]
        words = ["prompt", "source-lang", "target-lang", *(["chat-template"] if is_lm else [])]
        if fairseq_task(model):  # Its copy has them.
            words = []
        options = {
            word: text for word, text in settings.training.model_options.items() if word in words
        }
        if words and not facts["is_export"]:  # An export brings its prompt.
            options.setdefault("prompt", "")
        feature = FeatureSpec(
            "lm" if is_lm else "forward", str(output), name=UNTRAINED, options=options
        )
        if self._base:  # It is that copy already.
            return Trained([], feature, str(model), writes=True, stands_in=True, rank=0)
        step = self._copying(copy_with_letters, output)
        return Trained([step], feature, str(model), writes=True, stands_in=True)

    def _extending(self) -> Step:
        return self._copying(copy_as_base if self._base else extend_model, self._extended)

    def _copying(
        self, copy: Callable[[ModelSpec, list[NBestList], Path], None], output: Path
    ) -> Step:
        """A step that copies the model, with a vocabulary that suits the training text."""
        train = self.trainings.train
        inputs, known_by = [*self.files, *train.files.paths], [self.revision, train.files.settings]
        step = Step("", output, inputs, known_by, lambda _: copy(self.model, train.pairs(), output))
        return replace(
            step,
            seconds=lambda: START_SECONDS / 2,
            needs=lambda: Bytes(self._size.stored * self._size.bytes_in_files),
        )

    def _first_stage(self, data: Split, output: Path) -> _Stage:
        flags = self._flags(_ON_REFERENCES, 1) + self.model.flags
        return _Stage(data, output, flags, start=self._extended)

    @property
    def _extended(self) -> Path:
        return self._base or self.trainings.settings.space.work / "models" / "extended"

    @property
    def _base(self) -> Path | None:
        """The one copy of the model's weights under each stage's adapters, if LoRA is used."""
        is_adapted = self._rank and not fairseq_task(self.model)  # Its training refuses a rank.
        return self.trainings.settings.space.models / BASE if is_adapted else None

    @property
    def _rank(self) -> int:
        if self.facts["is_encoder"]:
            return 0
        usual = 0 if self.facts["weight_size"] else 16
        return usual if self.options.lora_rank is None else self.options.lora_rank

    @property
    def _size(self) -> Size:
        return Size(*(self.facts[name] for name in Size._fields))

    @property
    def _judge(self) -> Path:
        return self.trainings.settings.space.models / self.options.name

    @property
    def _draft(self) -> Path:
        return self.trainings.settings.space.work / "models" / "draft"

    @property
    def _share_of_lists(self) -> float:
        return max(_LEAST_SHARE_OF_LISTS, _FEWEST_LISTS / self.trainings.train.lists)

    def _trained(self, steps: list[Step]) -> Trained:
        output = steps[-1].output
        feature = FeatureSpec("reranker", str(output), name=output.name)
        title = f"Train {self.model} to judge translations"
        rank = self._rank or None
        return Trained(
            steps, feature, str(self.model), rank=rank, title=title, is_neural_judge=True
        )

    def _on_lists(self, lists: Split, epochs: float) -> _Stage:
        flags = self._flags(_ON_LISTS, 1 / 4)
        return _Stage(lists, self._judge, flags, epochs, self._draft, on_lists=True)

    def _flags(self, loss: str, share_of_rate: float) -> list[str]:
        options, weight_size, rank = self.options, self.facts["weight_size"], self._rank
        rate = min(_RATE_FOR_A_WEIGHT_OF_1 * (weight_size or 0.02), _HIGHEST_RATE)
        rate = options.lr or (_LORA_RATE if rank else float(f"{rate:.1g}"))
        rate = min(rate * share_of_rate, max(rate, _HIGHEST_RATE))
        lora = f"--lora-rank {rank} --lora-targets all-linear" if rank else ""
        int8 = "" if self.trainings.settings.hardware.forbids_bf16 else "--int8-products"
        return f"{_TRANSLATOR} {lora} {loss} {int8} --lr {rate}".split()

    def _step(self, stage: _Stage) -> Step:
        trainings, data = replace(self.trainings, train=stage.data), stage.data
        settings, batch = trainings.settings, _BATCH_LISTS if stage.on_lists else _BATCH_PAIRS
        updates = math.ceil(stage.epochs * data.lists / batch)
        flags = [*trainings.list_flags(settings.target.name), *_COMMON.split(), *stage.flags]
        if stage.is_averaged:
            saves = round(_SAVES_IN_AN_EPOCH * stage.epochs)
            interval = max(1, updates // saves)
            updates, kept = saves * interval, f"--keep-interval-updates {_AVERAGED}"
            flags += schedule(updates, share=stage.epochs / _EPOCHS_OF_ITS_SCHEDULE)
            saving = f"--save-interval-updates {interval} {kept} --save-interval 1000".split()
        else:
            flags += schedule(updates)
            saving = f"--save-interval-updates {max(20, updates // 8 + 1)}".split()
            saving += ["--keep-interval-updates", "1", *SPARING_THE_DISK]
        flags.append("--disable-validation")

        def make(unfinished: Path) -> None:
            start = stage.start if stage.start and any(stage.start.iterdir()) else self.model
            command = [trainings.folder, *flags, *saving, f"--hf-model={start}"]
            saved = trainings.run_in_passes(stage.output, command, batch, updates, unfinished)
            checkpoints = last_checkpoints(saved, updates, _AVERAGED if stage.is_averaged else 1)
            export(checkpoints, stage.output, self._base)

        title = f"Train {stage.output.name} on the {'lists' if stage.on_lists else 'references'}"
        inputs = [*data.files.paths, *([stage.start] if stage.start else [])]
        if self._base and stage.start != self._base:
            inputs.append(self._base)
        if stage.start != self._draft:
            inputs += self.files
        inputs += settings.target_identity[0]
        known_by = [self.revision, flags, batch, settings.hardware.forbids_bf16]
        seconds, needs = partial(self._seconds, stage), partial(self._needs, stage)
        return Step(title, stage.output, inputs, known_by, make, seconds, needs=needs)

    def _needs(self, stage: _Stage) -> Bytes:
        size, adapters = self._size, self._rank * self._size.adapters
        width = 2 if self.trainings.settings.hardware.trains_in_bf16 else 4
        learning = adapters or size.total - size.head  # The embeddings are frozen.
        checkpoint = (adapters or size.stored) * width + learning * _BYTES_IN_A_CHECKPOINT
        return Bytes(
            lasting=4 * adapters or size.stored * size.bytes_in_files,
            passing=checkpoint * (_AVERAGED + 1 if stage.is_averaged else _CHECKPOINTS),
            memory=(size.stored + adapters) * width + learning * _BYTES_WHILE_LEARNING,
        )

    def _seconds(self, stage: _Stage) -> float:
        data, hardware = stage.data, self.trainings.settings.hardware
        tokens, head, labelling = data.source_tokens + data.reference_tokens, 1 / 3, 0.0
        if stage.on_lists:  # There, the shortlist leaves little of the head.
            tokens, head = tokens + data.hypothesis_tokens, 1 / 10
            labelling = data.hypotheses / LABELS_A_SECOND
        weights = self.facts["layers"] + head * self.facts["head"]
        work = hardware.seconds(weights, tokens * stage.epochs, learning=True)
        return START_SECONDS + labelling + work / (hardware.gpus or 1)


def _parted(
    pairs: list[NBestList], share: float, seed: int
) -> tuple[list[NBestList], list[NBestList]]:
    """The pairs to train on, and those to hold out. A source that recurs is in only one part."""
    sources = sorted({pair.source or "" for pair in pairs})
    if len(sources) < 2:  # There is nothing to hold out.
        return pairs, pairs
    held_out = set(random.Random(seed).sample(sources, max(1, round(share * len(sources)))))
    seen = [pair for pair in pairs if pair.source not in held_out]
    return seen, [pair for pair in pairs if pair.source in held_out]
