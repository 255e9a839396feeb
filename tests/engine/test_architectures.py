"""Every row of `ARCHITECTURES`, on a tiny random model."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM

from fairseq_ext.engine.architectures import ARCHITECTURES, bert, is_encoder
from fairseq_ext.engine.architectures.table import find
from fairseq_ext.engine.encoder import encode_rows, fuse_if_exact
from fairseq_ext.models.translation.huggingface import EncoderDecoder
from tests.translation.models import save_word_translator

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 20}


def tiny_encoder(model_type, **changes):
    config = AutoConfig.for_model(model_type, intermediate_size=16, **SIZES, **changes)
    return AutoModel.from_config(config).eval()


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_a_table_gives_the_stock_numbers_and_its_paths_exist(model_type, tmp_path):
    table = ARCHITECTURES[model_type]
    if is_encoder(model_type):
        model = tiny_encoder(model_type)
        stack = model.encoder
        assert fuse_if_exact(model)
    else:
        model = AutoModelForSeq2SeqLM.from_pretrained(save_word_translator(tmp_path, model_type))
        stack = model.get_decoder()
        assert EncoderDecoder(model).is_packed
    # A dropout that is not found would change no score, only the training.
    layer = find(stack, table.layers)[0]
    for part in filter(None, (table.attention, table.source_attention, table.feed_forward)):
        paths = [path for path in vars(part).values() if isinstance(path, str)]
        assert [path for path in paths if find(layer, path) is None] == []
    assert table.final_dropout is None or find(stack, table.final_dropout) is not None


@pytest.mark.parametrize(
    ("model_type", "table", "changes"),
    [
        ("roberta", bert.BERT, {}),
        ("bert", replace(bert.BERT, normalizes_first=True), {}),
        ("electra", bert.BERT, {"embedding_size": 8}),
        ("distilbert", bert.BERT, {}),
    ],
)
def test_a_table_that_does_not_fit_leaves_the_stock_layers(model_type, table, changes, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, model_type, table)
    model, row = tiny_encoder(model_type, **changes), (4, 5, 6)
    expected = model(torch.tensor([row])).last_hidden_state[0]
    assert not fuse_if_exact(model)
    torch.testing.assert_close(encode_rows(model, [row]), expected)
