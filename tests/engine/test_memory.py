"""On a GPU, a model needs little more memory than its weights, and a lack of it is one line."""

import pytest
import torch

from fairseq_ext import FeatureSpec, InputError, ScoringOptions, generate_lists
from fairseq_ext.engine import lower_precision, precision
from fairseq_ext.engine.linear import linear_slots
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.lm.stored import StoredLm, open_lm
from tests.lm.models import save_tiny_lm, stock
from tests.support import random_lists


def saved(folder, dtype, **sizes):
    model = stock(save_tiny_lm(folder, **sizes)).to(dtype)
    model.save_pretrained(folder)
    return str(folder), sum(weight.nbytes for weight in model.parameters())


def held_bytes(*modules):
    """Of the tensors that the modules keep, as weights or as plain attributes."""
    parts = [part for module in modules for part in module.modules()]
    values = [value for part in parts for value in (*part.parameters(), *vars(part).values())]
    return sum({id(v): v.nbytes for v in values if isinstance(v, torch.Tensor)}.values())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_off_the_cpu_a_model_loads_as_it_is_stored_and_no_precision_copies_it(
    tmp_path, monkeypatch, dtype
):
    folder, size = saved(tmp_path, dtype)
    monkeypatch.setattr(precision, "resolve_device", torch.device)
    model = open_lm(folder)
    assert precision.device_and_dtype(ScoringOptions("cpu"), model.stored_dtype)[1] == torch.float32
    device, chosen = precision.device_and_dtype(ScoringOptions("meta"), model.stored_dtype)
    network = model.load(chosen).to(device)
    originals = [getattr(*slot) for slot in linear_slots(network)]
    for slot in linear_slots(network):
        setattr(*slot, lower_precision._converted(getattr(*slot), "bf16", slot))
    assert chosen == dtype and size <= held_bytes(network, *originals) < 1.05 * size


def test_a_casting_product_equals_one_with_a_copy():
    from fairseq_ext.engine.linear import CastingProduct

    layer, inputs = torch.nn.Linear(8, 4), torch.randn(3, 8)
    found = CastingProduct(layer, torch.bfloat16, casts_back=True)(inputs)
    assert found.dtype == torch.float32 and torch.allclose(found, layer(inputs), atol=0.05)


def test_running_out_of_memory_in_loading_is_one_line(tmp_path, monkeypatch):
    def load(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate")

    folder, _ = saved(tmp_path, torch.float32)
    monkeypatch.setattr(StoredLm, "load", load)
    with pytest.raises(InputError, match="does not fit in memory. Try"):
        load_feature(FeatureSpec("lm", folder))
    with pytest.raises(InputError, match="does not fit in memory. Try"):
        list(generate_lists(folder, ["w1"], prompt="{source}"))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("job", ["score", "generate"])
def test_the_peak_is_within_a_fifth_of_the_weights(tmp_path, dtype, job):
    folder, size = saved(
        tmp_path,
        dtype,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=12,
        initializer_range=0.02,
    )
    torch.cuda.reset_peak_memory_stats()
    before, options = torch.cuda.memory_allocated(), ScoringOptions("cuda")
    if job == "score":
        load_feature(FeatureSpec("lm", folder), options).score(random_lists(8))
    else:
        list(generate_lists(folder, ["w1 w2"], prompt="{source}:", beam=4, options=options))
    assert size < torch.cuda.max_memory_allocated() - before <= 1.2 * size
