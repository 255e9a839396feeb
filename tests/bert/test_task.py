"""The task's batches and its refusals."""

import gzip
import shutil

import pytest
import torch

from fairseq_ext import InputError
from fairseq_ext.engine.encoder import encode_tokens
from tests.bert.corpus import set_up
from tests.support import FAMILIES, save_tiny_encoder, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def epoch(run, dataset, number, **options):
    iterator = run.task.get_batch_iterator(dataset, max_sentences=7, epoch=number, **options)
    return [batch["net_input"]["inputs"].tokens.tolist() for batch in iterator.next_epoch_itr()]


@pytest.mark.parametrize("flags", ["", "--nsp-weight 0 --mask-whole-words"])
@pytest.mark.slow
def test_training_is_drawn_by_seed_and_epoch_and_validation_is_fixed(
    text_folder, bert_folder, flags
):
    one, same, other = (set_up(text_folder, bert_folder, f"{flags} --seed {s}") for s in (1, 1, 2))
    first, second = epoch(one, one.train, 1), epoch(one, one.train, 2)
    assert epoch(same, same.train, 2, num_workers=1) == second
    assert epoch(same, same.train, 1) == first
    variants = [one.train, one.train.in_epoch(2), other.train]
    assert len({dataset.spans.tobytes() for dataset in variants}) == 3
    assert len({tuple(tuple(d[i].masked) for i in range(3)) for d in variants}) == 3
    assert epoch(one, one.valid, 1) == epoch(other, other.valid, 1)
    assert one.valid.in_epoch(2) is one.valid


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("weight", [0, 1])
def test_sequences_are_laid_out_as_by_the_tokenizer(tmp_path, text_folder, family, weight):
    dataset = set_up(
        text_folder, save_tiny_encoder(tmp_path, family), f"--nsp-weight {weight}"
    ).train
    tokenizer = tiny_tokenizer(family)
    for index, row in enumerate(dataset.spans):
        texts = [tokenizer.decode(dataset.corpus.ids[a:b]) for a, b in (row[:2], row[2:4]) if a < b]
        expected, sequence = tokenizer(*texts), dataset[index]
        sequence.tokens[sequence.masked] = sequence.targets
        assert sequence.tokens.tolist() == expected["input_ids"]
        assert sequence.segments.tolist() == expected.get("token_type_ids", [0] * len(expected[0]))
        assert dataset.num_tokens(index) == len(sequence.tokens) <= 24
        assert not set(sequence.targets) & set(tokenizer.all_special_ids)


def test_the_masking_flags_and_max_tokens_reach_the_batches(text_folder, bert_folder):
    run = set_up(text_folder, bert_folder, "--mask-prob 1 --max-predictions 9")
    for index in range(len(run.train)):
        assert len(run.train[index].masked) == min(9, run.train.num_tokens(index) - 3)
    iterator = run.task.get_batch_iterator(run.valid, max_tokens=70, required_batch_size_multiple=8)
    sizes = [batch["ntokens"] for batch in iterator.next_epoch_itr()]
    assert max(sizes) <= 70 and sum(sizes) == run.valid.sizes.sum()


def test_one_document_serves_plain_mlm_only(tmp_path, text_folder, bert_folder):
    (tmp_path / "train.txt.gz").write_bytes(gzip.compress(b"w1 w2\nw3\n"))
    shutil.copy(text_folder / "valid.txt", tmp_path)
    assert set_up(tmp_path, bert_folder, "--nsp-weight 0").train.corpus.ids.tolist() == [6, 7, 8]
    with pytest.raises(InputError, match="train.txt.gz: holds one document.*--nsp-weight 0"):
        set_up(tmp_path, bert_folder)


def test_a_batch_of_unknown_words_is_harmless(tmp_path, bert_folder):
    for split in ("train", "valid"):
        (tmp_path / f"{split}.txt").write_text("x y\nz\n\nx\ny\n")
    run = set_up(tmp_path, bert_folder)
    loss, size, log = run.criterion(run.model, run.train.collater([run.train[0]]))
    loss.backward()
    run.task.reduce_metrics([log], run.criterion)
    assert (loss, size) == (0, 0)
    assert all(torch.isfinite(weight.grad).all() for weight in run.model.parameters())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-positions 131", "--max-positions is 131.*from 5 to 130"),
        ("--mask-prob 15", "--mask-prob is 15"),
        ("--max-predictions 0", "--max-predictions is 0"),
        ("--nsp-weight -1", "--nsp-weight is -1"),
        ("--dropout 2", "--dropout is 2"),
        ("--mixing-init", "Add --random-init"),
        ("--nsp-weight 0 --best-checkpoint-metric nsp_loss", "is not logged"),
        ("--best-checkpoint-metric mlm_accuracy", "Add --maximize"),
        ("--criterion cross_entropy", "Use --criterion mlm_nsp"),
        ("--hf-model ./nowhere", "no such folder"),
        (f"--hf-model {__file__}", "not a checkpoint"),
    ],
)
@pytest.mark.slow
def test_bad_flags_are_refused(text_folder, bert_folder, flags, message):
    with pytest.raises(InputError, match=message):
        set_up(text_folder, bert_folder, flags)


def test_a_missing_split_and_an_unfit_tokenizer_are_refused(tmp_path, text_folder, bert_folder):
    with pytest.raises(InputError, match="train.txt: no such file"):
        set_up(tmp_path, bert_folder)
    with pytest.raises(InputError, match="has 30 tokens and the model 20"):
        set_up(text_folder, save_tiny_encoder(tmp_path, vocab_size=20))
    tokenizer = tiny_tokenizer("bert")
    tokenizer.mask_token = None
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no mask token"):
        set_up(text_folder, tmp_path)


def test_mixing_init_lets_the_first_token_hear_the_others(text_folder, tmp_path):
    def spread(flags):
        run = set_up(text_folder, model, f"--random-init {flags}")
        inputs = run.valid.collater([run.valid[i] for i in range(16)])["net_input"]["inputs"]
        states = encode_tokens(run.model.eval().network.model.bert, inputs)
        return states[inputs.packing.starts].std(dim=0).mean()

    model = save_tiny_encoder(tmp_path, initializer_range=0.02)
    assert spread("--mixing-init") > 10 * spread("")
