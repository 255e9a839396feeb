"""A translation model that fairseq-train wrote, for scoring and for decoding."""

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from functools import reduce
from itertools import permutations
from pathlib import Path
from typing import Protocol

import torch
from fairseq import checkpoint_utils, models
from fairseq.data import Dictionary, encoders
from fairseq.data.data_utils import infer_language_pair
from fairseq.logging import meters
from fairseq.search import Sampling
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.precision import float_device_and_dtype
from fairseq_ext.engine.tokens import truncate
from fairseq_ext.engine.trees.log_probabilities import Text, TextTree
from fairseq_ext.engine.trees.padded import PaddedPass, PaddedTrees, padded_batch_tokens
from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import read_lines
from fairseq_ext.lists.nbest import CUT_OFF, Hypothesis
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.identity import find_vocabulary, vocabulary_folders
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.tokenizer import TranslationReader
from fairseq_ext.training.checkpoint import Checkpoint, read_checkpoint, stored_flags

Languages = tuple[str | None, str | None]


class TextStep(Protocol):
    """One of fairseq's tokenizers or subword models."""

    def encode(self, text: str) -> str: ...

    def decode(self, text: str) -> str: ...


class FairseqTranslationModel(TranslationReader):
    """One checkpoint, or an ensemble that averages its members' probabilities, as fairseq does.

    Dictionaries and a subword model are looked for beside the first checkpoint, then in its data.
    """

    unknown_remedy = "Put its sentencepiece.bpe.model or bpecodes beside it, or add tokenizer=moses"

    def __init__(self, spec: ModelSpec, scoring: ScoringOptions) -> None:
        device, dtype = float_device_and_dtype(scoring)
        self.name, self.device, languages = spec.name, device, (spec.source_lang, spec.target_lang)
        self.models: list[models.BaseFairseqModel] = []
        for path in spec.members:
            state = _read(path)
            task = state["cfg"].task
            if not self.models:
                folders = vocabulary_folders(Path(path), task.data)
                pair = _language_pair(path, state, folders, languages)
                self._dictionaries = [_dictionary(path, language, folders) for language in pair]
                self._steps = [_text_steps(language, folders, spec.tokenizer) for language in pair]
                self._left_pad = task.left_pad_source
            self.models.append(_build(path, state, self._dictionaries).to(device, dtype).eval())
        self.batch_tokens = padded_batch_tokens(device, len(self._dictionaries[1]))
        self.max_length = int(min(min(model.max_positions()) for model in self.models))
        self.start_id, self.unknown_id = self._dictionaries[1].eos(), self._dictionaries[1].unk()

    def encode(self, texts: list[str], *, as_output: bool) -> tuple[list[Ids], int]:
        limit = min(int(model.max_positions()[as_output]) for model in self.models)
        rows, end = self.plain_ids(texts, as_output=as_output), self._dictionaries[as_output].eos()
        return truncate(([*row, end] for row in rows), limit)

    def plain_ids(self, texts: list[str], *, as_output: bool) -> list[list[int]]:
        for step in self._steps[as_output]:
            texts = [step.encode(text) for text in texts]
        return [list(map(self._dictionaries[as_output].index, text.split())) for text in texts]

    @torch.inference_mode()
    def decode(
        self, search: Search, inputs: list[Ids], length: int, seed: int
    ) -> list[list[Hypothesis]]:
        """A list for each input, from fairseq's own search."""
        if search.epsilon:
            raise InputError("a fairseq model takes no --epsilon", "Use --top-p", path=self.name)
        source, target = self._dictionaries
        generator = SequenceGenerator(
            self.models,
            target,
            search.beam,
            max_len_b=length - 1,
            temperature=search.temperature or 1.0,
            search_strategy=Sampling(target, -1, search.top_p or -1) if search.sampling else None,
        )
        ids, is_source = padded_with_mask(inputs, source.pad(), self.device, left=self._left_pad)
        batch = {"net_input": {"src_tokens": ids, "src_lengths": is_source.sum(1)}}
        with torch.random.fork_rng([self.device] if ids.is_cuda else []):
            torch.manual_seed(seed)
            results = generator.generate(self.models, batch)
        lists = []
        for row, found in zip(inputs, results, strict=True):
            outputs = [tuple(each["tokens"].tolist()) for each in found]
            hypotheses = [self._hypothesis(output, length) for output in outputs]
            lists += search.ranked(self, hypotheses, [(row, self.as_text(o)) for o in outputs])
        return lists

    def _hypothesis(self, output: Ids, length: int) -> Hypothesis:
        text = self._dictionaries[1].string(output)
        for step in reversed(self._steps[1]):
            text = step.decode(text)
        return Hypothesis(text, extra=dict(CUT_OFF) if len(output) >= length else {})

    def scoring_slots(self) -> list[Slot]:
        return []  # fairseq's attention reads its layers' weights itself.

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return 0  # fairseq's decoders make their own positions and masks.

    def lay_out(self, trees: Sequence[TextTree]) -> PaddedTrees:
        return PaddedTrees.of(trees, self.batch_tokens, as_trees=False)

    def log_probabilities(self, batch: PaddedTrees) -> Tensor:
        return batch.log_probabilities(self._run, self.device)

    def _run(self, each: PaddedPass) -> Tensor:
        padding, members = self._dictionaries[0].pad(), []
        ids, is_source = padded_with_mask(each.sources, padding, self.device, left=self._left_pad)
        for model in self.models:
            encoded = model.encoder(ids, src_lengths=is_source.sum(1))
            encoded = model.encoder.reorder_encoder_out(encoded, each.owners)
            output = model.decoder(each.rows.tokens, encoder_out=encoded)
            members.append(model.get_normalized_probs(output, log_probs=True))  # Also if adaptive.
        return each.sum_paths(reduce(torch.logaddexp, members))  # Its softmax makes the sum a mean.


