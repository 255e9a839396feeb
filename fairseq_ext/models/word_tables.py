"""The embeddings and the output layer of an encoder-decoder of transformers."""

from typing import Any

from torch import Tensor
from transformers import PreTrainedModel


def word_tables(model: PreTrainedModel) -> list[Any]:
    """Return the modules that have a row for each token. They may share their weights."""
    halves = (model, model.get_encoder(), model.get_decoder())
    modules = [*(half.get_input_embeddings() for half in halves), model.get_output_embeddings()]
    return list(dict.fromkeys(modules))


def distinct_weights(model: PreTrainedModel) -> list[Tensor]:
    return list({id(table.weight): table.weight for table in word_tables(model)}.values())
