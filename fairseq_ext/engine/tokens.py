"""Tokens that a model cannot read: those that it does not know, and those past its length."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Tokenizer

from fairseq_ext.engine.batching import Ids
from fairseq_ext.errors import InputError, counted
from fairseq_ext.lists.lines import excerpt
from fairseq_ext.lists.nbest import NBestList

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_NOTABLE_SHARE, _SAMPLE_TOKENS = 0.05, 100_000
# A model with relative positions has no limit, but its memory grows with the square of the length.
LONGEST_INPUT = 4096
USUAL_REMEDY = "Use a model that knows this language"
_is_trial = ContextVar("is_trial", default=False)

Rows = Iterable[Sequence[int]]


def plain_tokenizer(tokenizer_json: str) -> Tokenizer:
    """A stored tokenizer that neither pads nor truncates. It needs no import of transformers."""
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def truncate(rows: Rows, limit: int, *, keep: int = 1) -> tuple[list[Ids], int]:
    """Cut long rows before their last `keep` ids, which end the sentence, and count those rows."""
    whole = list(map(tuple, rows))
    cut = [
        row[: limit - keep] + row[len(row) - keep :] if len(row) > limit else row for row in whole
    ]
    return cut, sum(len(row) > limit for row in whole)


@contextmanager
def on_trial_texts() -> Iterator[None]:
    """Our own texts for trying a precision may be cut without a word."""
    token = _is_trial.set(True)
    try:
        yield
    finally:
        _is_trial.reset(token)


def check_cuts(name: object, count: int, texts: Iterable[str], *, allowed: bool) -> None:
    """Hypotheses that differ only past a cut would tie. `count` of the `texts` have been cut."""
    if not count or _is_trial.get():
        return
    if allowed:
        logger.warning(
            f"{name}: {counted(count, 'text is', 'texts are')} too long, and will be cut"
        )
    else:
        raise InputError(
            f"{name} cannot read {counted(count, 'text')} to the end, "
            f"such as {excerpt(max(texts, key=len))}",
            "Split long texts into sentences, use another model, or give --cut-long-texts",
        )


def unknown_id(tokenizer: Tokenizer) -> int | None:
    """The unknown token, by its usual names. transformers' `unk_token` may be an end of text."""
    ids = map(tokenizer.token_to_id, ("<unk>", "[UNK]", "<UNK>"))
    return next((found for found in ids if found is not None), None)


def unknown_token_faults(
    sources: Rows, hypotheses: Rows, unknown: int | None, remedy: str = USUAL_REMEDY
) -> list[str]:
    sides = {"sources": sources, "hypotheses": hypotheses}
    return [f for side, rows in sides.items() if (f := _fault(side, rows, unknown, remedy))]


def warn_of_unknown_tokens(path: Path, ids: np.ndarray, tokenizer: Tokenizer) -> None:
    """Warn if the model lacks many of the tokens of a text that it is to train on."""
    sample = ids[:: len(ids) // _SAMPLE_TOKENS + 1].tolist()
    if fault := _fault("text", [sample], unknown_id(tokenizer), USUAL_REMEDY):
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
    """Return warnings about lists that a model reads with one Hugging Face tokenizer."""
    sides = [n.source or "" for n in sample], [text for n in sample for text in n.texts]
    sources, hypotheses = (
        tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"] for texts in sides
    )
    return unknown_token_faults(sources, hypotheses, tokenizer.unk_token_id)
