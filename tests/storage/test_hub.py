"""What transformers and the hub do with the models that people publish. The hub is a mock."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
from huggingface_hub.utils._http import default_client_factory
from transformers import AutoModel, GenerationConfig

from fairseq_ext import InputError, Reranker
from fairseq_ext.files import content_hash
from fairseq_ext.models.lm.stored import load_stock_lm
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.translation.network import TranslationReranker
from tests.lm.models import save_tiny_lm
from tests.support import export_model, save_checkpoint, tiny_model


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The folder that the hub serves for any model. If it holds a file `gated`, nothing is."""
    (folder := tmp_path / "hub").mkdir()
    http = sys.modules[type(default_client_factory()).__module__.partition(".")[0]]

    def answer(request):
        file, headers = folder / Path(request.url.path).name, {"X-Repo-Commit": "a" * 40}
        if (folder / "gated").exists():
            return http.Response(401, headers={"X-Error-Code": "GatedRepo"})
        if not file.exists():
            return http.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        headers["ETag"] = content_hash(file)
        return http.Response(200, headers=headers, content=file.read_bytes())

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    huggingface_hub.set_client_factory(lambda: http.Client(transport=http.MockTransport(answer)))
    yield folder
    huggingface_hub.set_client_factory(default_client_factory)


@pytest.mark.parametrize("kind", ["forward", "lm", "similarity"])
def test_any_gated_model_says_how_to_get_access(hub, kind):
    (hub / "gated").touch()
    with pytest.raises(InputError, match="gated. Accept its licence at .*some/model.*HF_TOKEN"):
        Reranker(features=[f"{kind}=some/model"])


def test_bin_weights_start_no_second_download(hub, monkeypatch):
    model = tiny_model("bert")
    model.config.save_pretrained(hub)
    torch.save(model.state_dict(), hub / "pytorch_model.bin")
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.Thread", thread := Mock())
    pretrained.load_model(AutoModel, "some/model")
    assert not thread.called and "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


@pytest.mark.parametrize("kind", ["hf_causal_lm", "translation_reranker"])
def test_an_export_keeps_a_generation_config_that_transformers_would_not_save(tmp_path, kind):
    config = save_tiny_lm(tmp_path / "lm") / "generation_config.json"
    config.write_text(json.dumps({"eos_token_id": 0, "temperature": 0.9, "top_p": 0.6}))
    if kind == "hf_causal_lm":
        network = load_stock_lm(str(config.parent), torch.float32)
    else:
        network = TranslationReranker.from_pretrained(ModelSpec.parse(config.parent, "{source}:"))
    export_model(save_checkpoint(network, kind, tmp_path / "a.pt"), tmp_path / "export")
    assert GenerationConfig.from_pretrained(tmp_path / "export").temperature == 0.9
