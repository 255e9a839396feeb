import codecs
import gzip
import json
import random

import numpy as np
import pytest

from fairseq_ext import InputError
from fairseq_ext.engine.trees.rows import IGNORED
from fairseq_ext.models.lm import corpus as lm_corpus
from fairseq_ext.models.lm.corpus import find_split, tokenize_documents
from fairseq_ext.models.lm.dataset import LmDataset
from fairseq_ext.models.lm.tokenizer import LmTokenizer
from tests.lm.models import END, counting_lines, tiny_tokenizer


@pytest.fixture(scope="module")
def peer():
    return tiny_tokenizer(own_start=True)


@pytest.fixture
def dataset(peer, tmp_path):
    def make(content, name="train.txt", length=32, pack="none", isolate=False):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        tokenizer = LmTokenizer(peer.backend_tokenizer.to_str(), *LmTokenizer.start_and_end(peer))
        path = find_split(tmp_path, "train")
        corpus = tokenize_documents(path, tokenizer, tmp_path, join_lines=pack == "documents")
        options = {"pack": pack != "none", "isolate": isolate, "shuffle": True}
        return LmDataset(corpus, length, **options)

    return make


def labels(dataset, peer):
    return [peer.decode(item.targets[item.targets != IGNORED]) for item in dataset]


@pytest.mark.parametrize("seed", range(12))
def test_every_token_is_predicted_once_from_the_one_before(dataset, peer, seed):
    rng, lines = random.Random(seed), counting_lines(20, seed)
    length, pack = rng.randint(1, 16), ("none", "lines")[seed % 2]
    data = dataset("\n".join(lines), length=length, pack=pack)
    encoded = peer(lines, add_special_tokens=False)["input_ids"]
    tokens, targets, positions = (np.concatenate(column) for column in zip(*data, strict=True))
    assert tokens.tolist() == [i for ids in encoded for i in (peer.bos_token_id, *ids)]
    assert targets.tolist() == [i for ids in encoded for i in (*ids, peer.eos_token_id)]
    starts = set(np.flatnonzero(tokens == peer.bos_token_id)) | set(data.starts)
    assert set(np.flatnonzero(positions == 0)) == starts
    assert data.sizes.max() <= length and (pack == "none" or (data.sizes[:-1] == length).all())

    batches = data.batch_by_size(data.ordered_indices(), 40, None, 8)
    assert sorted(index for batch in batches for index in batch) == list(range(len(data)))
    assert all(data.collater([data[i] for i in b])["is_token"].numel() <= 40 for b in batches)


def test_blank_lines_end_documents_only_when_asked(dataset, peer, monkeypatch):
    monkeypatch.setattr(lm_corpus, "PIECE_CHARACTERS", 4)
    monkeypatch.setattr(lm_corpus, "CHUNK_CHARACTERS", 3)
    text = "\nw1 w2\nw3\nw4\n \n\nw5\n"
    assert labels(dataset(text, pack="documents"), peer) == [f"w1 w2\nw3\nw4{END}w5{END}"]
    assert labels(dataset(text, pack="lines"), peer) == [f"w1 w2{END}w3{END}w4{END}w5{END}"]


def test_only_a_completion_has_labels_and_it_keeps_the_end_of_its_prompt(dataset, peer):
    records = [
        {"prompt": "w0 w1 w2 w3 w4 w5 w6 : ", "completion": "w7 w8", "id": 1},
        {"text": "w0", "prompt": None},
        {"prompt": "w0", "completion": ""},
    ]
    data = dataset("\n\n".join(map(json.dumps, records)), "train.jsonl", length=5)
    assert labels(data, peer) == [f" w7 w8{END}", f"w0{END}", END]
    assert peer.decode(data[0].tokens) == " w5 w6 : w7 w8"
    assert data.collater(list(data))["nlabels"] == 6


def test_padding_starts_no_document(dataset):
    data = dataset("w0 w1 w2\nw0\nw0", length=6, pack="lines", isolate=True)
    positions = data.collater(list(data))["net_input"]["documents"].positions
    assert positions.tolist() == [[0, 1, 2, 3, 0, 1], [0, 1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.txt", codecs.BOM_UTF8 + b"w1 w2\r\n\r\nw3\r\n"),
        ("train.txt", "w1 w2\nw3".encode("utf-16")),
        ("train.txt.gz", gzip.compress(b"w1 w2\nw3\n")),
        ("train.jsonl.gz", gzip.compress(b'\xef\xbb\xbf{"text": "w1 w2"}\r\n{"text": "w3"}')),
    ],
    # The workers must agree on the names, and gzip's bytes hold the time.
    ids=["mark and CRLF", "utf-16", "gzip", "gzip of JSON lines"],
)
def test_files_read_alike_however_they_were_saved(dataset, peer, name, content):
    assert labels(dataset(content, name), peer) == [f"w1 w2{END}", f"w3{END}"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "w1"', "not valid JSON"),
        ('["w1"]', "not a JSON object"),
        ('{"prompt": "w1"}', "found the fields 'prompt'"),
        ('{"input": "w1", "output": "w2"}', "found the fields 'input, output'"),
        ('{"text": "w1", "prompt": "w1", "completion": "w2"}', "found the fields"),
        ('{"text": null}', "all its values are null"),
        ('{"text": 3}', "`text` is '3', not a string"),
        ('{"text": "\\ud83d"}', "surrogate"),
    ],
)
def test_a_bad_record_is_reported_with_its_line(dataset, line, message):
    with pytest.raises(InputError, match=f"train.jsonl:3: .*{message}.*Write an object"):
        dataset(f'{{"text": "w1"}}\n\n{line}\n', "train.jsonl")


def test_missing_empty_and_rival_files_are_refused(dataset, tmp_path):
    with pytest.raises(InputError, match="no such file.*train.jsonl"):
        find_split(tmp_path, "train")
    with pytest.raises(InputError, match="holds no text"):
        dataset(" \n\n")
    with pytest.raises(InputError, match="Remove one of the two"):
        dataset('{"text": "w1"}', "train.jsonl")
