"""A copy of a model that has the characters of a parallel text, and its language's letters.

Its tokenizer's `init_kwargs` say three things, which every later training and export keeps:

    rare_characters      the added ones that the sources hardly held, so that it cannot copy them
    learning_characters  the added ones whose embeddings learn, even where the others are frozen
    typography           the replacements that give its translations what the tokenizer loses,
                         and that mend a confusion of the new capitals
"""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, PreTrainedModel, PreTrainedTokenizerBase

from fairseq_ext.files import drafted
from fairseq_ext.models.adapters.folder import load_adapted
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.models.translation.copying import copy_description
from fairseq_ext.models.translation.vocabulary import pieces
from fairseq_ext.models.translation.vocabulary.first_rows import FirstRows
from fairseq_ext.models.translation.vocabulary.learning_rows import LEARNING_CHARACTERS
from fairseq_ext.models.word_tables import distinct_weights, word_tables
from fairseq_ext.text.alphabets import letters_of_language, names_in_language
from fairseq_ext.text.typography import learn_initials, learn_typography

logger = logging.getLogger(__name__)

_MOST_CHARACTERS = 4000  # Enough for Chinese, at an eighth more for the output layer of a small T5.
_FREQUENT = 20  # The occurrences from which a model learns to use a character.
_MOST_SHOWN = 40


@dataclass(frozen=True)
class _Additions:
    characters: list[str]
    letters: Collection[str]  # Those of the target language.
    settings: dict[str, Any]  # The changes to the tokenizer's `init_kwargs`.


def extend_for_training(
    model: ModelSpec, sources: Sequence[str], references: Sequence[str], output: Path
) -> bool:
    """Write a copy of the model that has the characters of this training text.

    Return False if the model is to be taken as it came.
    """
    with open_model(model, stock=StoredModel).as_pretrained() as name:
        tokenizer = pretrained.load_tokenizer(name)
        additions = _for_training(str(model), tokenizer, sources, references)
        return _extend(str(model), name, tokenizer, additions, output)


def extend_with_letters(model: ModelSpec, references: Sequence[str], output: Path) -> bool:
    """Write the model with the letters of the references' language, and with nothing else new.

    Return False if it is to be taken as it came.
    """
    tokenizer = pretrained.load_tokenizer(name := str(model))
    letters = _lacking(tokenizer, letters_of_language(references))
    rare = tokenizer.init_kwargs.get("rare_characters", "") + "".join(letters)
    table = tokenizer.init_kwargs.get("typography", {}) | _initials(tokenizer, references, letters)
    additions = _Additions(letters, letters, {"rare_characters": rare, "typography": table})
    return _extend(f"the untrained {name}", name, tokenizer, additions, output)


def _for_training(
    title: str,
    tokenizer: PreTrainedTokenizerBase,
    sources: Sequence[str],
    references: Sequence[str],
) -> _Additions:
    in_sources, in_references = (
        Counter(c for text in texts for c in pieces.normalized(tokenizer, text))
        for texts in (sources, references)
    )
    counts, letters = in_sources + in_references, letters_of_language(references)
    lacking = _lacking(tokenizer, [*letters, *(character for character, _ in counts.most_common())])
    if left_out := lacking[_MOST_CHARACTERS:]:
        logger.warning(
            f"{title} gets at most {_MOST_CHARACTERS} new characters, so the rarest stay unknown "
            f"to it: {_shown(left_out)}"
        )
    characters, stored = lacking[:_MOST_CHARACTERS], tokenizer.init_kwargs
    untrained = [*stored.get("rare_characters", ""), *characters]  # It may be extended already.
    # A letter's first row is better than what a few examples and many counterexamples make of it.
    learning = [c for c in untrained if counts[c] >= (_FREQUENT if c in letters else 1)]
    settings = {
        "rare_characters": "".join(c for c in untrained if in_sources[c] < _FREQUENT),
        LEARNING_CHARACTERS: "".join(learning),
        "typography": learn_typography(references, lambda c: not pieces.survives(tokenizer, c))
        | _initials(tokenizer, references, [c for c in untrained if c in letters]),
    }
    return _Additions(characters, letters, settings)


