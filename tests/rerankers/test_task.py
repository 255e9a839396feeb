"""The task as fairseq-train sets it up, without the training."""

import gzip
import itertools
import shutil

import numpy as np
import pytest
import sacrebleu
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_ext
from fairseq_ext import Hypothesis, InputError, NBestList
from tests.support import random_lists, write_split

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LISTS = random_lists(11)


def set_up(data, flags="", split="train"):
    fairseq_ext.register()
    common = "--task nbest_reranking --arch ngram_reranker --criterion kl_divergence_reranking"
    arguments = [str(data), *common.split(), "--save-dir", str(data / "out"), *flags.split()]
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), arguments)
    )
    task = tasks.setup_task(cfg.task)
    task.build_model(cfg.model)
    task.build_criterion(cfg.criterion)
    task.load_dataset(split)
    return task.dataset(split)


def whole(dataset):
    return dataset.collater([dataset[index] for index in range(len(dataset))])


@pytest.fixture
def data(tmp_path):
    write_split(tmp_path, "train", LISTS)
    return tmp_path


@pytest.mark.parametrize(
    ("metric", "sign", "score"),
    [
        ("bleu", 1, sacrebleu.sentence_bleu),
        ("chrf", 1, sacrebleu.sentence_chrf),
        ("ter", -1, sacrebleu.sentence_ter),
    ],
)
def test_labels_are_sacrebleus_sentence_scores(data, metric, sign, score):
    expected = [sign * score(text, n.references).score for n in LISTS for text in n.texts]
    sample = whole(set_up(data, f"--target-metric {metric}"))
    assert sample["quality"].tolist() == pytest.approx(expected)
    assert sample["sizes"] == [len(nbest.hypotheses) for nbest in LISTS]


def test_the_metrics_tokenizer_is_used_and_cached_apart(tmp_path):
    write_split(tmp_path, "train", [NBestList(0, [Hypothesis("我喜欢猫", -1)], "x", ["我喜欢狗"])])
    assert whole(set_up(tmp_path, "--metric-tokenize 13a"))["quality"].item() == 0
    expected = sacrebleu.sentence_bleu("我喜欢猫", ["我喜欢狗"], tokenize="zh").score
    assert whole(set_up(tmp_path, "--metric-tokenize zh"))["quality"].item() == pytest.approx(
        expected
    )


def test_the_cache_follows_content_and_leaves_data_alone(data, tmp_path_factory):
    files = sorted(data.iterdir())
    first = set_up(data)
    assert sorted(data.iterdir()) == files
    moved = shutil.copytree(data, tmp_path_factory.mktemp("moved") / "data")
    assert set_up(moved).labels.folder == first.labels.folder

    # The same size and time stamp, but other words.
    (data / "train.ref").write_text((moved / "train.ref").read_text().replace("w", "v"))
    shutil.copystat(moved / "train.ref", data / "train.ref")
    assert whole(set_up(data))["quality"].max() == 0 < whole(first)["quality"].max()


def test_gzipped_files_and_several_references_are_read(data):
    (data / "train.ref").rename(data / "train.ref0")
    (data / "train.ref1").write_text("".join(f"{nbest.texts[0]}\n" for nbest in LISTS))
    for path in list(data.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    expected = [
        sacrebleu.sentence_bleu(text, [*n.references, n.texts[0]]).score
        for n in LISTS
        for text in n.texts
    ]
    assert whole(set_up(data))["quality"].tolist() == pytest.approx(expected)


def test_scores_from_a_file_are_the_target_for_plain_lists(tmp_path):
    (tmp_path / "train.nbest").write_text("a@@ b\nc\nd\ne\n")
    (tmp_path / "train.scores").write_text("0.5\n-1\n2\n0.25\n")
    dataset = set_up(tmp_path, "--target-metric file --beam 2 --remove-bpe")
    assert whole(dataset)["quality"].tolist() == [0.5, -1, 2, 0.25]
    assert dataset[0].tokens.hypotheses[0] == dataset.layout.buckets("ab")


def test_every_list_is_in_one_batch_whatever_its_size(data):
    dataset = set_up(data)
    indices, skipped = dataset.filter_indices_by_size(dataset.ordered_indices(), 5)
    for limits in ({"max_tokens": 60}, {"max_sentences": 4}, {"max_tokens": 1}):
        batches = dataset.batch_by_size(indices, required_batch_size_multiple=8, **limits)
        assert sorted(np.concatenate(batches)) == list(range(len(LISTS))) and not skipped
        for batch, following in itertools.pairwise(batches):  # None has room for one more.
            tokens = sum(map(dataset.num_tokens, [*batch, following[0]]))
            assert len(batch) == limits.get("max_sentences") or tokens > limits["max_tokens"]
        for batch in batches:
            assert len(batch) <= limits.get("max_sentences", len(LISTS))
            assert len(batch) == 1 or sum(map(dataset.num_tokens, batch)) <= limits.get(
                "max_tokens", 999
            )


def test_truncation_is_reported_from_the_cache_too(data, encoder_folder, caplog):
    for _ in range(2):
        caplog.clear()
        dataset = set_up(data, f"--arch hf_reranker --hf-model {encoder_folder} --max-positions 11")
        long = [t for n in LISTS for t in (n.source, *n.texts) if len(t.split()) > 4]
        assert f"{len(long)} texts are too long, and will be cut" in caplog.text
        assert whole(dataset)["sizes"] == [len(nbest.hypotheses) for nbest in LISTS]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--arch hf_reranker", "Give --hf-model"),
        ("--arch hf_reranker --hf-model ./missing", "./missing: no such folder"),
        ("--criterion cross_entropy", "Use --criterion kl_divergence_reranking"),
        ("--arch transformer", "Use --arch hf_reranker or memory_reranker or ngram_reranker"),
        ("--temperature 0", "--temperature is 0"),
        ("--forward-batch-size 0", "--forward-batch-size is 0"),
        ("--metric-tokenize klingon", "unknown tokenizer"),
        ("--best-checkpoint-metric bleu", "Add --maximize-best-checkpoint-metric"),
        ("--best-checkpoint-metric chrf", "Choose from loss, bleu"),
        ("--finetune-from-model missing.pt", "missing.pt: no such file"),
    ],
)
def test_bad_flags_name_their_remedy(data, flags, message):
    with pytest.raises(InputError, match=message):
        set_up(data, flags)


def test_bad_files_are_named(data):
    with pytest.raises(InputError, match="valid.nbest: no such file"):
        set_up(data, split="valid")
    (data / "train.ref").write_text("one line\n")
    with pytest.raises(InputError, match="train.ref"):
        set_up(data)
    (data / "train.ref").unlink()
    with pytest.raises(InputError, match="train.ref: no such file"):
        set_up(data)
