"""What the reader of each format gives for one file."""

from array import array
from collections import Counter
from dataclasses import dataclass, field

from fairseq_ext.errors import InputError
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.lists.lines import MAX_SENTENCE_CHARACTERS
from fairseq_ext.text.memory.pairs import Pair

# Why an entry is left out. Each follows a number.
UNTRANSLATED, UNAPPROVED = "without a source or a translation", "not approved"
IN_OTHER_LANGUAGES = "in other languages"


@dataclass
class Entries:
    """A file's approved pairs with their lines, and how many entries it left out for each cause."""

    languages: LanguagePair = LanguagePair()
    pairs: list[Pair] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("Q"))
    left_out: Counter[str] = field(default_factory=Counter)

    def add(self, line: int, pair: Pair) -> None:
        if max(map(len, pair)) > MAX_SENTENCE_CHARACTERS:
            cause = f"a text is longer than the limit of {MAX_SENTENCE_CHARACTERS:,} characters"
            raise InputError(cause, "Split the entry, or remove it", line=line)
        if pair.source.strip() and pair.translation.strip():
            self.pairs.append(pair)
            self.lines.append(line)
        else:
            self.left_out[UNTRANSLATED] += 1
