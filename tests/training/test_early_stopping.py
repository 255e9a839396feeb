from types import SimpleNamespace

import pytest

from fairseq_ext import InputError
from fairseq_ext.training.early_stopping import EarlyStopping
from tests.support import finish, logged, start, train

NGRAM = (
    "--task nbest_reranking --arch ngram_reranker --ngram-buckets 1024 --batch-size 32 "
    "--criterion kl_divergence_reranking --optimizer adam --lr 0.01"
)


def stopping(**flags):
    given = dict.fromkeys(("metric", "min_delta", "patience", "threshold")) | flags
    cfg = SimpleNamespace(**{f"early_stop_{name}": value for name, value in given.items()})
    cfg.best_checkpoint_metric = "loss"
    return EarlyStopping.from_flags(cfg, {"loss": False, "accuracy": True})


@pytest.mark.parametrize(
    ("flags", "values", "expected"),
    [
        ({"metric": "accuracy"}, [0.5, 0.501, 0.4, 0.5005, 0.9], 4),  # 0.001 is not more.
        ({"metric": "accuracy"}, [0.5, 0.5006, 0.5012, 0.5, 0.5, 0.5], 6),  # Small gains add up.
        ({"metric": "accuracy"}, [0.5, 1.0, 1.0], 2),
        ({"patience": 2, "min_delta": 0}, [3, 3, 2.9999, 4, 2.9999, 1], 5),
        ({"threshold": 2}, [3, 2.5, 2, 1], 3),
        ({"threshold": 2, "patience": 0}, [3] * 9, None),
    ],
)
def test_it_stops_at_the_right_validation(flags, values, expected):
    judge = stopping(**flags).judge
    for update, value in enumerate(values, 1):
        if judge({"num_updates": update, "loss": value, "accuracy": value}):
            break
        assert not judge({"num_updates": update, "loss": 0, "accuracy": 1})  # A second subset.
    else:
        update = None
    assert update == expected


def test_it_is_off_without_flags_and_refuses_nonsense():
    assert stopping() is None
    for flags, message in (
        ({"metric": "bleu"}, "Choose from loss, accuracy"),
        ({"metric": "accuracy", "threshold": 95}, "from 0 to 1"),
        ({"patience": -1}, "at least 0"),
    ):
        with pytest.raises(InputError, match=message):
            stopping(**flags)


def test_the_count_survives_a_resume_and_not_fine_tuning(tmp_path, data_folder):
    def epochs(name, flags):
        flags += f" {NGRAM} --early-stop-min-delta 5 --save-dir {tmp_path / name}"
        return [record["epoch"] for record in logged(train(data_folder, *flags.split()), "valid")]

    assert epochs("unbroken", "--max-epoch 9") == [1, 2, 3, 4]
    assert epochs("broken", "--max-epoch 2") == [1, 2]
    assert epochs("broken", "--max-epoch 9") == [3, 4]
    start = f"--finetune-from-model {tmp_path}/broken/checkpoint_last.pt"
    assert epochs("new", f"--max-epoch 9 {start}") == [1, 2, 3, 4]


@pytest.mark.slow
def test_it_works_when_training_is_the_main_module(tmp_path, data_folder):
    flags = f"{data_folder} --user-dir fairseq_ext {NGRAM} --save-dir {tmp_path} --max-epoch 3"
    flags += " --early-stop-metric bleu --early-stop-threshold 1 --num-workers 0 --log-format json"
    result = finish(start("python", "-m", "fairseq_cli.train", *flags.split()))
    assert len(logged(result, "valid")) == 1 and "bleu has reached 1" in result.stdout
