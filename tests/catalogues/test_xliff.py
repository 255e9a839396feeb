"""XLIFF files, against lxml. The texts are model-written."""

import random
import re

import pytest
from lxml import etree

from fairseq_ext import InputError
from fairseq_ext.lists.catalogues import Filling, State, open_catalogue
from fairseq_ext.lists.language_pair import LanguagePair
from fairseq_ext.text.markup import find_marks
from tests.catalogues.support import damaged, filled, saved
from tests.tuning.test_checks import SHARED, needs_shared

# A line with + is only in the filled file, and one with - only in the original.
DIFF_1 = """<?xml version='1.0' encoding="UTF-8"?>
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
-<file original="é" datatype="html" source-language="en"><body>
+<file original="é" datatype="html" source-language="en" target-language="de-AT"><body>
  <trans-unit id="1" resname="open"><source>Open</source><target><![CDATA[A & B]]></target>
    <alt-trans><source>Opens</source><target>Nein</target></alt-trans></trans-unit>
  <trans-unit id="2"><source>Draft</source><target state="needs-review-l10n">E</target></trans-unit>
  <trans-unit id="3" approved="no"><source>Fuzzy</source><target>F</target></trans-unit>
  <group translate="no">
    <trans-unit id="4"><source>Locked</source></trans-unit>
    <trans-unit id="5"><source>Fixed</source><target>Fest</target></trans-unit>
    <trans-unit id='6' translate="yes"> <!-- <target/> -->
      <source xml:space="preserve"> a &amp; <g id="1" ts="a>b">b</g><ph id="2">&lt;br></ph></source>
+      <target xml:space="preserve" state="needs-review-translation" \
state-qualifier="mt-suggestion"> A &amp; <g id="1" ts="a>b">B</g><ph id="2">&lt;br></ph></target>
+      <note from="fairseq-ext">A note.</note>
      <note>Theirs</note>
    </trans-unit>
  </group>
-  <trans-unit id="7" approved="yes">
+  <trans-unit id="7" approved="no">
    <source>copy</source>
-    <target state='new' xml:lang="de">copy</target>
-    <note from="fairseq-ext">An earlier note.</note>
+    <target state="needs-review-translation" xml:lang="de" state-qualifier="mt-suggestion"\
>COPY</target>
+    <note from="fairseq-ext">A note.</note>
  </trans-unit>
  <trans-unit id="8">
    <source>a. b.</source>
    <seg-source><mrk mtype="seg" mid="1">a.</mrk> <mrk mtype="seg" mid="2">b.</mrk></seg-source>
-    <target><mrk mtype="seg" mid="1"/> <mrk mtype="seg" mid="2"/></target>
+    <target state="needs-review-translation" state-qualifier="mt-suggestion"\
><mrk mtype="seg" mid="1">A.</mrk> <mrk mtype="seg" mid="2">B.</mrk></target>
+    <note from="fairseq-ext">A note.</note>
  </trans-unit>
</body></file></xliff>
"""
DIFF_2 = """<?xml version='1.0' encoding="UTF-8"?>
-<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en">
+<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" \
trgLang="de-AT">
<x:file id="é">
  <x:unit id="1" name="open">
    <x:segment><x:source>Open</x:source><x:target>A &amp; B</x:target></x:segment>
    <x:segment state="initial"><x:source>Draft</x:source><x:target>E</x:target></x:segment>
  </x:unit>
  <x:unit id="2" translate="no"><x:segment><x:source>Locked</x:source></x:segment></x:unit>
  <x:unit id="3">
+    <x:notes><x:note category="fairseq-ext">A note.</x:note></x:notes>
    <x:originalData><x:data id="d">[b]</x:data></x:originalData>
-    <x:segment>
+    <x:segment state="initial" subState="fairseq-ext:needs-review">
      <x:source><x:sc id="1" dataRef="d"/>a<x:ec startRef="1"/> <x:mrk id="m" translate="no"\
>b</x:mrk></x:source>
-      <x:target/>
+      <x:target><x:sc id="1" dataRef="d"/>A<x:ec startRef="1"/> <x:mrk id="m" translate="no"\
>b</x:mrk></x:target>
    </x:segment>
  </x:unit>
  <x:unit id="4">
    <x:notes>
      <x:note category="fairseq-ext">Segment 1: An earlier note.</x:note>
-      <x:note category="fairseq-ext">Segment 2: An earlier note.</x:note>
+      <x:note category="fairseq-ext">Segment 2: A note.</x:note>
    </x:notes>
    <x:segment state="initial"><x:source>a</x:source><x:target>b</x:target></x:segment>
    <x:ignorable><x:source> - </x:source></x:ignorable>
-    <x:segment>
+    <x:segment state="initial" subState="fairseq-ext:needs-review">
      <x:source>c</x:source>
+      <x:target>C</x:target>
    </x:segment>
  </x:unit>
</x:file></x:xliff>
"""


