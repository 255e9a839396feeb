"""Causal models from hub names, folders and checkpoints, and back into folders."""

import json
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import load_model, save_model
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from fairseq_ext.engine.linear import use_onednn
from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.engine.trees.log_probabilities import TreeScorer
from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models.adapters.base_model import BaseModel
from fairseq_ext.models.adapters.folder import CPU, described_model, load_adapted, place
from fairseq_ext.models.adapters.lora import LoraSettings
from fairseq_ext.models.lm.linearized.conversion import LinearSettings
from fairseq_ext.models.lm.network import CausalLM
from fairseq_ext.models.lm.tokenizer import LmTokenizer, PromptedReader
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.export import read_description, reading_export, writing_export
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.training.checkpoint import (
    Description,
    describe,
    described_dtype,
    dtype_name,
    load_weights,
    network_weights,
)
from fairseq_ext.turns import taking_turn

# Not a name that transformers looks for: it would run these weights with softmax attention.
LINEARIZED_FILE = "linearized.safetensors"
_ADAPTER_FILE = "adapter_config.json"


class StoredLm(StoredModel):
    def load(self, dtype: torch.dtype = torch.float32, meant_for: torch.device = CPU) -> CausalLM:
        """Load the model on the CPU in evaluation mode, with any adapters merged."""
        if self.checkpoint is not None or Path(self.name, LINEARIZED_FILE).exists():
            network = self._as_trained(dtype)
            network.merge_lora()
            network.base = None
        elif Path(self.name, _ADAPTER_FILE).exists():
            network = _from_adapter(self.name)
        else:
            network = load_stock_lm(self.name, dtype, meant_for)
        return network.to(dtype).eval()

    def load_on(self, device: torch.device, dtype: torch.dtype) -> CausalLM:
        """Load the model on a device, only to score and write, as its weights may be shared."""
        network = self.load(dtype, device)
        place(network.model, self.spec, device)
        use_onednn(network)
        return network

    def scorer(self, scoring: ScoringOptions) -> Scorer:
        device, dtype = device_and_dtype(scoring, self.stored_dtype)
        network = self.load_on(device, dtype)
        spec, prompt = self.spec, self.spec.prompt or Prompt()
        if prompt.is_chat or spec.source_lang or spec.target_lang:
            prompt = spec.for_causal_lm(pretrained.stored_tokenizer(network.files)).prompt or prompt
        reader = PromptedReader(self.name, network.tokenizer, prompt, network.max_positions)
        scorer = TreeScorer(network, reader, cuts=scoring.cut_long_texts)
        lower_precision(self.name, network.scoring_slots(), scoring.precision, scorer.score)
        return scorer

    def export(self, folder: StrPath) -> None:
        network = self.load(dtype := self.stored_dtype())
        network.files["config.json"] = _with_dtype(network.files["config.json"], dtype)
        kind = "linearized_lm" if network.linear else "hf_causal_lm"
        with writing_export(folder, describe(kind, network.description())) as draft:
            if network.linear:
                save_model(network.model, str(draft / LINEARIZED_FILE))
            else:
                pretrained.save_model(network.model, draft)

    def export_adapter(self, folder: StrPath) -> None:
        network = self._as_trained() if self.checkpoint else None
        if not (network and network.lora and network.base) or network.linear:
            raise InputError(
                "an adapter needs a model that was trained with --lora-rank from a stock Hugging "
                "Face model, and has softmax attention",
                "Export it without --adapter",
            )
        base = ModelSpec.parse(network.base)
        if network.base_model:
            base = network.base_model.find(self.spec.files.get("pretrained-model"))
        config = network.peft_model[0].active_peft_config
        config.base_model_name_or_path = (
            str(Path(base.name).resolve()) if base.is_local else base.name
        )
        config.revision = base.revision
        network.base_model = None  # The adapter's own configuration names it.
        description = describe("hf_causal_lm", network.description())
        description["files"] = {k: v for k, v in network.files.items() if k != "config.json"}
        with writing_export(folder, description) as draft:
            network.peft_model[0].save_pretrained(draft, save_embedding_layers=False)
            (draft / "README.md").unlink(missing_ok=True)  # A form with nothing filled in.

    def _as_trained(self, dtype: torch.dtype = torch.float32) -> CausalLM:
        description = self.description or read_description(self.name, "linearized_lm")
        settings = description["settings"]
        dtype = torch.float32 if settings["lora"] else dtype  # A merge in 16 bits rounds twice.
        network = described_network(description, dtype, self.spec.files.get("pretrained-model"))
        if settings["linear"]:
            network.linearize(LinearSettings(**settings["linear"]))
        if settings["lora"]:
            network.add_lora(LoraSettings(**settings["lora"]))
        if self.checkpoint is not None:
            load_weights(network, network_weights(self.checkpoint), self.name)
        else:
            with reading_export(self.name):
                load_model(network.model, Path(self.name, LINEARIZED_FILE))
        return network


