"""Placeholders, tags and addresses that a translation has to keep."""

import re
import time

import pytest

from fairseq_ext.text.markup import Accelerator, Role, breaks_markup, find_marks, without_markup


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("Hello, {name}!", "Hallo, {name}!", "Hallo, {nom}!"),
        ("%s of %d", "%2$d: %1$s", "%d: %s"),
        ("Open %(file)s", "%(file)s öffnen", "%(Datei)s öffnen"),
        ("%1 of %2", "%1 von %2", "%1 von zwei"),
        ("Retry in %ds", "Erneut in %d s", "Erneut versuchen"),
        ("Save 50%", "50 %d'économie", "%04X d'économie"),
        ("Hi $name, {% if a %}", "Hallo $name, {% if a %}", "Hallo $Name, {% if a %}"),
        ("Welcome", "Bienvenid@s", "Bienvenidos }"),
        (
            "{n, plural, one {<b>%d</b> file} other {<b>%d</b> files}}",
            "{n, plural, other {<b>%d</b> 个文件}}",
            "{n, plural, other {%d 个文件}}",
        ),
        ("Up 5%", "5%iger Anstieg", "Anstieg um %s"),
        ("Hi {{ user.name }}", "Hallo {{user.name}}", "Hallo {{ Nutzer.name }}"),
        ("{} and {}", "{} und {}", "{} und"),
        ("<b>Go <i>now</i></b>", "<b><i>Jetzt</i> los</b>", "<b>Jetzt <i>los</b></i>"),
        ('<a href="/a" title="Go">x</a>', "<a title='Los' href='/a'>x</a>", '<a href="/b">x</a>'),
        ("Press <Enter><br>", "Drücke <Eingabe><br/>", "Drücke <Eingabe>"),
        ("See https://a.org/help.", "请看https://a.org/help。", "Siehe https://a.org/hilfe."),
        ("Mail help@a.org", "Schreib an help@a.org.", "Schreib an hilfe@a.org."),
        ("Thanks @user8", "@user8 danke", "Danke @Nutzer8"),
        ("Thanks", "Danke", "Danke, @user8"),
        (
            "{n, plural, one {# file} other {# files}}",
            "{n, plural, one {# plik} few {# pliki} other {# plików}}",
            "{n, plural, jeden {# plik} other {# plików}}",
        ),
        (
            "{g, select, male {He} other {They}} left",
            "{g, select, male {Er} other {Man}} ging",
            "{g, select, männlich {Er} other {Man}} ging",
        ),
    ],
)
def test_markup_has_to_stay(source, right, wrong):
    assert not breaks_markup(right, source) and breaks_markup(wrong, source)


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("Run `make all` now", "Führe `make all` aus", "Führe make all aus"),
        ("`sign` failed", "„sign“ schlug fehl", "`signieren` schlug fehl"),
        ("Read [this](a.md)", 'Lies [das](a.md "Titel")', "Lies [das](b.md)"),
        ("**Go** *now*", "*Jetzt* **los**, *ja*", "Jetzt **los**"),
        ("It is *good*", "这很“好”", "这很好"),
        ("## Help", "## Hilfe", "Hilfe ##"),
        ("- Who is it?", "„Wer ist da?“", "- Wer ist {da}?"),
        ("1. Mai ist frei", "May 1 is off", "May %d is off"),
        ("| a | b |", "| x | y |", "| x y |"),
        ("An :term:`iterable`", "Un :term:`itérable <iterable>`", "Un :term:`itérable`"),
        ("Use :func:`len`, so::", "Avec :func:`len` ::", "Avec :func:`len` :"),
        ("See `it <https://a.org>`_", "Voir `ceci <https://a.org>`_", "Voir ceci https://a.org"),
        ("If *size* is *a_b*", "Si *taille* est *a_b*", "Si *size* est *a_c*"),
        ("[b]Go[/b] [empty]", "[leer] [b]Los[/b]", "[leer] [/b]Los[b]"),
        ("Salt &amp; &quot;oil&quot;", "Salz und „Öl“", "Salz & „Öl“"),
        ("a &lt; b", "a unter b", "a lt; b"),
        ("Get &brand;", "Hol &brand;", "Hol &Marke;"),
        ("Type <cmd>ls all</cmd>", "<cmd>ls all</cmd> tippen", "<cmd>ls alle</cmd> tippen"),
        ("In <file>Music/a</file>", "In <file>Musik</file>", "In Musik/a"),
        ('<g id="1">a</g><x id="2"/>', '<x id="2"/><g id="1">b</g>', '<g id="1">b</g>'),
        ("a\\nb", "x\\ny\\nz", "x y"),
        ("_File", "文件(_F)", "Datei"),
        ("E&xit", "&Beenden", "Beenden"),
    ],
)
def test_the_markup_of_documents_and_labels_has_to_stay(source, right, wrong):
    assert not breaks_markup(right, source) and breaks_markup(wrong, source)