def sides(diff):
    lines = diff.splitlines(True)
    return ["".join(line.lstrip("+-") for line in lines if line[0] != other) for other in "+-"]


def shouted(text):
    return re.sub("<[^>]*>|(.)", lambda found: found[0].upper() if found[1] else found[0], text)


def document(*sources):
    units = (
        f'<trans-unit id="{n}"><source>{s}</source></trans-unit>' for n, s in enumerate(sources)
    )
    file = f'<file original="a" datatype="html" source-language="en"><body>{"".join(units)}</body>'
    return (
        f'<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">{file}</file></xliff>'
    )


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("diff, line", [(DIFF_1, 4), (DIFF_2, 5)], ids=["1.2", "2.0"])
def test_only_approved_units_give_pairs(diff, line):
    catalogue = saved("de.xlf", sides(diff)[1])
    assert list(catalogue.approved_pairs()) == [(line, ("Open", "A & B", "open"))]
    assert catalogue.languages == LanguagePair("en", "de-AT")


@pytest.mark.parametrize("diff", [DIFF_1, DIFF_2], ids=["1.2", "2.0"])
@pytest.mark.parametrize(
    "encoding, name, line_end, start",
    [
        ("utf-8", "UTF-8", "\n", ""),
        ("utf-8", "UTF-8", "\r\n", "\ufeff"),
        ("utf-16-be", "UTF-16", "\n", "\ufeff"),
        ("latin-1", "ISO-8859-1", "\n", ""),
    ],
)
def test_nothing_changes_but_the_new_translations(diff, encoding, name, line_end, start):
    before, after = (start + s.replace("UTF-8", name).replace("\n", line_end) for s in sides(diff))
    assert filled(saved("de.xlf", before, "de_AT", encoding), shouted) == after.encode(encoding)
    assert filled(saved("de.xlf", after, "de_AT", encoding), shouted) == after.encode(encoding)


def random_content(rng, depth=0):
    standing = ['<x id="{}" equiv-text="&lt;a>"/>', '<ph id="{}">&lt;br/></ph>', '<bx id="{}"/>']
    standing += ['<mrk mtype="protected">N {}</mrk>', '<bpt id="{}"><sub>s</sub></bpt>']
    texts = ["a", " ü日😀 ", "&amp;", "&lt; 3", "\n", "<![CDATA[ 1 > 0 ]]>", "<!-- c -->", "&#13;"]
    parts = ["word"]
    for _ in range(rng.randint(0, 4)):
        pair = f'<g id="{{}}">{random_content(rng, depth + 1)}</g>' if depth < 2 else "b"
        parts.append(rng.choice([pair, rng.choice(standing), rng.choice(texts)]))
    return "".join(part.format(rng.randrange(3)) for part in rng.sample(parts, len(parts)))


def flattened(element):
    inner = [(each.tag, dict(each.attrib)) for each in element.iterdescendants(etree.Element)]
    return inner, "".join(element.xpath(".//text()"))


def test_a_source_is_protected_as_markup_and_comes_back_as_lxml_reads_it():
    rng = random.Random(1)
    catalogue = saved("de.xlf", document(*(random_content(rng) for _ in range(200))))
    for message in catalogue.messages:
        tags = [mark.text for mark in find_marks(message.source) if mark.text[0] == "<"]
        assert tags == re.findall(r"</?\w[^<>]*>", message.source)
    data = filled(catalogue, str)
    for unit in etree.fromstring(data).iter("{*}trans-unit"):
        assert flattened(unit.find("{*}target")) == flattened(unit.find("{*}source"))
    assert all(m.translation == m.source for m in saved("again.xlf", data.decode()).messages)


