import gzip
import json
import math
import random
from pathlib import Path

import pytest

from fairseq_ext import InputError, Reranker, Weights, read_lists
from fairseq_ext.lists.cleaning import ReadingOptions
from fairseq_ext.lists.reading import NBestFile

REAL_FILES = Path(__file__).parents[3] / "shared" / "data" / "formats"
LISTS = [
    [("ein Haus", -0.5), ("das \u2028 Haus\x0c\x85 da", -1.25)],
    [("a ||| b &quot;", -9.5e-05), ("", -2.0)],
    [("größer\rals", -0.75), ("你好 = 3", -3.0)],
]


def by_line(template, first_id=0):
    def write(lists):
        return [
            template.format(id=i, text=text, score=score, cost=-score)
            for i, group in enumerate(lists, first_id)
            for text, score in group
        ]

    return write


def fairseq_log(lists):
    lines = ["2024-01-01 | INFO | fairseq_cli.generate | loading model(s)"]
    for i, group in reversed(list(enumerate(lists))):
        lines += [f"S-{i}\tsource <unk>", f"T-{i}\ttarget {i}", f"W-{i}\t0.1\tseconds"]
        for text, score in group:
            bits = score / math.log(2)
            lines += [
                f"H-{i}\t{bits}\t▁x",
                f"D-{i}\t{bits}\t{text}",
                f"P-{i}\t-1 -2",
                f"A-{i}\t0-0",
            ]
    return [*lines, "Generate test with beam=2: BLEU4 = 1.00"]


def sockeye(lists):
    return [
        json.dumps(
            {"sentence_id": i, "translations": [t for t, _ in g], "scores": [[-s] for _, s in g]}
        )
        for i, g in enumerate(lists, 1)
    ]


def json_lines(lists):
    records = (
        {"id": i, "hypotheses": [{"text": text, "score": score} for text, score in group]}
        for i, group in enumerate(lists)
    )
    return [json.dumps(record, ensure_ascii=False) for record in records]


def openai_batch(lists):
    def choice(text, score):
        tokens = [{"token": "x", "logprob": score - 0.25}, {"token": "y", "logprob": score + 0.25}]
        return {
            "message": {"content": text},
            "finish_reason": "stop",
            "logprobs": {"content": tokens},
        }

    bodies = [{"choices": [choice(*pair) for pair in group]} for group in lists]
    return [
        json.dumps(
            {
                "custom_id": f"request-{i}",
                "response": {"status_code": 200, "body": body},
                "error": None,
            }
        )
        for i, body in reversed(list(enumerate(bodies)))
    ]


def completions(lists):
    groups = ([{"text": f" {t}", "logprobs": {"token_logprobs": [s]}} for t, s in g] for g in lists)
    return [json.dumps({"id": "cmpl-x", "choices": choices}) for choices in groups]


