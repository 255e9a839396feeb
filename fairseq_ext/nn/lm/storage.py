"""Causal models from hub names, folders and checkpoints, and back into folders."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model
from transformers import AutoModelForCausalLM, GenerationConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.nn import export, pretrained
from fairseq_ext.nn.checkpoint import (
    LINEAR_KIND,
    LM_KINDS,
    checkpoint_description,
    describe,
    load_weights,
    network_weights,
    read_checkpoint,
)
from fairseq_ext.nn.lm.linearize import LinearSettings
from fairseq_ext.nn.lm.lora import LoraSettings
from fairseq_ext.nn.lm.network import CausalLM
from fairseq_ext.nn.lm.tokens import LmTokenizer

# Not a name that transformers looks for: it would run these weights with softmax attention.
LINEARIZED_FILE = "linearized.safetensors"
_ADAPTER_FILE, _GENERATION_FILE = "adapter_config.json", "generation_config.json"


def load(name: StrPath, dtype: torch.dtype = torch.float32) -> CausalLM:
    """On the CPU, in evaluation mode, with any adapter merged."""
    path = Path(name)
    if path.is_file() or path.suffix == ".pt":
        network = from_checkpoint(read_checkpoint(path), path)
        network.merge_lora()
        network.base = None
    elif (path / LINEARIZED_FILE).exists():
        network = _from_linearized_export(path)
    elif (path / _ADAPTER_FILE).exists():
        network = _from_adapter(path)
    else:
        network = _from_pretrained(str(name), dtype)
    return network.to(dtype).eval()


def from_description(description: dict[str, Any]) -> CausalLM:
    """The stock model, with weights that are yet to be loaded."""
    settings, files = description["settings"], description["files"]
    model = pretrained.empty_model(AutoModelForCausalLM, files)
    model.tie_weights()  # Skipped along with the initialisation.
    model.generation_config = GenerationConfig.from_dict(json.loads(files[_GENERATION_FILE]))
    return CausalLM(model, files, {n: settings[n] for n in ("start", "end")}, settings["base"])


def from_checkpoint(state: dict[str, Any], path: StrPath) -> CausalLM:
    network = _as_stored(checkpoint_description(state, path, *LM_KINDS))
    load_weights(network, network_weights(state), path)
    return network


def write_export(network: CausalLM, folder: StrPath, *, adapter: bool = False) -> None:
    if adapter:
        _write_adapter(network, folder)
        return
    network.merge_lora()
    network.base = None
    with export.new_folder(folder) as draft:
        if network.linear:
            save_model(network.model, str(draft / LINEARIZED_FILE))
        else:
            with pretrained.quietly():
                network.model.save_pretrained(draft)
        export.write_description(draft, describe(network.kind, network.description()))


def _write_adapter(network: CausalLM, folder: StrPath) -> None:
    if not network.lora or network.linear or not network.base:
        raise InputError(
            "an adapter needs a model that was trained with --lora-rank from a stock Hugging Face "
            "model, and has softmax attention",
            "Export it without --adapter",
        )
    base = str(Path(network.base).resolve()) if Path(network.base).is_dir() else network.base
    network.peft_model.active_peft_config.base_model_name_or_path = base
    description = describe(network.kind, network.description())
    description["files"] = {k: v for k, v in network.files.items() if k != "config.json"}
    with export.new_folder(folder) as draft:
        network.peft_model.save_pretrained(draft, save_embedding_layers=False)
        (draft / "README.md").unlink(missing_ok=True)  # A form with nothing filled in.
        export.write_description(draft, description)


def _as_stored(description: dict[str, Any]) -> CausalLM:
    network, settings = from_description(description), description["settings"]
    if settings["linear"]:
        network.linearize(LinearSettings(**settings["linear"]))
    if settings["lora"]:
        network.add_lora(LoraSettings(**settings["lora"]))
    return network


def _from_pretrained(name: str, dtype: torch.dtype) -> CausalLM:
    config = pretrained.load_config(name)
    is_encoder = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if config.is_encoder_decoder or (is_encoder and not getattr(config, "is_decoder", False)):
        raise InputError(
            f"this {config.model_type} model is not a causal language model",
            "Give one such as GPT-2 or a Llama",
            path=name,
        )
    tokenizer = pretrained.load_tokenizer(name)
    frame = LmTokenizer.frame(tokenizer)
    model = pretrained.load_model(AutoModelForCausalLM, name, dtype=dtype)
    if len(tokenizer) > (known := len(model.get_input_embeddings().weight)):
        raise InputError(
            f"the tokenizer has {len(tokenizer)} tokens and the model {known}",
            "Use the tokenizer that belongs to the model",
            path=name,
        )
    files = pretrained.model_files(model.config, tokenizer)
    files[_GENERATION_FILE] = model.generation_config.to_json_string()
    return CausalLM(model, files, frame, name)


def _from_linearized_export(folder: Path) -> CausalLM:
    network = _as_stored(export.read_description(folder, LINEAR_KIND))
    try:
        load_model(network.model, folder / LINEARIZED_FILE)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise export.damaged(folder, error) from error
    return network


def _from_adapter(folder: Path) -> CausalLM:
    import peft

    with pretrained.loading(str(folder), "adapter"):
        base = peft.PeftConfig.from_pretrained(str(folder)).base_model_name_or_path
    network = _from_pretrained(str(base), torch.float32)
    with pretrained.loading(str(folder), "adapter"):
        network.model = peft.PeftModel.from_pretrained(network.model, folder).merge_and_unload()
    network.base = None
    return network.requires_grad_(True)
