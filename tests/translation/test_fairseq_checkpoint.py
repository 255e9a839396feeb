"""With a translation model from the real fairseq-train, decoded by the real fairseq-generate."""

import hashlib
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest
import sentencepiece
import torch

from fairseq_ext import (
    Hypothesis,
    InputError,
    NBestList,
    Reranker,
    ScoringOptions,
    Weights,
    generate_lists,
    read_lists,
)
from fairseq_ext.features.spec import FeatureSpec, load_feature
from tests.support import ROOT, WORDS, finish, fork, random_lists, start, write_split

SIZES = {"layers": 1, "embed-dim": 16, "ffn-embed-dim": 32, "attention-heads": 2}


@pytest.fixture(scope="module")
def decoded(tmp_path_factory):
    """A folder with the model, the log of decoding with it, and what `rerank` made of the pipe."""
    folder = tmp_path_factory.mktemp("fairseq")
    (folder / "data").mkdir()
    lists = random_lists(12)
    sides = {"xx": [n.source for n in lists], "yy": [n.references[0] for n in lists]}
    for language, texts in sides.items():
        (folder / f"data/dict.{language}.txt").write_text("".join(f"{w} 1\n" for w in WORDS))
        for split in ("train", "valid", "test"):
            (folder / f"data/{split}.xx-yy.{language}").write_text("\n".join(texts) + "\n")
    data = "-s xx -t yy --dataset-impl raw --num-workers 0 --required-batch-size-multiple 1"
    common = [folder / "data", *data.split()]
    sizes = [f"--{side}-{k}={v}" for side in ("encoder", "decoder") for k, v in SIZES.items()]
    training = "--arch transformer --optimizer adam --max-update 1 --batch-size 8"
    finish(fork("fairseq-train", *common, *sizes, *training.split(), "--save-dir", folder))

    # The plugin lets fairseq read its own checkpoints under today's torch.
    search = "--user-dir fairseq_ext --beam 5 --nbest 5 --max-len-b 6 --unkpen 99 --batch-size 8"
    decoder = start(
        "fairseq-generate", *common, *search.split(), "--path", folder / "checkpoint_last.pt"
    )
    tee = subprocess.Popen(["tee", folder / "log"], stdin=decoder.stdout, stdout=subprocess.PIPE)
    rerank = [Path(sys.executable).with_name("fairseq-ext"), "rerank", "--nbest", "-"]
    rerank.append("--allow-faults")  # This model loops.
    result = subprocess.run(rerank, stdin=tee.stdout, capture_output=True, text=True, cwd=ROOT)
    assert finish(decoder) and tee.wait() == result.returncode == 0, result.stderr
    (folder / "reranked").write_text(result.stdout)
    return folder


def test_fairseq_generate_pipes_into_rerank(decoded):
    rows = [line.split("\t") for line in (decoded / "log").read_text().splitlines()]
    hypotheses = [(int(row[0][2:]), row[2]) for row in rows if row[0].startswith("D-")]
    first_of_each = dict(reversed(hypotheses))
    assert len(hypotheses) == 60 and hypotheses != sorted(hypotheses, key=lambda h: h[0])
    assert (decoded / "reranked").read_text().splitlines() == [first_of_each[i] for i in range(12)]


def test_generate_finds_the_lists_of_fairseq_generate(decoded):
    theirs = list(read_lists(decoded / "log"))
    sources = [nbest.source for nbest in theirs]
    ours = generate_lists(decoded / "checkpoint_last.pt", sources, beam=5, max_length=7)
    for found, expected in zip(ours, theirs, strict=True):
        if not any("<unk>" in text for text in found.texts):  # fairseq-generate had --unkpen.
            assert sorted(found.texts) == sorted(expected.texts)
            sources.remove(found.source)
    assert len(sources) < len(theirs)


def test_forward_scores_equal_the_decoders_own(decoded, cli):
    feature = f"--feature forward={decoded}/checkpoint_last.pt"
    scored = cli(f"score --nbest {decoded}/log {feature} --device cpu").stdout
    hypotheses = [h for line in scored.splitlines() for h in json.loads(line)["hypotheses"]]
    usable = [h for h in hypotheses if len(h["text"].split()) + 1 == h["features"]["tokens"]]
    assert len(usable) > 20  # The rest hold <s>, which is not printed.
    for h in usable:
        total = h["score"] * h["features"]["tokens"]
        assert math.isclose(h["features"]["forward"], total, abs_tol=1e-3)


