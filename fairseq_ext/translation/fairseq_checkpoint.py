"""A translation model that fairseq-train wrote, for the features `forward` and `channel`."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from fairseq import checkpoint_utils, models, utils
from fairseq.data import Dictionary, encoders
from fairseq.logging import meters
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.nn.batching import Ids, padded_with_mask, truncate
from fairseq_ext.nn.precision import float_device_and_dtype
from fairseq_ext.nn.trees.log_probabilities import Text, TextTree
from fairseq_ext.nn.trees.padded import PaddedTrees
from fairseq_ext.rerank.scorer import ScoringOptions
from fairseq_ext.storage.checkpoint import Checkpoint, read_checkpoint, stored_flags
from fairseq_ext.translation.padded import padded_batch_tokens, padded_log_probabilities

logger = logging.getLogger(__name__)

# The names under which fairseq's own hub interface looks for a subword model.
_SUBWORD_FILES = {
    "sentencepiece.bpe.model": ("sentencepiece", "sentencepiece_model"),
    "bpecodes": ("subword_nmt", "bpe_codes"),
    "code": ("subword_nmt", "bpe_codes"),
}
_NOTABLE_UNKNOWN_SHARE = 0.05


class FairseqTranslationModel:
    """Dictionaries and a subword model are looked for beside the checkpoint, then in its data."""

    def __init__(self, path: str, scoring: ScoringOptions, *, tokenizer: str | None = None) -> None:
        device, dtype = float_device_and_dtype(scoring)
        self.name, self.device = path, device
        state = _read(path)
        task = state["cfg"].task
        folders = [Path(path).parent, *map(Path, utils.split_paths(task.data or ""))]
        languages = task.source_lang, task.target_lang
        self._dictionaries = [_dictionary(path, language, folders) for language in languages]
        self._steps = [_text_steps(language, folders, tokenizer) for language in languages]
        self._left_pad = task.left_pad_source
        self.vocabulary_size = len(self._dictionaries[1])
        self.batch_tokens = padded_batch_tokens(device, self.vocabulary_size)
        self.start_id: int = self._dictionaries[1].eos()
        self.forced_id: int | None = None
        try:
            model = models.build_model(
                state["cfg"].model, TranslationTask(task, *self._dictionaries), from_checkpoint=True
            )
            model.load_state_dict(state["model"], model_cfg=state["cfg"].model)
        except (AssertionError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(
                f"cannot build the model: {' '.join(str(error).split())[:200]}",
                "Check that the dictionaries are its own and its architecture is one of fairseq's",
                path=path,
            ) from None
        self.model = model.to(device, dtype).eval()

    def encode(self, texts: list[str], *, as_target: bool) -> list[Ids]:
        dictionary = self._dictionaries[as_target]
        for step in self._steps[as_target]:
            texts = [step(text) for text in texts]
        rows = [[*map(dictionary.index, text.split()), dictionary.eos()] for text in texts]
        unknown = sum(row.count(dictionary.unk()) for row in rows) / sum(map(len, rows))
        if unknown > _NOTABLE_UNKNOWN_SHARE:
            logger.warning(
                f"{self.name} does not know {unknown:.0%} of the tokens. Put its "
                "sentencepiece.bpe.model or bpecodes beside it, or add tokenizer=moses."
            )
        return truncate(rows, int(self.model.max_positions()[as_target]), self.name)

    @property
    def network(self) -> "FairseqTranslationModel":
        return self

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        return 0  # fairseq's decoders make their own positions and masks.

    def lay_out(self, trees: Sequence[TextTree]) -> PaddedTrees:
        return PaddedTrees.of(trees, self.batch_tokens, as_trees=False)

    def log_probabilities(self, batch: PaddedTrees) -> Tensor:
        return padded_log_probabilities(self._logits, batch, self.device)

    def _logits(self, sources: list[Ids], owners: Tensor, tokens: Tensor) -> Tensor:
        padding = self._dictionaries[0].pad()
        source_ids, is_source = padded_with_mask(sources, padding, self.device, left=self._left_pad)
        encoded = self.model.encoder(source_ids, src_lengths=is_source.sum(1))
        encoded = self.model.encoder.reorder_encoder_out(encoded, owners)
        output = self.model.decoder(tokens, encoder_out=encoded)
        return self.model.get_normalized_probs(output, log_probs=True)  # Adaptive softmax needs it.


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
    for folder in folders:
        if (folder / name).is_file():
            return Dictionary.load(str(folder / name))
    raise InputError(f"its dictionary {name} is missing", "Put it beside the checkpoint", path=path)


def _text_steps(
    language: str, folders: list[Path], tokenizer: str | None
) -> list[Callable[[str], str]]:
    if tokenizer not in (None, "moses"):
        raise InputError(f"unknown tokenizer {tokenizer!r}", "Use tokenizer=moses, or leave it out")
    steps = []
    try:
        if tokenizer:
            flags = Namespace(tokenizer=tokenizer, source_lang=language, target_lang=language)
            steps.append(encoders.build_tokenizer(flags).encode)
        files = (folder / name for folder in folders for name in _SUBWORD_FILES)
        if file := next((file for file in files if file.is_file()), None):
            scheme, flag = _SUBWORD_FILES[file.name]
            steps.append(encoders.build_bpe(Namespace(bpe=scheme, **{flag: str(file)})).encode)
    except ImportError as error:  # fairseq's message names the package to install.
        raise InputError(str(error)) from None
    return steps
