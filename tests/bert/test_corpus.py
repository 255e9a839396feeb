import gzip
import pickle
from itertools import pairwise

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from fairseq_ext.errors import InputError
from fairseq_ext.models.bert import corpus as text_corpus
from fairseq_ext.models.bert.corpus import tokenize_text

TEXT = "a b\nab c\n\nc\n\nb a\nabb\n"
DOCUMENTS = [[[1, 2], [1, 4, 3]], [[3]], [[2, 1], [1, 4, 4]]]


def word_pieces(vocabulary=("?", "a", "b", "c", "##b")):
    tokenizer = Tokenizer(models.WordPiece({w: i for i, w in enumerate(vocabulary)}, unk_token="?"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.enable_truncation(1)  # Published tokenizer files often come with both.
    tokenizer.enable_padding(length=9)
    return tokenizer.to_str()


def read(tmp_path, content, tokenizer=None):
    (tmp_path / "text").write_bytes(content)
    return tokenize_text(tmp_path / "text", tokenizer or word_pieces(), str(tmp_path / "cache"))


def documents(corpus):
    lines = [corpus.ids[a:b].tolist() for a, b in pairwise(corpus.line_offsets)]
    return [lines[a:b] for a, b in pairwise(corpus.document_offsets)]


@pytest.mark.parametrize("chunk", [1, 7, 1000])
@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        gzip.compress(TEXT.encode()),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.rstrip().encode("utf-8-sig"),
        ("\n\n" + TEXT.replace("\n\n", "\n \t\n\n") + "\n\n").encode(),
    ],
    ids=["plain", "gzip", "windows", "bom", "more blank lines"],
)
def test_blank_lines_end_documents(tmp_path, monkeypatch, content, chunk):
    monkeypatch.setattr(text_corpus, "CHUNK_CHARACTERS", chunk)
    corpus = read(tmp_path, content)
    assert documents(corpus) == DOCUMENTS
    assert corpus.word_starts.tolist() == (corpus.ids != 4).tolist()


def test_the_cache_follows_the_text_and_the_tokenizer(tmp_path):
    assert documents(read(tmp_path, b"a")) == [[[1]]]
    assert documents(read(tmp_path, b"b")) == [[[2]]]
    assert documents(read(tmp_path, b"b", word_pieces(["?", "b"]))) == [[[1]]]


def test_a_pickled_corpus_holds_no_tokens(tmp_path):
    pickled = pickle.dumps(read(tmp_path, TEXT.encode() * 1000))
    assert len(pickled) < 1000
    assert len(pickle.loads(pickled).ids) == 11_000


def test_a_line_without_tokens_is_reported_and_ends_no_document(tmp_path, caplog):
    assert documents(read(tmp_path, "a\n\u200b\nb".encode())) == [[[1], [2]]]
    assert "skipped 1 line " in caplog.text


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "no text"), (b"\n \n", "no text"), (b"a\n\xff", ":2: .*UTF-8")]
)
def test_bad_text_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