WRITERS = {
    "moses": by_line("{id} ||| {text}  ||| LM0= -8.1 TM0= -1.2 -2.3 ||| {score} ||| 0-0 1-1"),
    "moses:old": by_line("{id}||| {text} ||| lm: -8.1 tm: -1.2 -2.3 ||| {score}"),
    "moses:marian": by_line("{id} ||| {text} ||| 0-0 ||| WordScores= -1 ||| F0=-2 ||| {score}", 1),
    "moses:cdec": by_line("{id} ||| {text} ||| LM=-8.1 Glue=1 ||| {score} ||| (S (X a))"),
    "moses:bare": by_line("{id} ||| {text} ||| {score}"),
    "nematus": by_line("{id} ||| {text} ||| {cost}"),
    "fairseq": fairseq_log,
    "sockeye": sockeye,
    "jsonl": json_lines,
    "ctranslate2": by_line("{score} ||| {text}"),
    "opennmt": by_line("{text}\t{score}"),
    "plain": by_line("{text}"),
    "ctranslate2:aligned": by_line("{score} ||| {text} ||| 0-0 1-1"),
    "ctranslate2:token scores": by_line("{score} ||| {text} ||| -0.25 -1.5 ||| 0.9 0.1 ; 0.2 0.8"),
    "opennmt:aligned": by_line("{text} ||| 0-0 1-1\t{score}"),
    "eole": by_line("{text}\t{score}\t1.0"),
    "eole:aligned": by_line("{text} ||| 0-0 1-1\t{score}\t0.75"),
    "moses:phrasal": by_line("{id} ||| {text} ||| LM: -8.1 TM: -1.2"),
    "tensor2tensor": lambda lists: ["\t".join(f"{t}\t{s}" for t, s in g) for g in lists],
    "openai:batch": openai_batch,
    "openai:completions": completions,
}
SAVED_AS = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "no last newline": lambda text: text[:-1].encode(),
    "trailing blank lines": lambda text: f"{text}\n \n\n".encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(*lines, **options):
        (tmp_path / "nbest").write_bytes("".join(f"{line}\n" for line in lines).encode())
        return list(read_lists(tmp_path / "nbest", **options))

    return read


def assert_same(lists, expected, name):
    assert [nbest.id for nbest in lists] == list(range(len(expected)))
    assert [nbest.texts for nbest in lists] == [[text for text, _ in g] for g in expected]
    scores = [h.score for nbest in lists for h in nbest.hypotheses]
    assert scores == pytest.approx(
        [None if name in ("plain", "moses:phrasal") else s for g in expected for _, s in g]
    )


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_detected_and_read_however_it_was_saved(tmp_path, name, saved_as):
    path = tmp_path / "lists"
    path.write_bytes(SAVED_AS[saved_as]("".join(f"{line}\n" for line in WRITERS[name](LISTS))))
    file = NBestFile(path, options=ReadingOptions(beam=2))
    assert file.format == name.partition(":")[0]
    assert_same(list(file), LISTS, name)


@pytest.mark.parametrize("name", WRITERS)
def test_random_lists_come_back_as_written(read, name):
    rng = random.Random(0)
    words = ["a", "Straße", "1", "-2.5", "x=1", "F0=", "lm:", "|", "0-0", "{", '"', "D-1", "猫"]
    for _ in range(30):
        expected = [
            [
                (" ".join(["w", *rng.choices(words, k=rng.randint(0, 5))]), -rank - rng.random())
                for rank in range(3)
            ]
            for _ in range(rng.randint(1, 5))
        ]
        assert_same(read(*WRITERS[name](expected), beam=3), expected, name)


@pytest.mark.parametrize("name", WRITERS)
def test_damage_gives_an_input_error_or_lists_but_never_a_crash(tmp_path, name):
    rng, clean = random.Random(1), "\n".join(WRITERS[name](LISTS)).encode()
    refused = 0
    for _ in range(150):
        start = rng.randrange(len(clean))
        insert = rng.choice([b"", b"\n", b"nan", b"|||", b"\t", b"\xff", b"null", b"9" * 30, b"["])
        (tmp_path / "f").write_bytes(
            clean[:start] + insert + clean[start + rng.choice([0, 3, 999]) :]
        )
        try:
            lists = list(read_lists(tmp_path / "f", beam=2))
        except InputError as error:
            refused += 1
            assert str(error).startswith(str(tmp_path / "f"))
        else:
            assert all(math.isfinite(h.score or 0) for nbest in lists for h in nbest.hypotheses)
    assert refused


@pytest.mark.parametrize(
    ("field", "features"),
    [
        ("LM0= -8.1 TM0= -1.2 -2.3", {"LM0": -8.1, "TM0_0": -1.2, "TM0_1": -2.3}),
        ("d: 0 1 w: -9", {"d_0": 0, "d_1": 1, "w": -9}),
        ("LM=-8.1 Glue=1e-3", {"LM": -8.1, "Glue": 0.001}),
        ("-1 -2", {"F_0": -1, "F_1": -2}),
        ("", {}),
    ],
)
def test_feature_fields(read, field, features):
    [nbest] = read(f"0 ||| a ||| {field} ||| -1")
    assert nbest.hypotheses[0].features == features


