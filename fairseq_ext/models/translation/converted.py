"""Decoding with CTranslate2, which is several times as fast as transformers."""

import hashlib
import json
import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import ctranslate2
import numpy as np
import torch
from filelock import FileLock

from fairseq_ext.engine.batching import Ids
from fairseq_ext.engine.calibration_lists import CHECK_LISTS
from fairseq_ext.engine.lower_precision import LOG_PROBABILITIES
from fairseq_ext.engine.precision import scoring_device
from fairseq_ext.engine.trees.log_probabilities import sum_log_probabilities
from fairseq_ext.files import cache_folder, content_hash, drafted, remove
from fairseq_ext.lists.nbest import CUT_OFF, LOG_PROBABILITY, Hypothesis
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.search import Search, best_first
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage.export import DESCRIPTION_FILE
from fairseq_ext.models.translation.huggingface import EncoderDecoder
from fairseq_ext.models.translation.tokenizer import HfReader

logger = logging.getLogger(__name__)

_MODEL_TYPES = ("t5", "mt5", "umt5", "marian", "bart", "mbart", "m2m_100", "pegasus")
_COMPUTE_TYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16", "int8": "int8"}
_LARGEST_ERROR = 0.05  # In nats for each token, on average.
_PROBE_TOKENS = 16
_PAD = "<pad>"  # The converter looks for this name in Marian's vocabulary.
_MOST_WORKERS = 4  # With more, each would get too few of a batch's sources.
_SOURCES_FOR_WORKERS = 8


class Converted:
    """A converted model, loaded in one precision. Calling it is a `Decode`."""

    def __init__(
        self,
        reader: HfReader,
        device: torch.device,
        precision: str,
        search: Search,
        workers: int,
        folder: Path,
    ) -> None:
        self.reader, self.search, self.workers = reader, search, workers
        self.penalties: dict[str, float] = {}
        threads = torch.get_num_threads()
        try:
            self._translator = ctranslate2.Translator(
                str(folder),
                device.type,
                device_index=device.index or 0,
                compute_type=_COMPUTE_TYPES[precision],
                inter_threads=workers,
                intra_threads=threads // workers,
            )
        finally:  # CTranslate2 sets OpenMP's count to a worker's, and torch shares that count.
            torch.set_num_threads(threads)
        # Some converted models do not know their first input, and take it from the prefix.
        has_start = json.loads((folder / "config.json").read_bytes())["decoder_start_token"]
        self._start = [] if has_start else [_name(reader, reader.start_id)]
        self._forced = [] if reader.forced_id is None else [_name(reader, reader.forced_id)]

    def __call__(self, inputs: list[Ids], length: int, seed: int) -> list[list[Hypothesis]]:
        ctranslate2.set_random_seed(seed % 2**31)
        tokenizer, lists = self.reader.tokenizer, []
        for found in self.run(inputs, length, self.search):
            texts = tokenizer.batch_decode([ids for ids, _ in found], skip_special_tokens=True)
            hypotheses = []
            for text, (ids, total) in zip(texts, found, strict=True):
                score = total / max(len(ids) - len(self._forced), 1)
                extra = {} if ids[-1:] == (tokenizer.eos_token_id,) else dict(CUT_OFF)
                features = {LOG_PROBABILITY: total}
                hypotheses.append(Hypothesis(text.strip(), score, features, extra=extra))
            lists.append(best_first(hypotheses))
        return lists

    def run(self, inputs: list[Ids], length: int, search: Search) -> list[list[tuple[Ids, float]]]:
        """For each input, the ids of its outputs with their summed log-probabilities."""
        settings: dict[str, float] = {"beam_size": search.beam}
        if search.sampling:
            settings = {"beam_size": 1, "sampling_topk": 0, "sampling_topp": search.top_p or 1}
            settings["sampling_temperature"] = search.temperature or 1
        prefix = self._start + self._forced
        try:
            results = self._translator.translate_batch(
                [[_name(self.reader, token) for token in row] for row in inputs],
                [prefix] * len(inputs) if prefix else None,
                max_batch_size=math.ceil(len(inputs) / self.workers),
                num_hypotheses=search.beam,
                max_input_length=0,
                min_decoding_length=0,
                max_decoding_length=length,
                return_scores=True,
                return_end_token=True,
                **settings,
                **self.penalties,
            )
        except RuntimeError as error:
            if "out of memory" in str(error):
                raise torch.OutOfMemoryError(str(error)) from error
            raise
        return [list(self._outputs(result)) for result in results]

    def _outputs(self, result: ctranslate2.TranslationResult) -> Iterator[tuple[Ids, float]]:
        padding = self.reader.tokenizer.pad_token_id
        for tokens, mean in zip(result.hypotheses, result.scores, strict=True):
            ids = tuple(padding if token == _PAD else int(token) for token in tokens)
            yield ids, mean * len(ids)

    def error(self, network: EncoderDecoder) -> float:
        """How far its log-probabilities lie from the stock model's, for a token of its output."""
        sources = [nbest.source or "" for nbest in CHECK_LISTS]
        inputs, _ = self.reader.encode(sources, as_output=False)
        length = min(_PROBE_TOKENS, self.reader.max_length - 1)
        lists = zip(inputs, self.run(inputs, length, Search(2)), strict=True)
        rows = [(source, ids, total) for source, found in lists for ids, total in found]
        texts = [(source, self.reader.as_text(ids)) for source, ids, _ in rows]
        errors = sum_log_probabilities(network, texts) - np.array([total for *_, total in rows])
        return float(abs(errors).sum()) / sum(len(ids) for _, ids, _ in rows)


