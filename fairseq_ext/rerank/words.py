"""Words, also in the scripts that put no spaces between them."""

import re

_UNSPACED = (
    "\u0e00-\u0eff"  # Thai, Lao
    "\u1000-\u109f\u1780-\u17ff"  # Burmese, Khmer
    "\u3001-\u30ff\u3400-\u9fff"  # Chinese, Japanese
)
_HAS_UNSPACED = re.compile(f"[{_UNSPACED}]")
WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


def split_words(text: str) -> list[str]:
    """Split at spaces. In a script without them, each character stands for a word."""
    return WORD.findall(text) if _HAS_UNSPACED.search(text) else text.split()
