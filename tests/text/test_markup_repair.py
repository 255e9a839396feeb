"""Markup that is copied is sound, and markup that is broken can be mended."""

import random

import pytest

from fairseq_ext.text.markup import Role, breaks_markup, find_marks, repair

ALONE = [
    *"%s %d %1 %(n)s {} {name} {{a.b}} $user @anna https://a.org/~b a@b.org &amp; &brand;".split(),
    *"`ls` ``a.b`` :func:`len` *max_size* [#]_ |x| <cmd>ls</cmd> [code]x[/code] <br/> \\n".split(),
    *['<x id="1"/>', '<bx id="2"/>', '<ex id="2"/>', '<ph id="3">&lt;b&gt;</ph>', "`a b`"],
]
PAIRS = [
    *[("<b>", "</b>"), ('<a href="/a">', "</a>"), ('<g id="5">', "</g>"), ("<p>", "</p>")],
    *[("**", "**"), ("*", "*"), ("_", "_"), ("~~", "~~"), ("[", "](a.md)"), ("[b]", "[/b]")],
    *[(":ref:`", " <target>`"), ("{n, plural, one {# ", "} other {# more}}")],
]
SOURCE_WORDS = "open the green door, then wait. Berlin 12".split()
WORDS = "öffne Tür grüne warte, dann. Oslo 7 дверь".split()
NOISE = [*"<>{}[]()%&*_`|#\\/:@$ \n", "</b>", "<i>", "{x}", "%s", "**", "&amp", "www.b.org", "门"]


def random_source(rng: random.Random, depth: int = 0) -> str:
    parts = []
    for _ in range(rng.randint(1, 4)):
        opener, closer = rng.choice(PAIRS)
        if depth < 2 and rng.random() < 0.25:
            parts.append(opener + random_source(rng, depth + 1) + closer)
        else:
            parts.append(rng.choice(rng.choice([ALONE, SOURCE_WORDS])))
    prefix = "" if depth else rng.choice(["", "", "", "## ", "- ", "> "])
    return prefix + " ".join(parts)


def rewritten(source: str, rng: random.Random) -> str:
    """Write what a constrained search might: other words, and the free marks in another order."""
    levels: list[list[tuple[str, bool]]] = [[]]  # Each has texts, and whether they must stay put.

    def joined(items: list[tuple[str, bool]]) -> str:
        free = [at for at, (_, stays) in enumerate(items) if not stays]
        texts = [text for text, _ in items]
        for at, text in zip(free, rng.sample([texts[at] for at in free], len(free)), strict=True):
            texts[at] = text
        words = (rng.choices(WORDS, k=rng.randint(0, 2)) for _ in texts)
        return " ".join(" ".join([text, *more]) for text, more in zip(texts, words, strict=True))

    for mark in find_marks(source):
        if mark.role is Role.OPENS:
            levels.append([(mark.text, mark.keeps_order)])
        elif mark.role is Role.CLOSES:
            opener, *inside = levels.pop()
            text = opener[0] + (joined(inside) or rng.choice(WORDS)) + mark.text
            levels[-1].append((text, mark.keeps_order or any(s for _, s in [opener, *inside])))
        else:
            levels[-1].append((mark.text, mark.keeps_order or mark.role is Role.PARTS))
    return joined(levels[0]) or rng.choice(WORDS)


