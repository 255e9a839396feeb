"""`fairseq-ext fit`, through the real fairseq-train."""

import json
import re
import shutil
import string
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fairseq_ext import InputError, Reranker, Weights, fit, read_lists
from fairseq_ext.fitting.entry import FLAGS
from fairseq_ext.fitting.steps import Workspace
from tests.docs.shell import fast_bash
from tests.support import BAD_WORD, random_lists, save_tiny_encoder, start, write_split
from tests.translation.models import save_translation_model

MODEL = "--verbose --routes lists --model model prompt=say: lr=0.02"


@pytest.fixture(scope="module")
def bash():
    with fast_bash() as run:
        yield run


def write_lists(folder, split, size, seed):
    """Without the digits and copied words from which the guards alone would know the best one."""
    lists, letters = random_lists(size, seed), str.maketrans(string.digits, "klmnopqrst")
    for nbest in lists:
        nbest.source = f"a text {seed}x{nbest.id}".translate(letters)  # The memory has no other's.
        nbest.references = [nbest.references[0].translate(letters)]
        for hypothesis in nbest.hypotheses:
            hypothesis.text = hypothesis.text.translate(letters)
    write_split(folder / "data", split, lists)


def write_data(folder, **sizes):
    for seed, (split, size) in enumerate(sizes.items()):
        write_lists(folder, split, size, seed)
    return folder


@pytest.fixture(scope="module")
def first_run(bash, tmp_path_factory):
    folder = write_data(tmp_path_factory.mktemp("fit"), train=200, valid=60, test=40)
    save_translation_model(folder / "model", "t5")
    return folder, bash(f"fairseq-ext fit data out {MODEL}", folder)


@pytest.fixture
def fitted(first_run, tmp_path):
    """A copy in another place, as on another machine."""
    folder = shutil.copytree(first_run[0], tmp_path / "copy")
    hidden = first_run[0].rename(tmp_path / "hidden")
    yield folder
    hidden.rename(first_run[0])


def weights(folder):
    return Weights.load(folder).columns


def ran(result):
    return re.findall(r"^fairseq-ext: (.*) \.\.\.$", result.stderr, re.MULTILINE)


def test_it_says_its_plan_and_ends_with_one_table_and_one_verdict(first_run):
    folder, result = first_run
    assert result.stderr.index("The plan, which takes") < result.stderr.index("fairseq-train ")
    assert result.stderr.count("fairseq-train data --task nbest_reranking") == 3
    assert result.stdout.count("oracle  ") == 1
    ending = result.stdout.splitlines()[-5:]
    assert "better than the decoder's" in ending[0] and ending[-1].startswith("Rerank with: ")
    assert "train_inner" in (folder / "out/logs/neural.log").read_text()
    assert (
        "train_inner" not in result.stderr and "<html" in (folder / "out/report.html").read_text()
    )


def test_the_folder_reranks_by_itself_in_another_place(bash, fitted):
    assert weights(fitted / "out")["ngram"] > 0
    shutil.rmtree(fitted / "model")
    shutil.rmtree(fitted / "out/work")
    command = "fairseq-ext rerank --nbest data/test.nbest --source data/test.src --weights out"
    translations = bash(command, fitted).stdout
    assert translations == (fitted / "out/test.out").read_text()
    decoders = Reranker().rerank(read_lists(fitted / "data/test.nbest"))
    assert translations.count(BAD_WORD) < str(decoders).count(BAD_WORD) / 1.5


def test_a_second_run_redoes_only_what_has_changed(bash, first_run, fitted):
    again = bash(f"touch data/*; fairseq-ext fit data out {MODEL}", fitted)
    assert not ran(again) and again.stdout == first_run[1].stdout

    write_lists(fitted, "test", 30, seed=9)
    titles = ran(bash(f"fairseq-ext fit data out {MODEL}", fitted))
    assert titles and all("test" in title for title in titles)

    bash(f"rm data/test.*; fairseq-ext fit data out {MODEL}", fitted)
    assert not (fitted / "out/report.html").exists()


@pytest.mark.slow
def test_a_changed_setting_or_a_damaged_model_is_trained_again(bash, fitted):
    titles = ran(bash(f"fairseq-ext fit data out {MODEL} epochs=0.5", fitted))
    assert [title for title in titles if "Train" in title] == ["Train neural on the lists"]
    (fitted / "out/models/ngram/reranker.safetensors").write_bytes(b"")
    titles = ran(bash(f"fairseq-ext fit data out {MODEL} epochs=0.5", fitted))
    assert titles == ["Train the n-gram reranker"]


@pytest.mark.slow
def test_after_the_data_changes_the_weights_equal_those_of_a_fresh_folder(bash, fitted):
    before = weights(fitted / "out")
    write_lists(fitted, "train", 200, seed=7)
    bash(f"fairseq-ext fit data out {MODEL}; fairseq-ext fit data fresh {MODEL}", fitted)
    assert weights(fitted / "out") == weights(fitted / "fresh") != before
    for name in ("valid.jsonl", "test.out"):
        assert (fitted / "out" / name).read_text() == (fitted / "fresh" / name).read_text()


