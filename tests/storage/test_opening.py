"""Checkpoints and exports: what loads, what is refused, and what they need."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from fairseq_ext import InputError, ScoringOptions
from fairseq_ext.models.encoder.network import EncoderReranker, EncoderSettings
from fairseq_ext.models.ngram.network import NgramReranker, NgramSettings
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.storage import pretrained
from tests.support import (
    ROOT,
    export_model,
    load_reranker,
    random_lists,
    save_checkpoint,
    tiny_model,
    tiny_reranker,
)

LISTS = random_lists(5)
EXACT = ScoringOptions(device="cpu", precision="fp32")


@pytest.fixture
def checkpoint(tmp_path):
    return save_checkpoint(tiny_reranker("roberta"), "hf_reranker", tmp_path / "model.pt")


def ngram_network():
    network = NgramReranker(NgramSettings(buckets=512))
    torch.nn.init.normal_(network.weight)
    return network


@pytest.mark.parametrize("kind", ["hf_reranker", "ngram_reranker"])
def test_checkpoint_and_export_score_as_the_network_does(kind, tmp_path):
    is_neural = kind == "hf_reranker"
    network = tiny_reranker("xlm-roberta", joint_layers=1) if is_neural else ngram_network()
    path = save_checkpoint(network, kind, tmp_path / "model.pt")
    export_model(path, tmp_path / "new/export")
    expected = np.concatenate(RerankerScorer(network).score(LISTS))
    for source in (path, tmp_path / "new/export"):
        found = np.concatenate(load_reranker(source, EXACT).score(LISTS))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_exports_encoder_loads_in_stock_transformers(checkpoint, tmp_path):
    export_model(checkpoint, tmp_path / "export")
    model, report = AutoModel.from_pretrained(tmp_path / "export", output_loading_info=True)
    inputs = AutoTokenizer.from_pretrained(tmp_path / "export")("w1 w2", "w3", return_tensors="pt")
    assert not any(report.values())
    torch.testing.assert_close(model(**inputs)[0], tiny_model("roberta")(**inputs)[0])


@pytest.mark.slow
def test_scoring_does_not_import_fairseq(checkpoint, tmp_path):
    export_model(checkpoint, tmp_path / "export")
    (tmp_path / "lists.jsonl").write_text('{"source": "w1", "hypotheses": ["w2", "w3"]}\n')
    program = (
        "import sys; from fairseq_ext.cli.main import main\n"
        "for model in sys.argv[2:]:\n"
        "    assert not main(['rerank', '--nbest', sys.argv[1], '--feature', 'reranker='+model])\n"
        "assert 'fairseq' not in sys.modules"
    )
    paths = [tmp_path / "lists.jsonl", tmp_path / "export", checkpoint]
    result = subprocess.run(
        [sys.executable, "-c", program, *paths], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout in ("w2\nw2\n", "w3\nw3\n")
    assert "export: running in " in result.stderr


def test_an_export_overwrites_nothing_and_leaves_nothing_half_written(checkpoint, tmp_path):
    with pytest.raises(InputError, match="exists already"):
        export_model(checkpoint, tmp_path)
    with pytest.raises(InputError, match="no such file"):
        export_model(tmp_path / "missing.pt", tmp_path / "export")
    assert list(tmp_path.iterdir()) == [checkpoint]


@pytest.mark.parametrize(
    "name", ["model.safetensors", "fairseq_ext.json", "tokenizer.json", "config.json"]
)
@pytest.mark.parametrize("damage", ["cut", "lost"])
def test_a_damaged_export_is_refused(name, damage, checkpoint, tmp_path):
    export_model(checkpoint, tmp_path / "export")
    file = tmp_path / "export" / name
    file.unlink() if damage == "lost" else file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match="export"):
        load_reranker(tmp_path / "export").score(LISTS)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    torch.save({"model": {}, "extra": Payload(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(InputError, match=r"would run \S*open"):
        load_reranker(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_other_files_are_refused_with_their_cause(checkpoint, tmp_path):
    path = tmp_path / "other.pt"
    for content in (b"", b"0 ||| text", checkpoint.read_bytes()[:5000]):
        path.write_bytes(content)
        with pytest.raises(
            InputError, match="other.pt: this is not a checkpoint, or it is cut off"
        ):
            load_reranker(path)
    for state, cause in (
        ([1], "not a fairseq checkpoint"),
        ({"model": {}, "cfg": {"model": {"_name": "transformer"}}}, "of the kind transformer"),
    ):
        torch.save(state, path)
        with pytest.raises(InputError, match=cause):
            load_reranker(path)
    with pytest.raises(InputError, match="format version 4.*Upgrade"):
        load_reranker(save_checkpoint(ngram_network(), "ngram_reranker", path, format_version=4))


def test_an_unusable_encoder_is_refused_with_its_cause(tmp_path):
    def refuses(name, cause):
        with pytest.raises(InputError, match=cause):
            EncoderReranker.from_pretrained(str(name), EncoderSettings())

    refuses(tmp_path / "missing", "no such folder")
    refuses(tmp_path, "cannot load the configuration")
    tiny_model("bert").save_pretrained(tmp_path)
    refuses(tmp_path, "tokenizer")
    refuses(tmp_path / "config.json", "a file, not a model's folder")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    refuses(tmp_path, "is a gpt2 model")


def test_a_models_own_code_is_not_run(tmp_path):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="custom code"):
        pretrained.load_config(str(tmp_path))
    assert not (tmp_path / "ran").exists()
