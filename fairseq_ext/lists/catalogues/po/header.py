"""The header of a PO file: its languages, its plural forms, and what a template's lacks."""

import gettext
import re
from contextlib import suppress
from dataclasses import dataclass

from fairseq_ext.lists.catalogues.languages import base_language
from fairseq_ext.lists.catalogues.po.syntax import MAX_FORMS
from fairseq_ext.lists.language_pair import LanguagePair

# A template's placeholder is no encoding, and neither it nor ASCII could hold a translation.
_NO_CHARSET = r"(?i:CHARSET|(?:US-)?ASCII)\b"
_FIRST_TYPE = r"\A(?>.*?Content-Type:)[^\\]{0,80}"  # A later one is in some string.
CHARSET = re.compile(rf"(?is){_FIRST_TYPE}charset=(?!{_NO_CHARSET})([\w.:-]{{1,40}})".encode())
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([0-9]{1,2})\s*;\s*plural\s*=([^;]+)")


@dataclass(frozen=True)
class Plurals:
    """What a PO header's plural rule says about the forms of a language.

    `first_is_for_many` holds where form 0 also stands for numbers such as 21.
    """

    count: int
    first_is_for_many: bool

    @classmethod
    def of(cls, plural_forms: str) -> "Plurals | None":
        """Parse a `Plural-Forms` value. Return None if it is no rule, as in a template."""
        found = _PLURAL_FORMS.search(plural_forms)
        if found and 1 <= int(found[1]) <= MAX_FORMS:
            with suppress(ValueError, ZeroDivisionError, SyntaxError):
                form_of = gettext.c2py(found[2].strip())
                return cls(int(found[1]), any(form_of(n) == 0 for n in range(2, 200)))
        return None


@dataclass(frozen=True)
class Header:
    text: str

    def __getitem__(self, name: str) -> str:
        found = _field(name).search(self.text)
        return found[1].strip() if found else ""

    @property
    def languages(self) -> LanguagePair:
        return LanguagePair(self["X-Source-Language"], self["Language"])

    @property
    def plurals(self) -> Plurals | None:
        return Plurals.of(self["Plural-Forms"])

    def with_charset(self) -> "Header":
        if re.search(rf"(?i)charset=(?!{_NO_CHARSET})\w", self["Content-Type"]):
            return self
        return self._with("Content-Type", "text/plain; charset=UTF-8")

    def with_language(self, language: str) -> "Header":
        if self["Language"] or not language:
            return self
        return self._with("Language", language.replace("-", "_"))

    def with_plurals(self, language: str) -> "Header":
        if self.plurals or not language or not (rule := _rule_of(language)):
            return self
        return self._with("Plural-Forms", f"nplurals={rule[0]}; plural={rule[1]};")

    def _with(self, name: str, value: str) -> "Header":
        text, count = _field(name).subn(lambda _: f"{name}: {value}", self.text, count=1)
        ended = text if text.endswith("\n") or not text else f"{text}\n"
        return Header(text if count else f"{ended}{name}: {value}\n")


def _field(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?im)^{name}:(.*)")


def _rule_of(language: str) -> tuple[int, str] | None:
    """Return Babel's rule for a language, or else Unicode's. Older releases list only a few."""
    from babel import Locale, UnknownLocaleError
    from babel.messages.plurals import PLURALS
    from babel.plural import to_gettext

    if usual := PLURALS.get(language.replace("-", "_")) or PLURALS.get(base_language(language)):
        return usual
    try:
        rule = Locale.parse(base_language(language)).plural_form
    except (ValueError, UnknownLocaleError):
        return None
    found = _PLURAL_FORMS.search(to_gettext(rule))
    return (int(found[1]), found[2]) if found else None
