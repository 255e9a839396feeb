"""The letters and the common names of a text's language, which a small sample need not hold."""

from collections import Counter
from collections.abc import Sequence

from babel import Locale, localedata

from fairseq_ext.text.language import language_of

# The letters beyond ASCII that ordinary text needs. A capital stands for both cases. A small letter
# hardly ever starts a word, and its capital would only be a wrong choice for a model.
_CYRILLIC = "АБВГДЕЖЗКЛМНОПРСТУФХЦЧШ"
_ALPHABETS = {
    "be": f"{_CYRILLIC}ЁІЙЎыьЭЮЯ",
    "bg": f"{_CYRILLIC}ИЙЩЪьЮЯ",
    "ca": "ÀÇÉÈÍïÓÒÚü",
    "cs": "ÁČĎÉěÍŇÓŘŠŤÚůýŽ",
    "da": "ÅÆéØ",
    "de": "ÄÖÜß",
    "el": "ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩΆΈΉΊΌΎΏςϊϋΐ",
    "es": "ÁÉÍÑÓÚü",
    "et": "ÄÕÖŠÜŽ",
    "fi": "ÄÅÖ",
    "fr": "ÀÂÇÉèÊëÎïÔŒùûü",
    "gl": "ÁÉÍñÓÚü",
    "hr": "ĆČĐŠŽ",
    "hu": "ÁÉÍÓÖŐÚÜŰ",
    "is": "ÁÆðÉÍÓÖÚÝÞ",
    "it": "àÈéìòù",
    "lt": "ĄČęĖĮŠŪųŽ",
    "lv": "ĀČĒĢĪĶĻŅŠŪŽ",
    "mk": f"{_CYRILLIC}ЃЅИЈЉЊЌЏ",
    "nl": "Éèëïöü",
    "no": "ÅÆéØ",
    "pl": "ąĆęŁńÓŚŹŻ",
    "pt": "ÀÁÂãÇÉÊÍÓÔõÚ",
    "ro": "ĂâÎȘȚ",
    "ru": f"{_CYRILLIC}ЁИЙЩъыьЭЮЯ",
    "sk": "ÁäČĎÉÍĺĽŇÓôŕŠŤÚýŽ",
    "sl": "ČŠŽ",
    "sv": "ÅÄéÖ",
    "tr": "âÇğıİÖŞÜ",
    "uk": f"{_CYRILLIC}ҐЄИІЇЙЩьЮЯ",
}
_SAMPLES, _LINES_OF_A_SAMPLE = 25, 8
_LEAST_SHARE = 1e-4  # Of all characters. A rarer letter is from a foreign name.


def letters_of_language(texts: Sequence[str]) -> str:
    """Return the letters beyond ASCII that the language of these texts is written with.

    For a language without a row in the table, they are both cases of the texts' usual letters.
    """
    alphabet = _ALPHABETS.get(_usual_language(texts) or "") or _usual_capitals(texts)
    letters = {form for letter in alphabet for form in (letter, letter.lower())}
    return "".join(sorted(form for form in letters if len(form) == 1 and not form.isascii()))


def names_in_language(texts: Sequence[str]) -> list[str]:
    """Return CLDR's names of countries, languages and currencies in the language of these texts."""
    language = _usual_language(texts)
    if not (language and localedata.exists(language)):
        return []
    locale = Locale(language)
    return [*locale.territories.values(), *locale.languages.values(), *locale.currencies.values()]


def _usual_language(texts: Sequence[str]) -> str | None:
    starts = range(0, len(texts), max(_LINES_OF_A_SAMPLE, len(texts) // _SAMPLES))
    samples = (" ".join(texts[start : start + _LINES_OF_A_SAMPLE]) for start in starts)
    votes = Counter(filter(None, map(language_of, samples)))
    return max(votes, key=votes.__getitem__, default=None)


def _usual_capitals(texts: Sequence[str]) -> list[str]:
    counts = Counter(character for text in texts for character in text.lower())
    fewest = _LEAST_SHARE * counts.total()
    usual = [letter for letter, count in counts.items() if letter.islower() and count >= fewest]
    return [letter.upper() if len(letter.upper()) == 1 else letter for letter in usual]