def _initials(
    tokenizer: PreTrainedTokenizerBase, references: Sequence[str], letters: Sequence[str]
) -> dict[str, str]:
    """Learn the replacements that mend a confusion of the new capitals at the start of words.

    The vocabulary knows `öffnen` and CLDR `Österreich`, where a few references may not.
    """
    words = (piece[1:] for piece in tokenizer.get_vocab() if piece.startswith(pieces.WORD_START))
    return learn_initials([*references, *sorted(words), *names_in_language(references)], letters)


def _lacking(tokenizer: PreTrainedTokenizerBase, characters: Sequence[str]) -> list[str]:
    """Return the characters that the tokenizer reads as unknown.

    One that it normalizes into others is left out, since it would never reach a piece of its own.
    """
    visible = [c for c in dict.fromkeys(characters) if not c.isspace() and c != pieces.WORD_START]
    kept = [c for c in visible if c in pieces.normalized(tokenizer, c)]
    return list(filter(partial(pieces.is_unknown, tokenizer), kept))


def _extend(
    title: str, name: str, tokenizer: PreTrainedTokenizerBase, additions: _Additions, output: Path
) -> bool:
    characters, stored = additions.characters, tokenizer.init_kwargs
    is_same = all(
        (stored.get(key) or None) == (new or None) for key, new in additions.settings.items()
    )
    if is_same and not characters:
        return False
    try:
        if not pretrained.load_config(name).is_encoder_decoder:
            raise pieces.CannotExtend("only an encoder-decoder takes new characters")
        with drafted(output, output.with_suffix(".tmp")) as draft, pretrained.quietly():
            extended = pieces.save_extended(tokenizer, characters, draft)
            pieces.update_config(draft, additions.settings)
            dtype = pretrained.stored_dtype(name)
            model = load_adapted(AutoModelForSeq2SeqLM, name, dtype)
            if characters:
                _add_rows(model, tokenizer, extended, additions)
            pretrained.save_model(model, draft)
            copy_description(name, draft)
    except pieces.CannotExtend as error:
        if characters:
            logger.warning(
                f"The vocabulary of {title} cannot be extended, since {error}. It will not learn "
                f"to write {_shown(characters)}. If they matter, give another model."
            )
        return False
    if characters:
        logger.info(f"New in the vocabulary of {title}: {_shown(characters)}")
    return True


@torch.no_grad()
def _add_rows(
    model: PreTrainedModel,
    old: PreTrainedTokenizerBase,
    new: PreTrainedTokenizerBase,
    additions: _Additions,
) -> None:
    """Add a row for each new character to the model's embeddings and output layer.

    transformers' own resizing would tie an output layer that flan-t5 only claims to share.
    """
    before, after, tables = _ids(old), _ids(new), distinct_weights(model)
    rows = len(tables[0])
    if any(len(table) != rows for table in tables):
        raise pieces.CannotExtend("it has one vocabulary for each language")
    ids = [after[character] for character in additions.characters]
    moved = {at: after[token] for token, at in before.items() if at < rows and after[token] != at}
    size = max(rows, max(after.values()) + 1)
    # Where each row comes from. All that are new start as the unknown token's.
    origins = torch.arange(size)
    origins[rows:] = origins[ids] = old.unk_token_id
    origins[list(moved.values())] = torch.tensor(list(moved), dtype=torch.long)

    special = {*old.all_special_ids, *old.added_tokens_decoder}
    ordinary = {p: at for p, at in old.get_vocab().items() if at < rows and at not in special}
    for table in tables:
        first_rows = FirstRows(table, ordinary, old.unk_token_id)
        first = first_rows.of(additions.characters, additions.letters)
        table.data = table[origins]
        table[ids] = first.to(table.dtype)
    if (head_bias := word_tables(model)[-1].bias) is not None:
        head_bias.data = head_bias[origins]
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias = model.final_logits_bias[:, origins]
    for key in ("vocab_size", "decoder_vocab_size"):
        if hasattr(model.config, key):
            setattr(model.config, key, size)
    if (forced := model.generation_config.forced_bos_token_id) in moved:
        model.generation_config.forced_bos_token_id = moved[forced]


def _ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, int]:
    """Return each token's id, also for the language codes that M2M100's vocabulary may omit."""
    return tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})


def _shown(characters: Sequence[str]) -> str:
    shown = [c if c.isprintable() else f"U+{ord(c):04X}" for c in characters[:_MOST_SHOWN]]
    more = len(characters) - len(shown)
    return " ".join(shown) + (f" and {more} more" if more else "")
