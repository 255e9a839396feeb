"""The underlined letter of a menu item or a button: `_File`, `E&xit`, or `文件(&F)`."""

import re
from dataclasses import dataclass

from fairseq_ext.text.markup.scanner import with_blank_marks
from fairseq_ext.text.markup.syntax import SPACED

_LONGEST_LABEL = 80
_IN_BRACKETS = re.compile(r" ?\([&_][A-Za-z\d]\)")
_MARKER = {sign: re.compile(rf"(?<!{sign}){sign}(?=[^\W_])") for sign in "&_"}
_WORD = re.compile(r"(?<![^\s(/\0-])([^\W\d_]*)([&_])([^\W_]+)(?![\w&=;]|\(\)|\.\w)")
_SENTENCE = re.compile(r"(?<!\.)\.(?:\s|$)|\n")
_UNSPACED_LETTER = re.compile(rf"(?!{SPACED})[^\W_]")
_ENDING = re.compile(r"(?:\.{3}|[…:：?？])?\s{0,9}\Z")
_PARTICLES = {"as", "in", "out", "to", "up", "all", "by", "on", "off"}


@dataclass(frozen=True)
class Accelerator:
    """The shortcut letter of a label, as in `&File`. It is removed to translate, and put back."""

    sign: str
    letter: str

    @classmethod
    def of(cls, source: str) -> "Accelerator | None":
        """Return the one accelerator of a label. `R&D`, `_ready()` and `max_width` have none."""
        if len(source) > _LONGEST_LABEL or not ("&" in source or "_" in source):
            return None
        plain = with_blank_marks(source)
        if found := _IN_BRACKETS.search(plain):
            return cls(found[0][-3], found[0][-2])
        if _SENTENCE.search(plain):
            return None
        for word in _WORD.finditer(plain):
            if len(_MARKER[word[2]].findall(plain)) == 1 and _is_accelerated(word):
                return cls(word[2], word[3][0])
        return None

    def removed(self, text: str) -> str:
        """Return the source, or a translation of it, without the accelerator."""
        plain = with_blank_marks(text)
        found = _IN_BRACKETS.search(plain) or self._marker(plain)
        return text[: found.start()] + text[found.end() :] if found else text

    def restored(self, translation: str) -> str:
        """Return a translation with the accelerator at the same letter, or else at its first."""
        text = self.removed(translation)
        plain = with_blank_marks(text)
        letter = re.escape(self.letter)
        if not _UNSPACED_LETTER.search(plain):
            for place in (rf"(?<![\w&]){letter}", rf"(?<![_&]){letter}", r"(?<![_&])[^\W\d_]"):
                if found := re.search(place, plain, re.IGNORECASE):
                    marked = text[: found.start()] + self.sign + text[found.start() :]
                    if self.removed(marked) == text:  # It has not become part of a mark.
                        return marked
        at = ending.start() if (ending := _ENDING.search(plain)) else len(text)
        return f"{text[:at]}({self.sign}{self.letter.upper()}){text[at:]}"

    def _marker(self, plain: str) -> re.Match[str] | None:
        for found in _MARKER[self.sign].finditer(plain):
            before, letter = plain[found.start() - 1 : found.start()], plain[found.end()]
            is_a_name = before.isupper() and letter.isupper()  # As in `AT&T`.
            if not is_a_name or letter == self.letter.upper():
                return found
        return None


def _is_accelerated(word: re.Match[str]) -> bool:
    before, sign, after = word.groups()
    if before:
        return before.istitle() and after.islower()
    if after[0].isupper():
        return True
    # In lower case, `_process` is a private name, and only a label's later words are.
    return word.string[0].isupper() and (sign == "&" or after in _PARTICLES)
