"""Lists, tables and texts as tools and people really write them. The texts are model-written."""

import json
import unicodedata
from pathlib import Path

import pytest
import sacrebleu

from fairseq_ext import InputError, evaluate, inspect_lists, read_lists


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, *lines):
    rows = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    Path(name).write_text("".join(f"{row}\n" for row in rows), encoding="utf-8")
    return name


def texts(*files, **options):
    return [nbest.texts for nbest in read_lists(*files, **options)]


@pytest.mark.parametrize(
    "raw",
    [
        "Ein Ha@@ us.",
        "▁Ein ▁Ha us .",
        "Ein Ha￭ us ￭.",
        "<think>\nHm.\n</think>\n\nEin Haus.",
        "The template began this.</think>Ein Haus.",
        "[THINK]Hm.[/THINK]Ein Haus.",
        "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Ein Haus.<|return|>",
        "Ein Haus.<end_of_turn>\n<eos>",
        "Ein Haus.<|im_end|>\n<|im_start|>user",
        "Ein Haus.<｜end▁of▁sentence｜>",
        "<|start_header_id|>assistant<|end_header_id|>\n\nEin Haus.<|eot_id|>",
        "<pad> Ein Haus.</s><pad>",
        "</s>deu_Latn Ein Haus.</s>",
        "deu_Latn Ein Haus.",
        "deu_Latn ▁Ein ▁Ha us .",
        "__de__ Ein Haus.",
        "<s> de_DE Ein Haus.",
        "[de_DE] Ein Haus.",
        "Ein Haus. de_DE",
        "▁Ein ▁Ha us . [de_DE]",
        "Ein Haus. fr_XX",
        ">>deu<< Ein Haus.",
        "<pad> <2de> Ein Haus.",
    ],
)
def test_only_the_translation_is_left(raw):
    write("n", {"source": "A house.", "hypotheses": [raw]})
    assert texts("n") == [["Ein Haus."]] and texts("n", remove_bpe="none") == [[raw]]


@pytest.mark.parametrize(
    "text", ["@@ -1 +1 @@ x", "▁▃▅", "@@name@@ is", "<s>9</s> 5", "Type </think> or <eos>"]
)
def test_what_only_looks_like_a_mark_stays(text):
    assert texts(write("n", {"source": text, "hypotheses": [text]})) == [[text]]


@pytest.mark.parametrize(
    "tag", ["fra_Latn", "__fr__", "fr_XX", "[fr_XX]", ">>fra<<", ">>cmn_Hans<<", "<2fr>"]
)
def test_a_language_tag_is_left_out_in_every_format(tag, caplog):
    caplog.set_level("INFO")
    text = f"{tag} une maison"
    log = ["S-0\t__en__ a house", f"T-0\t{text}", f"H-0\t-1\t{text}", f"D-0\t-1\t{text}"]
    for nbest in (write("n", f"0 ||| {text} ||| -1"), [write("a", text)], write("log", *log)):
        [found] = read_lists(nbest)
        assert found.texts == ["une maison"] and found.references in ([], ["une maison"])
    assert next(read_lists(write("plain", text), beam=1)).texts == ["une maison"]
    assert "control tokens are left out" in caplog.text


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("fra_Latn is French.", "fra_Latn Ist Französisch."),
        ("en_US is the default.", "de_DE Standard"),
        ("The German locale is set.", "de_DE ist eingestellt."),
        ("Set the locale to German", "Setze die Sprache auf de_DE"),
        ("__yes__ or no", "__ja__ oder nein"),
        (None, "de_DE.UTF-8 fehlt."),
        (None, "de_DE"),
        (None, "get_Name gibt __all__"),
    ],
)
def test_what_only_looks_like_a_language_tag_stays(source, text):
    assert texts(write("n", {"source": source, "hypotheses": [text]})) == [[text]]


def test_thinking_that_never_ends_is_no_translation():
    assert texts(write("n", {"hypotheses": ["<think>Hm, and"]})) == [[""]]


