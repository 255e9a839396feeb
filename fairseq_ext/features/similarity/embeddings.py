"""The cosine between the sentence embeddings of a source and its hypotheses."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModel
from transformers.utils import cached_file

from fairseq_ext.errors import InputError
from fairseq_ext.nbest.lists import NBestList
from fairseq_ext.nn.batching import Ids, padded_with_mask, score_in_batches, truncate
from fairseq_ext.nn.encoder.fused import ENCODER_TYPES, fuse_encoder
from fairseq_ext.nn.precision import float_device_and_dtype
from fairseq_ext.rerank.scorer import Scorer, ScoringOptions
from fairseq_ext.storage.pretrained import load_config, load_model, load_tokenizer

_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 2048, 32_768
_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ACTIVATIONS = {"Tanh": nn.Tanh, "Identity": nn.Identity}


class EmbeddingScorer(Scorer):
    """Pools as a sentence-transformers model's own files say, and by the mean without them."""

    needs_source = True

    def __init__(self, name: str, scoring: ScoringOptions, *, prompt: str = "") -> None:
        device, dtype = float_device_and_dtype(scoring)
        config = load_config(name)
        if config.is_encoder_decoder:
            raise InputError(
                f"this {config.model_type} model is not a sentence encoder",
                "Give one such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
                path=name,
            )
        self.name, self.device, self.prompt = name, device, prompt
        self.tokenizer = load_tokenizer(name)
        self.pooling, self.head = _read_modules(name)
        self.head.to(device)
        self.model = load_model(AutoModel, name, dtype=dtype).to(device).eval()
        if scoring.fused and config.model_type in ENCODER_TYPES:
            fuse_encoder(self.model)
        limits = [
            (_read_json(name, "sentence_bert_config.json") or {}).get("max_seq_length"),
            self.tokenizer.model_max_length,
            getattr(config, "max_position_embeddings", 514) - 2,  # RoBERTa's start at 2.
        ]
        self.max_length = min(filter(None, limits))

    @torch.inference_mode()
    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        groups = [[nbest.source or "", *nbest.texts] for nbest in lists]
        texts = list(dict.fromkeys(text for group in groups for text in group))
        vectors = self._embed(texts)
        return [np.array([vectors[t] @ vectors[source] for t in rest]) for source, *rest in groups]

    def _embed(self, texts: list[str]) -> dict[str, np.ndarray]:
        if not texts:
            return {}
        encoded = self.tokenizer([self.prompt + text for text in texts], verbose=False)
        rows = truncate(encoded["input_ids"], self.max_length, self.name)
        sizes = [len(row) for row in rows]
        budget = _CPU_BATCH_TOKENS if self.device.type == "cpu" else _GPU_BATCH_TOKENS
        vectors = score_in_batches(self._unit_vectors, rows, sizes, budget, order=np.argsort(sizes))
        return dict(zip(texts, vectors, strict=True))

    def _unit_vectors(self, rows: list[Ids]) -> np.ndarray:
        ids, is_token = padded_with_mask(rows, self.tokenizer.pad_token_id or 0, self.device)
        hidden = self.model(input_ids=ids, attention_mask=is_token.long()).last_hidden_state
        pooled = self.head(self._pool(hidden.float(), is_token[..., None]))
        return nn.functional.normalize(pooled).cpu().double().numpy()

    def _pool(self, hidden: Tensor, is_token: Tensor) -> Tensor:
        """[batch, length, width] -> [batch, width]"""
        if self.pooling == "cls":
            return hidden[:, 0]
        if self.pooling == "max":
            return hidden.where(is_token, -torch.inf).amax(1)
        return hidden.where(is_token, 0.0).sum(1) / is_token.sum(1)


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors)


def _read_modules(name: str) -> tuple[str, nn.Sequential]:
    """The pooling, and the layers after it."""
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
    flags = [
        key.removeprefix(prefix) for key, on in config.items() if on and key.startswith(prefix)
    ]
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
    return cached_file(
        name,
        file,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )


def _read_json(name: str, file: str) -> Any:
    path = _find(name, file)
    try:
        return None if path is None else json.loads(Path(path).read_bytes())
    except ValueError:
        raise InputError("this is not valid JSON", "Download the model again", path=path) from None
