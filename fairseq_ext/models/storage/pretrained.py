"""Loading Hugging Face models, with errors that a user can act on.

A name is a folder or a hub name, which may end in `@REVISION`.
"""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from packaging.version import Version
from tokenizers import Tokenizer
from transformers import (
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.initialization import no_init_weights
from transformers.utils import logging as hf_logging

from fairseq_ext.errors import InputError, needing_memory
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.turns import taking_turn

logger = logging.getLogger(__name__)

_T5_TYPES = ("t5", "mt5", "umt5")
# Older releases let umT5's decoder see later tokens. This is the first that we know to be right.
_OLDEST_RIGHT = {"umt5": "5.27.1"}
GENERATION_FILE = "generation_config.json"
_NAME_OR_FOLDER = "Give a Hugging Face model's name or a folder that save_pretrained wrote"
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def load_config(name: str) -> PreTrainedConfig:
    return _from_pretrained(AutoConfig, name, "configuration")


def stored_dtype(name: str) -> torch.dtype:
    """Return the precision of a model's files. T5 gets bf16 for fp16, which it would overflow."""
    config = load_config(name)
    dtype = config.dtype or config.get_text_config().dtype
    if dtype == torch.float16 and config.model_type in _T5_TYPES:
        return torch.bfloat16
    return dtype if dtype in (torch.float16, torch.bfloat16) else torch.float32


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    # With mistral-common installed, transformers would take a tokenizer of another kind.
    tokenizer = _from_pretrained(AutoTokenizer, name, "tokenizer", mistral_format=False)
    tokenizer.init_kwargs.pop("mistral_format", None)
    if isinstance(tokenizer, transformers.T5Tokenizer) and tokenizer.unk_token_id not in (2, None):
        # That class takes id 2 for an unknown character, which in madlad is the end of the text.
        state = json.loads(tokenizer.backend_tokenizer.to_str())
        state["model"]["unk_id"] = tokenizer.unk_token_id
        tokenizer.backend_tokenizer.model = Tokenizer.from_str(json.dumps(state)).model
    # Given a folder without tokenizer files, transformers makes up one with no words.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError("has no tokenizer files", "Save the model's tokenizer there", path=name)
    return tokenizer


def load_model(auto_class: type[PreTrainedModel], name: str, **options: object) -> PreTrainedModel:
    """Load a model, by default in float32, and warn of the weights that its files lack."""
    # With use_kernels, a GPU would make transformers fetch code from the hub.
    options = {"dtype": torch.float32, "use_kernels": False, "output_loading_info": True, **options}
    model, report = _from_pretrained(auto_class, name, "model", **options)
    _check_version(model, name)
    _mend_t5_embeddings(model)
    missing = sorted(key for key in report["missing_keys"] if "pooler." not in key)
    if missing:
        logger.warning("%s has no weights for %s: they start at random", name, ", ".join(missing))
    return model


def _check_version(model: PreTrainedModel, name: str | None = None) -> None:
    needed, found = _OLDEST_RIGHT.get(model.config.model_type, "0"), transformers.__version__
    if Version(found) < Version(needed):
        cause = f"transformers {found} may compute {model.config.model_type} wrongly"
        raise InputError(cause, f"Run `pip install 'transformers>={needed}'`", path=name)


def _mend_t5_embeddings(model: PreTrainedModel) -> None:
    """Give a T5's encoder the decoder's embeddings, if it got the output layer in their place.

    Some releases of transformers do that to madlad, whose files name only the decoder's.
    """
    if model.config.model_type in _T5_TYPES and hasattr(model, "lm_head"):
        embeddings = model.decoder.embed_tokens.weight
        if model.shared.weight is model.lm_head.weight:
            model.shared.weight = model.encoder.embed_tokens.weight = embeddings


def _from_pretrained(auto_class: Any, name: str, part: str, **options: object) -> Any:
    spec = ModelSpec.parse(name)
    with taking_turn(), loading(spec.name, part), _without_conversion():
        return auto_class.from_pretrained(
            spec.name, revision=spec.revision, trust_remote_code=False, **options
        )


@contextmanager
def _without_conversion() -> Iterator[None]:
    """Keep transformers from downloading a second copy of `.bin` weights, as safetensors."""
    if _NO_CONVERSION in os.environ:
        yield
        return
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield
    finally:
        del os.environ[_NO_CONVERSION]


def save_model(model: PreTrainedModel, folder: Path) -> None:
    """Save a model as `save_pretrained` does, without checking its generation config.

    transformers loads many that it refuses to save, such as a temperature without sampling.
    """
    own = model.generation_config
    model.generation_config = transformers.GenerationConfig()
    try:
        with quietly():
            model.save_pretrained(folder)
    finally:
        model.generation_config = own
    own.to_json_file(folder / GENERATION_FILE, keys_to_pop=["compile_config"])


def model_files(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, *, raw: bool = False
) -> dict[str, str]:
    """Return the text files of a model's folder by name: all that it needs beside its weights.

    With `raw`, files that are no text are included, and all are read as Latin-1.
    """
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        files = {
            path.name: path.read_bytes().decode("latin-1" if raw else "utf-8")
            for path in sorted(Path(folder).iterdir())
            if path.is_file() and (raw or path.suffix in (".json", ".jinja"))
        }
    if model.can_generate():
        files[GENERATION_FILE] = model.generation_config.to_json_string()
    return {**files, "config.json": model.config.to_json_string()}


def write_files(files: dict[str, str], folder: Path, *, raw: bool = False) -> None:
    for name, content in files.items():
        (folder / Path(name).name).write_bytes(content.encode("latin-1" if raw else "utf-8"))


def stored_tokenizer(files: dict[str, str], *, raw: bool = False) -> PreTrainedTokenizerBase:
    """Build a tokenizer from the files that `model_files` returned."""
    with tempfile.TemporaryDirectory() as folder:
        write_files(files, Path(folder), raw=raw)
        return load_tokenizer(folder)


def stored_config(files: dict[str, str]) -> PreTrainedConfig:
    return AutoConfig.for_model(**json.loads(files["config.json"]))


def empty_model(
    build: Callable[..., PreTrainedModel],
    files: dict[str, str],
    dtype: torch.dtype = torch.float32,
    **options: object,
) -> PreTrainedModel:
    """Build a model with empty weights from the files that `model_files` returned."""
    with no_init_weights():
        model = build(stored_config(files), dtype=dtype, **options)
    _check_version(model)
    model.tie_weights()  # That is skipped along with the initialisation.
    return model


@contextmanager
def loading(name: str, part: str, remedy: str = _NAME_OR_FOLDER) -> Iterator[None]:
    """Turn any failure to load a `part` of the model `name` into an `InputError`."""
    path = Path(name)
    if path.is_file():
        raise InputError("this is a file, not a model's folder", remedy, path=name)
    looks_like_path = name.startswith((".", "/", "~")) or name.count("/") > 1
    if looks_like_path and not path.is_dir():
        raise InputError("no such folder", remedy, path=name)

    try:
        # A terminal shows how far a download is.
        with quietly(bars=sys.stderr.isatty() and not path.is_dir()), needing_memory("the model"):
            yield
    except InputError:
        raise
    except Exception as error:  # The hub client, safetensors and tokenizers each have their own.
        if _is_gated(error):
            remedy = f"Accept its licence at https://huggingface.co/{name}"
            remedy += ", and then log in with `hf auth login` or set HF_TOKEN"
            raise InputError("this model is gated", remedy, path=name) from error
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(f"cannot load the {part}: {cause}", remedy, path=name) from error


def _is_gated(error: BaseException | None) -> bool:
    """Return whether the hub refused a gated model. transformers and PEFT wrap that error."""
    while error is not None and not isinstance(error, GatedRepoError):
        error = error.__cause__ or error.__context__
    return error is not None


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