@pytest.mark.slow
def test_loading_a_model_leaves_the_programs_logging_alone(decoded):
    program = f"""
import logging, fairseq_ext
fairseq_ext.Reranker(features=["forward={decoded}/checkpoint_last.pt"])
print(logging.root.level == logging.WARNING, logging.root.handlers)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("True []\n", "")


def load(kind, path):
    return load_feature(FeatureSpec(kind, str(path)), ScoringOptions(device="cpu"))


def test_channel_is_forward_the_other_way_round(decoded):
    nbest = next(read_lists(decoded / "log"))
    swapped = [NBestList(0, [Hypothesis(nbest.source)], text) for text in nbest.texts]
    expected = [
        scores[0] for scores in load("forward", decoded / "checkpoint_last.pt").score(swapped)
    ]
    assert load("channel", decoded / "checkpoint_last.pt").score([nbest])[0] == pytest.approx(
        expected
    )


def test_a_subword_model_beside_the_checkpoint_is_applied(decoded, tmp_path):
    shutil.copy(decoded / "checkpoint_last.pt", tmp_path)
    prefix = tmp_path / "sentencepiece.bpe"
    sentencepiece.SentencePieceTrainer.train(
        input=decoded / "data/train.xx-yy.xx", model_prefix=prefix, vocab_size=16, minloglevel=2
    )
    pieces = sentencepiece.SentencePieceProcessor(f"{prefix}.model").encode("w12 w3", out_type=str)
    model = load("forward", tmp_path / "checkpoint_last.pt").reader
    assert len(model.encode(["w12 w3"], as_output=True)[0][0]) == len(pieces) + 1 > 3
    assert "unknown to the model" in model.faults([("w12", "w12 w3")])[0]


def test_a_checkpoint_of_another_task_is_refused(tmp_path):
    torch.save({"model": {}, "cfg": {"task": {"_name": "masked_lm"}}}, tmp_path / "x.pt")
    with pytest.raises(InputError, match="checkpoint of the task masked_lm"):
        Reranker(features=[f"forward={tmp_path}/x.pt"])


def changed_copy(decoded, path, change):
    state = torch.load(decoded / "checkpoint_last.pt", weights_only=False)
    change(state)
    torch.save(state, path)
    return path


@pytest.fixture
def with_own_data(decoded, cli, tmp_path):
    """A checkpoint, and the folder from which it takes its dictionaries."""
    data = shutil.copytree(decoded / "data", tmp_path / "binarized")
    (tmp_path / "run").mkdir()
    changed_copy(decoded, "run/model.pt", lambda s: s["cfg"]["task"].update(data=str(data)))
    return data


def add_subwords(data):
    (data / "bpecodes").write_text("#version: 0.2\nw 1\n")


def reverse_a_dictionary(data):
    (data / "dict.yy.txt").write_text("".join(f"{w} 1\n" for w in reversed(WORDS)))


FORWARD = "--feature forward=run/model.pt"
VALID = "--nbest valid.nbest --source valid.src"


@pytest.mark.parametrize("change", [add_subwords, reverse_a_dictionary])
def test_weights_and_scored_lists_notice_a_change_in_the_data_folder(cli, with_own_data, change):
    cli(f"score {VALID} --reference valid.ref {FORWARD} --output scored.jsonl")
    tune = f"tune --nbest scored.jsonl {FORWARD} --reuse-scores --output tuned.json"
    cli(tune)
    weights = Weights.load("tuned.json")
    weights.columns["forward"] = 1.0
    weights.save("tuned.json")
    cli(f"rerank {VALID} --weights tuned.json")
    change(with_own_data)
    assert "another vocabulary" in cli(f"rerank {VALID} --weights tuned.json", status=1).stderr
    assert "scored with the vocabulary" in cli(tune, status=1).stderr


def test_fit_scores_again_when_the_data_folder_gains_a_subword_model(cli, with_own_data):
    write_split(Path("lists"), "valid", random_lists(30, seed=1))

    def fitted_scores():
        cli(f"fit lists out {FORWARD} --routes lists")
        return [h.features["forward"] for n in read_lists("out/valid.jsonl") for h in n.hypotheses]

    before = fitted_scores()
    add_subwords(with_own_data)
    after = fitted_scores()
    assert after != before
    # This changes no score, but the scored lists must record the new file.
    (with_own_data / "bpecodes").write_text("#version: 0.2\nw 1\nq q\n")
    assert fitted_scores() == after
    cli(f"tune --nbest out/valid.jsonl {FORWARD} --reuse-scores --output again.json")


def test_a_hash_of_the_checkpoint_alone_is_still_accepted(cli, with_own_data):
    """Earlier releases wrote it into weights and into scored lists."""
    own = hashlib.sha256(Path("run/model.pt").read_bytes()).hexdigest()
    feature = FeatureSpec("forward", "run/model.pt", name="forward")
    Weights({"forward": 1.0}, [feature], {"forward": own}).save("old.json")
    expected = cli(f"rerank {VALID} --weights old.json").stdout
    scored = cli(f"score {VALID} --reference valid.ref {FORWARD}").stdout
    Path("new.jsonl").write_text(scored)
    made_by = {"scored_by": {"forward": {"kind": "forward", "model": own[:16]}}}
    old = [json.dumps(json.loads(line) | made_by) for line in scored.splitlines()]
    Path("old.jsonl").write_text("\n".join(old))
    cli(f"tune --nbest old.jsonl {FORWARD} --reuse-scores --output new.json")
    assert cli("rerank --nbest new.jsonl --weights old.json --reuse-scores").stdout == expected
    cli("rerank --nbest old.jsonl --weights new.json --reuse-scores")


def test_an_unfinished_run_is_not_resumed_with_other_subwords(with_own_data):
    def generate():
        return list(generate_lists("run/model.pt", ["w12"], beam=2, max_length=3, journal="part"))

    assert generate() == generate()
    add_subwords(with_own_data)
    with pytest.raises(InputError, match="another model"):
        generate()


def test_a_dictionary_in_the_data_folder_is_not_overwritten(cli, with_own_data):
    command = f"score {VALID} {FORWARD} --output {with_own_data}/dict.xx.txt"
    assert "would be overwritten" in cli(command, status=1).stderr


def test_a_model_that_was_trained_without_languages_finds_them(decoded, tmp_path):
    def forget(state, data=decoded / "data"):
        state["cfg"]["task"].update(source_lang=None, target_lang=None, data=str(data))

    lists = list(read_lists(decoded / "log"))[:2]
    expected = load("forward", decoded / "checkpoint_last.pt").score(lists)[1]
    path = changed_copy(decoded, tmp_path / "model.pt", forget)
    assert load("forward", path).score(lists)[1] == pytest.approx(expected)

    changed_copy(decoded, path, lambda state: forget(state, "gone"))
    for language in ("xx", "yy"):
        shutil.copy(decoded / f"data/dict.{language}.txt", tmp_path)
    assert load("forward", path).score(lists)[1] == pytest.approx(expected)

    (tmp_path / "dict.xx.txt").write_text("".join(f"{w} 1\n" for w in reversed(WORDS)))
    with pytest.raises(InputError, match="which of its dictionaries.*source-lang="):
        load("forward", path)
    spec = FeatureSpec("forward", str(path), options={"source-lang": "yy", "target-lang": "xx"})
    assert load_feature(spec).reader.encode(["w0"], as_output=False)[0] == [(4, 2)]


@pytest.mark.slow
def test_an_ensemble_scores_as_fairseq_generate_does(decoded, cli):
    def disturb(state):
        for weight in state["model"].values():
            weight *= 1.5 if weight.ndim == 2 else 1

    shutil.copy(decoded / "checkpoint_last.pt", "a.pt")
    changed_copy(decoded, "b.pt", disturb)
    flags = "-s xx -t yy --dataset-impl raw --user-dir fairseq_ext --score-reference --batch-size 8"
    flags += " --required-batch-size-multiple 1"
    paths = f"{Path.cwd()}/a.pt:{Path.cwd()}/b.pt"
    log = finish(fork("fairseq-generate", decoded / "data", *flags.split(), "--path", paths)).stdout
    Path("log").write_text(log)
    cli("score --nbest log --feature forward=a.pt:b.pt --output scored")
    for [h] in (nbest.hypotheses for nbest in read_lists("scored")):
        assert h.features["forward"] == pytest.approx(h.score * h.features["tokens"], abs=1e-2)

    cli(
        "tune --nbest valid.nbest --source valid.src --reference valid.ref",
        "--feature",
        "forward=a.pt:b.pt",
    )
    Path("moved").mkdir()
    for name in ("a.pt", "b.pt", "weights.json"):
        Path(name).rename(Path("moved", name))
    [spec] = Weights.load("moved").features
    assert spec.value == f"{Path.cwd()}/moved/a.pt:{Path.cwd()}/moved/b.pt"


@pytest.mark.parametrize("codes", ["w 1 90\nw1 2</w> 80\n", "#version: 0.2\nw 1\nw1 2</w>\n"])
def test_codes_of_fastbpe_and_of_subword_nmt_split_alike(decoded, tmp_path, codes, monkeypatch):
    pytest.importorskip("subword_nmt")
    monkeypatch.setattr(
        tempfile, "NamedTemporaryFile", named := Mock(wraps=tempfile.NamedTemporaryFile)
    )
    shutil.copy(decoded / "checkpoint_last.pt", tmp_path)
    (tmp_path / "bpecodes").write_text(codes)
    model = load("forward", tmp_path / "checkpoint_last.pt").reader
    unknown, end = 3, 2
    assert model.encode(["w12 w13"], as_output=True)[0] == [(4 + 12, unknown, unknown, end)]
    assert not named.called  # Not every system can open such a file a second time.
