"""Linear attention inside whole models: its loss, and generation."""

import pytest
import torch
from transformers import AttentionInterface, DynamicCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from fairseq_ext import InputError
from fairseq_ext.models.lm.linearized.attention import LinearAttention
from fairseq_ext.models.lm.linearized.conversion import linear_attentions
from tests.lm.formula import attend_by_loop
from tests.lm.models import FAMILIES, set_up, stock


def student(data, model, flags="--window-size 3", criterion="attention_distillation"):
    return set_up(data, model, flags, "linearized_lm", criterion)


def random_tokens(*shape):
    return torch.randint(2, 30, shape, generator=torch.Generator().manual_seed(0))


def teacher_attention(folder, tokens):
    """Each layer's queries, keys, values, scaling and weights in the stock model."""
    layers = []

    def record(module, query, key, value, mask, **options):
        layers.append((query, key, value, options["scaling"]))
        return sdpa_attention_forward(module, query, key, value, None, **options)

    AttentionInterface.register("recording", record)
    model = stock(folder)
    with torch.no_grad():
        model.set_attn_implementation("recording")
        model(tokens)
        model.set_attn_implementation("eager")
        return list(zip(layers, model(tokens, output_attentions=True).attentions, strict=True))


@pytest.mark.parametrize(
    ("family", "flags", "layers"),
    [
        ("llama", "--gradient-checkpointing", [0, 1]),
        ("gpt2", "--dropout 0.5 --feature-map t2r", [0, 1]),
        ("llama", "--softmax-layers 0 --gate query", [1]),
    ],
)
def test_the_loss_equals_a_plain_loop(lines_folder, lm_folder, family, flags, layers):
    flags += " --window-size 3 --mse-factor 7 --xent-factor 2"
    run = student(lines_folder, lm_folder(family), flags)
    sample, learners = run.batch(4), linear_attentions(run.model.network.model)
    is_token, mse, xent = sample["is_token"], {}, {}
    assert not is_token.all() and list(learners) == layers
    recorded = teacher_attention(lm_folder(family), sample["net_input"]["tokens"])
    for layer in layers:
        (query, key, value, scaling), teacher = recorded[layer]
        outputs, weights = attend_by_loop(learners[layer], query, key, value, is_token, scaling)
        expected = teacher @ value.repeat_interleave(query.shape[1] // key.shape[1], dim=1)
        mse[layer] = (outputs - expected).transpose(1, 2)[is_token].square().mean()
        entropies = -(teacher * weights.clamp(min=1e-12).log()).sum(-1)
        xent[layer] = entropies.transpose(1, 2)[is_token].mean()
    expected = sum(7 * mse[layer] + 2 * xent[layer] for layer in layers) / len(layers)

    loss, size, _ = run.criterion(run.model.train(), sample)
    assert (loss / size).item() == pytest.approx(expected.item(), rel=1e-5)
    trained = {n: p for n, p in run.model.named_parameters() if p.requires_grad}
    assert all(".linear_attention." in name for name in trained)
    found, wanted = (
        torch.autograd.grad(x, list(trained.values())) for x in (loss / size, expected)
    )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)

    log = run.criterion(run.model.eval(), sample)[2]
    for layer in layers:
        assert (log[f"mse_layer_{layer}"] / size).item() == pytest.approx(mse[layer].item(), 1e-4)
        assert (log[f"xent_layer_{layer}"] / size).item() == pytest.approx(xent[layer].item(), 1e-4)


