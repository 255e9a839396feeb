"""The encoder that training starts from: a fairseq `model.pt` or a Hugging Face model."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModel, PreTrainedConfig, PreTrainedTokenizerBase

from fairseq_ext.engine.encoder import first_position
from fairseq_ext.engine.fusing import check_encoder_config
from fairseq_ext.errors import InputError
from fairseq_ext.models.drnmt.layout import FIRST_POSITION
from fairseq_ext.models.drnmt.settings import ACTIVATIONS, EncoderShape
from fairseq_ext.models.drnmt.vocabulary import MASK_SYMBOL, SPECIAL_SYMBOLS
from fairseq_ext.models.drnmt.weight_names import (
    EMBEDDING_MODULES,
    ENCODER,
    LAYER_MODULES,
    encoder_module_names,
    rename,
)
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import read_checkpoint, stored_flags

logger = logging.getLogger(__name__)

WORDS, SEGMENTS, POSITIONS, NORM = (f"{ENCODER}{name}.weight" for name in EMBEDDING_MODULES)
_FFN = f"{ENCODER}layers.0.fc1.weight"
_MIN_KNOWN_SHARE = 0.9


@dataclass(frozen=True)
class PretrainedEncoder:
    shape: EncoderShape
    weights: dict[str, Tensor]  # By the example's names.

    @property
    def layers(self) -> int:
        return sum(name.endswith(".fc1.weight") for name in self.weights)


def load_encoder(name: str, symbols: list[str]) -> PretrainedEncoder:
    """The encoder with a word embedding for each of `symbols`."""
    if not (Path(name).is_file() or name.endswith(".pt")):
        return _load_hugging_face(name, symbols)
    encoder = read_fairseq_encoder(name)
    if (rows := len(encoder.weights[WORDS])) != len(symbols):
        raise InputError(
            f"has {rows:,} word embeddings, and the data's dictionary has {len(symbols):,} symbols",
            "Binarise the data with this model's dict.txt as --srcdict",
            path=name,
        )
    return encoder


def weight_sizes(weights: dict[str, Tensor]) -> tuple[int, int, int, bool]:
    """As `EncoderShape.sizes`."""
    position_rows, width = weights[POSITIONS].shape
    return width, len(weights[_FFN]), position_rows, NORM in weights


def read_fairseq_encoder(path: str) -> PretrainedEncoder:
    remedy = "Give the model.pt of a fairseq RoBERTa or XLM-R"
    if not Path(path).is_file():
        raise InputError("no such file", remedy, path=path)
    state = read_checkpoint(path)
    weights, flags = _encoder_weights(state["model"]), stored_flags(state, "model")
    if not (
        {WORDS, POSITIONS, NORM, _FFN} <= weights.keys() and "encoder_attention_heads" in flags
    ):
        raise InputError("this is not a RoBERTa model", remedy, path=path)
    for name in weights:
        module = re.sub(r"^layers\.\d+\.", "", name.removeprefix(ENCODER).rpartition(".")[0])
        if module not in EMBEDDING_MODULES and module not in LAYER_MODULES:
            raise InputError(f"has a part that RoBERTa lacks: {module}", remedy, path=path)
    activation = str(flags.get("activation_fn", "gelu"))
    if activation not in ACTIVATIONS:
        raise InputError(f"its activation {activation} is not supported", remedy, path=path)

    width, ffn_width, position_rows, _ = weight_sizes(weights)
    rates = ("dropout", "attention_dropout", "activation_dropout")
    shape = EncoderShape(
        width,
        ffn_width,
        flags["encoder_attention_heads"],
        position_rows,
        ACTIVATIONS[activation],
        **{name: flags[name] for name in rates if flags.get(name) is not None},
    )
    return PretrainedEncoder(shape, weights)


def _encoder_weights(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """The released models call their encoder `decoder` and keep Q, K and V in one matrix."""
    weights = {}
    for key, tensor in stored.items():
        _, is_encoders, name = key.partition("coder.sentence_encoder.")
        if not is_encoders or name == "version":
            continue
        name = ENCODER + name.replace("layernorm_embedding", "emb_layer_norm")
        if "in_proj_" in name:
            for part, rows in zip("qkv", tensor.chunk(3), strict=True):
                weights[name.replace("in_proj_", f"{part}_proj.")] = rows
        else:
            weights[name] = tensor
    return weights


def _load_hugging_face(name: str, symbols: list[str]) -> PretrainedEncoder:
    config = pretrained.load_config(name)
    check_encoder_config(config, name)
    rows = _embedding_rows(symbols, pretrained.load_tokenizer(name), config, name)
    names = {
        ours: theirs for theirs, ours in encoder_module_names(config.num_hidden_layers).items()
    }
    weights = rename(pretrained.load_model(AutoModel, name).state_dict(), names)
    weights[WORDS] = weights[WORDS][rows]
    weights[SEGMENTS] = weights[SEGMENTS][[0, min(1, config.type_vocab_size - 1)]]
    weights[POSITIONS] = F.pad(
        weights[POSITIONS], (0, 0, FIRST_POSITION - first_position(config), 0)
    )
    shape = EncoderShape(
        config.hidden_size,
        config.intermediate_size,
        config.num_attention_heads,
        len(weights[POSITIONS]),
        config.hidden_act,
        config.hidden_dropout_prob,
        config.attention_probs_dropout_prob,
        norm_eps=config.layer_norm_eps,
    )
    return PretrainedEncoder(shape, weights)


def _embedding_rows(
    symbols: list[str], tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, name: str
) -> list[int]:
    """The model's row for each symbol of the dictionary, which may number them otherwise."""
    ids = tokenizer.get_vocab()
    roles = ("cls", "pad", "sep", "unk", "mask")
    for symbol, role in zip((*SPECIAL_SYMBOLS, MASK_SYMBOL), roles, strict=True):
        if (row := getattr(tokenizer, f"{role}_token_id")) is not None:
            ids[symbol] = row
    words = [symbol for symbol in symbols if not symbol.startswith("madeupword")]  # Padding.
    # The symbols of RoBERTa's dict.txt are GPT-2's token numbers, in the model's own order.
    are_numbers = sum(map(str.isdecimal, words)) > _MIN_KNOWN_SHARE * len(words)
    if are_numbers and len(symbols) == config.vocab_size:
        return list(range(len(symbols)))
    unknown = sum(word not in ids for word in words)
    if unknown > (1 - _MIN_KNOWN_SHARE) * len(words):
        raise InputError(
            f"its tokenizer lacks {unknown:,} of the dictionary's {len(words):,} symbols",
            "Prepare the data with this model's subwords",
            path=name,
        )
    if unknown:
        logger.warning("%s lacks %d symbols of the dictionary: they start as <unk>", name, unknown)
    return [ids.get(symbol, ids.get("<unk>", 0)) for symbol in symbols]
