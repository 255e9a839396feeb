"""Runs of fairseq-train on tiny causal models, and what becomes of their checkpoints."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import fairseq_ext
from fairseq_ext import InputError
from fairseq_ext.cli.main import main
from fairseq_ext.training.checkpoint import network_weights, read_checkpoint
from tests.lm.models import TASK, counting_lines, log_probability, set_up, stock
from tests.support import export_model, logged, random_lists, train, write_split

LAST = "checkpoint_last.pt"
COMMON = f"{TASK} --max-positions 32 --optimizer adam --batch-size 16"


def run(data, folder, flags):
    return logged(train(data, "--save-dir", folder, *f"{COMMON} {flags}".split()), "valid")


def perplexity(model, folder):
    """Of valid.txt, one line at a time."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    start = tokenizer.bos_token or tokenizer.eos_token
    rows = [tokenizer.encode(start + x + tokenizer.eos_token) for x in counting_lines(37, 1)]
    nats = -sum(log_probability(model, ids) for ids in rows) / sum(len(ids) - 1 for ids in rows)
    return pytest.approx(torch.tensor(nats).exp().item(), rel=1e-3)


def export(checkpoint, folder, *flags):
    assert not main(["export", str(checkpoint), str(folder), *flags])
    return folder


@pytest.fixture(scope="module")
def adapted(tmp_path_factory, lines_folder, lm_folder):
    folder = tmp_path_factory.mktemp("adapted")
    flags = f"--arch hf_causal_lm --hf-model {lm_folder()} --criterion causal_lm --lr 0.02"
    return folder, run(lines_folder, folder, f"{flags} --lora-rank 4 --max-epoch 4")


@pytest.fixture(scope="module")
def transferred(tmp_path_factory, lines_folder, lm_folder):
    folder = tmp_path_factory.mktemp("transferred")
    flags = f"--arch linearized_lm --hf-model {lm_folder()} --window-size 2 --lr 0.03"
    return folder, run(
        lines_folder, folder, f"{flags} --criterion attention_distillation --max-epoch 4"
    )


def test_full_training_learns_to_count_and_to_end(tmp_path, lines_folder, lm_folder):
    model = shutil.copytree(lm_folder("gpt2"), tmp_path / "model")
    flags = f"--arch hf_causal_lm --hf-model {model} --criterion causal_lm --lr 0.02 --dropout 0"
    flags += " --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric"
    records = run(lines_folder, tmp_path, f"{flags} --max-epoch 30 --early-stop-threshold 0.6")
    assert max(record["accuracy"] for record in records[:-1]) < 0.6 <= records[-1]["accuracy"]

    shutil.rmtree(model)
    folder = export(tmp_path / LAST, tmp_path / "export")
    model, tokenizer = stock(folder), AutoTokenizer.from_pretrained(folder)
    assert records[-1]["ppl"] == perplexity(model, folder)
    assert model.lm_head.weight is model.transformer.wte.weight and tokenizer.pad_token is None
    prompt = tokenizer(tokenizer.eos_token + "w20 w21 w22 w23", return_tensors="pt")
    assert model(**prompt).logits[0, -1].argmax() == tokenizer.eos_token_id


def test_merged_and_adapter_exports_give_the_logged_perplexity(tmp_path, adapted, lm_folder):
    folder, records = adapted
    assert records[-1]["ppl"] < 0.8 * records[0]["ppl"]
    merged = export(folder / LAST, tmp_path / "merged")
    adapter = export(folder / LAST, tmp_path / "adapter", "--adapter")
    assert not (adapter / "model.safetensors").exists()
    for model in (
        stock(merged),
        PeftModel.from_pretrained(stock(lm_folder()), adapter),
        fairseq_ext.load_causal_lm(adapter),
        fairseq_ext.load_causal_lm(folder / LAST),
    ):
        assert records[-1]["ppl"] == perplexity(model, merged)


