"""A copy of a translation model or a causal LM, in the precision of its files."""

import shutil
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from fairseq_ext.files import drafted
from fairseq_ext.models.adapters.folder import load_adapted
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.export import DESCRIPTION_FILE
from fairseq_ext.models.storage.opening import StoredModel, open_model


def save_whole(model: ModelSpec, output: Path) -> None:
    """Write a hub model, a folder or a checkpoint as a stock folder, with any adapters merged."""
    with (
        open_model(model, stock=StoredModel).as_pretrained() as name,
        drafted(output, output.with_suffix(".tmp")) as draft,
    ):
        pretrained.load_tokenizer(name).save_pretrained(draft)
        translates = pretrained.load_config(name).is_encoder_decoder
        auto_class = AutoModelForSeq2SeqLM if translates else AutoModelForCausalLM
        pretrained.save_model(load_adapted(auto_class, name, pretrained.stored_dtype(name)), draft)
        copy_description(name, draft)


def copy_description(name: str, draft: Path) -> None:
    """Copy an export's description, which holds its prompt, if the model has one."""
    if Path(name, DESCRIPTION_FILE).exists():
        shutil.copyfile(Path(name, DESCRIPTION_FILE), draft / DESCRIPTION_FILE)
