"""A few rows of the embeddings and of the output layer that learn, while the others are frozen.

The tables stay plain frozen weights, and get the rows' values before each pass. The rows get their
gradient through terms whose value is zero, so nothing the size of the vocabulary is differentiated.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.models.word_tables import distinct_weights, word_tables

LEARNING_CHARACTERS = "learning_characters"  # Their key in a tokenizer's `init_kwargs`.
# Adam moves every weight by about the rate, and T5's embeddings are far larger than the rest.
_STEP_FOR_AN_EMBEDDING_OF_1 = 0.3


def learning_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    return tokenizer.convert_tokens_to_ids(list(tokenizer.init_kwargs.get(LEARNING_CHARACTERS, "")))


class LearningRows(nn.Module):
    """Holds the rows `ids` of each of the model's tables, divided by that table's `scales`."""

    ids: Tensor
    scales: Tensor

    def __init__(self, model: PreTrainedModel, ids: list[int]) -> None:
        super().__init__()
        self._tables = partial(distinct_weights, model)  # Not the model, which has its own parent.
        tables = self._tables()
        self.register_buffer("ids", torch.tensor(ids), persistent=False)
        values = torch.stack([table.detach()[ids] for table in tables])
        sizes = values.float().square().mean((1, 2), keepdim=True).sqrt()
        # A power of two, by which even 16 bits are divided exactly.
        scales = (_STEP_FOR_AN_EMBEDDING_OF_1 * sizes).clamp(min=1).log2().round().exp2()
        self.register_buffer("scales", scales.to(values))
        self.values = nn.Parameter(values / self.scales)
        places = {id(table): place for place, table in enumerate(tables)}
        *embeddings, head = word_tables(model)
        self._head = places[id(head.weight)]
        self._hooks = [
            each.register_forward_hook(partial(self._after_embedding, places[id(each.weight)]))
            for each in embeddings
        ]

    def write(self) -> None:
        """Copy the rows' values into the model's tables.

        A pass that awaits its gradient had the same values.
        """
        for table, rows in zip(self._tables(), self.values.detach() * self.scales, strict=True):
            table.data[self.ids] = rows.to(table.dtype)

    def merge(self) -> None:
        """Write the rows into the tables and remove the hooks, which leaves a stock model."""
        self.write()
        for hook in self._hooks:
            hook.remove()

    def around(self, output: Any) -> Any:
        """Return what takes the place of the engine's `OutputLayer` in training."""
        return _WithGradient(output, self)

    def after_head(self, head: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
        """A forward hook for a stock model's output layer."""
        return logits.index_add(-1, self.ids, self.zero_logits(inputs[0]).to(logits.dtype))

    def zero_logits(self, states: Tensor) -> Tensor:
        """Return zeros of shape [..., rows] that carry the gradient of the rows' logits."""
        return states.detach().float() @ self._zeros(self._head).T

    def _after_embedding(
        self, place: int, module: nn.Module, inputs: tuple[Tensor], states: Tensor
    ) -> Tensor:
        is_row = (inputs[0][..., None] == self.ids).float()
        zeros = is_row @ self._zeros(place) * vars(module).get("embed_scale", 1.0)
        return states + zeros.to(states.dtype)

    def _zeros(self, place: int) -> Tensor:
        rows = (self.values[place] * self.scales[place]).float()
        return rows - rows.detach()


@dataclass(frozen=True)
class _WithGradient:
    """The engine's output layer, whose results also have the gradient of the rows."""

    output: OutputLayer
    rows: LearningRows

    @property
    def device(self) -> torch.device:
        return self.output.device

    def __call__(self, states: Tensor, targets: Tensor, nodes: Tensor) -> Tensor:
        output, ids = self.output, self.rows.ids
        found, states = output(states, targets, nodes), states.detach()[nodes].float()
        is_target = targets[:, None] == ids
        if output.shortlist is not None:  # Its weights are only those of the shortlist.
            is_listed = torch.isin(ids, output.shortlist)
            targets = torch.searchsorted(output.shortlist, targets)
            ids = torch.searchsorted(output.shortlist, ids).where(is_listed, 0)
        with torch.no_grad(), torch.autocast(states.device.type, enabled=False):
            # A row's probability follows from the target's, and from the two logits.
            weight, bias = cast(Tensor, output.weight), output.bias
            leads = states @ weight[ids].float().T - (states * weight[targets]).sum(1, keepdim=True)
            if bias is not None:
                leads += bias[ids] - bias[targets, None]
            probabilities = (found[:, None] + leads).exp()
            if output.shortlist is not None:
                probabilities *= is_listed
        slopes = is_target.float() - probabilities
        return found + (slopes * self.rows.zero_logits(states)).sum(1)