def test_phrase_marks_are_not_text(read):
    [nbest] = read(
        "0 ||| a b |0-1| c |2-2|  ||| lm: -1 ||| -1", "0 ||| won |3-1| today |||  ||| -2"
    )
    assert nbest.texts == ["a b c", "won |3-1| today"]


def test_rising_bare_scores_are_costs_and_falling_ones_are_not(read):
    assert read("0 ||| a ||| 0.1", "0 ||| b ||| 0.9")[0].decoder_pick == 0
    assert read("0 ||| a ||| 0.9", "0 ||| b ||| 0.1")[0].decoder_pick == 0
    assert read("0 ||| a ||| 0.1", "0 ||| b ||| 0.9", format="moses")[0].decoder_pick == 1


def test_a_fairseq_log_brings_source_reference_and_token_count(read):
    nbest = read(*fairseq_log(LISTS))[1]
    assert (nbest.source, nbest.references) == ("source <unk>", ["target 1"])
    assert nbest.hypotheses[0].features == {"tokens": 2}


def test_an_old_fairseq_log_has_only_h_lines(read):
    [nbest] = read("| loading", "S-0\tHa@@ us", "H-0\t-1\tho@@ use", "P-0\t-1", remove_bpe="@@ ")
    assert (nbest.source, nbest.texts) == ("Haus", ["house"])


def test_sockeye_without_nbest(read):
    [nbest] = read('{"score": 0.4, "sentence_id": 1, "text": "Haus", "translation": "house"}')
    assert (nbest.source, nbest.texts, nbest.hypotheses[0].score) == ("Haus", ["house"], -0.4)


def test_json_lines_take_bare_strings_and_keep_string_ids_in_file_order(read):
    lists = read('{"id": "z", "hypotheses": ["a", {"text": "b"}]}', '{"id":"a","hypotheses":["c"]}')
    assert [(nbest.id, nbest.texts) for nbest in lists] == [("z", ["a", "b"]), ("a", ["c"])]


def test_beam_decides_whether_a_last_blank_line_is_a_hypothesis(read):
    assert read("a", "b", "c", "", beam=2)[-1].texts == ["c", ""]
    assert read("a", "b", "c", "", beam=3)[-1].texts == ["a", "b", "c"]


