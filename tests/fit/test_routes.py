"""The routes that `fit` compares, and `translate`."""

import json
import re
import shutil

import pytest
import sacrebleu
import torch
from safetensors.torch import load_file

from fairseq_ext import InputError, Translator, Weights, generate_lists, read_lists, score_lists
from fairseq_ext.cli.main import main
from fairseq_ext.training.checkpoint import read_checkpoint
from tests.docs.shell import fast_bash
from tests.lm.models import save_tiny_lm
from tests.support import WORDS, write_data_with_one_answer
from tests.translation.models import save_word_translator
from tests.tuning.test_pools import write_pool

# Every source has this reference. A model learns it at once, and no list holds it.
ANSWER = " ".join(WORDS[:6])
FIT = "fairseq-ext fit data out --verbose --model model prompt= lr=0.05"
ROUTES = {"decoder", "lists", "writer", "mended", "own", "all"}


@pytest.fixture(scope="module")
def bash():
    with fast_bash() as run:
        yield run


@pytest.fixture(scope="module")
def first_run(bash, tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    write_data_with_one_answer(folder / "data", ANSWER, train=400, valid=30, test=20)
    save_word_translator(folder / "model")
    return folder, bash(FIT, folder)


@pytest.fixture
def folder(first_run, tmp_path, monkeypatch):
    """A copy in another place."""
    shutil.copytree(first_run[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def lines(path):
    return path.read_text().splitlines()


def ran(result):
    return re.findall(r"^fairseq-ext: (.*) \.\.\.$", result.stderr, re.MULTILINE)


def test_the_model_beats_the_lists_and_the_cheapest_way_to_it_is_kept(first_run):
    folder, result = first_run
    routes = Weights.load(folder / "out").routes
    assert routes.keys() == ROUTES and next(iter(routes)) == "own"
    assert [each.kind for each in routes["own"].own] == ["close_mender", "model"]
    assert routes["writer"].score == pytest.approx(100) and routes["lists"].p_value < 0.05
    assert 0 < routes["writer"].seconds <= routes["own"].seconds
    assert lines(folder / "out/test.out") == [ANSWER] * 20
    assert result.stderr.index("Translate the validation") < result.stderr.index("fairseq-train")
    report = (folder / "out/report.html").read_text()
    for name in ROUTES:
        assert re.search(rf"^{name} .* \d+$", result.stdout, re.MULTILINE)
        assert f">{name}</th>" in report
    assert FIT in report


def test_a_model_that_adds_nothing_as_a_judge_is_not_run(first_run):
    out = first_run[0] / "out"
    for name in ("own", "all"):
        weights = Weights.load(out).routes[name].weights
        assert weights.tuning["spared_judges"] == ["writer"]
        assert "writer" not in [spec.name for spec in weights.features]
        assert "writer" not in next(read_lists(out / f"test.{name}.jsonl")).hypotheses[0].features


def test_scores_that_routes_share_equal_those_of_the_model(folder):
    stored = list(read_lists("out/valid.all.jsonl"))
    expected = [h.features["writer"] for nbest in stored for h in nbest.hypotheses]
    again = score_lists(stored, ["reranker=out/models/writer"])
    found = [h.features["reranker"] for nbest in again for h in nbest.hypotheses]
    assert found == pytest.approx(expected, abs=1e-4) and len(set(found)) > 30


def test_a_mender_that_is_spared_still_follows_a_close_match(folder):
    known = max(lines(folder / "data/train.src"), key=len)
    rankings = Translator("out").rank([f"{known} {WORDS[0]}", " ".join(WORDS[:1] * 12)])
    close, distant = (
        {name for h in each.nbest.hypotheses for name in h.extra["proposed_by"]}
        for each in rankings
    )
    assert (close, distant) == ({"mender", "writer"}, {"writer"})


@pytest.mark.parametrize("lists", ["", "data/*.nbest"])
@pytest.mark.parametrize(("route", "proposer"), [("writer", "writer"), ("mended", "mender")])
def test_a_route_that_does_not_rerank_needs_no_judge_and_no_other_search(
    bash, cli, folder, lists, route, proposer
):
    unneeded = "out/models/*ngram out/models/by_memory out/work/written out/work/text/own.jsonl"
    result = bash(f"rm -r {unneeded} {lists}; {FIT} --routes {route}", folder)
    assert not [title for title in ran(result) if "Train" in title or "draft" in title]
    written = {path.name.split(".")[1] for path in folder.glob("out/work/written/*")}
    assert written == {proposer, *(["writer"] if lists else [])}
    assert cli("translate --weights out --source data/test.src").stdout == f"{ANSWER}\n" * 20


def test_the_writer_is_the_mean_of_its_last_three_checkpoints(bash, folder):
    """A stand-in keeps the checkpoints, which `fit` would delete."""
    keep = 'fairseq-train "$@" && cp -r out/work/unfinished/models-writer/*/* saved'
    (folder / "keep.sh").write_text(f"{keep}\n")
    bash(f"rm -r out/models/writer; {FIT} --routes writer", folder, FAIRSEQ_TRAIN="sh keep.sh")
    paths = sorted(folder.glob("saved/checkpoint_[0-9]*"), key=lambda p: int(p.stem.split("_")[2]))
    assert [path.stem.split("_")[2] for path in paths] == ["16", "20", "24"]
    states = [read_checkpoint(path)["model"] for path in paths]
    weights = load_file("out/models/writer/model.safetensors")
    # The embeddings also get the rows of new characters, which learn apart.
    for name, weight in ((n, w) for n, w in weights.items() if ".block." in n or ".layers." in n):
        own = [state[f"network.translator.model.{name}"].float() for state in states]
        torch.testing.assert_close(weight, sum(own) / 3)
    assert not torch.equal(own[0], own[2])


def test_the_judge_learns_from_sentences_that_the_draft_never_saw(first_run):
    seen, own, train = (
        {nbest.source for nbest in read_lists(first_run[0] / f"out/work/text/{name}.jsonl")}
        for name in ("draft", "own", "train")
    )
    assert own and seen | own == train and not seen & own


@pytest.mark.slow
def test_the_model_becomes_a_judge_beside_the_writer_only_when_asked(bash, folder):
    assert not (folder / "out/models/neural").exists()
    result = bash(f"{FIT} epochs=0.2 --routes own", folder)
    assert [step for step in ran(result) if step.startswith("Train")] == [
        "Train neural on the lists"
    ]
    assert "neural" in next(iter(read_lists("out/valid.own.jsonl"))).hypotheses[0].features


@pytest.mark.parametrize("route", sorted(ROUTES))
def test_translate_gives_what_the_verdict_measured(cli, folder, route):
    verdict = json.loads((folder / "out/work/verdict.json").read_text())["routes"][route]
    for unneeded in ("model", "out/work"):
        shutil.rmtree(unneeded)
    command = f"translate --weights out --route {route} --source data/test.src"
    texts = cli(f"{command} --nbest data/test.nbest").stdout
    chrf = sacrebleu.corpus_chrf(texts.splitlines(), [lines(folder / "data/test.ref")]).score
    assert chrf == pytest.approx(verdict["scores"]["chrf"])
    assert cli(f"{command} --nbest data/test.nbest --stream").stdout == texts
    if route in ("writer", "mended", "own"):
        assert cli(command).stdout == cli(f"{command} --stream").stdout == texts
    else:
        assert "needs your lists" in cli(command, status=1).stderr


def test_without_lists_it_takes_the_first_route_that_needs_none(folder):
    weights = Weights.load("out")
    weights.routes = {name: weights.routes[name] for name in ("all", "decoder", "own", "writer")}
    translator = Translator(weights)
    assert [translator.route_for(has_lists=each) for each in (True, False)] == ["all", "own"]
    assert translator.translate(iter([WORDS[3], " "])) == [ANSWER, " "]
    ranking = next(translator.rank(read_lists("data/test.nbest", "data/test.src")))
    proposers = {name for h in ranking.nbest.hypotheses for name in h.extra["proposed_by"]}
    assert proposers == {"writer", "decoder"}
    for wrong in ("one string", [WORDS[0], ranking.nbest], read_lists("data/test.nbest")):
        with pytest.raises(InputError):
            translator.translate(wrong)


def test_rerank_keeps_to_its_lists_and_says_once_that_translate_is_better(cli, folder):
    result = cli("rerank --weights out --nbest data/test.nbest --source data/test.src")
    pairs = zip(result.stdout.splitlines(), read_lists("data/test.nbest"), strict=True)
    assert all(text in nbest.texts for text, nbest in pairs)
    assert result.stderr.count("`fairseq-ext translate` is clearly better") == 1


def test_a_changed_writer_is_refused(cli, folder):
    with (folder / "out/models/writer/config.json").open("a") as file:
        file.write("\n")
    assert "has changed" in cli("translate --weights out --source data/test.src", status=1).stderr


def test_parallel_text_is_enough_and_trains_nothing_again(bash, cli, folder):
    assert not ran(bash(FIT, folder))
    result = bash(f"rm data/*.nbest; {FIT}", folder)
    assert not [title for title in ran(result) if "Train" in title]
    routes = Weights.load("out").routes
    assert routes.keys() == {"writer", "mended", "own", "untrained"}
    assert routes["untrained"].p_value < 0.05
    assert [spec.name for spec in routes["own"].own] == ["mender", "writer"]
    assert "untrained" in routes["own"].weights.tuning["spared_proposers"]
    verdict = json.loads((folder / "out/work/verdict.json").read_text())
    assert verdict["routes"]["untrained"]["scores"] == verdict["decoder"]
    shutil.rmtree("model")
    assert not (folder / "out/test.all.jsonl").exists()
    command = re.search("Translate with: fairseq-ext (.*)", result.stdout)[1]
    command = command.replace("FILE", "data/test.src")
    for route in ("", "--route own"):
        assert cli(f"{command} {route}").stdout.splitlines() == [ANSWER] * 20


def test_routes_can_leave_out_the_untrained_model(bash, folder):
    bash(f"rm -f data/*.nbest data/test.*; {FIT} --routes writer own", folder)
    assert not list(folder.glob("out/work/written/*untrained*"))


@pytest.mark.slow
def test_a_causal_lm_writes_before_and_after_its_training(bash, cli, folder):
    save_tiny_lm(folder / "lm")
    for path in [*folder.glob("data/*.src"), *folder.glob("data/*.ref")]:
        path.write_text("".join(f"{line[:12]}\n" for line in lines(path)[:10]))
    bash("rm data/*.nbest; fairseq-ext fit data new --model lm 'prompt={source}: '", folder)
    expected = generate_lists("lm", lines(folder / "data/test.src"), prompt="{source}: ", beam=4)
    written = read_lists("new/work/written/test.untrained.jsonl")
    assert [each.texts for each in written] == [each.texts for each in expected]
    shutil.rmtree("lm")
    assert (
        cli("translate --weights new --source data/test.src --route own").stdout.count("\n") == 10
    )


def test_a_model_that_its_training_harms_is_kept_as_it_came(bash, cli, folder):
    """The references to judge by are the model's own translations, which it is trained out of."""
    for split in ("valid", "test"):
        sources = lines(folder / f"data/{split}.src")
        texts = [each.texts[0] for each in generate_lists("model", sources, prompt="", beam=4)]
        (folder / f"data/{split}.ref").write_text("".join(f"{text}\n" for text in texts))
    bash(f"rm data/*.nbest; {FIT} --no-memory", folder)
    assert next(iter(Weights.load("out").routes)) == "untrained"
    assert cli("translate --weights out --source data/test.src").stdout.splitlines() == texts


@pytest.mark.slow
def test_given_models_write_too_and_generates_output_can_be_the_lists(cli, folder):
    features = (
        "--feature forward=model prompt= name=raw --feature forward=out/models/writer name=good"
    )
    for path in {*folder.glob("data/train.*"), *folder.glob("data/*.nbest")}:
        path.unlink()
    (folder / "data/valid.docs").write_text("one\n" * 30)
    (folder / "data/valid.jsonl").write_text('{"en": "no lists"}\n')
    cli(f"fit data text {features}")
    weights = Weights.load("text")
    assert list(weights.routes)[0] == "good" and weights.routes.keys() == {"raw", "good", "own"}
    assert weights.routes["raw"].p_value < 0.05

    for split in ("valid", "test"):
        cli(f"generate --hf-model model --source data/{split}.src --output data/{split}.jsonl")
    assert cli("rerank --weights text --nbest data/test.jsonl").stdout.count("\n") == 20
    cli(f"fit data limited {features} --routes lists good")
    assert list(Weights.load("limited").routes) == ["good", "lists"]
    assert not list(folder.glob("limited/work/written/*raw*"))


def test_a_pools_systems_compete_with_a_model_also_under_other_names(cli, folder):
    for seed, split in enumerate(("valid", "test")):
        write_pool(folder / "pool" / split, 24, seed)
        for table in ("human.tsv", "qe.tsv"):
            (folder / "pool" / split / table).unlink()
        for path in list(folder.glob(f"pool/{split}/systems/*")):
            path.rename(path.with_name(f"{split}.{path.name}"))
    cli("fit pool pooled --feature forward=model prompt= --metrics chrf")
    verdict = json.loads((folder / "pooled/work/verdict.json").read_text())
    assert verdict["routes"]["decoder"]["scores"] == verdict["decoder"]
    systems = " ".join(map(str, folder.glob("pool/test/systems/*")))
    command = f"translate --weights pooled --source pool/test/source.txt --systems {systems}"
    texts = cli(f"{command} --route all").stdout.splitlines()
    chrf = sacrebleu.corpus_chrf(texts, [lines(folder / "pool/test/reference.txt")]).score
    assert chrf == pytest.approx(verdict["routes"]["all"]["scores"]["chrf"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--routes writer", "unknown route 'writer'"),
        ("--routes decoder", "nothing to fit"),
        ("--feature forward=model name=all", "as a route is"),
    ],
)
def test_a_wrong_route_is_refused_before_any_work(folder, capfd, arguments, message):
    assert main(f"fit data new {arguments}".split()) == 1
    errors = capfd.readouterr().err
    assert message in errors and "The plan" not in errors


def test_a_feature_of_the_decoders_score_stays_with_its_lists(cli, folder):
    for path in folder.glob("data/t*"):
        path.unlink()
    cli("fit data new --feature forward=model prompt= --feature normalized=1")
    assert "normalized" in next(read_lists("new/valid.jsonl")).hypotheses[0].features
    assert "normalized" not in next(read_lists("new/valid.all.jsonl")).hypotheses[0].features


def test_a_model_that_never_ends_is_reported_once(cli, folder):
    for path in folder.glob("data/t*"):
        path.unlink()
    errors = cli("fit data new --feature forward=model prompt=").stderr
    assert errors.count("ran into the length limit") == 1 and "did not finish" not in errors


def test_weights_from_tune_translate_by_reranking(cli):
    lists = "--nbest valid.nbest --source valid.src"
    cli(f"tune {lists} --reference valid.ref --feature mbr=chrf")
    command = f"--weights weights.json {lists} --to jsonl --top 2"
    assert cli(f"translate {command}").stdout == cli(f"rerank {command}").stdout


def test_json_sources_keep_their_keys_and_a_stream_survives_a_bad_line(cli, folder):
    records = [{"id": "b", "error": None, "source": WORDS[0]}, {"key": 7, "source": WORDS[1]}]
    first, last = map(json.dumps, records)
    (folder / "good.jsonl").write_text(f"{first}\n{last}\n")
    (folder / "bad.jsonl").write_text(f'{{"source": "cut\n{first}\n')
    command = "translate --weights out --to jsonl --source"
    one, two = map(json.loads, cli(f"{command} good.jsonl").stdout.splitlines())
    assert (one["id"], one["text"], two["id"], two["key"]) == ("b", ANSWER, 1, 7)
    result = cli(f"{command} bad.jsonl --stream", status=1)
    failed, answered = map(json.loads, result.stdout.splitlines())
    assert "bad.jsonl:1" in failed["error"]
    assert (answered["id"], answered["text"]) == ("b", ANSWER)


def test_a_line_break_is_refused_before_any_model_loads(cli, folder):
    (folder / "source.jsonl").write_text('{"source": "w1"}\n\n{"source": "w1\\nw2"}\n')
    shutil.rmtree("out/models")
    said = cli("translate --weights out --source source.jsonl", status=1).stderr
    assert "source.jsonl:3: this source holds a line break" in said and "--join-lines" in said


def test_no_judge_refuses_a_line_that_the_writer_takes(cli, folder):
    weights = Weights.load("out")
    own = weights.routes["own"].weights
    own.features, own.risk = [weights.routes["own"].own[0].feature], None
    own.columns = {"writer": 1.0}
    weights.save("out/weights.json")
    (folder / "long.txt").write_text(f"{' '.join(WORDS[:5] * 250)}\n" * 2)
    result = cli("translate --weights out --route own --source long.txt --stream")
    assert len(result.stdout.splitlines()) == 2 and result.stderr.count("too long") <= 1
