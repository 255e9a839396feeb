"""The model and the criterion against transformers, and what leaves and enters as a folder."""

import math

import pytest
import torch
import torch.nn.functional as F
from fairseq.logging import metrics
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    BertForPreTraining,
    pipeline,
)

from fairseq_ext.engine.fusing import FusedEncoder
from fairseq_ext.models.bert.network import MaskedLM
from tests.bert.corpus import next_sentence_labels, padded, set_up
from tests.support import (
    FAMILIES,
    export_model,
    save_checkpoint,
    save_tiny_encoder,
    tiny_model,
    tiny_tokenizer,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def save(folder, family, **changes):
    model = tiny_model(family, AutoModelForPreTraining, **changes)
    model.save_pretrained(folder)
    tiny_tokenizer(family).save_pretrained(folder)
    return model


def backward(run, sequences):
    """The loss as the trainer normalises it."""
    loss, size, _ = run.criterion(run.model.eval(), run.train.collater(sequences))
    (loss / size).backward()
    return (loss / size).item()


def assert_same_gradients(run, stock):
    ours = dict(run.model.network.model.named_parameters())
    for name, weight in stock.named_parameters():
        torch.testing.assert_close(ours[name].grad, weight.grad, rtol=0, atol=1e-5, msg=name)


def is_tied(model):
    return model.get_output_embeddings().weight is model.get_input_embeddings().weight


@pytest.mark.parametrize("flags", ["", "--no-fused-encoder"])
@pytest.mark.parametrize("tied", [True, False])
def test_loss_and_gradients_equal_bert_for_pre_training(tmp_path, text_folder, flags, tied):
    stock = save(tmp_path, "bert", tie_word_embeddings=tied)
    run = set_up(text_folder, tmp_path, flags)
    assert isinstance(run.model.network.model.bert.encoder, FusedEncoder) == (not flags)
    sequences = [run.train[index] for index in range(12)]
    sequences[0].targets[0] = 0  # The label that some implementations take for padding.
    expected = stock(**padded(sequences), next_sentence_label=next_sentence_labels(sequences)).loss
    expected.backward()
    assert backward(run, sequences) == pytest.approx(expected.item(), abs=1e-5)
    assert_same_gradients(run, stock)
    assert all(w.grad is not None for w in run.model.parameters() if w.requires_grad)


@pytest.mark.parametrize("family", FAMILIES)
def test_plain_mlm_equals_the_stock_masked_lm(tmp_path, text_folder, family):
    save(tmp_path, family)
    stock = AutoModelForMaskedLM.from_pretrained(tmp_path)
    run = set_up(text_folder, tmp_path, "--nsp-weight 0")
    sequences = [run.train[index] for index in range(12)]
    expected = stock(**padded(sequences)).loss
    expected.backward()
    assert backward(run, sequences) == pytest.approx(expected.item(), abs=1e-5)
    assert_same_gradients(run, stock)
    assert all(w.grad is not None for w in run.model.parameters() if w.requires_grad)


@pytest.mark.parametrize("batch_size", [1, 5, 1000])
def test_the_log_holds_true_means_however_the_data_is_batched(text_folder, bert_folder, batch_size):
    run = set_up(text_folder, bert_folder, "--nsp-weight 0.25")
    sequences = [run.valid[index] for index in range(len(run.valid))]
    with metrics.aggregate(new_root=True) as meters:
        for start in range(0, len(sequences), batch_size):
            sample = run.valid.collater(sequences[start : start + batch_size])
            log = run.task.valid_step(sample, run.model, run.criterion)[2]
            run.task.reduce_metrics([log], run.criterion)

    batch, labels = padded(sequences), next_sentence_labels(sequences)
    output = BertForPreTraining.from_pretrained(bert_folder)(**batch)
    is_masked = batch["labels"] >= 0
    logits, targets = output.prediction_logits[is_masked], batch["labels"][is_masked]
    mlm = F.cross_entropy(logits, targets).item()
    nsp = F.cross_entropy(output.seq_relationship_logits, labels).item()
    expected = {
        "loss": (mlm + 0.25 * nsp) / math.log(2),
        "mlm_loss": mlm / math.log(2),
        "nsp_loss": nsp / math.log(2),
        "ppl": round(math.exp(mlm), 2),
        "mlm_accuracy": (logits.argmax(1) == targets).float().mean().item(),
        "nsp_accuracy": (output.seq_relationship_logits.argmax(1) == labels).float().mean().item(),
    }
    found = meters.get_smoothed_values()
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_new_heads_are_announced_learn_and_survive_an_export(tmp_path, text_folder, family, caplog):
    run = set_up(text_folder, save_tiny_encoder(tmp_path / "bare", family))
    network = run.model.network
    assert "seq_relationship.weight" in caplog.text and "start at random" in caplog.text
    assert is_tied(network.model)
    sequences = [run.train[index] for index in range(8)]
    backward(run, sequences)
    assert all(weight.grad is not None for weight in network.parameters())
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    export_model(save_checkpoint(network, "hf_bert", tmp_path / "model.pt"), tmp_path / "export")

    inputs = run.train.collater(sequences)["net_input"]
    caplog.clear()
    again = MaskedLM.from_pretrained(str(tmp_path / "export")).eval()
    assert "at random" not in caplog.text
    torch.testing.assert_close(again(**inputs), network(**inputs))

    for auto_class in (AutoModel, AutoModelForPreTraining):
        stock, report = auto_class.from_pretrained(tmp_path / "export", output_loading_info=True)
        assert not report["missing_keys"]
    assert is_tied(stock)
    batch = padded(sequences)
    labels = batch.pop("labels")
    logits, is_masked = stock(**batch)[0], labels >= 0
    loss = torch.nn.functional.cross_entropy(logits[is_masked], labels[is_masked], reduction="sum")
    torch.testing.assert_close(network(**inputs)[0], loss)
    (best,) = pipeline("fill-mask", str(tmp_path / "export"), device="cpu")("w1 <mask>", top_k=1)
    assert best["token"] == stock(torch.tensor([[0, 6, 4, 2]]))[0][0, 2].argmax()


@pytest.mark.parametrize("family", FAMILIES)
def test_random_init_needs_no_weights_and_a_description_keeps_the_tie(
    tmp_path, text_folder, family
):
    save(tmp_path, family, initializer_range=0.05)
    (tmp_path / "model.safetensors").unlink()
    network = set_up(text_folder, tmp_path, "--random-init").model.network
    for name, weight in network.named_parameters():
        if weight.ndim == 2:
            assert weight.std().item() == pytest.approx(0.05, rel=0.35), name
    assert is_tied(network.model)
    assert is_tied(MaskedLM.from_description(network.description()).half().model)


def test_dropout_and_frozen_embeddings(text_folder, bert_folder):
    run = set_up(text_folder, bert_folder, "--dropout 0 --freeze-embeddings")
    inputs = run.train.collater([run.train[0], run.train[1]])["net_input"]
    torch.testing.assert_close(run.model.train()(**inputs), run.model.eval()(**inputs))
    decoder = run.model.network.model.get_output_embeddings()
    assert decoder.bias.requires_grad and not decoder.weight.requires_grad
