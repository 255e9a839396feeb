"""What a model reads and writes in place of the markup and the characters that it lacks."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count, product

import regex

from fairseq_ext.text.markup import Mark, Role
from fairseq_ext.text.masking.alphabet import Alphabet
from fairseq_ext.text.words import ALPHABETS_WITHOUT_SPACES, CHINESE_AND_JAPANESE

_LONGEST_COPY = 60  # In characters. A longer mark would only distract the model.
_SIGNS = "*@+"  # Models copy these wherever they stand. They rewrite `#` and `$` beside a number.
_RARE_LETTERS = "QZKJWY"
_SPACED = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{ALPHABETS_WITHOUT_SPACES}{CHINESE_AND_JAPANESE}]]"
# What looks like a control token, a word or number, or else one character as a reader sees it.
_UNIT = regex.compile(rf"</?\w{{1,20}}>|\[[A-Z]{{3,4}}\]|{_SPACED}++|\X", regex.V1)
# Compatibility forms that differ only in their shape, unlike those of `²` or `½`.
_MERE_SHAPES = re.compile(r"<(?:wide|narrow|small|vertical|isolated|initial|medial|final)>")
_LIGATURES = re.compile("[\u0132\u0133\u0e33\u0eb3\ufb00-\ufb17]")
_LETTER_WITH_A_MARK = re.compile(r"LATIN (SMALL|CAPITAL) LETTER (?:DOTLESS )?(\w)(?: WITH .*)?")
_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys("«»„“”‟「」『』", '"')
    | dict.fromkeys("‹›‚‘’‛´", "'")
    | dict.fromkeys("‐‑‒–—―", "-")
    | {"¿": "", "¡": "", "。": ".", "、": ","}
)
_SHORTEST_TO_INFLECT = 4

Replace = Callable[[str], str]
Between = Callable[[str, int], str]  # It changes the text between two stand-ins, given its number.


@dataclass
class StandIns:
    """The stand-ins of one text. None of them occurs in `text`, so each can be replaced back.

    A mask, such as `XQ` or `[b]`, means nothing, and the translation has to hold it. A look-alike,
    such as `Dvorak`, may be translated, and is replaced back only where the model copies it.
    """

    text: str
    alphabet: Alphabet
    forms: dict[str, str] = field(default_factory=dict)  # By what they stand for.
    _look_alikes: set[str] = field(default_factory=set)  # The texts that have one.
    _padded: dict[str, str] = field(default_factory=dict)  # The forms that have spaces.

    def of_mark(self, mark: Mark, partner: Mark | None) -> str:
        """Return the mark itself if the model can copy it, since it does that better than masks."""
        if mark.text not in self.forms:
            halves = [mark.text, partner.text] if partner else [mark.text]
            if all(map(self._can_stay, halves)):
                self.forms[mark.text] = mark.text
            elif partner and partner.text != mark.text and self.alphabet.copies("[/b]"):
                closing = partner if mark.role is Role.OPENS else mark
                end = self._give(closing.text, (f"[/{name}]" for name in _tag_names()))
                name = end.strip("[/]") if end != closing.text else "b"
                self._give(mark.text, (f"[{name}{n}]" for n in chain([""], count(2))))
            else:
                self._give(mark.text, self._masks(is_word=partner is None))
        return self.forms[mark.text]

    def padded(self, mark: Mark, partner: Mark | None) -> str:
        """Return a mark's form, set off from the words that a tag touches.

        Those words then have their usual tokens, without which a model hardly knows them.
        """
        form = padded = self.of_mark(mark, partner)
        if mark.role is Role.OPENS and partner:
            is_touching = form[-1] in ">]"
        else:
            is_touching = mark.text[-1] == ">" and self.text[mark.end : mark.end + 1].isalpha()
        if is_touching and mark.role is not Role.CLOSES and f"{mark.text} " not in self.text:
            padded += " "
        is_joined = form[0].isalpha() and self.text[mark.start - 1 : mark.start].isalnum()
        if is_joined and mark.text[0] == "<" and f" {mark.text}" not in self.text:
            padded = f" {padded}"
        if padded != form:
            self._padded[mark.text] = padded
        return padded

    def of_text(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield the parts of a text without markup as the model reads them, and which are masks."""
        if self.alphabet.reads(text) and "<" not in text and "[" not in text:
            yield text, False
            return
        unknown = ""  # A run of them shares one mask.
        for unit in chain(self._units(text), [""]):
            form = self._readable(unit)
            if form is None:
                unknown += unit
                continue
            if unknown:
                is_word = any(map(str.isalnum, unknown))
                yield self._give(unknown, self._masks(is_word=is_word)), True
            unknown = ""
            yield form, False

    def masking(self, between: Between) -> Replace:
        """Return the function that puts the stand-ins into a translation."""
        return _replacer(
            self.forms | self._padded, set(filter(str.isalnum, self._look_alikes)), between
        )

    def unmasking(self, between: Between) -> Replace:
        words = {self.forms[text] for text in self._look_alikes if text.isalnum()}
        texts = {form: text for text, form in self.forms.items()}
        padded = {form: text for text, form in self._padded.items()}
        return _replacer(texts | padded, words, between)

    def _units(self, text: str) -> Iterator[str]:
        for unit in _UNIT.findall(text):
            is_text = unit[0] in "<[" and len(unit) > 2 and self.alphabet.count_tokens(unit) > 1
            yield from (unit[0], unit[1:-1], unit[-1]) if is_text else [unit]

    def _readable(self, unit: str) -> str | None:
        """Return the unit or what resembles it, or None if it needs a mask."""
        if self.alphabet.reads(unit):
            return None if len(unit) > 2 and unit[0] in "<[" else unit
        plain = "".join(c if self.alphabet.reads(c) else _plain_shape(c) for c in unit)
        if self.alphabet.reads(plain):
            return plain
        if unit not in self.forms:
            similar = "".join(c if self.alphabet.reads(c) else _look_alike(c) for c in plain)
            if not (self.alphabet.reads(similar) and self._is_free(similar)):
                return None
            if similar.isalpha() and self.alphabet.count_tokens(similar) == 1:
                return None  # It is a word of its own, as `the` is for `thé`.
            self.forms[unit] = similar
            self._look_alikes.add(unit)
        return self.forms[unit] if unit in self._look_alikes else None

    def _can_stay(self, text: str) -> bool:
        is_plain = " ".join(text.split()) == text  # A tokenizer merges other white space.
        return is_plain and len(text) <= _LONGEST_COPY and self.alphabet.copies(text)

    def _give(self, original: str, masks: Iterable[str]) -> str:
        if original not in self.forms:
            self.forms[original] = next(filter(self._is_free, masks))
        return self.forms[original]

    def _is_free(self, form: str) -> bool:
        return form not in self.text and form not in self.forms.values()

    def _masks(self, *, is_word: bool) -> Iterator[str]:
        if not is_word:
            yield from filter(self.alphabet.copies, _SIGNS)
        usual = (f"X{_RARE_LETTERS}", f"X{_RARE_LETTERS}".lower(), "tsrnlce")
        letters = next(filter(self.alphabet.copies, usual), usual[0])
        first, others = letters[0], letters[1:]
        for length in count(1):  # The last letter stands nowhere else, so no mask begins another.
            for middle in product(others[3:], repeat=length - 1):
                yield from (f"{first}{''.join(middle)}{last}" for last in others[:3])


