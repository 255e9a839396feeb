"""Characters as new pieces of a tokenizer's subword model.

transformers' own added tokens would not do: the text after one gets a space before it.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2
from transformers import PreTrainedTokenizerBase

from fairseq_ext.models.storage.pretrained import load_tokenizer

WORD_START = "▁"
TOKENIZER_CONFIG = "tokenizer_config.json"


class CannotExtend(Exception):
    """Says why a model's vocabulary has to stay as it is."""


def normalized(tokenizer: PreTrainedTokenizerBase, text: str) -> str:
    """Return the text as the tokenizer's subword model gets it."""
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        return backend.normalizer.normalize_str(text) if backend.normalizer else text
    subwords = getattr(tokenizer, "spm_target", None) or getattr(tokenizer, "sp_model", None)
    return subwords.normalize(text) if subwords else text


def is_unknown(tokenizer: PreTrainedTokenizerBase, character: str) -> bool:
    return tokenizer.unk_token_id in tokenizer.encode(character, add_special_tokens=False)


def survives(tokenizer: PreTrainedTokenizerBase, text: str) -> bool:
    """Whether the text comes back from its tokens, when it stands inside a word."""
    ids = tokenizer.encode(f"a{text}a", add_special_tokens=False)
    return text in tokenizer.decode(ids, skip_special_tokens=True)


def save_extended(
    tokenizer: PreTrainedTokenizerBase, characters: Sequence[str], folder: Path
) -> PreTrainedTokenizerBase:
    """Save the tokenizer with a piece for each character, and return it as it loads from there."""
    tokenizer.save_pretrained(folder)
    if not characters:
        return tokenizer
    subword_models = [*folder.glob("*.spm"), *folder.glob("*.model")]
    if (folder / "tokenizer.json").exists():
        _extend_backend(folder / "tokenizer.json", characters)
    elif subword_models and (folder / "vocab.json").exists():
        _extend_table(tokenizer, folder, characters)
        for path in subword_models:
            _extend_sentencepiece(path, characters)
    else:
        raise CannotExtend(f"a {type(tokenizer).__name__} takes no new characters")
    extended = load_tokenizer(str(folder))
    if not all(survives(extended, 2 * character) for character in characters):
        raise CannotExtend(f"a {type(tokenizer).__name__} does not give new characters back")
    return extended


def update_config(folder: Path, changes: dict[str, Any]) -> None:
    """Store values that the tokenizer has as its `init_kwargs`, and that every export keeps."""
    _write(folder / TOKENIZER_CONFIG, _read(folder / TOKENIZER_CONFIG) | changes)


def _extend_backend(path: Path, characters: Sequence[str]) -> None:
    """Add characters as pieces to a tokenizer.json.

    Added tokens, such as language codes, are numbered from the subword model's end. They keep their
    ids only by joining it.
    """
    state = _read(path)
    model, added = state["model"], {each["id"]: each["content"] for each in state["added_tokens"]}
    if model["type"] not in ("Unigram", "BPE"):
        raise CannotExtend(f"a {model['type']} tokenizer takes no new characters")
    size = len(model["vocab"])
    pieces = [*(added[index] for index in sorted(added) if index >= size), *characters]
    if model["type"] == "BPE":
        model["vocab"] |= {piece: index for index, piece in enumerate(pieces, size)}
    else:
        lowest = min(score for _, score in model["vocab"])
        model["vocab"] += [[piece, lowest] for piece in pieces]
    _write(path, state)


def _extend_table(
    tokenizer: PreTrainedTokenizerBase, folder: Path, characters: Sequence[str]
) -> None:
    """Add characters to the vocab.json of Marian or M2M100.

    M2M100 counts its language codes from this table's end, whatever its files say, so the tokens
    after the table move up.
    """
    if getattr(tokenizer, "separate_vocabs", False):
        raise CannotExtend("it has one vocabulary for each language")
    table = _read(folder / "vocab.json")
    size = len(table)
    _write(folder / "vocab.json", table | {c: index for index, c in enumerate(characters, size)})
    added = _read(folder / TOKENIZER_CONFIG).get("added_tokens_decoder", {})
    moved = {
        key if int(key) < size else str(int(key) + len(characters)): token
        for key, token in added.items()
    }
    update_config(folder, {"added_tokens_decoder": moved})
    (folder / "added_tokens.json").unlink(missing_ok=True)  # It repeats them, with the old ids.


def _extend_sentencepiece(path: Path, characters: Sequence[str]) -> None:
    """Add a piece for each character to a SentencePiece model.

    Without those, it would take unknown characters in a row for one.
    """
    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]  # It is generated.
    model.ParseFromString(path.read_bytes())
    known, lowest = {each.piece for each in model.pieces}, min(each.score for each in model.pieces)
    for character in characters:
        if character not in known:
            model.pieces.add(piece=character, score=lowest)
    path.write_bytes(model.SerializeToString())


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _write(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")
