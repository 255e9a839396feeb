import gzip
import random
import tracemalloc

import pytest

from fairseq_ext import Hypothesis, InputError, NBestList, read_lists
from fairseq_ext.lists.lines import read_lines
from fairseq_ext.lists.reading import NBestFile
from fairseq_ext.lists.score_files import attach_numbers


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
        return tmp_path / name

    return write


def moses(*ids):
    return [f"{i} ||| text {i} ||| F0= -1 ||| -1" for i in ids]


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3), (2, 0, 1), (1, 3, 2)])
def test_lists_meet_their_source_and_references_in_any_order(write, ids):
    references = [write("r0", "A", "B", "C"), write("r1", "α", "β", "γ", "", "")]
    lists = read_lists(write("n", *moses(*ids)), write("s", "a", "b", "c", ""), references)
    assert [(n.id, n.texts, n.source, n.references) for n in lists] == [
        (index, [f"text {index + min(ids)}"], source, [source.upper(), greek])
        for index, (source, greek) in enumerate(zip("abc", "αβγ", strict=True))
    ]


def test_a_blank_last_source_is_a_sentence_if_it_has_a_list(write):
    lists = read_lists(write("n", *moses(0, 1)), write("s", "a", ""))
    assert [nbest.source for nbest in lists] == ["a", ""]


def test_a_source_file_wins_over_the_log(write):
    [nbest] = read_lists(write("n", "S-0\t<unk>", "H-0\t-1\ta"), write("s", "Haus"))
    assert nbest.source == "Haus"


def test_a_skipped_source_gets_an_empty_list_and_a_warning(write, caplog):
    lists = list(read_lists(write("n", *moses(0, 2)), write("s", "a", "b", "c")))
    assert [(n.source, n.texts) for n in lists] == [("a", ["text 0"]), ("b", []), ("c", ["text 2"])]
    assert "no hypotheses for 1 of 3 sources" in caplog.text
    assert "count as empty translations" in caplog.text and "fairseq-generate" not in caplog.text


def test_a_gap_in_fairseqs_log_comes_with_its_remedy(write, caplog):
    files = write("n", "H-0\t-1\ta", "H-2\t-1\tc"), write("s", "a", "b", "c")
    NBestFile(*files, warns=False)
    assert not caplog.text
    NBestFile(*files)
    assert "--required-batch-size-multiple 1" in caplog.text


def test_gaps_can_be_allowed_without_a_source(write):
    assert [n.id for n in NBestFile(write("n", *moses(7, 1)), allow_gaps=True)] == [1, 7]


@pytest.mark.parametrize(
    ("ids", "sources", "message"),
    [
        ((0, 1, 0, 1), None, "n:3: id 0 already had a list on line 1.*concatenated"),
        ((0, 2), None, "id 1 is missing.*--source"),
        ((0, 10**17), None, "ids are missing, the first being 1"),
        ((0, 1), 3, "s: has 3 lines, but .* has lists for 2 sources"),
        ((0, 1, 2), 2, "s: has 2 lines, but .* has lists for 3 sources"),
        ((1, 2), 3, "either ids start at 0 .* or they start at 1"),
    ],
)
def test_lists_that_cannot_be_lined_up_are_refused_at_once(write, ids, sources, message):
    with pytest.raises(InputError, match=message):
        read_lists(write("n", *moses(*ids)), sources and write("s", *"abc"[:sources]))


def test_systems_make_one_list_of_each_line(write):
    lists = list(read_lists([write("a", "a1", "a2"), write("b", "b1", "", "")]))
    assert [nbest.texts for nbest in lists] == [["a1", "b1"], ["a2", ""]]
    assert [h.features for h in lists[0].hypotheses] == [{}, {}]
    with pytest.raises(InputError, match="b: has 1 line, but .*a has 2"):
        read_lists([write("a", "a1", "a2"), write("b", "b1")])


@pytest.mark.parametrize(
    ("scheme", "pieces"),
    [
        ("subword_nmt", "ein Ha@@ us@@"),
        ("@@ ", "ein Ha@@ us"),
        ("sentencepiece", "▁ein ▁Ha us"),
        ("sentencepiece", "ein Haus"),
        ("wordpiece", "_ein _Ha us"),
        ("opennmt", "ein H￭ au ￭s"),
        ("￭", "ein Ha ￭ us"),
        ("sentencepiece", "▁ein ▁ <0x48> <0x61> us"),
        ("sentencepiece", "ein <0x48>aus"),
    ],
)
def test_subwords_are_joined_in_the_lists_only(write, caplog, scheme, pieces):
    path = write("n", f"0 ||| {pieces} ||| -1")
    [nbest] = read_lists(path, write("s", "a_b @@ c"), remove_bpe=scheme)
    assert (nbest.texts, nbest.source, caplog.text) == (["ein Haus"], "a_b @@ c", "")