def damaged(text: str, rng: random.Random) -> str:
    for _ in range(rng.randint(1, 4)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", rng.choice(NOISE)]) + text[at + rng.randint(0, 3) :]
    return text


def test_marks_are_sorted_spans_that_nest_in_any_text():
    rng = random.Random(0)
    for _ in range(1000):
        text = damaged(random_source(rng), rng)
        end = depth = 0
        for mark in find_marks(text):
            assert mark.start >= end and text[mark.start : mark.end] == mark.text.strip() != ""
            end, depth = mark.end, depth + {Role.OPENS: 1, Role.CLOSES: -1}.get(mark.role, 0)
            assert depth == 0 if mark.role is Role.PARTS else depth >= 0
        assert depth == 0


def test_a_text_that_copies_the_marks_is_sound_and_is_not_repaired():
    rng = random.Random(1)
    for _ in range(1000):
        source = random_source(rng)
        text = rewritten(source, rng)
        assert not breaks_markup(text, source), (source, text)
        assert repair(text, source) == text


def test_any_text_is_repaired_and_keeps_its_words():
    rng = random.Random(2)
    for _ in range(500):
        source = random_source(rng)
        text = damaged(rng.choice([rewritten(source, rng), "", " ".join(WORDS)]), rng) + " Schluss"
        repaired = repair(text, source)
        assert not breaks_markup(repaired, source), (source, text)
        # A word that has become part of a mark, such as a translated piece of code, may go.
        if not any(mark.end == len(text) for mark in find_marks(text)):
            assert "Schluss" in repaired, (source, text)


def test_any_text_is_repaired_for_any_source():
    rng = random.Random(3)
    for _ in range(500):
        source = damaged(rng.choice([random_source(rng), "_Open", "E&xit %s"]), rng)
        text = damaged(random_source(rng), rng)
        assert not breaks_markup(repair(text, source), source), (source, text)


@pytest.mark.parametrize(
    ("source", "broken", "repaired"),
    [
        (
            "Click <gui>Save</gui>.",
            "Auf gui>Sichern/gui> tippen.",
            "Auf <gui>Sichern</gui> tippen.",
        ),
        ("Click <b>Save</b>.", "Klicke < b > Sichern < /b >.", "Klicke <b>Sichern</b>."),
        ("Click <b>Save</b> now.", "Klicke <b>Sichern an.", "Klicke <b>Sichern</b> an."),
        ("Click <b>Save</b> now.", "Klicke </b>Sichern<b> an.", "Klicke <b>Sichern</b> an."),
        ("Open <i>Vim</i> and wait.", "Warte und öffne Vim.", "Warte und öffne <i>Vim</i>."),
        ("The file {name} is gone.", "Weg ist { Name }.", "Weg ist {name}."),
        ("The file {name} is gone.", "Weg ist name.", "Weg ist {name}."),
        ("The file {name} is gone.", "Der Name ist weg.", "Der Name {name} ist weg."),
        ("%s has %d files", "%S hat % d Dateien", "%s hat %d Dateien"),
        ("<b>%s</b> has %d", "%2$d hat %1$s", "%2$d hat <b>%1$s</b>"),
        ("Thanks.", "Vielen <b>Dank</b>, @user8.", "Vielen Dank."),
        ("Run `make all` first.", "Erst make all starten.", "Erst `make all` starten."),
        ("## Read [this](a/b.md)", "Lies [das] (a/b.md)", "## Lies [das](a/b.md)"),
        (
            "See https://a.org/~b/help.",
            "Siehe https://a.org/b/hilfe.",
            "Siehe https://a.org/~b/help.",
        ),
        ("Salt &amp; oil", "Salz & Öl", "Salz &amp; Öl"),
        ("One.\\nTwo.", "Eins. Zwei.", "Eins.\\nZwei."),
        ("Like this::", "Comme ceci :", "Comme ceci ::"),
        ("_File", "Datei", "_Datei"),
        ("## Help", "帮助", "## 帮助"),
    ],
)
def test_marks_go_where_they_belong(source, broken, repaired):
    assert repair(broken, source) == repaired


def test_a_stray_bracket_among_tags_is_a_fault_unless_the_source_has_one():
    source = 'See <a href="/b">the page</a>.'
    assert (
        repair('Siehe <a href="/b">die < Seite</a>.', source) == 'Siehe <a href="/b">die Seite</a>.'
    )
    assert not breaks_markup("Wenn <b>a</b> < 3", "If <b>a</b> < 3")
    assert not breaks_markup("Wenn %s < 3", "If %s is under 3")