GOOD = "0 ||| a ||| F0= -1 ||| -1"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([GOOD, "1 ||| b ||| F0= -1"], ":2: .*cut off"),
        ([GOOD, "1 ||| b"], ":2: .*cut off"),
        ([GOOD, "garbage", GOOD], ":2: expected `id"),
        ([GOOD, "0 ||| b ||| F0= -1 ||| nan", GOOD], ":2: the score is nan"),
        ([GOOD, "0 ||| b ||| F0= inf ||| -1", GOOD], ":2: the value of F0 is inf"),
        (["0 ||| a ||| F0= -1 ||| high"], ":1: expected a number as the score, found 'high'"),
        (["S-0\ta", "H-0\t-1\tb", "S-1\tc"], ":3: the log is cut off"),
        (["S-0\ta", "H-0\t-1\tb", "H-0\t-1."], ":3: the log is cut off"),
        (["H-0\t-1\tb", "D-0\t-1\tb", "H-0\t-2\tc"], "2 H- lines but 1 D- lines"),
        (['{"hypotheses": ["a"]}', '{"hypotheses": ["a'], ":2: this is not valid JSON.*cut off"),
        (['{"hypotheses": [{"text": "a", "score": NaN}]}'], "finite number"),
        (['{"hypotheses": [{"text": "a", "score": 1}, "b"]}'], "only some hypotheses"),
        (['{"hypotheses": ["\\ud800"]}'], "valid Unicode"),
        (['{"version": 2, "hypotheses": []}'], "version 2.*Upgrade"),
        (['{"text": "a"}'], 'array as "hypotheses", found nothing'),
        (['{"translations": ["a", "b"], "scores": [1]}'], "2 translations but 1 scores"),
        (
            ["[", "  {", '    "hypotheses": ["a"]', "  }", "]"],
            ":1: .*one whole object on each line",
        ),
        (["doc1 ||| a ||| -1"], ":1: expected `id"),
        (["a", "b"], "--beam N"),
        (["-0.5 ||| a"], "--beam N"),
        ([], "holds no hypotheses"),
        (["-0.5\ta", "-0.7\tb"], "nearly every text holds a tab.*--format tensor2tensor"),
        (["a ||| 0-0", "b ||| 0-0"], r"nearly every text holds \|\|\|"),
        (["0 ||| -0.5 ||| a ||| F0= -1 ||| -1"], r"nearly every text holds \|\|\|"),
        (["-0.5 a"] * 4, "begins or ends with a score"),
        (['{"version": "1", "hypotheses": []}'], "version is '1'.*without quotes"),
        (
            [r'{"hypotheses": ["a"], "y": "\ud83d", "x": ' + "[" * 900 + "]" * 900 + "}"],
            "200 levels",
        ),
        (['{"hypotheses": ["a"], "x": ' + "[" * 201 + "]" * 201 + "}"], "limit of 200 levels"),
        (['{"hypotheses": ["a"], "id": ' + "9" * 5000 + "}"], "too many digits"),
        (
            ['{"custom_id": "abc", "response": {"body": {"choices": []}}}'],
            "does not say which source",
        ),
        (["0 ||| a ||| F= " + "1 " * 2_000_001 + "||| -1"], "2,000,000 feature values"),
        ([f"0 ||| {'a' * 99_000} ||| -1"] * 510, "limit of 50,000,000 characters"),
        ([GOOD, "\n" * 1_000_001, GOOD], "run of blank lines"),
        ([GOOD] * 100_001, "limit of 100,000 hypotheses"),
        ([f"0 ||| {'a' * 100_001} ||| -1"], "limit of 100,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_known_is_refused_with_its_cause(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines)


def test_a_score_in_another_spelling_is_never_taken_for_text(read):
    assert read("a\t-4.1E-01\t", beam=1)[0].hypotheses[0].score == -0.41
    with pytest.raises(InputError, match="expected a number as the score, found '-0,41'"):
        read("a\t-0,41", beam=1)


def test_a_lost_line_in_a_format_without_ids_is_refused(read):
    with pytest.raises(InputError, match="3 lines do not make whole lists of 2"):
        read("a", "b", "c", beam=2)


@pytest.mark.skipif(not REAL_FILES.is_dir(), reason="the real decoders' files are not here")
@pytest.mark.parametrize(
    ("name", "lists", "hypotheses"),
    [
        ("marian.nbest", 100, 500),
        ("marian-alignment.nbest", 30, 90),
        ("marian-soft-alignment.nbest", 5, 15),
        ("marian-word-scores.nbest", 30, 90),
        ("marian-bpe.nbest", 50, 300),
        ("marian-rescored.nbest", 20, 100),
        ("nematus.nbest", 100, 500),
        ("moses.nbest", 3, 300),
        ("moses-segments.nbest", 1, 100),
        ("cdec.nbest", 2, 9),
        ("fairseq-generate.log.gz", 4912, 4912),
        ("fairseq-generate-unfinished.log", 512, 512),
    ],
)
def test_files_of_the_real_decoders(name, lists, hypotheses):
    found = list(NBestFile(REAL_FILES / name, allow_gaps=True))
    texts = [text for nbest in found for text in nbest.texts]
    assert (len(found), len(texts)) == (lists, hypotheses)
    assert not any("|" in text for text in texts)
    assert {nbest.decoder_pick for nbest in found} == {0}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("seed", range(4))
def test_with_any_further_field_the_texts_come_back_exactly_or_not_at_all(read, name, seed):
    """Each line also gets an id, a score, alignments or token scores, at a random place."""
    rng, outcomes = random.Random(seed), set()
    for _ in range(25):
        field = rng.choice(["7", "-0.31", "0-0 1-1", "-0.1 -2.5", "doc3"])
        separator, is_before = rng.choice(["\t", " ||| "]), rng.random() < 0.5
        expected = [[(f"w{i} {k}", -k - rng.random()) for k in range(3)] for i in range(4)]
        lines = WRITERS[name](expected)
        if rng.random() < 0.2:
            assert_same(read(*lines, beam=3), expected, name)
        lines = [separator.join([field, line][:: 1 if is_before else -1]) for line in lines]
        try:
            lists = read(*lines, beam=3)
        except InputError:
            outcomes.add("refused")
            continue
        assert [text for n in lists for text in n.texts] == [t for g in expected for t, _ in g], (
            lines[0]
        )
    assert "refused" in outcomes


@pytest.mark.parametrize("score", [-math.inf, -1e20])
@pytest.mark.parametrize("name", [n for n in WRITERS if n not in ("plain", "moses:phrasal")])
def test_a_blocked_hypothesis_is_read_and_counted(read, caplog, name, score):
    [nbest] = read(*WRITERS[name]([[("a", -0.5), ("b", -0.7), ("c", score)]]), beam=3)
    assert nbest.texts == ["a", "b", "c"] and -math.inf < nbest.hypotheses[2].score < -1e9
    assert "-inf or the like for 1 hypothesis" in caplog.text


def test_sockeyes_answer_to_a_blank_line_is_an_empty_translation(read):
    [nbest] = read('{"score": -Infinity, "sentence_id": 1, "translation": ""}')
    assert nbest.texts == [""] and nbest.hypotheses[0].score < 0


def test_a_list_on_one_line_without_scores_needs_its_format_named(read, caplog):
    assert [n.texts for n in read("a\tb", "", "c\td", format="tensor2tensor")] == [
        ["a", "b"],
        [""],
        ["c", "d"],
    ]
    assert (
        read("a\tb", format="plain", beam=1)[0].texts == ["a\tb"] and "holds a tab" in caplog.text
    )


def test_d_lines_that_lost_their_spaces_give_way_to_the_h_lines(read, caplog):
    [nbest] = read("S-0\tThehouse", "H-0\t-1\tDas Haus", "D-0\t-1\tDasHaus")
    assert (nbest.source, nbest.texts) == (None, ["Das Haus"]) and "joined twice" in caplog.text
    assert read("H-0\t-1\t我们 今天", "D-0\t-1\t我们今天")[0].texts == ["我们今天"]


def test_failed_requests_keep_their_place_and_cut_off_answers_lose(read, caplog):
    choices = [
        {"message": {"content": "Das"}, "finish_reason": "length"},
        {"message": {"content": "Haus"}},
    ]
    lists = read(
        '{"custom_id": "2", "response": {"status_code": 429, "body": {"message": "slow"}}}',
        json.dumps({"custom_id": "1", "response": {"body": {"choices": choices}}}),
        '{"custom_id": "0", "response": null, "error": {"code": "x", "message": "expired"}}',
    )
    assert Reranker(Weights({"decoder_rank": 1.0})).rerank(lists) == ["", "Haus", ""]
    assert "2 requests failed, the first being '2': 'slow'" in caplog.text
    assert "did not finish 1 hypothesis" in caplog.text


def test_brackets_within_texts_are_no_nesting(read):
    text = '\\"[{' * 200 + "\\"
    assert read(json.dumps({"hypotheses": [text, text]}))[0].texts == [text, text]