def _build(path: str, state: Checkpoint, dictionaries: list[Dictionary]) -> models.BaseFairseqModel:
    cfg = state["cfg"]
    try:
        model = models.build_model(
            cfg.model, TranslationTask(cfg.task, *dictionaries), from_checkpoint=True
        )
        model.load_state_dict(state["model"], model_cfg=cfg.model)
    except (AssertionError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(
            f"cannot build the model: {' '.join(str(error).split())[:200]}",
            "Check that the dictionaries are its own and its architecture is one of fairseq's",
            path=path,
        ) from None
    return model


def _language_pair(
    path: str, state: Checkpoint, folders: list[Path], given: Languages
) -> tuple[str, str]:
    """Trained without -s and -t, a checkpoint does not hold them: they come from the data."""
    task = state["cfg"].task
    inferred = (infer_language_pair(str(folder)) for folder in folders[::-1] if folder.is_dir())
    for source, target in (given, (task.source_lang, task.target_lang), *inferred):
        if source and target and (given == (None, None) or (source, target) == given):
            return source, target
    for folder in folders if given == (None, None) else ():
        files = {file.name[5:-4]: file for file in sorted(folder.glob("dict.*.txt"))}
        sizes = {language: len(Dictionary.load(str(file))) for language, file in files.items()}
        rows = [
            len(state["model"].get(f"{half}.embed_tokens.weight", ()))
            for half in ("encoder", "decoder")
        ]
        pairs = [(a, b) for a, b in permutations(sizes, 2) if [sizes[a], sizes[b]] == rows]
        if len(pairs) == 1 or (pairs and len({file.read_bytes() for file in files.values()}) == 1):
            return pairs[0]
    raise InputError(
        "it does not say which of its dictionaries is the source's",
        "Put dict.LANG.txt for both languages beside it, and give source-lang= and target-lang=",
        path=path,
    )


def _read(path: str) -> Checkpoint:
    flags = stored_flags(read_checkpoint(path), "task")
    name = flags.get("_name") or flags.get("task", "unknown")
    if name != "translation":
        raise InputError(
            f"this is a checkpoint of the task {name}",
            "Give one trained with --task translation, or a Hugging Face model",
            path=path,
        )
    # Older checkpoints hold these plain counters, under their module's former name.
    counters = (meters.AverageMeter, meters.StopwatchMeter, meters.TimeMeter)
    torch.serialization.add_safe_globals([(c, f"fairseq.meters.{c.__name__}") for c in counters])
    # Reading it again lets fairseq bring an old layout up to date, now that it is known to be safe.
    return checkpoint_utils.load_checkpoint_to_cpu(path)


def _dictionary(path: str, language: str, folders: list[Path]) -> Dictionary:
    name = f"dict.{language}.txt"
    if file := find_vocabulary(folders, [name]):
        return Dictionary.load(str(file))
    raise InputError(f"its dictionary {name} is missing", "Put it beside the checkpoint", path=path)


def _text_steps(language: str, folders: list[Path], tokenizer: str | None) -> list[TextStep]:
    if tokenizer not in (None, "moses"):
        raise InputError(f"unknown tokenizer {tokenizer!r}", "Use tokenizer=moses, or leave it out")
    steps = []
    try:
        if tokenizer:
            flags = Namespace(tokenizer=tokenizer, source_lang=language, target_lang=language)
            steps.append(encoders.build_tokenizer(flags))
        if file := find_vocabulary(folders):
            steps.append(_subwords(file))
    except ImportError as error:  # fairseq's message names the package to install.
        raise InputError(str(error)) from None
    return steps


def _subwords(file: Path) -> TextStep:
    if file.suffix == ".model":
        return encoders.build_bpe(Namespace(bpe="sentencepiece", sentencepiece_model=str(file)))
    lines = [line for line in read_lines(file) if line.strip()]
    if lines and all(line.count(" ") == 2 for line in lines):
        # fastBPE's codes are those of subword-nmt's version 0.2, with a count after each.
        lines = ["#version: 0.2", *(line.rpartition(" ")[0] for line in lines)]
    for number, line in enumerate(lines or [""], 1):
        if line.count(" ") != 1:  # subword-nmt would end the process.
            remedy = "Give the codes that subword-nmt or fastBPE learned"
            raise InputError("expected a pair of symbols", remedy, path=file, line=number)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as codes:
        print(*lines, sep="\n", file=codes, flush=True)
        return encoders.build_bpe(Namespace(bpe="subword_nmt", bpe_codes=codes.name))