@pytest.mark.slow
def test_a_killed_run_goes_on_where_it_stopped(bash, fitted):
    command = f"fit data out {MODEL} epochs=5"
    process = start("fairseq-ext", *command.split(), cwd=fitted)
    try:
        while not list(fitted.glob("out/work/unfinished/models-neural/*/*/checkpoint_last.pt")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
    finally:
        process.kill()
        process.communicate()
    assert ran(bash(f"fairseq-ext {command}", fitted))[0] == "Train neural on the lists"
    assert "Loaded checkpoint" in (fitted / "out/logs/neural.log").read_text()
    bash(f"fairseq-ext {command.replace(' out ', ' unbroken ')}", fitted)
    found, expected = ((fitted / out / "valid.jsonl").read_text() for out in ("out", "unbroken"))
    is_float32 = "--bf16" not in (fitted / "out/logs/neural.log").read_text()
    assert found == expected or not is_float32  # fairseq resumes bf16 from rounded weights.


@pytest.mark.slow
def test_an_encoder_and_a_translation_model_from_scratch(bash, tmp_path):
    write_data(tmp_path, train=100, valid=40)
    save_tiny_encoder(tmp_path / "encoder")
    bash("fairseq-ext fit data out --model encoder --translator-updates 2", tmp_path)
    first = next(read_lists(tmp_path / "out/valid.jsonl")).hypotheses[0]
    assert {"ngram", "neural", "translator"} <= first.features.keys()
    assert Weights.load(tmp_path / "out").routes["translator"].own


@pytest.mark.slow
def test_a_batch_that_does_not_fit_the_gpu_is_taken_in_more_passes(bash, fitted):
    """A stand-in logs what fairseq does when it skips a batch."""
    skip = 'case "$*" in *"--batch-size 16 "*) echo attempting to recover from OOM; exit;; esac'
    (fitted / "small.sh").write_text(f'{skip}\nexec fairseq-train "$@"\n')
    command = f"fairseq-ext fit data out {MODEL} epochs=0.5"
    assert (
        "--batch-size 8 --update-freq 2"
        in bash(command, fitted, FAIRSEQ_TRAIN="sh small.sh").stderr
    )


def test_the_trained_model_cannot_be_its_own_start(bash, fitted):
    result = bash(
        "fairseq-ext fit data out --model out/models/neural --routes lists", fitted, status=1
    )
    assert "is an input" in result.stderr and (fitted / "out/models/neural/config.json").exists()


def test_a_second_process_is_told_that_the_folder_is_in_use(cli, tmp_path):
    with Workspace(tmp_path / "out").locked():
        assert "another process is using" in cli("fit . out", status=1).stderr


def test_valid_alone_is_enough_and_needs_no_torch(tmp_path):
    write_data(tmp_path, valid=60)
    program = (
        "import sys, fairseq_ext; fairseq_ext.fit('data', 'out'); print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output == "False\n" and weights(tmp_path / "out")["mbr_chrf"] > 0


def test_the_suggested_command_reads_lists_as_fit_did(cli, tmp_path):
    for path in tmp_path.glob("*.nbest"):
        path.write_text(path.read_text().replace(" ||| w", " ||| w@@ "))
    assert "@@" in (tmp_path / "test.nbest").read_text()
    printed = cli("fit . out --remove-bpe --unescape").stdout
    command = re.search("Rerank with: fairseq-ext (.*)", printed)[1]
    command = command.replace("FILE", "test.nbest", 1).replace("FILE", "test.src")
    assert cli(command).stdout == (tmp_path / "out/test.out").read_text()


def test_a_training_does_not_repeat_a_warning(bash, tmp_path):
    path = write_data(tmp_path, train=20, valid=20) / "data/valid.nbest"
    path.write_text(path.read_text().replace(" ||| w", " ||| w ▁"))
    warning = "data/valid.nbest:1: a hypothesis holds"
    said = bash("fairseq-ext fit data out", tmp_path).stderr
    assert said.count(warning) == 1
    assert re.search(r"Train the light rerankers \(.* left in all\)", said)
    assert "fairseq-train" not in said and "Score valid with" not in said
    assert (tmp_path / "out/logs/ngram.log").read_text().startswith("fairseq-train ")
    assert warning in (tmp_path / "out/logs/ngram.log").read_text()


def test_a_feature_that_earns_no_weight_is_left_out(cli, tmp_path):
    lists = list(read_lists("valid.nbest"))
    for split in ("valid", "test"):
        texts = [text for nbest in read_lists(f"{split}.nbest") for text in nbest.texts]
        (tmp_path / f"{split}.good").write_text("".join(f"{-t.count(BAD_WORD)}\n" for t in texts))
    # There is no test.flat: a feature that is left out is not computed again.
    (tmp_path / "valid.flat").write_text("1\n" * sum(len(nbest.texts) for nbest in lists))
    features = "--feature column={split}.good name=good --feature column={split}.flat name=flat"
    assert "no weight: flat" in cli(f"fit . out {features}").stdout
    stored = json.loads((tmp_path / "out/weights.json").read_text())
    assert "good" in weights("out") and "flat" not in str([stored["features"], weights("out")])


def test_the_function_gives_the_commands_weights_and_verdict(cli):
    printed = cli("fit . out").stdout
    result = fit(".", "again")
    assert result.weights.columns == weights("out") and result.evaluation.verdict in printed


def test_the_function_takes_the_commands_flags_as_keywords_and_describes_each(cli, tmp_path):
    (tmp_path / "terms.tsv").write_text("house\tHaus\n")
    flags = "--metric chrf --metrics ter --seed 2 --no-keep-length --unescape --glossary terms.tsv"
    cli(f"fit . out {flags}")
    keywords = {"metric": "chrf", "metrics": ["ter"], "seed": 2, "keep_length": False}
    result = fit(".", "again", unescape=True, glossary=tmp_path / "terms.tsv", **keywords)
    assert result.weights == Weights.load("out") and result.weights.reading == {"unescape": True}
    assert (result.weights.tuning["metric"], result.weights.tuning["seed"]) == ("chrf", 2)
    assert result.evaluation.translations.keys() == {"chrf", "ter"}
    assert not [name for name in FLAGS if f"`{name}`" not in fit.__doc__]
    with pytest.raises(InputError, match="unknown argument 'sead'.*seed"):
        fit(".", "again", sead=2)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ("", "nowhere out", "nowhere: no such folder"),
        ("rm valid.nbest", ". out", "valid.nbest"),
        ("rm test.ref", ". out", "test.ref"),
        ("rm test.nbest", ". out", "test.nbest"),
        ("sed -i 1d test.ref", ". out", "test.ref"),
        ("", ". valid.ref", "cannot be written"),
        ("", ". out --model t5", "no split to train"),
        ("", ". out --model t5 prompt", "expected OPTION=VALUE"),
        ("", ". out --feature column=valid.x", "{split}"),
        (
            "cp valid.ref train.ref; sed s/$/./ valid.src > train.src",
            ". out --model t5 rank=2",
            "lora-rank",
        ),
    ],
)
def test_a_mistake_is_reported_before_any_work(cli, tmp_path, change, arguments, message):
    subprocess.run(change, shell=True, check=True)
    errors = cli(f"fit {arguments}", status=1).stderr
    assert message in errors.splitlines()[-1] and "The plan" not in errors