def load_converted(
    spec: ModelSpec,
    network: EncoderDecoder,
    reader: HfReader,
    options: ScoringOptions,
    search: Search,
    source_count: int,
) -> Converted | None:
    """None if CTranslate2 lacks this model, search or precision, or gets the model wrong."""
    device, config = scoring_device(options), network.model.generation_config
    is_known = network.model.config.model_type in _MODEL_TYPES and device.type in ("cpu", "cuda")
    if not is_known or search.epsilon:
        return None
    trials, workers = [options.precision], _count_workers(device, search, source_count)
    if options.precision == "auto":
        is_wide = network.config.hidden_size >= LOG_PROBABILITIES.narrowest
        trials = ["int8" if device.type == "cpu" else "bf16", "fp32"] if is_wide else ["fp32"]
    try:
        supported = ctranslate2.get_supported_compute_types(device.type, device.index or 0)
        for precision in (each for each in trials if _COMPUTE_TYPES[each] in supported):
            load = partial(Converted, reader, device, precision, search, workers)
            converted = _open(_folder(spec), network, reader, load)
            if (error := converted.error(network)) <= _LARGEST_ERROR:
                for name in ("no_repeat_ngram_size", "repetition_penalty"):
                    if getattr(config, name):
                        converted.penalties[name] = getattr(config, name)
                logger.info(f"{spec}: decoding with CTranslate2 in {precision} on {device}")
                return converted
            logger.info(f"In {precision}, CTranslate2 is {error:.2f} nats off for each token.")
            del converted  # Before the next one loads.
    except Exception as error:  # The converter and the CUDA libraries raise many kinds.
        logger.warning(f"{spec}: CTranslate2 cannot run it ({error}), so decoding is slower.")
    return None


def _count_workers(device: torch.device, search: Search, source_count: int) -> int:
    """A decoding step is too small for threads to share well, so workers share the sources.

    They share the weights too. Each draws its own random numbers, so samples would depend on
    which worker was free.
    """
    if device.type != "cpu" or search.sampling or source_count < _SOURCES_FOR_WORKERS:
        return 1
    return math.gcd(torch.get_num_threads(), _MOST_WORKERS)


def _folder(spec: ModelSpec) -> Path:
    """An export keeps its converted model, in a hidden folder that is no part of its hash."""
    if not spec.is_local:
        key = hashlib.sha256(str(spec.pinned()).encode()).hexdigest()
    else:
        key = content_hash(spec.name)
        own = Path(spec.name, ".ctranslate2", key[:32])
        is_export = Path(spec.name, DESCRIPTION_FILE).exists()
        if own.exists() or (is_export and os.access(spec.name, os.W_OK)):
            return own
    return cache_folder() / "converted" / key[:32]


def _open(
    folder: Path, network: EncoderDecoder, reader: HfReader, load: Callable[[Path], Converted]
) -> Converted:
    """Convert the model, unless that has been done and the result still loads."""
    if converted := _load_if_whole(folder, load):
        return converted
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if converted := _load_if_whole(folder, load):  # Another process may have been faster.
            return converted
        remove(folder)
        with drafted(folder, folder.with_suffix(".tmp")) as draft:
            _convert(network, reader, draft)
    return load(folder)


def _load_if_whole(folder: Path, load: Callable[[Path], Converted]) -> Converted | None:
    try:
        return load(folder)
    except (RuntimeError, OSError, ValueError) as error:
        if "out of memory" in str(error):
            raise
        return None


def _convert(network: EncoderDecoder, reader: HfReader, folder: Path) -> None:
    """From the model as we loaded it, safely and at its revision. All precisions share the file."""
    config = network.model.config
    # The converter reads this setting, which only older configurations hold.
    config.normalize_before = config.model_type in ("mbart", "m2m_100", "pegasus")
    with tempfile.TemporaryDirectory() as configuration:
        config.save_pretrained(configuration)
        converter = ctranslate2.converters.TransformersConverter(configuration)
        converter.load_model = lambda *_, **__: network.model
        converter.load_tokenizer = lambda *_, **__: _numbering(reader, config.vocab_size)
        converter.convert(str(folder))


def _name(reader: HfReader, token: int) -> str:
    """CTranslate2 reads tokens as strings. Ours are the ids, so no vocabulary can be misread."""
    return _PAD if token == reader.tokenizer.pad_token_id else str(token)


def _numbering(reader: HfReader, size: int) -> SimpleNamespace:
    """What the converter asks of a tokenizer, with those names."""
    tokenizer, name = reader.tokenizer, partial(_name, reader)
    return SimpleNamespace(
        get_vocab=lambda: {name(token): token for token in range(size)},
        convert_ids_to_tokens=name,
        special_tokens_map={},
        pad_token=_PAD,
        bos_token=name(tokenizer.bos_token_id or 0),
        eos_token=name(tokenizer.eos_token_id),
        unk_token=name(tokenizer.unk_token_id or 0),
    )
