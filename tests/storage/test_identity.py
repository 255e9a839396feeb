"""A model's identity follows all that loading it reads, and nothing else."""

import json
import shutil

import pytest
import torch

from fairseq_ext.models.identity import identify, is_as_recorded, recorded_hash
from fairseq_ext.models.spec import ModelSpec


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def digest(path):
    return identify(ModelSpec(str(path))).digest()


def recorded(path):
    return recorded_hash(ModelSpec(str(path)))


def translator(path, **task):
    torch.save({"model": {}, "cfg": {"task": {"_name": "translation", **task}}}, path)
    return path


@pytest.mark.parametrize(
    "name", ["model.safetensors", "tokenizer.json", "source.spm", "1_Pooling/config.json"]
)
def test_a_folder_follows_its_own_files_and_may_move(tmp_path, name):
    model = write(tmp_path / "model", {"config.json": "{}"})
    before = digest(model)
    others = dict.fromkeys(["last.pt", "train.log", "out.partial", "step-5/config.json"], "")
    write(model, others | {"weights.json": '{"format": "fairseq-ext weights"}'})
    assert digest(shutil.copytree(model, tmp_path / "moved")) == before
    assert digest(write(model, {name: "new"})) != before


def test_a_checkpoint_has_the_vocabulary_that_it_finds_first(tmp_path):
    data = write(tmp_path / "data", {f"dict.{name}.txt": name for name in ("de", "en", "fr")})
    path = translator(tmp_path / "a.pt", data=str(data), source_lang="en", target_lang="de")
    write(data, {"bpecodes": "a b"})
    before = digest(path), recorded(path)
    (data / "dict.en.txt").rename(tmp_path / "dict.en.txt")
    write(data, {"dict.en.txt": "hidden by the one beside the checkpoint"})
    files = [path, data / "dict.de.txt", tmp_path / "dict.en.txt", data / "bpecodes"]
    assert identify(ModelSpec(str(path))).files == files
    assert (digest(path), recorded(path)) == before


def test_without_languages_every_dictionary_counts(tmp_path):
    data = write(tmp_path / "data", {"dict.de.txt": "", "dict.en.txt": ""})
    path = translator(tmp_path / "a.pt", data=f"gone:{data}", source_lang=None, target_lang=None)
    assert identify(ModelSpec(str(path))).files == [path, *sorted(data.iterdir())]


@pytest.mark.parametrize(
    ("model", "changed"),
    [
        ("adapter", "base/model.safetensors"),
        ("comet", "base/tokenizer.json"),
        ("comet/checkpoints/model.ckpt", "comet/hparams.yaml"),
    ],
)
def test_what_a_model_reads_from_elsewhere_counts(tmp_path, model, changed):
    adapter = json.dumps({"base_model_name_or_path": str(tmp_path / "base")})
    files = {"adapter/adapter_config.json": adapter, "base/config.json": "{}"}
    files |= {"comet/hparams.yaml": "pretrained_model: ../base", "comet/checkpoints/model.ckpt": ""}
    path = write(tmp_path, files) / model
    before, stored = digest(path), recorded(path)
    assert is_as_recorded(recorded(path), stored)
    write(tmp_path, {changed: "new"})
    assert digest(path) != before and not is_as_recorded(recorded(path), stored)


def test_a_hub_model_is_known_by_its_commit_if_that_can_be_found(monkeypatch):
    found = []
    for commit in ("a" * 40, "b" * 40, None):
        monkeypatch.setattr(ModelSpec, "fetch_commit", lambda _, commit=commit: commit)
        found.append(identify(ModelSpec("group/absent")))
    assert len({identity.digest() for identity in found}) == 3
    assert [identity.is_pinned for identity in found] == [True, True, False]