def open_lm(model: ModelSpec | StrPath) -> StoredLm:
    return cast(StoredLm, open_model(model, "lm", stock=StoredLm))


@taking_turn()
def load_causal_lm(path: StrPath) -> PreTrainedModel:
    """Load an export, a checkpoint or a hub name as a transformers model, in float32 on the CPU."""
    return open_lm(path).load().model


def described_network(
    description: Description, dtype: torch.dtype, moved_to: str | None
) -> CausalLM:
    """Build the network of a stored description, without adapters.

    Its weights are yet to be loaded, but for those of a base model.
    """
    settings, files = description["settings"], description["files"]
    base = BaseModel.described_in(description)
    name = str(base.find(moved_to)) if base else None
    if name and Path(name, LINEARIZED_FILE).exists():
        model = open_lm(name).load(dtype).model
    else:
        model = described_model(AutoModelForCausalLM, files, name, dtype)
    network = CausalLM(model, files, settings["start"], settings["end"], settings["base"])
    network.base_model, network.files_dtype = base, described_dtype(description)
    return network


def starting_network(name: str, dtype: torch.dtype, *, stays_frozen: bool) -> CausalLM:
    """The network that --hf-model names."""
    stored = open_lm(name)
    network = stored.load(dtype)
    network.files_dtype = stored.stored_dtype()
    if stays_frozen and not Path(name, _ADAPTER_FILE).exists():
        network.base_model = BaseModel.of(name)
    return network


def load_stock_lm(name: str, dtype: torch.dtype, meant_for: torch.device = CPU) -> CausalLM:
    config = pretrained.load_config(name)
    is_encoder = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if config.is_encoder_decoder or (is_encoder and not getattr(config, "is_decoder", False)):
        raise InputError(
            f"this {config.model_type} model is not a causal language model",
            "Give one such as GPT-2 or a Llama",
            path=name,
        )
    tokenizer = pretrained.load_tokenizer(name)
    start, end = LmTokenizer.start_and_end(tokenizer)
    model = load_adapted(AutoModelForCausalLM, name, dtype, meant_for)
    known = len(model.get_input_embeddings().weight)
    if not tokenizer.added_tokens_decoder.keys() >= set(range(known, len(tokenizer))):
        raise InputError(
            f"the tokenizer has {len(tokenizer)} tokens and the model {known}",
            "Use the tokenizer that belongs to the model",
            path=name,
        )
    return CausalLM(model, pretrained.model_files(model, tokenizer), start, end, name)


def _with_dtype(config: str, dtype: torch.dtype) -> str:
    """The text of a config.json that names this precision, and not that of the training."""

    def renamed(part: dict[str, object]) -> dict[str, object]:
        return {**part, "dtype": dtype_name(dtype)} if "dtype" in part else part

    return json.dumps(json.loads(config, object_hook=renamed), indent=2) + "\n"


def _from_adapter(folder: str) -> CausalLM:
    import peft

    with pretrained.loading(folder, "adapter"):
        config = peft.PeftConfig.from_pretrained(folder)
    base = ModelSpec(str(config.base_model_name_or_path), config.revision)
    network = load_stock_lm(str(base), torch.float32)
    with pretrained.loading(folder, "adapter"):
        network.model = peft.PeftModel.from_pretrained(network.model, folder).merge_and_unload()
    network.base = None
    return network.requires_grad_(True)
