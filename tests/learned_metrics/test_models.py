"""COMET against unbabel-comet's recorded scores, and MetricX against a plain forward pass."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError

from fairseq_ext import FeatureSpec, Hypothesis, InputError, NBestList, ScoringOptions
from fairseq_ext.features.spec import load_feature
from fairseq_ext.models.learned_metrics import open_metric_model
from fairseq_ext.tuning.metrics.learned import Triple
from tests.learned_metrics.models import RECORD, REFERENCES, TRIPLES, load, save_metricx
from tests.storage.test_opening import Payload
from tests.support import DEVICES

TEXTS = ["the house", "a house", "the house", "", "that old home"]
LISTS = [
    NBestList(0, [Hypothesis(t) for t in texts], "das haus") for texts in (TEXTS, [], TEXTS[:1])
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", RECORD["scores"])
def test_comet_agrees_with_unbabel_comet(name, fused, device, caplog):
    scores = load(name, fused=fused, device=device, cut_long_texts=True).score(TRIPLES)
    assert scores == pytest.approx(RECORD["scores"][name], abs=1e-4)
    assert "too long, and will be cut" in caplog.text
    with pytest.raises(InputError, match="--cut-long-texts"):
        load(name, fused=fused, device=device).score(TRIPLES)


@pytest.mark.parametrize("precision", ["auto", "bf16"])
def test_a_lower_precision_stays_close(precision):
    assert load("regression", precision=precision, cut_long_texts=True).score(
        TRIPLES
    ) == pytest.approx(RECORD["scores"]["regression"], abs=0.05)


@pytest.fixture(scope="module")
def metricx(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics") / "metricx"
    return folder, *save_metricx(folder)


@pytest.mark.parametrize("device", DEVICES)
def test_metricx_is_minus_one_clipped_logit_of_a_plain_pass(metricx, device):
    folder, model, tokenizer = metricx
    triples, expected = [*TRIPLES, *(Triple(*triple[:2]) for triple in TRIPLES)], []
    for source, text, reference in triples:
        line = f"source: {source} candidate: {text}" + (
            f" reference: {reference}" if reference else ""
        )
        ids = torch.tensor([tokenizer.encode(line)[:-1]])
        logit = model(input_ids=ids, decoder_input_ids=torch.zeros(1, 1).long()).logits[
            0, 0, 250089
        ]
        expected.append(-logit.clamp(0, 25).item())
    assert len(set(expected)) > 4
    assert load(folder, device=device).score(triples) == pytest.approx(expected, abs=1e-4)


def mbr(utility, model, **options):
    spec = FeatureSpec("mbr", utility, options={"model": str(model), **options})
    return load_feature(spec, ScoringOptions("cpu", "fp32"))


@pytest.mark.parametrize(
    "name", ["regression", "regression-default", "unified-all-layer", "metricx"]
)
def test_mbr_is_the_mean_over_the_whole_list(name, metricx, monkeypatch):
    monkeypatch.setattr("fairseq_ext.models.comet.metric.size_for", lambda *_, **__: 3)
    utility, folder = ("metricx", metricx[0]) if name == "metricx" else ("comet", REFERENCES / name)
    model = load(folder)
    for nbest, found in zip(LISTS, mbr(utility, folder).score(LISTS), strict=True):
        pairs = [
            [model.score([Triple(nbest.source, h, r)])[0] for r in nbest.texts] for h in nbest.texts
        ]
        assert found == pytest.approx([np.mean(row) for row in pairs], abs=1e-5)


def test_mbr_encodes_each_distinct_text_once():
    scorer, rows = mbr("comet", REFERENCES / "regression"), []
    assert scorer.model.precision == "fp32"
    scorer.model.encoder.register_forward_pre_hook(lambda _, inputs: rows.extend(inputs[0]))
    scorer.score(LISTS)
    assert len(rows) == 1 + len(set(TEXTS))


def test_aggregation_takes_the_mean_embedding_as_the_reference():
    scorer = mbr("comet", REFERENCES / "regression", aggregate="yes")
    found, model = scorer.score(LISTS)[0], scorer.model
    with torch.no_grad():
        s, h = model._embed(["das haus"], TEXTS)
        r = h.mean(0).expand_as(h)
        expected = model.head(torch.cat([h, r, h * r, (h - r).abs(), h * s, (h - s).abs()], 1))
    assert found == pytest.approx(expected[:, 0].numpy(), abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "value", "options", "message"),
    [
        ("qe", "Unbabel/XCOMET-XL", {}, "xCOMET is not supported.*column="),
        ("qe", "lucadiliello/BLEURT-20", {}, "BLEURT is not supported.*column="),
        ("qe", REFERENCES / "regression", {}, "needs a reference"),
        ("qe", REFERENCES, {}, "neither COMET's"),
        ("qe", REFERENCES / "encoder", {}, "neither COMET nor MetricX"),
        ("mbr", "comet", {"model": REFERENCES / "unified-qe"}, "reads no reference"),
        ("mbr", "metricx", {"model": REFERENCES / "regression"}, "no MetricX model"),
        ("mbr", "chrf", {"model": "x"}, "takes no model="),
    ],
)
def test_the_wrong_model_is_refused(kind, value, options, message):
    with pytest.raises(InputError, match=message):
        load_feature(FeatureSpec(kind, str(value), options={k: str(v) for k, v in options.items()}))


def test_a_gated_model_says_how_to_get_access(monkeypatch):
    error = GatedRepoError("401", response=Mock(headers={}))
    monkeypatch.setattr(
        "fairseq_ext.models.learned_metrics.published.snapshot_download", Mock(side_effect=error)
    )
    with pytest.raises(
        InputError, match="gated. Accept its licence at .*wmt22-cometkiwi-da.*HF_TOKEN"
    ):
        open_metric_model("Unbabel/wmt22-cometkiwi-da", None)


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    folder = shutil.copytree(REFERENCES / "regression", tmp_path / "model")
    torch.save(
        {"state_dict": {}, "hyper_parameters": Payload(tmp_path / "ran")},
        folder / "checkpoints/model.ckpt",
    )
    with pytest.raises(InputError, match="not allowed|not a checkpoint"):
        load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "expected"),
    [
        ("Unbabel/wmt22-comet-da", "hparams.yaml", [0.99257, 0.81587, 0.75507]),
        ("Unbabel/wmt22-cometkiwi-da", "hparams.yaml", [0.86415, 0.83704, 0.65335]),
        ("google/metricx-24-hybrid-large-v2p6", "config.json", [-0.02979, -1.20656, -7.85715]),
    ],
)
def test_the_published_weights_give_the_check_values_of_mbrs(name, file, expected):
    if not isinstance(try_to_load_from_cache(name, file), str):
        pytest.skip(f"{name} is not in the Hugging Face cache: `hf download {name}` fetches it")
    texts = ("this is a test", "another test", "this is a fest")
    triples = [Triple("これはテストです", text, "this is a test") for text in texts]
    scores = open_metric_model(name, ScoringOptions("cpu", "fp32")).score(triples)
    assert scores == pytest.approx(expected, abs=1e-3)
