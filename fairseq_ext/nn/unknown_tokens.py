"""How much of a text a model cannot read."""

from collections.abc import Iterable, Sequence

from tokenizers import Tokenizer

_NOTABLE_SHARE = 0.05
_USUAL_REMEDY = "Use a model that knows this language"
Rows = Iterable[Sequence[int]]


def unknown_id(tokenizer: Tokenizer) -> int | None:
    """By its usual names. transformers' `unk_token` may also be GPT-2's end of the text."""
    ids = map(tokenizer.token_to_id, ("<unk>", "[UNK]", "<UNK>"))
    return next((found for found in ids if found is not None), None)


def unknown_token_faults(
    sources: Rows, hypotheses: Rows, unknown: int | None, remedy: str = _USUAL_REMEDY
) -> list[str]:
    faults = []
    for side, rows in (("sources", sources), ("hypotheses", hypotheses)):
        ids = [token for row in rows for token in row]
        if unknown is not None and (share := ids.count(unknown) / (len(ids) or 1)) > _NOTABLE_SHARE:
            faults.append(
                f"{share:.0%} of the tokens of the {side} are unknown to the model (<unk>), so its "
                f"scores will mean little. {remedy}."
            )
    return faults
