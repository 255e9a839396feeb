"""A prompt as a user's message in a model's chat template."""

import tempfile
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from fairseq_ext.errors import InputError
from fairseq_ext.models.storage.pretrained import load_tokenizer


def as_chat(name: str, tokenizer: PreTrainedTokenizerBase, message: str) -> str:
    """The text up to where the model's answer begins. The source follows a message without it."""
    if not tokenizer.chat_template:
        raise InputError("has no chat template", "Give a prompt alone", path=name)
    if "{source}" not in message and "{text}" not in message:
        message += "{source}"
    messages = [{"role": "user", "content": message}]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def stock_tokenizer(files: dict[str, str]) -> PreTrainedTokenizerBase:
    """From the files that a `CausalLM` carries."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, Path(name).name).write_text(text, encoding="utf-8")
        return load_tokenizer(folder)
