"""A probe must tell another architecture from the noise of 16 bits."""

import torch
from transformers import T5Config, T5ForConditionalGeneration

from fairseq_ext.engine.trees import probing
from fairseq_ext.models.translation import base, huggingface


def _model():
    torch.manual_seed(0)
    config = T5Config(vocab_size=16, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    return T5ForConditionalGeneration(config).bfloat16()


def test_rounding_alone_does_not_take_a_model_off_the_engine(monkeypatch):
    def only_in_float32(found, expected):
        return expected.dtype == torch.float32 and probing.agree(found, expected)

    monkeypatch.setattr(base, "agree", only_in_float32)
    model = _model()
    before = [(each.dtype, each.data_ptr()) for each in model.parameters()]
    assert huggingface.EncoderDecoder(model).is_packed
    assert [(each.dtype, each.data_ptr()) for each in model.parameters()] == before


def test_other_layers_fail_in_both_precisions():
    model = _model()
    model.decoder.block[0].register_forward_hook(lambda _, __, out: (-out[0], *out[1:]))
    assert not huggingface.EncoderDecoder(model).is_packed
