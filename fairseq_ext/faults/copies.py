"""A hypothesis that is its source, where the source has something to translate."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from fairseq_ext.faults.markup import without_markup
from fairseq_ext.lists.words import LETTERS, TOKEN, UNSPACED

_MOSTLY, _NEARLY_ALL, _IN_ORDER = 0.9, 0.95, 0.75
_WORDS_OF_A_LONG_NAME = 4
WORDS_OF_A_SENTENCE = 4  # Fewer may be a command or a title, even in lower case.


def likely_copies(texts: Sequence[str], source: str) -> list[bool]:
    """Which have nine words in ten from the source, in any order.

    Where the source may be a name, only a minority can be at fault.
    """
    known = set(LETTERS.findall(without_markup(source).casefold()))
    rows = (LETTERS.findall(without_markup(text).casefold()) for text in texts)
    copies = [sum(word in known for word in row) >= _MOSTLY * len(row) > 0 for row in rows]
    if not any(copies) or (count := words_to_translate(source)) >= WORDS_OF_A_SENTENCE:
        return copies
    are_few = 2 * sum(copies) <= len(copies) if count else 2 * sum(copies) < len(copies)
    has_word = count or any(word.istitle() or word.islower() for word in _plain_words(source))
    return copies if are_few and has_word else [False] * len(copies)


def is_copy(text: str, source: str) -> bool:
    """Whether it is the source, but for case, punctuation and a word in twenty."""
    words, source_words = _words(text), _words(source)
    known = set(source_words)
    if not words or sum(word in known for word in words) < _NEARLY_ALL * len(words):
        return False
    pairs, source_pairs = list(pairwise(words)), set(pairwise(source_words))
    is_in_order = sum(pair in source_pairs for pair in pairs) >= _IN_ORDER * len(pairs) > 0
    return is_in_order and words_to_translate(source) > 0


@lru_cache(maxsize=8)
def words_to_translate(source: str) -> int:
    """0 for what may rightly stay as it is: markup, a name, a code or a single word."""
    plain = without_markup(source)
    words = _plain_words(source)
    characters = len(UNSPACED.findall(plain)) // 2
    count = len(words) + characters
    has_common_word = characters or any(word == word.lower() for word in words)
    is_sentence = plain.rstrip().endswith(("!", "?")) or count > _WORDS_OF_A_LONG_NAME
    return count if count > 1 and (has_common_word or is_sentence) else 0


def _plain_words(text: str) -> list[str]:
    """Hashtags, file names and the like hold letters, and are no words."""
    chunks = UNSPACED.sub(" ", without_markup(text)).split()
    bare = (chunk.strip("\"'()[]“”„«».,:;!?…।؟،") for chunk in chunks)
    return [chunk for chunk in bare if all(map(LETTERS.fullmatch, chunk.split("'")))]


@lru_cache(maxsize=8)
def _words(text: str) -> list[str]:
    return TOKEN.findall(without_markup(text).casefold())