def test_a_doubtful_subword_mark_is_left_and_warned_of(write, caplog):
    lists = read_lists(write("n", "0 ||| a ||| -1", "1 ||| a ▁b ||| -1"))
    assert list(lists)[1].texts == ["a ▁b"]
    assert "n:2: a hypothesis" in caplog.text and "--remove-bpe sentencepiece" in caplog.text


def test_escapes_are_undone_once_and_only_on_request(write):
    path = write("n", "0 ||| &quot;a&#124;&amp;lt; ||| -1")
    assert next(read_lists(path)).texts == ["&quot;a&#124;&amp;lt;"]
    assert next(read_lists(path, unescape=True)).texts == ['"a|&lt;']


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_lines_do_not_depend_on_where_chunks_end(tmp_path, monkeypatch, encoding):
    rng = random.Random(0)
    monkeypatch.setattr("fairseq_ext.lists.lines._CHUNK_BYTES", 7)
    lines = ["".join(rng.choices("aß猫😀\u2028\x85\x0c ", k=rng.randint(0, 9))) for _ in range(200)]
    data = "".join(line + rng.choice(["\n", "\r\n"]) for line in lines).encode(encoding)
    for content in (data, gzip.compress(data)):
        (tmp_path / "f").write_bytes(content)
        assert list(read_lines(tmp_path / "f")) == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\ngrößer\n".encode("latin-1"), "f:3: this is not valid UTF-8"),
        ("a\n".encode("utf-16-le"), "f:1: found a NUL"),
        (gzip.compress(b"a\n" * 99)[:-9], "gzip data is cut off"),
        (b"a\n" + b"x" * 300_000, "f:2: the line is longer than the limit"),
        (b"a\rb\r", "lines end in .r alone"),
    ],
    ids=["latin-1", "no BOM", "gzip", "long", "cr"],
)
def test_unreadable_text_is_refused(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_lines(tmp_path / "f"))


def test_memory_does_not_follow_the_size_of_the_file(write):
    path = write("n", *(f"{i // 4} ||| {'word ' * 200} ||| -1" for i in reversed(range(30_000))))
    tracemalloc.start()
    count = sum(1 for _ in read_lists(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 7_500 and peak < path.stat().st_size / 3


@pytest.mark.parametrize(("scores", "pick"), [([-2, -1, -1], 1), ([None, None], 0), ([], 0)])
def test_the_decoders_pick_is_the_earliest_best(scores, pick):
    assert NBestList(0, [Hypothesis("", score) for score in scores]).decoder_pick == pick


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        (["1"], "has 1 number, but the lists have 2 hypotheses"),
        (["1", "2", "3"], "has 3 numbers, but the lists have 2 hypotheses"),
        (["1", "", "2"], "x:2: the line is blank"),
        (["1", "0,5"], "x:2: expected a number"),
        (["nan", "1"], "x:1: the score is nan"),
    ],
)
def test_a_bad_file_of_numbers_is_refused(write, numbers, message):
    with pytest.raises(InputError, match=message):
        list(attach_numbers(read_lists(write("n", *moses(0, 1))), write("x", *numbers), "x"))


@pytest.mark.parametrize(
    ("text", "scheme"), [("Ha￭ us", "opennmt"), ("5 <0xE2><0x82><0xAC>", "sentencepiece")]
)
def test_other_subword_marks_are_joined(write, text, scheme):
    path = write("n", f"0 ||| {text} ||| -1")
    assert next(read_lists(path, remove_bpe=scheme)).texts[0] in ("Haus", "5 €")


def test_references_between_tabs_are_refused_and_a_stray_tab_is_text(write, caplog):
    lists = write("n", *moses(*range(20)))
    with pytest.raises(InputError, match="20 of its 20 lines hold a tab.*cut -f2"):
        read_lists(lists, None, write("r", *["a\tb"] * 20))
    assert next(read_lists(lists, None, write("r", "a\tb", *["a\t"] * 19))).references == ["a\tb"]
    assert caplog.text == ""