def test_whatever_is_written_the_file_is_xml_with_the_elements_of_its_sources():
    rng = random.Random(2)

    def garbled(source):
        parts = re.split("(<[^<>]*>)", source) + rng.choices(
            [*"<&\0\x0c", "</g>", "]]>", "<b>", "a"]
        )
        return "".join(rng.sample(parts, len(parts)))

    catalogue = saved("de.xlf", document(*(random_content(rng) for _ in range(300))))
    targets = list(etree.fromstring(filled(catalogue, garbled)).iter("{*}target"))
    assert 50 < len(targets) < 250
    for target in targets:
        own, wanted = (sorted(map(str, flattened(e)[0])) for e in (target, target.getprevious()))
        assert own == wanted


def test_a_marker_has_no_id_in_a_target_without_segments():
    data = filled(saved("de.xlf", document('<mrk mid="1" mtype="term">a</mrk>')), shouted)
    assert b'<mrk mtype="term">A</mrk></target>' in data
    assert saved("again.xlf", data.decode()).messages[0].translation == "<mrk>A</mrk>"


def test_escaped_html_stays_text_and_an_element_may_move():
    catalogue = saved("de.xlf", document('&lt;b>a&lt;/b> <x id="1"/> <g id="2" ts="t">b</g>'))
    assert catalogue.messages[0].source == '<b>a</b> <x id="1"/> <g id="2">b</g>'
    data = catalogue.filled({0: Filling('<g id="2">B <x id="1"/></g> <b>A</b>', "<\0>", True)})
    assert (
        b'tm-suggestion"><g id="2" ts="t">B <x id="1"/></g> &lt;b&gt;A&lt;/b&gt;</target>' in data
    )
    assert b">&lt;?&gt;</note>" in data


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "1: this is not valid XML"),
        (document("\na & b"), "2: this is not valid XML"),
        ('\n<!DOCTYPE xliff [<!ENTITY a "b">]>' + document("&a;"), "2: this declares an entity"),
        ('<!DOCTYPE xliff SYSTEM "absent.dtd">' + document("&a;"), "1: &a; is unknown"),
        (document("<g>" * 1000), "1: this is nested deeper than the limit of 200"),
        ("<tmx/>", "1: expected the element xliff, found 'tmx'"),
        ('<xliff version="3.0"/>', "1: the version of XLIFF is '3.0'"),
        (document("").replace("<source></source>", ""), "1: this <trans-unit> has no <source>"),
        (
            '<xliff version="1"><file target-language="de"/>\n<file target-language="fr"/></xliff>',
            "2: this target-language is 'fr', but an earlier is 'de'",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_gets_its_line_and_cause(text, message):
    with pytest.raises(InputError, match=f"^de.xlf:{message}"):
        saved("de.xlf", text)


def test_a_damaged_file_is_refused_or_can_be_filled_and_read_again():
    rng, read = random.Random(3), 0
    for _ in range(300):
        text = damaged(sides(rng.choice([DIFF_1, DIFF_2]))[0], rng, "<>\"'/& a")
        try:
            catalogue = saved("de.xlf", text, "de")
        except InputError as error:
            assert error.line and error.remedy
            continue
        read += 1
        again = saved("again.xlf", filled(catalogue, shouted).decode())
        assert [m.source for m in again.messages] == [m.source for m in catalogue.messages]
    assert read > 20


@needs_shared
def test_the_samples_come_back_whole():
    for path in (SHARED / "data/xliff").iterdir():
        assert (
            filled(open_catalogue(path, "de"), str) == path.read_bytes() or "angular" in path.name
        )
        emptied = re.sub(r"(?s)<target\b.*?</target>", "", path.read_text("utf-8"))
        data = filled(saved("de.xlf", emptied, "de"), str)
        assert all(each.state is State.DRAFT for each in saved("again.xlf", data.decode()).messages)
        for target in etree.fromstring(data).iter("{*}target"):
            assert flattened(target) == flattened(target.getprevious())
