"""The tag with which a multilingual model names the language of a text, at either of its ends."""

import re

from fairseq_ext.text.language import language_code

_SCRIPTS = (
    "Arab|Armn|Beng|Cyrl|Deva|Ethi|Geor|Grek|Gujr|Guru|Hang|Hans|Hant|Hebr|Jpan|Khmr|Knda|Laoo|"
    "Latn|Mlym|Mtei|Mymr|Olck|Orya|Sinh|Taml|Telu|Tfng|Thai|Tibt"
)
_NLLB = rf"[a-z]{{3}}_(?:{_SCRIPTS})"
_CODE = r"[a-z]{2,3}(?:[_-][A-Za-z]{2,4}){0,2}"
_TAG = (
    rf"__{_NLLB}__|{_NLLB}|>>{_CODE}<<|<2{_CODE}>|\[[a-z]{{2}}_XX\]|[a-z]{{2}}_XX|ar_AR"
    r"|__(?P<bold>[a-z]{2,3})__|\[(?P<bracketed>[a-z]{2}_[A-Z]{2})\]"
    r"|(?P<locale>[a-z]{2}_[A-Z]{2})(?!\S)"
)
_AT_THE_START, _AT_THE_END = re.compile(rf"\s*({_TAG})\s*"), re.compile(rf"(?<!\w)({_TAG})$")
_LONGEST_TAG = 20
_LOCALE = re.compile(r"\b[a-z]{2}[_-](?!XX)[A-Z]{2}\b")
_OF_M2M100 = ("ast", "ceb", "ilo", "ns")  # Its codes that ISO 639-1 lacks.
_ENDS_A_SENTENCE = tuple('.!?…。！？؟।"“”»')


def without_language_tags(text: str, source: str) -> str:
    """Remove the tags of NLLB, M2M100, mBART, Marian and MADLAD, unless the source holds them.

    Some of mBART's are also locales, such as `de_DE`, and count only outside the sentence.
    """
    while (tag := _AT_THE_START.match(text)) and _is_tag(tag, source):
        rest = text[tag.end() :]
        if tag["locale"] and not (rest and (source[:1].islower() or not rest[0].islower())):
            break
        text = rest
    end = len(text.rstrip())
    tag = _AT_THE_END.search(text, max(0, end - _LONGEST_TAG), end)
    if tag and _is_tag(tag, source):
        rest = text[: tag.start()].rstrip()
        if not tag["locale"] or rest.endswith(_ENDS_A_SENTENCE):
            return rest
    return text


def _is_tag(tag: re.Match[str], source: str) -> bool:
    if tag[1] in source:
        return False
    if code := tag["bold"]:  # Markdown and Python write words in this way.
        own = _AT_THE_START.match(source)
        has_bold = "__" in (source[own.end() :] if own and _is_tag(own, "") else source)
        return not has_bold and (code in _OF_M2M100 or bool(language_code(code)))
    if locale := tag["locale"] or tag["bracketed"]:
        return bool(language_code(locale[:2])) and not _holds_a_locale(source)
    return True


def _holds_a_locale(source: str) -> bool:
    """Whether a source holds a locale, such as `de_DE`, besides its own language tag."""
    return bool(source and _LOCALE.search(without_language_tags(source, "")))