def test_references_with_marks_are_joined_too():
    files = (
        write("n", "0 ||| ein al@@ tes Haus am See ||| -1"),
        None,
        write("r", "ein altes Ha@@ us am See"),
    )
    assert inspect_lists(read_lists(*files)).oracle_curve[1] == pytest.approx(100)


def test_a_blank_reference_beside_a_real_one_is_absent():
    whole, cut = "Der Hund schläft im Garten unter dem Baum", "Der Hund schläft im"
    lists = read_lists(write("n", {"hypotheses": [cut]}), None, [write("a", whole), write("b", "")])
    expected = sacrebleu.corpus_bleu([cut], [[whole]]).score
    assert evaluate(lists, [whole]).decoder["bleu"] == pytest.approx(expected) and expected < 40


def test_unicode_forms_are_made_one_only_where_they_differ():
    text = "Die Bäume blühen früh im März"
    decomposed = unicodedata.normalize("NFD", text)
    systems = [write("a", decomposed), write("b", "Die Bäume blühen spät")]
    assert inspect_lists(read_lists(systems, None, write("r", text))).systems["a"].score > 99.9
    assert texts(["a"], None, write("r", decomposed)) == [[decomposed]]
    result = evaluate(read_lists(["b"], None, write("r", text)), [decomposed])
    assert result.translations["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("gettext", '# A comment\nmsgid ""\nmsgstr ""\n\nmsgid "Open"\nmsgstr "Öffnen"'),
        ("XLIFF", '<?xml version="1.0"?>\n<xliff version="1.2">\n</xliff>'),
        ("TMX", '<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx>\n</tmx>'),
        ("SRT", "1\r\n00:00:01,000 --> 00:00:02,000\r\nHallo"),
        ("WebVTT", "WEBVTT\n\n00:01.000 --> 00:02.000\nHallo"),
        ("SGML", '<refset setid="a">\n<seg id="1">Hallo</seg>'),
    ],
)
def test_a_format_with_markup_is_refused_by_name(kind, content):
    write("file", content), write("n", {"hypotheses": ["a"]})
    for files in (["file"], [["file"]], ["n", "file"], ["n", None, "file"]):
        with pytest.raises(InputError, match=kind):
            read_lists(*files)


def wmt_xml(*parts, doctype=""):
    segments = "".join(
        f'<{tag} {who}><p><seg id="1">{text}</seg></p></{tag}>' for tag, who, text in parts
    )
    return f'{doctype}<dataset>\n<doc id="d" domain="news">{segments}</doc></dataset>'


def test_wmts_xml_gives_sources_references_systems_and_documents():
    parts = [
        ("src", 'lang="en"', "Salt &amp; bread"),
        ("ref", 'translator="A"', "Salz"),
        ("ref", 'translator="B"', "Brot"),
    ]
    parts += [("hyp", 'system="x"', "a &lt; b"), ("hyp", 'system="y"', "c")]
    [nbest] = read_lists([write("all.xml", wmt_xml(*parts))], None, "all.xml")
    assert (nbest.source, nbest.references, nbest.document, nbest.domain) == (
        "Salt & bread",
        ["Salz", "Brot"],
        "d",
        "news",
    )
    assert [(h.system, h.text) for h in nbest.hypotheses] == [("x", "a < b"), ("y", "c")]


@pytest.mark.parametrize("entity", ['"aaaa"', 'SYSTEM "secret.txt"'])
def test_no_entity_of_an_xml_file_is_expanded(entity):
    doctype = f"<!DOCTYPE dataset [<!ENTITY e {entity}>]>"
    with pytest.raises(InputError, match="declares an entity"):
        read_lists([write("a.xml", wmt_xml(("hyp", "", "&e;"), doctype=doctype))])


def test_sources_with_the_lists_ids_in_another_order_are_refused():
    write("n", {"id": "b", "hypotheses": ["x"]}, {"id": "a", "hypotheses": ["y"]})
    with pytest.raises(InputError, match="in another order"):
        read_lists("n", write("s", {"id": "a", "source": "1"}, {"id": "b", "source": "2"}))


