import pytest
from transformers import AutoModelForPreTraining

from tests.support import tiny_model, tiny_tokenizer, write_documents


@pytest.fixture(scope="session")
def text_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    write_documents(folder / "train.txt", 24, seed=1)
    write_documents(folder / "valid.txt", 9, seed=2)
    return folder


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    """A BERT with both heads."""
    folder = tmp_path_factory.mktemp("bert")
    tiny_model("bert", AutoModelForPreTraining).save_pretrained(folder)
    tiny_tokenizer("bert").save_pretrained(folder)
    return folder
