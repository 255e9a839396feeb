"""`translate` loses neither finished work nor what the user's records hold."""

import json
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from fairseq_ext import Hypothesis, InputError, NBestList, Translator, Weights
from fairseq_ext.engine.trees.log_probabilities import TreeScorer
from fairseq_ext.features import FEATURES
from fairseq_ext.lists.journal import hold_journal
from fairseq_ext.models.drafting import Drafting
from tests.catalogues.support import HEADER
from tests.catalogues.test_xliff import document
from tests.lm.models import save_tiny_lm
from tests.support import WORDS, random_lists, write_split
from tests.translation.models import save_route, save_word_translator

SOURCES = [f"bad {word}" for word in WORDS[:6]]
INPUTS = {
    "txt": "\n".join(SOURCES),
    "po": HEADER + "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in SOURCES),
    "xlf": document(*SOURCES),
}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("route")
    return save_route(folder / "weights.json", save_word_translator(folder / "model"))


@pytest.fixture
def translate(weights, monkeypatch):
    monkeypatch.setattr("fairseq_ext.api.translating._SOURCES_AT_ONCE", 2)
    return f"translate --precision fp32 --weights {weights} --source"


class Work:
    """The sources that are decoded and judged. Decoding the source `stop` is interrupted."""

    def __init__(self, monkeypatch):
        self.decoded, self.judged, self.stop = [], [], None
        decode, judge = Drafting.translate, TreeScorer.prepare

        def decoding(drafting, requests, seeds):
            if self.stop in [each.text for each in requests]:
                raise KeyboardInterrupt
            self.decoded += [each.text for each in requests]
            return decode(drafting, requests, seeds)

        def judging(scorer, lists, tokens):
            self.judged += [each.source for each in lists if "bad" in each.source]
            return judge(scorer, lists, tokens)

        monkeypatch.setattr(Drafting, "translate", decoding)
        monkeypatch.setattr(TreeScorer, "prepare", judging)


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch)


@contextmanager
def disk_with_room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def records(text):
    return list(map(json.loads, text.splitlines()))


def write_records(path, *rows):
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))


@pytest.mark.parametrize("kind", INPUTS)
def test_an_interrupted_run_does_nothing_twice(cli, translate, work, kind):
    Path(f"in.{kind}").write_text(INPUTS[kind])
    output = Path("out.jsonl" if kind == "txt" else f"out.{kind}")  # JSON shows the scores.
    command = f"{translate} in.{kind} --output {output}"
    cli(command)
    unbroken = output.read_text()
    output.unlink()

    work.decoded, work.judged, work.stop = [], [], SOURCES[4]
    assert "keeps 4 lists and 2 batches of scores" in cli(command, status=130).stderr
    assert not output.exists()
    work.stop = None
    assert "Resuming" in cli(command).stderr
    assert sorted(work.decoded) == work.judged == SOURCES
    assert output.read_text() == unbroken and not list(Path().glob("*.partial"))


def test_a_resumed_run_redoes_what_has_changed_and_refuses_another_model(cli, translate, work):
    Path("in").write_text(INPUTS["txt"])
    Path("terms").write_text("w23\tw20\n")
    command, work.stop = f"{translate} in --output out --glossary terms", SOURCES[4]
    cli(command, status=130)
    other = save_word_translator(Path("other"), num_layers=1)
    said = cli(f"{command} --feature forward={other} name=writer", status=1).stderr
    assert "out.partial: holds an unfinished run with another model" in said

    Path("in").write_text(INPUTS["txt"].replace("w0", "w9"))
    Path("terms").write_text("w2\tw20\n")
    work.decoded, work.stop = [], None
    cli(command)
    assert sorted(work.decoded) == ["bad w2", "bad w4", "bad w5", "bad w9"]


def test_the_scores_of_the_users_lists_are_kept_too(cli, weights, work, monkeypatch):
    monkeypatch.setattr(FEATURES["forward"], "chunk", 1)
    Weights({"writer": 1.0}, Weights.load(weights).features).save("plain.json")
    texts = ["w1", "w1\nw2", "w3"]
    write_records("n", *({"source": SOURCES[i], "hypotheses": [t]} for i, t in enumerate(texts)))
    command = "translate --precision fp32 --weights plain.json --nbest n --output out"
    assert "The same command resumes" in cli(command, status=1).stderr
    cli(f"{command} --join-lines")
    assert work.judged == SOURCES[:3] and Path("out").read_text() == "w1\nw1 w2\nw3\n"


@pytest.mark.parametrize("is_generate", [False, True])
def test_a_full_disk_is_named_and_costs_no_finished_list(cli, translate, weights, is_generate):
    Path("in").write_text(INPUTS["txt"])
    generate = f"generate --precision fp32 --beam 3 --hf-model {weights.parent}/model --source"
    command = f"{generate if is_generate else translate} in"
    unbroken = cli(command).stdout
    with disk_with_room_for(2000):
        said = cli(f"{command} --output out", status=1).stderr
    assert "error: out.partial: cannot be written" in said and "TMPDIR" not in said
    assert "Resuming" in cli(f"{command} --output out").stderr
    assert Path("out").read_text() == unbroken


def test_a_second_run_to_the_same_output_is_refused(cli, translate, weights):
    generate = f"generate --hf-model {weights.parent}/model --source"
    with hold_journal("out.partial"):
        for command in (translate, generate):
            said = cli(f"{command} test.src --output out", status=1).stderr
            assert "out.partial: another run is writing this. Wait" in said
        assert Path("out.partial").exists()


