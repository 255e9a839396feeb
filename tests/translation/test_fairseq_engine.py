"""fairseq's models on our engine, beside fairseq's own scorer, search and commands."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fairseq_ext import (
    FeatureSpec,
    InputError,
    ScoringOptions,
    Translator,
    Weights,
    generate_lists,
    read_lists,
)
from fairseq_ext.engine.kernels.library import load_kernels
from fairseq_ext.features.spec import load_feature
from fairseq_ext.fitting.settings import TrainingSettings
from fairseq_ext.fitting.trainings import reverse_updates
from fairseq_ext.models.translation.base import TranslationNetwork
from tests.docs.shell import fast_bash
from tests.support import WORDS, finish, fork, random_lists, write_data_with_one_answer
from tests.translation.fairseq_models import LANGUAGE_MODEL, TRANSFORMER, save_fairseq_model, sizes

EXACT, END = ScoringOptions("cpu", "fp32"), 2
BEFORE = "--encoder-normalize-before --decoder-normalize-before"
LSTM = "--arch lstm --encoder-embed-dim 8 --decoder-embed-dim 8 --decoder-out-embed-dim 8"
# The flags, and whether the engine runs the result.
TRANSLATORS = {
    "norms after": (TRANSFORMER, True),
    "norms before, shared": (f"{TRANSFORMER} {BEFORE} --share-all-embeddings", True),
    "learned positions": (
        f"{TRANSFORMER} --encoder-learned-pos --decoder-learned-pos --layernorm-embedding "
        "--no-scale-embedding --activation-fn gelu --encoder-normalize-before",
        True,
    ),
    "wider encoder, no positions": (
        f"--arch transformer {sizes('encoder', width=32)} {sizes('decoder')} "
        "--no-token-positional-embeddings",
        True,
    ),
    "narrower output": (f"{TRANSFORMER} --decoder-output-dim 8", False),
    "other attention": (f"{TRANSFORMER} --cross-self-attention", False),
    "lstm": (LSTM, False),
}
LANGUAGE_MODELS = {
    "plain": (f"{LANGUAGE_MODEL} --share-decoder-input-output-embed", True),
    "with a beginning": (f"{LANGUAGE_MODEL} --add-bos-token --decoder-learned-pos", True),
    "wider embeddings": (
        f"{LANGUAGE_MODEL} --decoder-input-dim 24 --decoder-output-dim 24 "
        "--share-decoder-input-output-embed",
        True,
    ),
    "adaptive": (f"{LANGUAGE_MODEL} --adaptive-softmax-cutoff 10,20", False),
}


def ids(model, text):
    dictionary = model.decoder.dictionary
    return dictionary.encode_line(text, add_if_not_exist=False).long()[None]


@torch.no_grad()
def stock_score(models, source, text, beginning=()):
    from fairseq.sequence_scorer import SequenceScorer

    target = ids(models[0], text)
    before = torch.tensor([[*beginning, END, *target[0, :-1]]])
    inputs = {"src_tokens": before}
    if source is not None:
        tokens = ids(models[0], source)
        inputs = {"src_tokens": tokens, "src_lengths": torch.tensor([tokens.shape[1]])}
        inputs["prev_output_tokens"] = before
    target = torch.cat([torch.tensor([beginning], dtype=torch.long), target], 1)
    batch = {"net_input": inputs, "target": target}
    [[found]] = SequenceScorer(models[0].decoder.dictionary).generate(models, batch)
    return found["positional_scores"][len(beginning) :].sum().item()


def assert_scores_equal(kind, name, models, is_on_the_engine, beginning=()):
    scorer, lists = load_feature(FeatureSpec(kind, str(name)), EXACT), random_lists(4)
    assert isinstance(scorer.network, TranslationNetwork)
    assert bool(scorer.network.engine) == is_on_the_engine
    for nbest, found in zip(lists, scorer.score(lists), strict=True):
        source = nbest.source if kind == "forward" else None
        expected = [stock_score(models, source, text, beginning) for text in nbest.texts]
        assert found == pytest.approx(expected, abs=1e-4)


@torch.no_grad()
def assert_lists_equal(name, models):
    from fairseq.sequence_generator import SequenceGenerator

    dictionary, sources = models[0].decoder.dictionary, [n.source for n in random_lists(6)]
    search, lengths = SequenceGenerator(models, dictionary, 5, max_len_b=11), set()
    ours = generate_lists(name, sources, beam=5, max_length=12, options=EXACT)
    for source, nbest in zip(sources, ours, strict=True):
        tokens = ids(models[0], source)
        inputs = {"src_tokens": tokens, "src_lengths": torch.tensor([tokens.shape[1]])}
        [theirs] = search.generate(models, {"net_input": inputs})
        expected = sorted(each["score"].item() for each in theirs)
        assert sorted(h.score for h in nbest.hypotheses) == pytest.approx(expected, abs=1e-4)
        texts = [dictionary.string(each["tokens"], unk_string="�") for each in theirs]
        assert sorted(nbest.texts) == sorted(texts)
        lengths |= {len(each["tokens"]) for each in theirs}
    return lengths


@pytest.mark.parametrize("variant", TRANSLATORS)
def test_scores_and_lists_equal_fairseqs(tmp_path, variant):
    flags, is_on_the_engine = TRANSLATORS[variant]
    models = [save_fairseq_model(tmp_path, flags)]
    assert_scores_equal("forward", tmp_path / "model.pt", models, is_on_the_engine)
    assert_lists_equal(tmp_path / "model.pt", models)


def test_a_checkpoint_in_the_old_layout_and_format_has_its_weights_read_once(tmp_path, monkeypatch):
    from fairseq.logging.meters import AverageMeter

    models, path = [save_fairseq_model(tmp_path)], tmp_path / "model.pt"
    state = torch.load(path, weights_only=False)
    state |= {"args": state.pop("cfg")["model"], "extra_state": {"meters": [AverageMeter()]}}
    del state["args"]._name
    torch.save(state, path, _use_new_zipfile_serialization=False)
    load, reads = torch.load, []

    def loading(*arguments, **options):
        reads.append(not torch.serialization._serialization_tls.skip_data)
        return load(*arguments, **options)

    monkeypatch.setattr(torch, "load", loading)
    assert_scores_equal("forward", path, models, True)
    assert sum(reads) == 1


def test_training_on_the_engine_has_the_models_dropout(tmp_path):
    rates = "--dropout 0.1 --attention-dropout 0.2 --activation-dropout 0.3"
    save_fairseq_model(tmp_path, f"{TRANSFORMER} {rates}")
    network = load_feature(FeatureSpec("forward", str(tmp_path / "model.pt")), EXACT).network
    decoder = network.train().view().decoder
    block, feed_forward = (
        decoder.stack.layers[0].source_attention,
        decoder.stack.layers[0].feed_forward,
    )
    assert (decoder.dropout, block.output.dropout, feed_forward.dropout) == (0.1, 0.1, 0.1)
    assert (block.heads.dropout, feed_forward.feature_dropout) == (0.2, 0.3)


def test_an_ensemble_of_unlike_members_scores_and_searches_as_in_fairseq(tmp_path):
    flags = [TRANSFORMER, f"--arch transformer {sizes('encoder', 'decoder', width=32)} {BEFORE}"]
    models = [save_fairseq_model(tmp_path, each, n, f"{n}.pt") for n, each in enumerate(flags)]
    name = f"{tmp_path}/0.pt:{tmp_path}/1.pt"
    assert_scores_equal("forward", name, models, True)
    assert_lists_equal(name, models)


def test_lists_equal_fairseqs_where_hypotheses_end_at_many_lengths(tmp_path):
    model = save_fairseq_model(tmp_path, f"{TRANSFORMER} {BEFORE}")
    with torch.no_grad():
        model.decoder.output_projection.weight[END] += 4 * model.decoder.layer_norm.bias
    state = torch.load(tmp_path / "model.pt", weights_only=False)
    torch.save(state | {"model": model.state_dict()}, tmp_path / "model.pt")
    assert len(assert_lists_equal(tmp_path / "model.pt", [model])) >= 3


@pytest.mark.parametrize("variant", LANGUAGE_MODELS)
def test_a_language_model_scores_as_in_fairseq(tmp_path, variant):
    flags, is_on_the_engine = LANGUAGE_MODELS[variant]
    models, beginning = [save_fairseq_model(tmp_path, flags)], [0] * ("--add-bos" in flags)
    assert_scores_equal("lm", tmp_path / "model.pt", models, is_on_the_engine, beginning)


@pytest.mark.parametrize(("kind", "flags"), [("lm", TRANSFORMER), ("forward", LANGUAGE_MODEL)])
def test_the_other_kind_of_model_is_refused_by_its_task(tmp_path, kind, flags):
    save_fairseq_model(tmp_path, flags)
    with pytest.raises(InputError, match="checkpoint of the task"):
        load_feature(FeatureSpec(kind, str(tmp_path / "model.pt")), EXACT)


def test_epsilon_sampling_draws_only_likely_tokens(tmp_path):
    save_fairseq_model(tmp_path)

    def distinct(epsilon):
        settings = {"beam": 20, "sampling": True, "epsilon": epsilon, "max_length": 4}
        [nbest] = generate_lists(tmp_path / "model.pt", ["w1 w2"], **settings)
        return len(set(nbest.texts))

    assert distinct(0.9) == 1 < distinct(0.001)


@pytest.mark.skipif(not load_kernels(), reason="the kernels are not built")
@pytest.mark.parametrize(("kind", "flags"), [("forward", TRANSFORMER), ("lm", LANGUAGE_MODEL)])
def test_int8_is_close_and_its_second_start_needs_no_fairseq(tmp_path, kind, flags):
    save_fairseq_model(tmp_path, flags)
    spec, lists = FeatureSpec(kind, str(tmp_path / "model.pt")), random_lists(3)
    first, second = (load_feature(spec, ScoringOptions("cpu", "int8")) for _ in range(2))
    assert second.network.is_on_kernels and not isinstance(second.network, TranslationNetwork)
    exact = load_feature(spec, EXACT).score(lists)
    for a, b, expected in zip(first.score(lists), second.score(lists), exact, strict=True):
        assert list(a) == list(b) == pytest.approx(list(expected), rel=0.03)


def test_a_relative_data_folder_is_found_above_the_checkpoint(tmp_path):
    model = save_fairseq_model(tmp_path / "gone")
    (tmp_path / "run").mkdir()
    path = (tmp_path / "gone/model.pt").rename(tmp_path / "run/model.pt")
    assert_scores_equal("forward", path, [model], True)


@pytest.mark.slow
def test_stock_language_modeling_trains_and_evaluates_as_we_score(tmp_path):
    lists = random_lists(8)
    (tmp_path / "dict.txt").write_text("".join(f"{word} 1\n" for word in WORDS))
    for split in ("train", "valid", "test"):
        (tmp_path / split).write_text("".join(f"{n.references[0]}\n" for n in lists))
    common = "--user-dir fairseq_ext --dataset-impl raw --sample-break-mode eos --num-workers 0"
    common = [tmp_path, *common.split(), "--batch-size", "8"]
    training = f"{LANGUAGE_MODEL} --optimizer sgd --max-update 1 --save-dir {tmp_path}"
    finish(fork("fairseq-train", *common, *training.split()))
    path = tmp_path / "checkpoint_last.pt"
    log = finish(fork("fairseq-eval-lm", *common, "--path", path, "--output-word-probs")).stdout
    rows = re.findall(r"eval_lm \| (\d+) (.*)", log)
    theirs = {int(i): sum(map(float, re.findall(r"\[(-[\d.]+)\]", row))) for i, row in rows}
    for nbest in lists:
        nbest.hypotheses[0].text = nbest.references[0]
    ours = [row[0] for row in load_feature(FeatureSpec("lm", str(path)), EXACT).score(lists)]
    assert ours == pytest.approx([theirs[i] for i in range(8)], abs=1e-4)


ANSWER = " ".join(WORDS[:2])  # Every source's reference, which a model learns at once.


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    write_data_with_one_answer(folder / "data", ANSWER, train=300, valid=20, test=10)
    save_fairseq_model(folder / "forward", f"{TRANSFORMER} {BEFORE}")
    further = [nbest.source for nbest in random_lists(25, seed=1)]
    (folder / "further.txt").write_text("\n".join(further))
    command = "fairseq-ext fit data out --model forward/model.pt lr=0.1 --no-memory"
    with fast_bash() as bash:
        return folder, bash(f"{command} --routes writer student --student further.txt", folder)


def test_fit_trains_it_and_the_result_is_complete_in_out(fitted, tmp_path):
    moved = shutil.copytree(fitted[0] / "out", tmp_path / "out", ignore=lambda *_: ["work"])
    assert Weights.load(moved).routes.keys() == {"writer", "student"}
    for route in ("writer", "student"):
        assert Translator(moved, route).translate(["w7 w9 w11"]) == [ANSWER]


def test_the_student_learns_picks_for_all_sources_but_the_judged_ones(fitted):
    folder, result = fitted
    picks = list(read_lists(folder / "out/work/text/picks.jsonl"))
    further = {nbest.source for nbest in random_lists(25, seed=1)[20:]}
    assert {n.source for n in picks} == further | {n.source for n in random_lists(300)}
    assert {n.references[0] for n in picks} == {ANSWER}
    assert "further.txt: left out 20 lines for being in valid or test" in result.stderr


@pytest.mark.slow
def test_stock_fairseq_generate_loads_the_result_without_our_plugin(fitted, tmp_path):
    export = fitted[0] / "out/models/writer"
    data = shutil.copytree(fitted[0] / "forward", tmp_path / "data")
    for language in ("xx", "yy"):
        (data / f"test.xx-yy.{language}").write_text("w7 w9 w11\n")
    flags = f"--path {export}/model.pt --dataset-impl raw --required-batch-size-multiple 1"
    program = Path(sys.executable).with_name("fairseq-generate")
    log = subprocess.check_output([program, data, *flags.split()], text=True)
    assert re.search(rf"^D-0\t\S+\t{ANSWER}$", log, re.MULTILINE)


def test_fit_says_when_no_model_learns_from_the_training_text(cli, fitted):
    data = shutil.copytree(fitted[0] / "data", "text", ignore=lambda *_: ["train.nbest"])
    feature = f"--feature forward={fitted[0]}/forward/model.pt"
    printed = cli(f"fit {data} out {feature} --routes lists --no-memory").stderr
    assert re.search("The 300 training pairs are not used.*model.pt as --model", printed)
    assert "needs a writer" in cli(f"fit {data} out {feature} --student", status=1).stderr


@pytest.mark.slow
def test_a_reverse_model_scores_the_source_given_the_hypothesis(cli, fitted):
    cli(f"fit {fitted[0]}/data out --reverse-updates 30 --routes lists --no-memory")
    nbest = next(read_lists("out/valid.jsonl"))
    assert nbest.extra["scored_by"]["reverse"]["kind"] == "channel"
    [written] = generate_lists("out/models/reverse/model.pt", [ANSWER], beam=1)
    assert written.texts != [ANSWER]


def test_a_reverse_model_is_the_default_only_for_a_fairseq_model_that_lacks_one(tmp_path):
    save_fairseq_model(tmp_path)

    def updates(pairs=4096, features=(), model=f"{tmp_path}/model.pt", given=None):
        training = TrainingSettings(model, reverse_updates=given)
        train = SimpleNamespace(lists=pairs, reference_tokens=20 * pairs)
        return reverse_updates(SimpleNamespace(training=training, features=features), train)

    assert (updates(), updates(10**6), updates(given=7)) == (640, 3000, 7)
    channel = [FeatureSpec("channel", "other.pt")]
    assert (
        updates(100) == updates(features=channel) == updates(model="a/t5") == updates(given=0) == 0
    )