def test_wmt25s_json_is_a_pool_with_references():
    record = {
        "doc_id": "en-de_#_news_#_d_#_0",
        "src_text": "s",
        "tgt_text": {"refA": "r", "x": "a"},
    }
    [nbest] = read_lists(write("n", record))
    assert (nbest.source, nbest.references, nbest.texts, nbest.domain) == (
        "s",
        ["r"],
        ["a"],
        "news",
    )


def answer(*contents, number=None):
    body = {"choices": [{"message": {"content": text}} for text in contents]}
    return body if number is None else {"custom_id": f"r-{number}", "response": {"body": body}}


def failure(number, error=None):
    return {"custom_id": f"r-{number}", "response": None, "error": error or {"message": "expired"}}


def test_beam_joins_requests_and_is_refused_where_it_does_not_fit():
    assert texts(write("n", *map(answer, "abcd")), beam=2) == [["a", "b"], ["c", "d"]]
    shuffled = (
        answer(text, number=number) for number, text in ((2, "c"), (0, "a"), (3, "d"), (1, "b"))
    )
    assert texts(write("n", *shuffled), beam=2) == [["a", "b"], ["c", "d"]]
    with pytest.raises(InputError, match="request 1 is missing"):
        read_lists(write("n", answer("a", number=0), answer("c", number=2)), beam=2)
    with pytest.raises(InputError, match="request 0 is missing"):
        read_lists(write("n", answer("a", number=2), answer("c", number=3)), beam=2)
    write("n", answer("a", number=0), answer("b", number=1))
    assert texts("n", write("s", "x", "y"), beam=2) == [["a", "b"], []]
    for lines in (["0 ||| a ||| -1", "0 ||| b ||| -2"], [{"hypotheses": ["a", "b"]}]):
        with pytest.raises(InputError, match="more hypotheses than --beam 1"):
            read_lists(write("n", *lines), beam=1)


def test_a_failed_request_in_another_file_moves_no_line():
    write("n", answer("b", number=1), answer("c", number=2))
    with pytest.raises(InputError, match="has no request 0"):
        read_lists("n")
    assert texts("n", errors=write("e", failure(0))) == [[], ["b"], ["c"]]
    assert texts("n", write("s", "x", "y")) == texts("n", errors=write("e")) == [["b"], ["c"]]
    write("batch_error.jsonl", failure(0))
    assert texts(Path("n").rename("batch_output.jsonl")) == [[], ["b"], ["c"]]
    assert texts(write("n", answer("a", number=0)), "s") == [["a"], []]


def test_a_token_outside_the_top_20_does_not_ruin_a_score():
    logprobs = {"content": [{"logprob": -1.0}, {"logprob": -9999.0}]}
    [nbest] = read_lists(
        write("n", {"choices": [{"message": {"content": "a"}, "logprobs": logprobs}]})
    )
    assert nbest.hypotheses[0].score == -5.5


def test_filtered_choices_nested_errors_and_the_responses_api(caplog):
    part = {"type": "output_text", "text": "Haus", "logprobs": [{"logprob": -2.0}]}
    output = [{"type": "reasoning", "summary": []}, {"type": "message", "content": [part]}]
    incomplete = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    lines = [
        {"choices": [{"finish_reason": "content_filter"}, {"message": {"content": "a"}}]},
        {"error": {"error": {"message": "too long"}}},
        {"object": "response", "status": "completed", "error": None, "output": output},
        {"output": output, **incomplete},
    ]
    lists = list(read_lists(write("n", *lines)))
    assert [nbest.texts for nbest in lists] == [["", "a"], [], ["Haus"], ["Haus"]]
    assert lists[2].hypotheses[0].score == -2 and "too long" in caplog.text
    assert lists[3].hypotheses[0].extra == {"finish_reason": "length"}