def _replacer(table: Mapping[str, str], words: Container[str], between: Between) -> Replace:
    """Return a function that replaces the table's keys in a text, preferring the longest.

    A key in `words` matches only as a whole word, which may have an ending if the key is long.
    """
    if not table:
        return lambda text: between(text, 0)

    def pattern(key: str) -> str:
        if key not in words:
            return re.escape(key)
        ending = 2 if len(key) >= _SHORTEST_TO_INFLECT else 0
        return rf"(?<!\w){re.escape(key)}(?=\w{{0,{ending}}}(?!\w))"

    keys = re.compile(f"({'|'.join(map(pattern, sorted(table, key=len, reverse=True)))})")
    return lambda text: "".join(
        table[part] if index % 2 else between(part, index // 2)
        for index, part in enumerate(keys.split(text))
    )


def _tag_names() -> Iterator[str]:
    return chain("biusaq", (f"t{number}" for number in count(1)))


def _plain_shape(character: str) -> str:
    """Return the plain form of a character that another language would not keep anyway."""
    if _MERE_SHAPES.match(unicodedata.decomposition(character)) or _LIGATURES.match(character):
        character = unicodedata.normalize("NFKC", character)
    return character.translate(_PLAIN_PUNCTUATION)


def _look_alike(character: str) -> str:
    if character == "…":
        return "..."
    if letter := _LETTER_WITH_A_MARK.fullmatch(unicodedata.name(character, "")):
        return letter[2].lower() if letter[1] == "SMALL" else letter[2]
    return character
