"""An export that holds only what LoRA trained, and names the folder of its base model.

In place of a model's weights it has `adapters.json` and `adapters.safetensors`. The base is named
by a relative path, so the two folders can move together.
"""

import json
import os
import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import GenerationConfig, PreTrainedModel

from fairseq_ext.engine.precision import merges_adapters
from fairseq_ext.errors import InputError, check_version
from fairseq_ext.files import StrPath, real_path
from fairseq_ext.models.adapters.lora import LoraSettings, adapt, is_adapter, merge, stock_name
from fairseq_ext.models.identity import ADAPTERS_FILE, base_folder
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.export import reading_export, save_weights
from fairseq_ext.models.storage.sharing import share
from fairseq_ext.models.word_tables import distinct_weights
from fairseq_ext.training.checkpoint import NamedTensors

VERSION = 1
CPU = torch.device("cpu")
# The embeddings that learned, as [tables, tokens, width], and the ids of those tokens.
ROWS, ROW_IDS = "rows", "row_ids"
_WEIGHTS_FILE = "adapters.safetensors"


@dataclass(frozen=True)
class Adapters:
    folder: Path
    base: Path
    lora: LoraSettings

    @classmethod
    def read(cls, name: StrPath) -> "Adapters | None":
        """Read an export of adapters, or return None if `name` is another kind of model."""
        if not (path := Path(name, ADAPTERS_FILE)).is_file():
            return None
        with reading_export(name):
            record = json.loads(path.read_bytes())
            check_version(isinstance(record, dict) and record["format_version"], VERSION, path)
            try:
                lora = LoraSettings(**record["lora"])
            except TypeError as error:
                raise ValueError(error) from None
        if not (base := base_folder(Path(name))):
            cause = f"holds only adapters, and their base model {record.get('base')} is missing"
            raise InputError(cause, "Copy the whole of the folder models/", path=name)
        return cls(Path(name), base, lora)

    def write(self, weights: NamedTensors, draft: Path) -> None:
        """Write the adapters into their folder's draft. `weights` have the stock model's names."""
        base = Path(os.path.relpath(real_path(self.base), real_path(self.folder))).as_posix()
        record = {"format_version": VERSION, "base": base, "lora": asdict(self.lora)}
        (draft / ADAPTERS_FILE).write_text(json.dumps(record, indent=2) + "\n")
        save_weights(weights, draft / _WEIGHTS_FILE)
        shutil.copyfile(self.base / "config.json", draft / "config.json")  # It has the precision.

    @cached_property
    def weights(self) -> NamedTensors:
        with reading_export(self.folder):
            return load_file(self.folder / _WEIGHTS_FILE)

    def write_rows(self, model: PreTrainedModel) -> None:
        """Give the base model the embeddings that have learned."""
        if ROWS in self.weights:
            with reading_export(self.folder):
                for table, rows in zip(distinct_weights(model), self.weights[ROWS], strict=True):
                    table.data[self.weights[ROW_IDS]] = rows.to(table.dtype)

    def fill(self, model: PreTrainedModel) -> None:
        """Give their trained values to the new adapters of a model."""
        trained = {name: each for name, each in self.weights.items() if is_adapter(name)}
        with reading_export(self.folder):
            if trained.keys() != set(filter(is_adapter, model.state_dict())):
                raise ValueError(f"its adapters are not for the layers of {self.base}")
            model.load_state_dict(trained, strict=False)


def load_adapted(
    auto_class: Any, name: str, dtype: torch.dtype, meant_for: torch.device = CPU
) -> PreTrainedModel:
    """Load a stock model, or a folder of adapters over its base. It is on the CPU until `place`."""
    if not (adapters := Adapters.read(name)):
        return pretrained.load_model(auto_class, name, dtype=dtype)
    model = pretrained.load_model(auto_class, str(adapters.base), dtype=dtype)
    adapters.write_rows(model)
    handle = adapt(model, adapters.lora)
    adapters.fill(model)
    if merges_adapters(meant_for):
        merge(handle)
    for key, weight in model.named_parameters():
        if is_adapter(key):  # peft makes them in float32.
            weight.data = weight.data.to(dtype)
    return model.eval()


def described_model(
    auto_class: Any, files: dict[str, str], base: str | None, dtype: torch.dtype
) -> PreTrainedModel:
    """Build a checkpoint's model, with the weights of `base` or else with empty ones."""
    if base is None:
        model = pretrained.empty_model(auto_class.from_config, files, dtype)
    else:
        model = load_adapted(auto_class, base, dtype)
    model.generation_config = GenerationConfig.from_dict(
        json.loads(files[pretrained.GENERATION_FILE])
    )
    return model


def place(model: torch.nn.Module, spec: ModelSpec, device: torch.device) -> None:
    """Move a loaded model to its device, where all its users, and those of its base, share it."""
    borrowed: dict[torch.Tensor, tuple[ModelSpec, str]] = {}
    if not merges_adapters(device) and (adapters := Adapters.read(spec.name)):
        base = ModelSpec(str(adapters.base))
        changed = set(distinct_weights(model) if ROWS in adapters.weights else ())
        for name, weight in model.named_parameters():
            if not (is_adapter(name) or weight in changed):
                borrowed[weight] = base, stock_name(name)
    share(model, spec, device, borrowed)
