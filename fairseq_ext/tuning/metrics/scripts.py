"""Which of sacrebleu's tokenizers suits a text's script."""

import re
from collections.abc import Iterable
from itertools import islice

from fairseq_ext.lists.scorer import Lists
from fairseq_ext.text.words import ALPHABETS_WITHOUT_SPACES, UNSPACED

UNSPACED_LETTER = re.compile(f"[{ALPHABETS_WITHOUT_SPACES}\u0f00-\u0fff]")  # Tibetan too.
_KANA = re.compile("[\u3041-\u30fa]")
_SAMPLE_LISTS, _SAMPLE_CHARACTERS = 500, 2000


def tokenizer_of_script(texts: Iterable[str]) -> str | None:
    """Return the name of the sacrebleu tokenizer that suits the texts' script.

    That is `zh` for Chinese, `char` for other scripts without spaces, and None for the default.
    """
    text = " ".join(each[:_SAMPLE_CHARACTERS] for each in texts)
    letters = len(UNSPACED_LETTER.findall(text))
    characters = len(UNSPACED.findall(UNSPACED_LETTER.sub("", text)))
    # A few names in another script change nothing.
    if 4 * (letters + characters) <= len(text.split()):
        return None
    return "char" if letters > characters or 10 * len(_KANA.findall(text)) > characters else "zh"


def tokenizer_for(lists: Lists) -> str | None:
    """Choose sacrebleu's tokenizer by a sample of the references, or else of the hypotheses."""
    sample = islice(lists, 0, None, len(lists) // _SAMPLE_LISTS + 1)
    return tokenizer_of_script(t for nbest in sample for t in nbest.references or nbest.texts[:1])
