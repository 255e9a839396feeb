"""Loading Hugging Face models by hub name or folder, with errors that a user can act on."""

import json
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.initialization import no_init_weights
from transformers.utils import logging as hf_logging

from fairseq_ext.errors import InputError

logger = logging.getLogger(__name__)


def load_config(name: str) -> PreTrainedConfig:
    with loading(name, "configuration"):
        return AutoConfig.from_pretrained(name, trust_remote_code=False)


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    with loading(name, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # Given a folder without tokenizer files, transformers makes up one with no words.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError("has no tokenizer files", "Save the model's tokenizer there", path=name)
    return tokenizer


def load_model(auto_class: type[PreTrainedModel], name: str, **options: object) -> PreTrainedModel:
    """The model in float32. Logs the weights that the files lack, since those start at random."""
    with loading(name, "model"):
        model, report = auto_class.from_pretrained(
            name,
            **{"dtype": torch.float32, **options},
            trust_remote_code=False,
            use_kernels=False,  # By default, a GPU makes transformers fetch code from the hub.
            output_loading_info=True,
        )
    missing = sorted(key for key in report["missing_keys"] if "pooler." not in key)
    if missing:
        logger.warning("%s has no weights for %s: they start at random", name, ", ".join(missing))
    return model


def model_files(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase) -> dict[str, str]:
    """The text files of a model's folder by name: with them and the weights, no hub is needed."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        texts = (p for p in Path(folder).iterdir() if p.suffix in (".json", ".jinja"))
        files = {path.name: path.read_text(encoding="utf-8") for path in texts}
    return {**files, "config.json": config.to_json_string()}


def empty_model(
    build: Callable[..., PreTrainedModel],
    files: dict[str, str],
    dtype: torch.dtype = torch.float32,
    **options: object,
) -> PreTrainedModel:
    """The model that `model_files` describes, with weights that are yet to be loaded."""
    config = AutoConfig.for_model(**json.loads(files["config.json"]))
    with no_init_weights():
        model = build(config, dtype=dtype, **options)
    model.tie_weights()  # That is skipped along with the initialisation.
    return model


@contextmanager
def loading(name: str, part: str) -> Iterator[None]:
    """Whatever goes wrong inside becomes an `InputError`."""
    remedy = "Give a Hugging Face model's name or a folder that save_pretrained wrote"
    path = Path(name)
    if path.is_file():
        raise InputError("this is a file, not a model's folder", remedy, path=name)
    looks_like_path = name.startswith((".", "/", "~")) or name.count("/") > 1
    if looks_like_path and not path.is_dir():
        raise InputError("no such folder", remedy, path=name)

    try:
        # A terminal shows how far a download is.
        with quietly(bars=sys.stderr.isatty() and not path.is_dir()):
            yield
    except Exception as error:  # The hub client, safetensors and tokenizers each have their own.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(f"cannot load the {part}: {cause}", remedy, path=name) from error


@contextmanager
def quietly(*, bars: bool = False) -> Iterator[None]:
    verbosity, had_bars = hf_logging.get_verbosity(), hf_logging.is_progress_bar_enabled()
    hf_logging.set_verbosity_error()  # Its report of unused head weights alarms for no reason.
    if not bars:
        hf_logging.disable_progress_bar()
    try:
        yield
    finally:
        hf_logging.set_verbosity(verbosity)
        if had_bars:
            hf_logging.enable_progress_bar()
