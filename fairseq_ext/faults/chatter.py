"""What an LLM writes besides a translation, or instead of one."""

import re
from collections import Counter
from collections.abc import Sequence

from fairseq_ext.text.language import language_of, possible_languages
from fairseq_ext.text.markup import without_markup

_TRANSLATION = (
    "translat|übersetz|traduc|traduz|tradu[çz]|překlad|przekład|tłumacz|vertal|перевод|переклад|"
    "翻译|翻譯|译文|翻訳|번역|ترجم|अनुवाद"
)
_NOTE = (
    "note|explanation|alternatively|hinweis|anmerkung|nota|remarque|poznámka|примечание|"
    "注|注意|说明"
)
_THINKING_TAG = "(?:think|thinking|thought|reasoning)"
_THINKING = re.compile(rf"</?{_THINKING_TAG}>", re.IGNORECASE)
_THOUGHTS = re.compile(rf"(?s).*</{_THINKING_TAG}>", re.IGNORECASE)
_LEAD = re.compile(r"[^\n:：]{1,150}[:：][*_ ]*(\n)?")
_ANNOUNCES = re.compile(
    rf"{_TRANSLATION}|^\W*(?:sure|certainly|of course|here is|here's|here are)\b"
    r"|^\W*(?:in )?(?:english|german|deutsch|french|spanish|czech|chinese|japanese|russian)\W*$",
    re.IGNORECASE,
)
_ASSENTS = re.compile(r"\W*(?:sure|certainly|of course|okay|absolutely)\b[^\n]*\n", re.IGNORECASE)
_STARTS_A_NOTE = re.compile(rf"[\s(（\[*。](?:{_NOTE})\**[:：]", re.IGNORECASE)
# One test for the start of a word serves all the phrases, which makes the search much faster.
_REFUSES = re.compile(
    r"\b(?:as an ai(?: language model| assistant|, i)\b|(?:i|we) ?"
    r"(?:can ?not|can['’]t|won['’]t|will not|(?:am|['’]m|are) (?:unable|not able) to) (?:\w+ ){0,3}"
    r"(?:translat|(?:assist|help)(?: you)? with|(?:comply with|fulfill?) \w+ request)"
    r"|please provide (?:\w+ ){0,9}translat"
    r"|(?:ich kann|kann ich) (?:\w+ ){0,5}nicht (?:übersetzen|helfen|behilflich)"
    r"|je ne (?:peux|suis) pas (?:\w+ ){0,3}(?:traduire|vous aider)"
    r"|no puedo (?:traducir|ayudar|cumplir con \w+ solicitud)|non posso (?:tradurre|aiutar)"
    r"|não posso (?:traduzir|ajudar)|я не могу (?:\w+ ){0,2}(?:перевести|помочь))"
    r"|无法(?:提供.{0,6})?翻译|不能(?:提供.{0,6})?翻译|我(?:无法|不能)(?:协助|帮助).{0,6}请求"
    r"|翻訳(?:することは)?できません",
    re.IGNORECASE,
)
# A source declines if it denies, and speaks of help.
_DENIES = re.compile(
    r"n['’]t\b|\b(?:no|not|nothing|cannot|unable|never|nicht\w*|kein\w*|ne|pas|non|não|niet|geen|"
    r"nie|inte|ikke|ei|nem|nu|не|нет|ничем|لا|لن|नहीं|tidak|không|ne(?:mů|mo|lze)\w+|imposs?ible)\b"
    r"|[不无無没沒]|ません|ない|없|못",
    re.IGNORECASE,
)
_OF_HELP = re.compile(
    r"help|assist|request|do for|helf|hilf|anfrage|\btun\b|aid|ayud|aiut|ajud|demande|solicit|"
    r"pom[oó]|hj[äæe]lp|помо|ساعد|मदद|[帮幫助]|请求|手伝|도[와울]",
    re.IGNORECASE,
)
_OF_TRANSLATING = re.compile(rf"{_TRANSLATION}|\b(?:ai|ki|ia|ии)\b|人工智能", re.IGNORECASE)
_REFUSAL_CHARACTERS = 200


def has_thinking(text: str, source: str) -> bool:
    return bool(_THINKING.search(text)) and not _THINKING.search(source)


def has_preamble(text: str, source: str) -> bool:
    """Whether a hypothesis opens with a lead-in that its source lacks.

    A lead-in is a line that ends in a colon, or words that announce the translation.
    """
    text = _answer(text)
    if _is_a_plain_line(text):
        return False
    if _ASSENTS.match(text) and _lines(text) > _lines(source):
        return True
    lead = _LEAD.match(text)
    if lead is None or _colons(text) <= _colons(source):
        return False
    return bool(lead[1] and _lines(text) > _lines(source)) or bool(_ANNOUNCES.search(lead[0]))


def has_note(text: str, source: str) -> bool:
    """Whether a hypothesis adds a note to its translation.

    The signs are more lines than the source and any preamble explain, or a label such as "Note:".
    """
    text = _answer(text)
    if _is_a_plain_line(text):
        return False
    lead = has_preamble(text, source) and text.partition("\n")[0].rstrip("*_ ").endswith(
        (":", "：", "!")
    )
    has_remark = bool(_STARTS_A_NOTE.search(text)) and _colons(text) > _colons(source)
    return has_remark or _lines(text) - lead > max(_lines(source), 1)


def is_refusal(text: str, source: str) -> bool:
    """Whether a hypothesis declines to translate, and is no translation of a source that does."""
    found = _REFUSES.search(_answer(text)[:_REFUSAL_CHARACTERS])
    if found is None or _REFUSES.search(source):
        return False
    if _OF_TRANSLATING.search(found[0]):
        return not _OF_TRANSLATING.search(source)
    start = source[: 2 * _REFUSAL_CHARACTERS]
    is_long_enough = 3 * len(text.encode()) > len(source.encode())
    return not (is_long_enough and _DENIES.search(start) and _OF_HELP.search(start))


def _answer(text: str) -> str:
    thoughts = "</" in text and _THOUGHTS.match(text)
    return (text[thoughts.end() :] if thoughts else text).strip()


def _is_a_plain_line(text: str) -> bool:
    return "\n" not in text and not _colons(text)


def _lines(text: str) -> int:
    return sum(1 for line in text.split("\n") if line.strip())


def _colons(text: str) -> int:
    return text.count(":") + text.count("：")


def _language(text: str) -> str | None:
    return language_of(without_markup(_answer(text)))


def in_wrong_language(texts: Sequence[str], source: str, wanted: str | None = None) -> list[bool]:
    """Return for each hypothesis whether it is in the wrong language.

    Unless it is given, the right language is the list's commonest that is not the source's.
    """
    by_text = {text: _language(text) for text in set(texts)}
    languages = [by_text[text] for text in texts]
    counts = Counter(filter(None, languages))
    right = {wanted}
    if wanted is None:
        if len(counts) > 1:
            counts.pop(_language(source) or "", None)
        right = {language for language, count in counts.items() if count == max(counts.values())}
    wrong = {
        text
        for text, language in by_text.items()
        if language is not None
        and language not in right
        and right.isdisjoint(possible_languages(without_markup(_answer(text))))
    }
    return [text in wrong for text in texts]