def test_an_input_is_not_taken_for_the_journal(cli, translate):
    Path("out.partial").write_text("w1\n")
    assert "also an input" in cli(f"{translate} out.partial --output out", status=1).stderr


def test_the_last_input_is_checked_before_the_first_is_decoded(cli, translate, weights, work):
    rows = [{"source": text, "hypotheses": ["w1"]} for text in SOURCES]
    write_records("n", *rows, {"hypotheses": ["w1"]})
    said = cli(f"translate --weights {weights} --nbest n", status=1).stderr
    assert "list 6 has none. Give --source" in said
    Path("in.po").write_text(INPUTS["po"] + 'msgid "bad\\nbad"\nmsgstr ""\n')
    line = len(INPUTS["po"].splitlines()) + 1
    assert f"in.po:{line}: this source" in cli(f"{translate} in.po --to text", status=1).stderr
    assert not work.decoded


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([None, "Hello."], "input 0 is None"),
        ([*SOURCES, b"w1"], "input 6 is b'w1'"),
        ([*SOURCES, "\udc80"], "input 6 holds half of a surrogate pair"),
        ([NBestList(0, [Hypothesis("w1")], 7)], "the source of list 0 is 7"),
        (None, "expected several sources"),
    ],
)
def test_what_is_no_source_is_refused_at_once(translate, weights, work, inputs, message):
    with pytest.raises(InputError, match=message):
        Translator(weights).translate(inputs)
    assert not work.decoded


def test_a_source_that_fills_an_llms_context_is_refused_early_or_in_its_record(cli, work):
    model = str(save_tiny_lm(Path("lm"), max_position_embeddings=12))
    save_route("lm.json", model, "lm", "{source}:")
    Path("in").write_text(f"bad\nbad\n{' '.join(['bad'] * 20)}\nbad\n")
    command = "translate --precision fp32 --weights lm.json --source in --to jsonl"
    assert "source 3 with its prompt has" in cli(command, status=1).stderr
    assert not work.decoded
    found = records(cli(f"{command} --stream", status=1).stdout)
    assert ["no room" in each.get("error", "") for each in found] == [False, False, True, False]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [(b"\xff", "not valid UTF-8"), (b"\0", "NUL"), (b"w" * 300_000, "longer than")],
    ids=["bytes", "nul", "long"],
)
def test_a_stream_answers_a_line_that_is_no_text(cli, translate, bad, cause):
    Path("in").write_bytes(b"w1\nw2 %s\nw3\n" % bad)
    found = records(cli(f"{translate} in --stream --to jsonl", status=1).stdout)
    assert [each.get("source") for each in found] == ["w1", None, "w3"]
    assert found[1]["error"].startswith("in:2:") and cause in found[1]["error"]


def test_a_stream_of_lists_goes_on_after_any_bad_line(cli, weights):
    good = b'{"source": "w1", "hypotheses": ["w1"]}\n'
    Path("n").write_bytes(good + good.replace(b"w1", b"\xff") + b'{"hypotheses": ["w2"]}\n' + good)
    command = f"translate --precision fp32 --weights {weights} --nbest n --stream --to jsonl"
    errors = [each.get("error", "") for each in records(cli(command, status=1).stdout)]
    assert not errors[0] and "UTF-8" in errors[1] and "sources" in errors[2] and not errors[3]


@pytest.mark.parametrize("holder", ["source", "systems"])
def test_picks_keep_the_ids_and_keys_of_json_lines_and_still_find_their_lists(cli, holder):
    texts, own = SOURCES[:3], [{"id": i, "key": f"k{i}", "rank": "top"} for i in (2, 0, 1)]
    for name, key in [("source", "source"), ("systems", "translation")]:
        keys = own if name == holder else [{}] * 3
        write_records(name, *(k | {key: text} for k, text in zip(keys, texts, strict=True)))
    Path("ref").write_text("\n".join(texts))
    pool = "--systems a=systems b=systems"
    cli(f"rerank {pool} --source source --output picks.jsonl")
    picks = records(Path("picks.jsonl").read_text())
    assert [(each["id"], each["key"]) for each in picks] == [(2, "k2"), (0, "k0"), (1, "k1")]
    assert all((each["rank"], each["own_rank"]) == (1, "top") for each in picks)
    said = cli(f"evaluate {pool} --reference ref --translations picks.jsonl --metric chrf --json")
    assert json.loads(said.stdout)["translations"]["chrf"] == 100


def test_lists_from_json_sources_can_be_read_again(cli, translate):
    write_records("in", *({"id": i, "version": "2.1", "source": f"w{i}"} for i in (7, 3)))
    cli(f"{translate} in --to lists --output lists")
    picks = records(cli("rerank --nbest lists --to jsonl").stdout)
    assert [(each["own_id"], each["own_version"]) for each in picks] == [(7, "2.1"), (3, "2.1")]


def test_max_risk_names_the_remedy_that_fits(cli, weights):
    lists = "--nbest valid.nbest --source valid.src"
    assert "Give --weights" in cli(f"rerank {lists} --max-risk 0.1", status=1).stderr
    write_split(Path(), "few", random_lists(30))
    cli("tune --nbest few.nbest --reference few.ref")
    said = cli(f"rerank {lists} --weights weights.json --max-risk 0.1", status=1).stderr
    assert "10 bad picks" in said and "--bad-at" in said

    cli(f"tune {lists} --reference valid.ref")
    both = Weights.load(weights)
    both.routes["lists"] = Weights.load("weights.json").plain_route
    both.save("both.json")
    said = cli(f"translate {lists} --weights both.json --max-risk 0.1", status=1).stderr
    assert "`translate --route lists`" in said
