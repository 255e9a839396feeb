"""Runs of fairseq-train on a tiny BERT, and what becomes of their checkpoints."""

import math
import shutil

import pytest
import torch
import torch.nn.functional as F
from fairseq import checkpoint_utils
from fairseq_cli import train as fairseq_train
from transformers import BertForPreTraining

from fairseq_ext import InputError
from fairseq_ext.cli.main import main
from fairseq_ext.models.encoder.model import HfRerankerConfig, HfRerankerModel
from fairseq_ext.training.checkpoint import read_checkpoint
from tests.bert.corpus import PRETRAINING, configure, next_sentence_labels, padded, set_up
from tests.support import WORDS, finish, load_reranker, logged, save_tiny_encoder, start_training

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
ADAM = "--optimizer adam --lr 0.003 --batch-size 16 --max-positions 24"
SGD = "--optimizer sgd --lr 1 --dropout 0 --batch-size 4 --mask-prob 0.4 --nsp-weight 0.5"
LAST = "checkpoint_last.pt"


def train_here(data, model, folder, flags):
    """The main function of fairseq-train in this process, which saves the seconds of a start."""
    flags += f" --save-dir {folder} --cpu --distributed-world-size 1 --num-workers 0"
    vars(checkpoint_utils.save_checkpoint).pop("best", None)
    fairseq_train.main(configure(data, model, f"{flags} --no-epoch-checkpoints"))
    return weights(folder)


def weights(folder):
    state = read_checkpoint(folder / LAST)["model"]
    return {name.removeprefix("network.model."): weight for name, weight in state.items()}


@pytest.fixture(scope="module")
def run(tmp_path_factory, text_folder):
    folder = tmp_path_factory.mktemp("run")
    model = save_tiny_encoder(folder / "model", initializer_range=0.05)
    flags = [*PRETRAINING, *ADAM.split(), "--hf-model", model, "--save-dir", folder]
    flags += "--random-init --dropout 0 --mask-prob 0.3 --validate-interval 10".split()
    flags += "--save-interval 10 --max-update 160".split()
    return folder, finish(start_training(text_folder, *flags))


def test_training_from_random_weights_beats_guessing(run):
    records = logged(run[1], "valid")
    assert records[-1]["mlm_loss"] < math.log2(len(WORDS)) - 0.1
    assert {"nsp_loss", "nsp_accuracy", "mlm_accuracy", "ppl"} < set(records[-1])
    assert records[-1]["best_loss"] == min(record["loss"] for record in records)


def test_a_run_resumed_without_its_model_equals_an_unbroken_one(tmp_path, text_folder, bert_folder):
    model = shutil.copytree(bert_folder, tmp_path / "model")
    unbroken = train_here(text_folder, model, tmp_path / "a", f"{ADAM} --max-update 14")
    train_here(text_folder, model, tmp_path / "b", f"{ADAM} --max-update 7")
    assert read_checkpoint(tmp_path / "b" / LAST)["extra_state"]["train_iterator"]["epoch"] > 1
    shutil.rmtree(model)
    resumed = train_here(text_folder, model, tmp_path / "b", f"{ADAM} --max-update 14")
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_an_update_of_two_batches_follows_the_documented_formula(
    tmp_path, text_folder, bert_folder
):
    flags = [*PRETRAINING, *SGD.split(), "--hf-model", bert_folder, "--max-positions", 24]
    flags += (
        "--cpu --distributed-backend gloo --ddp-backend legacy_ddp --distributed-no-spawn "
        f"--distributed-world-size 2 --distributed-init-method file://{tmp_path}/store"
        " --max-update 1"
    ).split()
    ranks = [
        start_training(text_folder, *flags, "--save-dir", tmp_path, "--distributed-rank", rank)
        for rank in (0, 1)
    ]
    master, _ = [finish(rank) for rank in ranks]
    accumulated = train_here(
        text_folder, bert_folder, tmp_path / "one", f"{SGD} --update-freq 2 --max-update 1"
    )

    run = set_up(text_folder, bert_folder, SGD)
    order = run.task.get_batch_iterator(run.train, max_sentences=4).ordered_batches(1, False, True)
    stock = BertForPreTraining.from_pretrained(bert_folder)

    def losses(sequences):
        batch = padded(sequences)
        output = stock(**batch)
        mlm = F.cross_entropy(output.prediction_logits.transpose(1, 2), batch["labels"])
        nsp = F.cross_entropy(output.seq_relationship_logits, next_sentence_labels(sequences))
        return mlm + 0.5 * nsp, (batch["labels"] >= 0).sum()

    (first, m), (second, n) = (losses([run.train[i] for i in rows]) for rows in order[:2])
    assert m != n
    ((m * first + n * second) / (m + n)).backward()
    torch.optim.SGD(stock.parameters(), lr=1).step()
    for found in (accumulated, weights(tmp_path)):
        torch.testing.assert_close(found, dict(stock.state_dict()), rtol=0, atol=1e-5)

    expected, _ = losses([run.valid[index] for index in range(len(run.valid))])
    (validation,) = logged(master, "valid")
    assert validation["loss"] == pytest.approx(expected.item() / math.log(2), abs=5e-4)


@pytest.mark.parametrize(
    "precision", ["--bf16", "--fp16 --fp16-no-flatten-grads --fp16-init-scale 4"]
)
def test_embeddings_stay_tied_in_half_precision(tmp_path, text_folder, bert_folder, precision):
    flags = f"{ADAM} {precision} --disable-validation --max-update"
    before = train_here(text_folder, bert_folder, tmp_path, f"{flags} 2")
    before = before["cls.predictions.decoder.weight"].clone()
    after = train_here(text_folder, bert_folder, tmp_path, f"{flags} 4")
    embeddings = after["bert.embeddings.word_embeddings.weight"]
    rounded = embeddings.bfloat16() if precision == "--bf16" else embeddings.half()
    assert torch.equal(embeddings, rounded.float()) and not torch.equal(embeddings, before)
    assert torch.equal(embeddings, after["cls.predictions.decoder.weight"])

    assert main(["export", str(tmp_path / LAST), str(tmp_path / "export")]) == 0
    stock = BertForPreTraining.from_pretrained(tmp_path / "export")
    assert stock.cls.predictions.decoder.weight is stock.bert.embeddings.word_embeddings.weight
    torch.testing.assert_close(dict(stock.state_dict()), after)


def test_a_checkpoint_or_its_export_starts_a_reranker_or_more_training(run, tmp_path, text_folder):
    checkpoint, trained = run[0] / LAST, weights(run[0])
    assert main(["export", str(checkpoint), str(tmp_path)]) == 0
    encoder = {k.removeprefix("bert."): v for k, v in trained.items() if k.startswith("bert.")}
    for start in (checkpoint, tmp_path):
        reranker = HfRerankerModel.build_network(HfRerankerConfig(hf_model=str(start)), None)
        torch.testing.assert_close(dict(reranker.encoder.state_dict()), encoder)
        again = set_up(text_folder, start).model.network.model
        torch.testing.assert_close(dict(again.state_dict()), trained)
        with pytest.raises(InputError, match="of the kind hf_bert"):
            load_reranker(start)