def test_an_input_is_never_overwritten(cli, tmp_path):
    cli("convert --nbest valid.nbest --output valid.jsonl")
    (tmp_path / "valid.nbest").unlink()
    (tmp_path / "valid.nbest").symlink_to("valid.jsonl")
    before = (tmp_path / "valid.jsonl").read_text()
    with pytest.raises(InputError, match="is an input"):
        fit(".", ".")
    assert (tmp_path / "valid.jsonl").read_text() == before


def test_a_pool_tells_of_its_unused_terms_and_of_the_split_that_chose(cli):
    sources = [f"Sentence about house {number}." for number in range(20)]
    right = [f"Ein Satz über das Haus {number}." for number in range(20)]
    wrong = [f"Ein Text von dem Bau {number}." for number in range(20)]
    for split, texts in {"valid": (right, wrong), "test": (wrong, right)}.items():
        files = {"source.txt": sources, "reference.txt": right}
        files |= {"systems/A.txt": texts[0], "systems/B.txt": texts[1]}
        files["terms.jsonl"] = ['{"terms": {"house": "Haus"}}'] * 20
        Path("pool", split, "systems").mkdir(parents=True)
        for name, lines in files.items():
            Path("pool", split, name).write_text("\n".join(lines) + "\n", "utf-8")
    result = cli("fit pool out")
    assert "pool/valid/terms.jsonl is not used" in result.stderr
    assert "add --glossary 'pool/{split}/terms.jsonl'" in result.stderr
    assert result.stdout.endswith("--glossary FILE\n")
    assert "Kept: A. Reranking gained nothing on the validation split" in result.stdout
    for text in (result.stdout, Path("out/report.html").read_text("utf-8")):
        assert "on the validation split, where A was the best system" in text
        assert "every translation is that of A" in text
    result = cli("fit pool out --glossary pool/{split}/terms.jsonl")
    assert "is not used" not in result.stderr and "missed terms (of 20)" in result.stdout


def test_a_gap_in_the_training_lists_is_told_only_of_the_users_file(bash, tmp_path):
    path = write_data(tmp_path, train=220, valid=20) / "data/train.nbest"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.startswith("5 |||")))
    sources = tmp_path / "data/train.src"  # A leak makes `fit` train on a clean copy.
    leaked = (tmp_path / "data/valid.src").read_text().splitlines()[0]
    sources.write_text("\n".join([leaked, *sources.read_text().splitlines()[1:], ""]))
    said = bash("fairseq-ext fit data out", tmp_path).stderr
    assert (tmp_path / "out/work/clean/train.jsonl").exists()
    assert "no hypotheses for" in (tmp_path / "out/logs/by_memory.log").read_text()
    assert re.findall(r"(\S+): no hypotheses for", said) == ["data/train.nbest"]
