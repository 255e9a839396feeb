"""The cosine between the sentence embeddings of a source and its hypotheses."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModel

from fairseq_ext.engine.batching import Ids, packed_batches
from fairseq_ext.engine.device_scorer import DeviceScorer, Work
from fairseq_ext.engine.encoder import encode_rows, fuse_if_exact, pool_sequences
from fairseq_ext.engine.memory import size_for
from fairseq_ext.engine.precision import float_device_and_dtype
from fairseq_ext.engine.tokens import tokenizer_faults, truncate
from fairseq_ext.engine.transfer import fetch_later, on_device
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.prompt import Prompt
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.pretrained import (
    load_config,
    load_model,
    load_tokenizer,
    loading,
    stored_dtype,
)

_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ACTIVATIONS = {"Tanh": nn.Tanh, "Identity": nn.Identity}
Adjust = Callable[[NBestList, np.ndarray], np.ndarray]  # A last change to the cosines of a list.


class EmbeddingScorer(DeviceScorer):
    """Scores a hypothesis by the cosine between its sentence embedding and its source's.

    It pools as a sentence-transformers model's own files say, and by the mean without them.
    """

    needs_source = True

    def __init__(self, spec: ModelSpec, scoring: ScoringOptions, adjust: Adjust) -> None:
        device, dtype = float_device_and_dtype(scoring, partial(stored_dtype, str(spec)))
        super().__init__(device, size_for(device, on_cpu=2048, for_each_gib=1024))
        config = load_config(name := str(spec))
        if config.is_encoder_decoder:
            raise InputError(
                f"this {config.model_type} model is not a sentence encoder",
                "Give one such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
                path=name,
            )
        self.name, self.device, self.adjust = name, device, adjust
        self.prompt = (spec.prompt or Prompt()).with_source()
        self.tokenizer = load_tokenizer(name)
        self.pooling, self.head = _read_modules(name)
        self.head.to(device)
        self.model = load_model(AutoModel, name, dtype=dtype).to(device).eval()
        if scoring.fused:
            fuse_if_exact(self.model)
        self.cuts_long_texts = scoring.cut_long_texts
        limits = [getattr(config, "max_position_embeddings", 514) - 2]  # RoBERTa's start at 2.
        if self.cuts_long_texts:  # Where sentence-transformers cuts.
            own = (_read_json(name, "sentence_bert_config.json") or {}).get("max_seq_length")
            limits += [own, self.tokenizer.model_max_length]
        self.max_length = min(filter(None, limits))

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        return tokenizer_faults(self.tokenizer, sample)

    def prepare(self, lists: Sequence[NBestList], batch_tokens: int) -> Work:
        """Tokenize and batch the distinct texts of the lists.

        The result's places are [hypotheses, 2]: those of the source's vector and the hypothesis's.
        """
        pairs = [(nbest.source or "", text) for nbest in lists for text in nbest.texts]
        texts = list(dict.fromkeys(chain.from_iterable(pairs)))
        encoded = self.tokenizer(list(map(self.prompt.fill, texts)), verbose=False)
        rows, cut = truncate(encoded["input_ids"], self.max_length)
        self.check_cuts(self.name, cut, lists)
        sizes = [len(row) for row in rows]
        order = np.argsort(sizes, kind="stable")
        places = {texts[index]: place for place, index in enumerate(order)}
        batches = [[rows[i] for i in batch] for batch in packed_batches(order, sizes, batch_tokens)]
        return Work(batches, np.array([(places[a], places[b]) for a, b in pairs]))

    def run(self, rows: list[Ids]) -> Tensor:
        vectors = pool_sequences(encode_rows(self.model, rows), list(map(len, rows)), self.pooling)
        return nn.functional.normalize(self.head(vectors))

    def gather(self, outputs: Tensor, places: np.ndarray) -> Callable[[], np.ndarray]:
        sources, hypotheses = outputs[on_device(places, self.device)].unbind(1)
        return fetch_later((sources * hypotheses).sum(1))

    def finish(self, lists: Sequence[NBestList], scores: list[np.ndarray]) -> list[np.ndarray]:
        return list(map(self.adjust, lists, scores))


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors)


def _read_modules(name: str) -> tuple[str, nn.Sequential]:
    """Read a sentence-transformers model's kind of pooling, and the layers after it."""
    pooling, head = "mean", nn.Sequential()
    for module in _read_json(name, "modules.json") or []:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            pooling = _pooling(name, _read_json(name, f"{folder}/config.json") or {})
        elif kind == "Dense":
            head.extend(_dense(name, folder))
        elif kind == "Normalize":
            head.append(_Normalize())
        elif kind != "Transformer":
            raise _unsupported(name, f"module {kind}")
    return pooling, head


def _pooling(name: str, config: dict[str, Any]) -> str:
    prefix = "pooling_mode_"
    flags = [key[len(prefix) :] for key, on in config.items() if on and key.startswith(prefix)]
    mode = config.get("pooling_mode") or "+".join(_POOLING_FLAGS.get(flag, flag) for flag in flags)
    if mode not in _POOLING_FLAGS.values():
        raise _unsupported(name, f"pooling {mode!r}")
    return mode


def _dense(name: str, folder: str) -> list[nn.Module]:
    config = _read_json(name, f"{folder}/config.json") or {}
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise _unsupported(name, f"activation {activation}")
    if path := _find(name, f"{folder}/model.safetensors"):
        weights = load_file(path)
    elif path := _find(name, f"{folder}/pytorch_model.bin"):
        weights = torch.load(path, "cpu", weights_only=True)
    else:
        raise InputError(f"{folder} has no weights", "Download the whole model", path=name)
    outputs, inputs = weights["linear.weight"].shape
    linear = nn.Linear(inputs, outputs, bias="linear.bias" in weights)
    linear.load_state_dict({key.removeprefix("linear."): value for key, value in weights.items()})
    return [linear, _ACTIVATIONS[activation]()]


def _unsupported(name: str, part: str) -> InputError:
    remedy = "Compute the cosines with sentence-transformers, and give them as column=FILE"
    return InputError(f"its {part} is not supported", remedy, path=name)


def _find(name: str, file: str) -> str | None:
    """Return the path of one of a model's files, or None if the model is known to lack it.

    A file that cannot be fetched is an error.
    """
    if Path(name).is_dir():
        return str(Path(name, file)) if Path(name, file).is_file() else None
    spec = ModelSpec.parse(name)
    with loading(spec.name, "model"):
        return _fetch(spec, file)


def _fetch(spec: ModelSpec, file: str) -> str | None:
    try:
        return hf_hub_download(spec.name, file, revision=spec.revision)
    except LocalEntryNotFoundError:
        if try_to_load_from_cache(spec.name, file, revision=spec.revision) is not None:
            return None  # The cache has noted that there is none.
        raise InputError(
            f"the hub is out of reach, and the cache lacks {file}, which may say how it pools",
            "Use this feature once with a network, or give a folder that holds the whole model",
            path=str(spec),
        ) from None
    except EntryNotFoundError:
        return None


def _read_json(name: str, file: str) -> Any:
    path = _find(name, file)
    try:
        return None if path is None else json.loads(Path(path).read_bytes())
    except ValueError:
        raise InputError("this is not valid JSON", "Download the model again", path=path) from None