@pytest.mark.parametrize(
    ("family", "flags"), [("llama", "--gradient-checkpointing --gate query"), ("gpt2", "")]
)
def test_adapters_learn_the_stock_models_next_token(lines_folder, lm_folder, family, flags):
    flags += " --window-size 2 --lora-rank 2 --train-feature-maps --score-factor 3"
    run = student(lines_folder, lm_folder(family), flags)
    trained = [weight for weight in run.model.parameters() if weight.requires_grad]
    for weight in trained:  # Adapters start at zero, where the teacher would not show them.
        weight.data += 0.1 * torch.randn_like(weight)
    sample = run.batch(4)
    tokens, is_token = sample["net_input"]["tokens"], sample["is_token"]
    teacher = stock(lm_folder(family))(tokens).logits[is_token].softmax(-1).detach()
    found = run.model.network.model.eval()(tokens).logits[is_token].softmax(-1)
    expected = 3 * (teacher * (teacher / found).log()).sum(-1).mean()

    loss, size, _ = run.criterion(run.model.train(), sample)
    assert (loss / size).item() == pytest.approx(expected.item(), rel=1e-4)
    gradients = (torch.autograd.grad(each, trained) for each in (loss / size, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    assert run.model.network.model.training
    assert len(trained) == sum(weight.requires_grad for weight in run.model.parameters())


def test_no_attention_matrix_is_built_without_its_term(lines_folder, lm_folder, monkeypatch):
    monkeypatch.delattr(LinearAttention, "weights")
    run = student(lines_folder, lm_folder())
    log = run.criterion(run.model, run.batch())[2]
    assert "xent_loss" not in log and log["loss"] == 1000 * log["mse_loss"] > 0


@pytest.mark.parametrize("criterion", ["attention_distillation", "causal_lm"])
def test_isolated_documents_lose_as_they_do_alone(tmp_path, lm_folder, criterion):
    (tmp_path / "valid.txt").write_text("w1 w2 w3 w4 w5 w6\nw4\nw5 w6 w7 w8 w9\n")
    losses = []
    for flags in ("", "--pack lines --isolate-documents"):
        run = student(tmp_path, lm_folder(), f"--window-size 2 {flags}", criterion)
        losses.append(run.criterion(run.model, run.batch())[0].item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize(
    ("family", "flags"),
    [*((f, "--window-size 70") for f in (*FAMILIES, "qwen3")), ("mistral", "--softmax-layers 0,1")],
)
def test_a_window_as_long_as_the_text_gives_the_teacher(lines_folder, lm_folder, family, flags):
    model = student(lines_folder, lm_folder(family), flags, "causal_lm").model.network.model.eval()
    tokens = random_tokens(2, 70)
    expected = stock(lm_folder(family))(tokens).logits
    torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("gpt2", "--window-size 3"),
        ("llama", "--window-size 0"),
        ("llama", "--window-size 3 --softmax-layers 0 --gate query"),
        ("llama", "--window-size 3 --softmax-layers 1"),
    ],
)
@pytest.mark.slow
def test_padded_generation_equals_each_prompt_alone_without_a_cache(
    lines_folder, lm_folder, family, flags, beams
):
    model = student(lines_folder, lm_folder(family), flags).model.network.model.eval()
    tokens, lengths = random_tokens(3, 9), (9, 5, 1)
    mask = torch.arange(9) >= 9 - torch.tensor(lengths)[:, None]
    options = {"num_beams": beams, "min_new_tokens": 8, "max_new_tokens": 8, "pad_token_id": 0}
    together = model.generate(tokens, attention_mask=mask.long(), **options)
    for row, length in enumerate(lengths):
        alone = model.generate(tokens[row : row + 1, -length:], use_cache=False, **options)
        assert together[row, 9:].tolist() == alone[0, length:].tolist()


def test_the_state_has_one_size_at_any_length(lines_folder, lm_folder):
    model, sizes = student(lines_folder, lm_folder()).model.network.model.eval(), set()
    for length in (2, 30, 200):
        cache = DynamicCache()
        with torch.no_grad():
            model(random_tokens(1, length), past_key_values=cache)  # Every version takes this name.
        assert cache.get_seq_length() == length and cache.layers[0].keys is None
        tensors = [tensor for layer in cache.layers for tensor in vars(layer.memory).values()]
        sizes.add(sum(tensor.untyped_storage().nbytes() for tensor in tensors))
    assert len(sizes) == 1
    with pytest.raises(InputError, match="keeps its own state"):
        model.generate(random_tokens(1, 4), max_new_tokens=2, cache_implementation="static")


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("llama", "--mse-factor 0", "no term left"),
        ("llama", "--softmax-layers 0,1", "no term left"),
        ("llama", "--feature-map none", "no term left"),
        ("llama", "--xent-factor -1", "--xent-factor is -1"),
        ("llama", "--softmax-layers 2", "from 0 to 1"),
        ("llama", "--softmax-layers last", "as in 0,5,11"),
        ("llama", "--feature-map elu", "Choose from hedgehog"),
        ("llama", "--window-size -1", "--window-size is -1"),
        ("llama", "--gate token", "Choose from head"),
        ("llama", "--score-factor 1", "Give --lora-rank"),
        ("llama", "--lora-rank 2 --mse-factor 1", "Leave out --lora-rank"),
        ("llama", "--lora-rank 2 --score-factor 0", "no term left"),
        ("llama", "--lora-rank 2 --lora-targets lm_head", "Leave it out of --lora-targets"),
        ("llama", "--teacher x.pt", "its own teacher"),
        ("mamba", "", "cannot be linearized"),
        ("gemma2", "", "cannot be linearized"),
    ],
)
@pytest.mark.slow
def test_mistakes_name_their_remedy(lines_folder, lm_folder, family, flags, message):
    with pytest.raises(InputError, match=message):
        student(lines_folder, lm_folder(family), flags)