def shown(text: str) -> str:
    """Write each mark between signs for its role, with a degree sign if it keeps its order."""
    signs = {Role.STANDS: "‹›", Role.OPENS: "«‹", Role.CLOSES: "›»", Role.PARTS: "¦¦"}
    for mark in reversed(find_marks(text)):
        left, right = signs[mark.role]
        order = "°" if mark.keeps_order else ""
        text = f"{text[: mark.start]}{left}{mark.text}{right}{order}{text[mark.end :]}"
    return text


@pytest.mark.parametrize(
    "marked",
    [
        "‹%s›° and ‹%2$d›, ‹{}›°, ‹{a}›, ‹{{ b.c }}›, ‹$name›, ‹%1›, ‹%%›",
        "‹https://a.org/~b/c_(d)›. ‹a.b@c.org›, ‹@me›, ‹<https://a.org>›, ‹C:\\new\\table›",
        "¦{n, plural, one {¦‹#› «<b>‹file›</b>»¦} other {¦‹{n}›¦}}¦ #1",
        "¦>¦ ¦- [ ]¦ «**‹a «*‹big one›*»›**» «~~‹b›~~» «_‹c›_» ‹`d *e*`› ‹__init__›",
        '«[‹«![‹a›](b.png "c")»›](d_(e))» «[‹f›][g]» [h]‹[^1]›',
        "¦|¦ a ¦|¦ ‹`b|c`› ¦|¦",
        "a\n¦```sh\nls *a*\n```¦\n¦1.¦ b",
        "‹``a`b``› ‹:c:func:`~a.b`› ‹:term:`a b`› «:ref:`‹a b ›<c>`» «`‹a ›<https://b.org>`_»",
        "«:dfn:`‹a›`» ‹*max_size*› ‹*size*› «*‹not›*» ‹[#]_› ‹|x|› so¦::¦",
        "This is «*‹great›*»",
        "«[url=$url]‹a›[/url]» ‹[code]b [i][/code]› [empty] a[i] ‹[param c]›",
        '‹<bx id="1"/>›°a‹<x id="2"/>›‹<ph id="3">&lt;b&gt;</ph>›«<g id="4">‹b›</g>»',
        '‹<span translate="no"><span>a</span> b</span>› ‹&amp;› ‹<a href="b">›° ‹</i>›°',
        "¦<p>¦¦<b>¦a¦<br/>¦b¦</b>¦ c¦\\n¦d¦</p>¦",
        "«<key>‹`›</key>» or «<key>‹`›</key>»",
        "2 * 3 * 4, snake_case_name, *.txt or *.md, Lehrer*innen und Schüler*innen, <Enter>",
        "f(*a, **b), 2**3 + 4**5, `old' or `new', a[1][2], R&D; 5 % of $5, a::b, ___",
        "# of files",
    ],
)
def test_marks_and_their_roles(marked):
    assert shown(re.sub("[‹›«»¦°]", "", marked)) == marked


def test_what_is_left_without_markup():
    text = "1. Run `ls 3` f&uuml;r <b>%d</b> [files](a.md)"
    assert without_markup(text).split() == ["1.", "Run", "für", "files"]


@pytest.mark.parametrize(
    ("source", "bare", "translation", "restored"),
    [
        ("_File", "File", "Datei öffnen", "Datei ö_ffnen"),
        ("Save _As…", "Save As…", "Datei ablegen…", "Datei _ablegen…"),
        ("E&xit", "Exit", "Beenden", "&Beenden"),
        ("&Send %s", "Send %s", "%s abschicken", "%s ab&schicken"),
        ("&Open…", "Open…", "打开 PDF…", "打开 PDF(&O)…"),
        ("文件(&F)", "文件", "File", "&File"),
    ],
)
def test_an_accelerator_is_taken_out_and_put_back(source, bare, translation, restored):
    accelerator = Accelerator.of(source)
    assert accelerator.removed(source) == bare
    assert accelerator.restored(translation) == restored
    assert accelerator.removed(restored) == translation


@pytest.mark.parametrize(
    "text",
    ["R&D", "AT&T", "Q&A", "_ready()", "Call _process", "max_width", "A & B", "_Big_", "TYPE_INT"],
)
def test_names_have_no_accelerator(text):
    assert Accelerator.of(text) is None


@pytest.mark.parametrize(
    "piece",
    [
        "<a ",
        '<a ="',
        "<b>",
        "<code>",
        "`a",
        "``a ",
        "[",
        "](",
        "*a ",
        "{a,b,c{#",
        "a.",
        "> ",
        "|",
        "&a",
        ":a",
        "www.",
        "\n```",
        " ",
        "\\n",
    ],
)
def test_a_hostile_line_takes_little_time(piece):
    started = time.process_time()
    find_marks(f"{{ {piece * (10_000 // len(piece))}x")
    assert time.process_time() - started < 1
