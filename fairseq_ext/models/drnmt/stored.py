"""DrNMT checkpoints. Those of the example itself say less about their model than ours do."""

import logging
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.models.drnmt.network import VOCABULARY_FILE, DrnmtReranker, describe_network
from fairseq_ext.models.drnmt.pretrained import WORDS, read_fairseq_encoder, weight_sizes
from fairseq_ext.models.drnmt.settings import DrnmtSettings, EncoderShape, Flags
from fairseq_ext.models.drnmt.vocabulary import Vocabulary, read_sentencepiece, read_symbols
from fairseq_ext.models.drnmt.weight_names import module_names, rename
from fairseq_ext.models.encoder.stored import StoredEncoder
from fairseq_ext.training.checkpoint import Checkpoint, Description, NamedTensors, stored_flags

logger = logging.getLogger(__name__)

# The heads of every released RoBERTa and XLM-R, by the widths of its layers.
_RELEASED_HEADS = {(768, 3072): 12, (1024, 4096): 16}


def recover_shape(weights: dict[str, Tensor], model: Flags, task: Flags) -> EncoderShape:
    """Of a pretrained encoder, the example stores the path, but not the heads or activation."""
    source, from_flags = model["pretrained_model"], EncoderShape.from_flags(model, task)
    sizes = weight_sizes(weights)
    if source and Path(source).is_file():
        shape = read_fairseq_encoder(source).shape
        if shape.sizes == sizes:
            return shape
    if from_flags.sizes == sizes:
        if source:
            logger.warning("the checkpoint was trained from scratch, not from %s", source)
        return from_flags
    width, ffn_width, position_rows, _ = sizes
    if heads := _RELEASED_HEADS.get((width, ffn_width)):
        logger.warning(
            "the checkpoint's pretrained model is not at hand: "
            "it is taken to be a released RoBERTa or XLM-R, whose sizes it has"
        )
        return EncoderShape(width, ffn_width, heads, position_rows)
    raise InputError(
        "the checkpoint does not say how many attention heads it has, and "
        + (f"{source} is missing or is another model" if source else "the flags do not fit it"),
        "Name the model.pt that it started from: --pretrained-model FILE to train or export, "
        "pretrained-model=FILE after --feature, --model-overrides in fairseq-validate",
    )


class StoredDrnmt(StoredEncoder):
    def build(self, description: Description) -> DrnmtReranker:
        return DrnmtReranker(description)

    def read(self) -> tuple[Description, NamedTensors]:
        if self.checkpoint is None:
            return super().read()
        return _with_vocabulary(self.checkpoint, self.description, self.name, self.spec.files)


def _with_vocabulary(
    state: Checkpoint, description: Description, path: str, files: Mapping[str, str]
) -> tuple[Description, NamedTensors]:
    """A description that can tokenize, and the weights by the network's names."""
    sentencepiece_model, dictionary = files.get("sentencepiece-model"), files.get("dictionary")
    is_ours = "settings" in description
    needed = {"sentencepiece-model": sentencepiece_model, "dictionary": dictionary or is_ours}
    if missing := [option for option, value in needed.items() if not value]:
        raise InputError(
            "this checkpoint was trained on binarised text and cannot tokenize by itself",
            f"Add {' '.join(f'{option}=FILE' for option in missing)} to its --feature, or "
            f"{' '.join(f'--{option} FILE' for option in missing)} to export it",
            path=path,
        )
    weights = state["model"]
    if is_ours:
        settings = DrnmtSettings.from_description(description)
        symbols = Vocabulary.from_json(description["files"][VOCABULARY_FILE]).symbols
    else:
        settings, symbols = _recover_settings(state, path, files.get("pretrained-model")), []
    if dictionary:
        given = read_symbols(dictionary)
        if len(given) != len(weights[WORDS]) or given != (symbols or given):
            raise InputError(
                f"its {len(given):,} symbols are not the checkpoint's {len(weights[WORDS]):,}",
                "Give input_src/dict.txt of the training data",
                path=dictionary,
            )
        symbols = given
    vocabulary = Vocabulary(symbols, read_sentencepiece(str(sentencepiece_model)))
    if (share := vocabulary.known_share()) < 0.5:
        raise InputError(
            f"its pieces and the dictionary's symbols have only {share:.0%} in common",
            "Give the sentencepiece model that the training data was prepared with",
            path=sentencepiece_model,
        )
    description = {**description, **describe_network(settings, vocabulary)}
    return description, rename(weights, module_names(settings))


def _recover_settings(state: Checkpoint, path: StrPath, source: str | None) -> DrnmtSettings:
    model, task = dict(stored_flags(state, "model")), stored_flags(state, "task")
    if source:
        if not Path(source).is_file():
            raise InputError(
                "no such file", "Give the model.pt that training began at", path=source
            )
        model["pretrained_model"] = source
    try:
        return DrnmtSettings.from_flags(recover_shape(state["model"], model, task), model, task)
    except KeyError as error:
        raise InputError(f"lacks {error}", "Give a whole checkpoint", path=path) from None
    except InputError as error:
        raise InputError(error.cause, error.remedy, path=error.path or path) from None
