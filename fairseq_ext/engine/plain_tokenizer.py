"""A stored tokenizer, without the import of transformers."""

from tokenizers import Tokenizer


def plain_tokenizer(tokenizer_json: str) -> Tokenizer:
    """It neither pads nor truncates, whatever it was saved with."""
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
