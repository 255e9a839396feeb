"""The loss and its gradients, against transformers' own."""

import pytest
import torch
from peft import LoraConfig, get_peft_model

from fairseq_ext import InputError
from fairseq_ext.engine import output_layer
from fairseq_ext.models.lm import model, network
from tests.lm.models import FAMILIES, log_probability, save_tiny_lm, set_up, stock


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(output_layer, "_FEWEST_ROWS", 16)
    monkeypatch.setattr(output_layer, "_TILE_WORDS", 16)
    monkeypatch.setattr(model, "SMALL_BATCH_TOKENS", 16)


def mean_loss(run, sample):
    loss, size, log = run.criterion(run.model.train(), sample)
    (loss / size).backward()
    return loss.item() / size, log


def stock_loss(model, sample):
    """transformers takes the end token as an input too, and shifts the labels itself."""
    inputs = sample["net_input"]
    labels = torch.cat([inputs["tokens"][:, :1], inputs["targets"]], dim=1)
    output = model(labels.clamp(min=0), attention_mask=labels >= 0, labels=labels)
    output.loss.backward()
    return output.loss.item(), int((output.logits[:, :-1].argmax(-1) == inputs["targets"]).sum())


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize(
    ("family", "flags"),
    [(f, flags) for f in FAMILIES for flags in ("", "--explicit-mask", "--gradient-checkpointing")]
    + [(family, "") for family in ("gemma2", "cohere", "bloom", "mamba")],
)
def test_loss_gradients_and_accuracy_equal_the_stock_model(lines_folder, lm_folder, family, flags):
    run, peer = set_up(lines_folder, lm_folder(family), flags), stock(lm_folder(family))
    sample = run.batch(37)
    loss, log = mean_loss(run, sample)
    expected, correct = stock_loss(peer, sample)
    assert loss == pytest.approx(expected, abs=1e-5)
    assert log["correct"] == correct and (correct or family not in FAMILIES)
    found = gradients(run.model.network.model)
    torch.testing.assert_close(found, gradients(peer), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("flags", ["", "--gradient-checkpointing"])
@pytest.mark.parametrize("family", FAMILIES)
def test_lora_equals_stock_peft_and_trains_nothing_else(lines_folder, lm_folder, family, flags):
    run = set_up(lines_folder, lm_folder(family), f"--lora-rank 2 --lora-alpha 6 {flags}")
    ours = run.model.network.model
    for name, parameter in ours.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.1)
    targets = ["c_attn", "attn.c_proj"] if family == "gpt2" else [f"{x}_proj" for x in "qkvo"]
    config = LoraConfig(r=2, lora_alpha=6, target_modules=targets, fan_in_fan_out=family == "gpt2")
    peer = get_peft_model(stock(lm_folder(family)), config).get_base_model().eval()
    peer.load_state_dict(ours.state_dict())
    assert mean_loss(run, run.batch())[0] == pytest.approx(stock_loss(peer, run.batch())[0])
    torch.testing.assert_close(gradients(ours), gradients(peer), atol=1e-5, rtol=1e-5)


def test_logits_exist_a_chunk_at_a_time_and_are_not_kept(lines_folder, lm_folder):
    run = set_up(lines_folder, lm_folder("gemma2"))
    head, rows, saved = run.model.network.model.lm_head, [], []
    head.register_forward_hook(lambda _, __, out: rows.append(out.shape[:-1].numel()))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        size = run.criterion(run.model, run.batch(37))[1]
    assert max(rows) == 16 < size
    wide = [t for t in saved if t.shape[-1:] == (head.out_features,) and t.numel()]
    assert saved and all(t.data_ptr() == head.weight.data_ptr() for t in wide)


def test_recomputing_keeps_less(lines_folder, lm_folder):
    def kept(flags):
        run, sizes = set_up(lines_folder, lm_folder(), f"--lora-rank 2 {flags}"), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            run.criterion(run.model.train(), run.batch(37))
        return sum(sizes)

    assert kept("--gradient-checkpointing") < kept("") < kept("--keep-activations")


def test_a_head_that_is_not_understood_keeps_the_models_own_logits(
    lines_folder, lm_folder, monkeypatch, caplog
):
    monkeypatch.setattr(network, "finish_logits", lambda config, logits: logits)
    run = set_up(lines_folder, lm_folder("gemma2"))
    expected = stock_loss(stock(lm_folder("gemma2")), run.batch())[0]
    assert mean_loss(run, run.batch())[0] == pytest.approx(expected, abs=1e-5)
    assert "changes its own logits" in caplog.text


@pytest.mark.parametrize("family", [*FAMILIES, "mistral", "bloom", "mamba"])
def test_isolated_documents_score_as_they_do_alone(tmp_path, lm_folder, family):
    lines = ["w1 w2 w3", "w4", "w5 w6 w7 w8 w9 w10 w11 w12 w13", "w2 w2"]
    (tmp_path / "valid.txt").write_text("\n".join(lines))
    losses = []
    for flags in ("--isolate-documents", ""):
        run = set_up(tmp_path, lm_folder(family), f"--pack lines {flags}")
        assert len(run.valid) == 1
        losses.append(run.criterion(run.model, run.batch())[0].item())
    tokenizer, peer = run.model.network.tokenizer, stock(lm_folder(family))
    texts = [[*ids, tokenizer.end] for ids, _ in tokenizer.encode([("", x) for x in lines])]
    alone = pytest.approx(-sum(log_probability(peer, ids) for ids in texts), abs=1e-4)
    assert losses[0] == alone and losses[1] != alone


def test_no_kernel_is_fetched_from_the_hub(lines_folder, lm_folder):
    assert not set_up(lines_folder, lm_folder()).model.train().network.model.use_kernels


def test_rotary_frequencies_keep_float32(lines_folder, lm_folder):
    model = set_up(lines_folder, lm_folder()).model.half().network.model
    assert model.dtype == torch.float16
    expected = stock(lm_folder()).model.rotary_emb.inv_freq
    assert torch.equal(model.model.rotary_emb.inv_freq, expected)


@pytest.mark.parametrize(
    ("family", "flags", "message"),
    [
        ("bloom", "--explicit-mask", "Leave out --explicit-mask"),
        ("mistral", "--explicit-mask", "Leave out --explicit-mask"),
        ("gpt2", "--max-positions 257", "from 1 to 256"),
        ("llama", "--lora-rank 2 --lora-targets q_proj,query", "no linear layer 'query'.*v_proj"),
        ("llama", "--lora-rank -1", "--lora-rank is -1"),
        ("llama", "--isolate-documents", "Add --pack"),
        ("llama", "--best-checkpoint-metric accuracy", "Add --maximize"),
        ("llama", "--criterion kl_divergence_reranking", "Use --criterion causal_lm"),
        ("llama", "--criterion attention_distillation", "Use --arch linearized_lm"),
    ],
)
@pytest.mark.slow
def test_mistakes_name_their_remedy(lines_folder, lm_folder, family, flags, message):
    with pytest.raises(InputError, match=message):
        run = set_up(lines_folder, lm_folder(family), flags)
        run.criterion(run.model, run.batch())


def test_an_encoder_and_a_foreign_tokenizer_are_refused(tmp_path, lines_folder, encoder_folder):
    with pytest.raises(InputError, match="not a causal language model"):
        set_up(lines_folder, encoder_folder)
    with pytest.raises(InputError, match="and the model 20"):
        set_up(lines_folder, save_tiny_lm(tmp_path, vocab_size=20))