def test_a_checkpoint_and_its_export_are_features(tmp_path, adapted, transferred):
    write_split(tmp_path, "test", random_lists(4))
    for number, (folder, _) in enumerate((adapted, transferred)):
        exported, scored = export(folder / LAST, tmp_path / str(number)), tmp_path / "scored.jsonl"
        command = f"score --nbest {tmp_path}/test.nbest --output {scored}"
        assert not main(f"{command} --feature lm={folder / LAST} --feature lm={exported}".split())
        model = fairseq_ext.load_causal_lm(exported)
        tokenizer = AutoTokenizer.from_pretrained(exported)
        for line in scored.read_text().splitlines():
            for hypothesis in json.loads(line)["hypotheses"]:
                ids = tokenizer.encode(f"<s>{hypothesis['text']}{tokenizer.eos_token}")
                found = [hypothesis["features"][name] for name in ("lm", "lm2")]
                assert found == pytest.approx([log_probability(model, ids)] * 2, abs=1e-3)


def test_stage_one_lowers_each_layers_error_and_leaves_the_teacher(transferred, lm_folder):
    folder, records = transferred
    for key in ("loss", "mse_layer_0", "mse_layer_1"):
        assert records[-1][key] < records[0][key]
    weights = network_weights(read_checkpoint(folder / LAST))
    for name, tensor in stock(lm_folder()).state_dict().items():
        assert torch.equal(weights.pop(f"model.{name}"), tensor)
    assert len(weights) == 2 * 3  # Two feature maps and a gate in each layer.


@pytest.mark.parametrize("start", ["--hf-model", "--finetune-from-model"])
def test_stage_two_goes_on_from_stage_one(tmp_path, transferred, lines_folder, start):
    first = transferred[0] / LAST
    flags = f"--arch linearized_lm {start} {first} --criterion causal_lm --lora-rank 4 --lr 0.02"
    records = run(lines_folder, tmp_path, f"{flags} --softmax-layers 1 --max-epoch 2")
    assert records[-1]["ppl"] < 0.9 * transferred[1][-1]["ppl"]

    folder = export(tmp_path / LAST, tmp_path / "export")
    model = fairseq_ext.load_causal_lm(folder)
    assert records[-1]["ppl"] == perplexity(model, folder)
    kept, dropped = (layer.self_attn.linear_attention for layer in model.model.layers)
    name = "model.model.layers.0.self_attn.linear_attention.gate"
    assert torch.equal(kept.gate, network_weights(read_checkpoint(first))[name])
    assert kept.window == 2 and dropped is None
    with pytest.raises(OSError):  # Rather than run it with softmax attention.
        AutoModelForCausalLM.from_pretrained(folder)


@pytest.mark.parametrize("criterion", ["causal_lm", "attention_distillation"])
def test_stage_two_can_train_the_feature_maps(tmp_path, transferred, lines_folder, criterion):
    first = transferred[0] / LAST
    flags = f"--arch linearized_lm --hf-model {first} --criterion {criterion} --lora-rank 4"
    flags += " --lr 0.02"
    records = run(lines_folder, tmp_path, f"{flags} --train-feature-maps --max-epoch 1")
    after = network_weights(read_checkpoint(tmp_path / LAST))
    after = {name.replace(".base_layer", ""): tensor for name, tensor in after.items()}
    for name, tensor in network_weights(read_checkpoint(first)).items():
        assert torch.equal(after[name], tensor) != (".linear_attention." in name), name
    folder = export(tmp_path / LAST, tmp_path / "export")
    assert records[-1]["ppl"] == perplexity(fairseq_ext.load_causal_lm(folder), folder)


def test_misuse_of_a_linearized_model_is_reported(tmp_path, transferred, lines_folder):
    checkpoint = transferred[0] / LAST
    with pytest.raises(InputError, match="Use --arch linearized_lm"):
        set_up(lines_folder, checkpoint)
    with pytest.raises(InputError, match="--window-size is 5, and the model was trained with 2"):
        set_up(lines_folder, checkpoint, "--window-size 5", "linearized_lm")
    with pytest.raises(InputError, match="without --adapter"):
        export_model(checkpoint, tmp_path / "adapter", adapter=True)
    weights = export(checkpoint, tmp_path / "export") / "linearized.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(InputError, match="this export is damaged"):
        fairseq_ext.load_causal_lm(weights.parent)
