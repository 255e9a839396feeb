"""How much of a text a model cannot read."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Tokenizer

from fairseq_ext.lists.nbest import NBestList

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_NOTABLE_SHARE, _SAMPLE_TOKENS = 0.05, 100_000
_USUAL_REMEDY = "Use a model that knows this language"
Rows = Iterable[Sequence[int]]


def unknown_id(tokenizer: Tokenizer) -> int | None:
    """By its usual names. transformers' `unk_token` may also be GPT-2's end of the text."""
    ids = map(tokenizer.token_to_id, ("<unk>", "[UNK]", "<UNK>"))
    return next((found for found in ids if found is not None), None)


def unknown_token_faults(
    sources: Rows, hypotheses: Rows, unknown: int | None, remedy: str = _USUAL_REMEDY
) -> list[str]:
    faults = (
        _fault("sources", sources, unknown, remedy),
        _fault("hypotheses", hypotheses, unknown, remedy),
    )
    return list(filter(None, faults))


def warn_of_unknown_tokens(path: Path, ids: np.ndarray, tokenizer: Tokenizer) -> None:
    """For a text to train on."""
    sample = ids[:: len(ids) // _SAMPLE_TOKENS + 1].tolist()
    if fault := _fault("text", [sample], unknown_id(tokenizer), _USUAL_REMEDY):
        logger.warning("%s: %s", path, fault)


def _fault(what: str, rows: Rows, unknown: int | None, remedy: str) -> str | None:
    ids = [token for row in rows for token in row]
    if unknown is None or (share := ids.count(unknown) / (len(ids) or 1)) <= _NOTABLE_SHARE:
        return None
    return (
        f"{share:.0%} of the tokens of the {what} are unknown to the model (<unk>), so its scores "
        f"will mean little. {remedy}."
    )


def tokenizer_faults(
    tokenizer: "PreTrainedTokenizerBase", sample: Sequence[NBestList]
) -> list[str]:
    """For a model that reads sources and hypotheses with one Hugging Face tokenizer."""
    sides = [n.source or "" for n in sample], [text for n in sample for text in n.texts]
    sources, hypotheses = (
        tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] for texts in sides
    )
    return unknown_token_faults(sources, hypotheses, tokenizer.unk_token_id)
