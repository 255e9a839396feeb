"""Placeholders, tags and addresses that a translation has to keep."""

import pytest

from fairseq_ext.text.markup import breaks_markup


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
