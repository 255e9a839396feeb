"""PO files, against msgfmt and Babel. The texts are model-written."""

import gzip
import io
import random

import pytest
from babel.messages import Catalog
from babel.messages.pofile import write_po

from fairseq_ext import InputError
from fairseq_ext.lists.catalogues import Filling, State, content, is_catalogue, open_catalogue
from fairseq_ext.lists.catalogues.languages import differ
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.text.markup import repair
from tests.catalogues.support import (
    HEADER,
    babel_messages,
    damaged,
    filled,
    msgfmt_errors,
    needs_msgfmt,
    saved,
)
from tests.tuning.test_checks import SHARED, needs_shared

# A line with + is only in the filled file, and one with - only in the original.
DIFF = r"""#: menu.c:1
msgctxt "verb"
msgid "Open"
msgstr "\303\226ff" "nen"

#, fuzzy
msgid "Close"
msgstr "Schluss"

#, fuzzy
#~| msgid "Older"
#~ msgid "Old"
#~ msgstr "Alt"

msgid "A file"
msgid_plural "Files"
msgstr[0] "Eine Datei"
msgstr[1] "Dateien"

+# fairseq-ext: A note.
# A translator's remark.
#: menu.c:7 menu.c:9
+#, fuzzy
#| msgid "Store"
msgid   "\n Save \"it\"\n"
-msgstr ""
+msgstr ""
+"\n"
+" SAVE \"IT\"\n"

-# fairseq-ext: An earlier note.
-#, no-wrap
+# fairseq-ext: Form 1: A note.
+#, fuzzy, no-wrap
msgctxt "bin"
msgid "A día"
msgid_plural "Días"
msgstr[0]  "Ein Tag"
-msgstr[1] ""
+msgstr[1] "DÍAS"
"""
BEFORE, AFTER = (
    HEADER + "".join(line.lstrip("+-") for line in DIFF.splitlines(True) if line[0] != other)
    for other in "+-"
)
TEMPLATE = r"""#, fuzzy
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#, c-format
msgid "One file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_only_approved_entries_give_pairs(tmp_path):
    catalogue = saved("de.po", BEFORE)
    assert catalogue.languages == LanguagePair("", "de")
    assert list(catalogue.approved_pairs()) == [
        (9, ("Open", "Öffnen", "verb")),
        (21, ("A file", "Eine Datei", "[form 0]")),
        (21, ("Files", "Dateien", "[form 1]")),
        (35, ("A día", "Ein Tag", "bin [form 0]")),
    ]
    assert [each.key for each in catalogue.messages[-3::2]] == ["menu.c:7", "bin [form 1]"]
    (tmp_path / "DE.PO.gz").write_bytes(gzip.compress(BEFORE.encode()))
    assert is_catalogue("DE.PO.gz") and not is_catalogue("po")
    assert open_catalogue("DE.PO.gz").messages == catalogue.messages


@pytest.mark.parametrize(
    "encoding, charset, line_end, start",
    [
        ("utf-8", "UTF-8", "\n", ""),
        ("utf-8", "UTF-8", "\r\n", "\ufeff"),
        ("latin-1", "ISO-8859-1", "\n", ""),
    ],
)
def test_nothing_changes_but_the_new_translations(encoding, charset, line_end, start):
    before, after = (
        start + text.replace("UTF-8", charset).replace("\n", line_end) for text in (BEFORE, AFTER)
    )
    assert filled(saved("de.po", before, encoding=encoding)) == after.encode(encoding)
    assert filled(saved("de.po", after, encoding=encoding)) == after.encode(encoding)


def test_what_the_charset_lacks_is_not_written():
    catalogue = saved("de.po", BEFORE.replace("UTF-8", "ISO-8859-1"), encoding="latin-1")
    assert catalogue.objection(4, "„Sichern“") == "the file's charset lacks U+201E"


@needs_msgfmt
@pytest.mark.parametrize(
    "language, sources",
    [
        ("de", ["One file", "%d files"]),
        ("pl", ["One file", "%d files", "%d files"]),
        ("ru", ["%d files"] * 3),  # Its first form also says "21 files".
        ("ja", ["%d files"]),
        ("de-AT", ["One file", "%d files"]),
        ("id", ["%d files"]),
    ],
)
def test_a_template_gets_a_header_and_the_forms_of_its_language(language, sources):
    data = filled(saved("app.pot", TEMPLATE, language), lambda source: f"{source} ü")
    assert not msgfmt_errors(data) and data.startswith(b'msgid ""')
    assert f'"Language: {language.replace("-", "_")}\\n"'.encode() in data
    assert f"nplurals={len(sources)};".encode() in data and b"charset=UTF-8" in data
    assert list(babel_messages(data)[0].string) == [f"{source} ü" for source in sources]


@needs_msgfmt
def test_a_file_without_a_header_gets_one():
    data = filled(saved("app.po", 'msgid "Café" msgstr ""'))
    assert not msgfmt_errors(data) and b"charset=UTF-8" in data and "CAFÉ".encode() in data


def test_only_the_header_names_the_charset():
    entry = '\nmsgid "Content-Type: text/html; charset=latin-1 é"\nmsgstr ""\n'
    assert saved("app.pot", TEMPLATE + entry).messages[-1].source.endswith(" é")


@needs_msgfmt
def test_plural_forms_are_filled_together_or_not_at_all():
    catalogue = saved("app.pot", TEMPLATE, "de")
    data = catalogue.filled({0: Filling("Eine\nDatei", "Fine."), 1: Filling("", "Broken \\")})
    assert not msgfmt_errors(data) and babel_messages(data)[0].string == ("", "")
    assert b'The best was: "Eine Datei"' in data


PIECES = [*"ab \n\t\"\\#üж日'", "word " * 9, "msgid ", "\\n", "\u2028"]


def test_random_files_are_read_and_written_as_babel_does():
    rng, catalog = random.Random(1), Catalog("de")

    def text():
        return "x" + "".join(rng.choices(PIECES[:-1], k=rng.randint(0, 12))) + "y"

    for number in range(300):
        flags, context = rng.choice([[], ["fuzzy"]]), rng.choice([None, text()])
        catalog.add(f"{number}{text()}", rng.choice(["", text()]), flags=flags, context=context)
    write_po(buffer := io.BytesIO(), catalog, width=30)
    theirs, ours = babel_messages(buffer.getvalue()), saved("de.po", buffer.getvalue().decode())
    assert [pair for _, pair in ours.approved_pairs()] == [
        (each.id, each.string, each.context or "")
        for each in theirs
        if each.string and not each.fuzzy
    ]
    assert [(each.string, each.fuzzy) for each in babel_messages(filled(ours))] == [
        (each.string, each.fuzzy) if each.string else (each.id.upper(), True) for each in theirs
    ]


DIRECTIVES = {
    "c": ["%s", "%d", "%1$s", "%2$d", "%%", "%<PRIu64>", "%.*f", "%lu"],
    "python": ["%s", "%d", "%(a)s", "%(b)d", "%%", "50% of", "%1$s"],
    "python-brace": ["{a}", "{b:>3}", "{0}", "{{", "}}", "{a:{b}}"],
    "java": ["{0}", "{1,number}", "''", "'"],
    "csharp": ["{0}", "{1:N2}", "{{"],
    "php": ["%s", "%2$d", "%1$s", "%%"],
    "javascript": ["%s", "%2$d", "%1$s", "%j"],
    "qt": ["%1", "%L2"],
    "sh": ["$a", "${b}"],
    "ruby": ["%s", "%{a}", "%<b>d"],
}


@needs_msgfmt
def test_whatever_is_written_msgfmt_takes_it():
    rng, entries, texts = random.Random(2), [], {}
    for number in range(3000):
        name = rng.choice(list(DIRECTIVES))
        parts = rng.choices(DIRECTIVES[name], k=rng.randint(0, 3))
        source, (start, end) = " ".join([f"n{number}", *parts]), rng.choices(["", "\\n"], k=2)
        entries.append(f'#, {name}-format\nmsgid "{start}{source}{end}"\nmsgstr ""\n\n')
        parts += rng.choices([*PIECES, *"%{}$\0\4", *DIRECTIVES[name]], k=rng.randint(0, 3))
        texts[source] = rng.choice(["", " "]).join(["t", *rng.sample(parts, len(parts))])
    catalogue = saved("de.po", HEADER + "".join(entries))
    data = filled(catalogue, texts.get)
    assert not msgfmt_errors(data) and 1000 < data.count(b"#, fuzzy") < 2500
    assert not any(catalogue.objection(i, m.source) for i, m in enumerate(catalogue.messages))


def test_arguments_may_change_places_if_they_are_numbered():
    entries = (
        f'#, {name}-format\nmsgid "%s of %d"\nmsgstr ""\n' for name in ("c", "python", "no-c")
    )
    catalogue = saved("de.po", HEADER + "".join(entries))
    assert [bool(catalogue.objection(i, "%2$d: %1$s")) for i in range(3)] == [False, True, False]
    assert [bool(catalogue.objection(i, "%d: %s")) for i in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    "text, message",
    [
        ('msgid "a\nmsgstr ""', "7: expected a comment, or a keyword and a string in quotes"),
        ('msgid "a"\nmsgid "b"\nmsgstr ""', "8: expected msgstr, found msgid"),
        ('msgid "a"\n', "7: expected msgstr, found the end of the file"),
        ('msgid "a"\n# b\nmsgstr ""', "8: expected msgstr, found a comment"),
        ('msgid "a"\nmsgstr ""\nmsgstr ""', "9: expected msgid, found msgstr"),
        (
            'msgid "a"\nmsgid_plural "b"\nmsgstr[1] ""',
            r"9: expected msgstr\[0\], found msgstr\[1\]",
        ),
        ('msgid "C:\\Users"\nmsgstr ""', "7: this string has a backslash"),
        ("<<<<<<< HEAD", "7: found the mark of a merge conflict"),
        ('msgid "é"\nmsgstr ""', "7: this is not valid UTF-8 text"),
        (f'msgid "{"a" * 100_001}"\nmsgstr ""', "7: a string is longer than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_gets_its_line_and_cause(text, message):
    with pytest.raises(InputError, match=f"^de.po:{message}"):
        saved("de.po", HEADER + text, encoding="latin-1")


def test_an_empty_file_an_unknown_charset_and_too_large_a_file_are_refused(monkeypatch):
    with pytest.raises(InputError, match="de.po:1: holds no entries"):
        saved("de.po", "")
    with pytest.raises(InputError, match="de.po:4: the encoding 'rot13' is unknown"):
        saved("de.po", HEADER.replace("UTF-8", "rot13"))
    monkeypatch.setattr(content, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="de.po: this is larger than the limit of 10 bytes"):
        saved("de.po", HEADER)


def test_a_damaged_file_is_refused_or_can_be_filled_and_read_again():
    rng, read = random.Random(3), 0
    for _ in range(300):
        try:
            catalogue = saved(
                "de.po", damaged(rng.choice([BEFORE, TEMPLATE]), rng, '"\\#\n[0~'), "pl"
            )
        except InputError as error:
            assert error.line and error.remedy
            continue
        read += 1
        again = saved("again.po", filled(catalogue).decode(), "pl")
        assert [m.source for m in again.messages] == [m.source for m in catalogue.messages]
    assert read > 50


def test_languages_differ_in_their_name_or_script_and_not_in_their_region():
    same = "de:de-CH de_DE.UTF-8:deu pt_BR:pt zh:zh-Hans zh_TW:zh-Hant no:nb_NO sr:sr-Cyrl de:"
    other = "de:fr zh_CN:zh_TW sr:sr@latin nb:nn x:y"
    assert not any(differ(*pair.split(":")) for pair in same.split())
    assert all(differ(*pair.split(":")) for pair in other.split())


@needs_shared
@needs_msgfmt
@pytest.mark.parametrize("name", ["gnome-de", "godot-de"])
def test_real_files_come_back_whole(name):
    path = SHARED / "data/memories" / name / "next.po"
    catalogue = open_catalogue(path)
    data = filled(catalogue, lambda source: repair(source.upper(), source))
    # In gnome-de, one of the translators' own entries fails already.
    assert len(msgfmt_errors(data)) == len(msgfmt_errors(path.read_bytes()))
    after = saved("de.po", data.decode())
    assert [pair for _, pair in after.approved_pairs()] == [
        p for _, p in catalogue.approved_pairs()
    ]
    assert len(after.messages) == len(catalogue.messages)
    assert sum(each.state is State.UNTRANSLATED for each in after.messages) < 20
