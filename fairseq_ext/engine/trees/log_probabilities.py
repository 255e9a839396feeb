"""Log-probabilities of texts that were merged into prefix trees, for any left-to-right model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.batching import Ids, Integers, joined, largest_first, padded_batches
from fairseq_ext.engine.device_scorer import DeviceScorer, Work
from fairseq_ext.engine.linear import Slot
from fairseq_ext.engine.tokens import USUAL_REMEDY, unknown_token_faults
from fairseq_ext.engine.transfer import TensorBatch
from fairseq_ext.engine.trees.prefix_tree import PrefixTree, build_trees
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.text.markup import without_markup
from fairseq_ext.text.masking.alphabet import Alphabet
from fairseq_ext.text.masking.source import ModelSource

TREE_NODES = 256  # Attention grows with the square of this.

# A text to score: its ids from the start token to the end token, and the length of the prefix
# that is not scored, such as a prompt.
Text = tuple[Ids, int]


class TextTree(NamedTuple):
    """A source with its texts, as a tree whose paths are the texts without their last ids."""

    tree: PrefixTree
    texts: Sequence[Text]
    source: Ids = ()  # For a translation model.

    @property
    def size(self) -> int:
        return len(self.tree) + len(self.source)


def text_trees(texts: Sequence[Text], max_nodes: int, source: Ids = ()) -> list[TextTree]:
    """Sort the texts first to share the most. With 0 nodes, each text is a tree of its own."""
    remaining = iter(texts)
    trees = build_trees([ids[:-1] for ids, _ in texts], max_nodes)
    return [TextTree(tree, [next(remaining) for _ in tree.paths], source) for tree in trees]


class TreeModel(Protocol):
    """A left-to-right model, which may also read a source."""

    @property
    def device(self) -> torch.device: ...

    @property
    def batch_tokens(self) -> int: ...

    def tree_nodes(self, texts: Sequence[Text]) -> int:
        """How large a prefix tree of these texts is best; 0 if the model takes no trees."""

    def lay_out(self, trees: Sequence[TextTree]) -> Any:
        """A batch of trees. This runs in worker processes, which must not use the device."""

    def log_probabilities(self, batch: Any) -> Tensor:
        """[texts] in float32 and in nats, tree after tree."""

    def scoring_slots(self) -> list[Slot]:
        """The layers that may take a lower precision. The model must not be trained afterwards."""


class PairReader(ABC):
    """Turns an input and its output, both text, into the ids that a `TreeModel` scores."""

    name: str
    unknown_id: int | None
    needs_input, unknown_remedy = True, USUAL_REMEDY

    @property
    def longest_segment(self) -> int | None:
        """The most tokens of a segment, for a model that translates a sentence at a time."""
        return None

    @property
    def habits(self) -> tuple[str, Mapping[str, str]]:
        """The rare characters and the typography of an `Alphabet`, which training has found."""
        return "", {}

    @cached_property
    def alphabet(self) -> Alphabet:
        return Alphabet(self._input_ids, self._output_ids, self.unknown_id, *self.habits)

    @cached_property
    def _reversed_alphabet(self) -> Alphabet:
        return Alphabet(self._output_ids, self._input_ids, self.unknown_id)

    def check_room(self, sources: Sequence[str]) -> None:  # noqa: B027
        """Refuse a source that leaves the model no room to write. Most readers split such a one."""

    def source(self, text: str, *, at_any_stop: bool = False) -> ModelSource:
        return ModelSource(text, self.alphabet, self.longest_segment, at_any_stop=at_any_stop)

    def pairs(self, nbest: NBestList, *, reverse: bool = False) -> list[list[tuple[str, str]]]:
        """Return the input and output of each hypothesis's segments, as the search has them.

        With `reverse`, the inputs are the hypothesis's parts.
        """
        if not self.needs_input:
            return [[("", text)] for text in nbest.texts]
        if not reverse:
            return list(map(self.source(nbest.source or "").pairs, nbest.texts))
        source = ModelSource(nbest.source or "", self._reversed_alphabet, self.longest_segment)
        return [[(b, a) for a, b in source.pairs(text)] for text in nbest.texts]

    def _input_ids(self, text: str) -> Sequence[int]:
        return self.plain_ids([text], as_output=False)[0]

    def _output_ids(self, text: str) -> Sequence[int]:
        return self.plain_ids([text], as_output=True)[0]

    @abstractmethod
    def read(self, pairs: Sequence[tuple[str, str]]) -> tuple[list[tuple[Ids, Text]], int]:
        """The encoder's ids and the scored text for each pair, and how many texts were cut."""

    @abstractmethod
    def plain_ids(self, texts: list[str], *, as_output: bool) -> Sequence[Sequence[int]]:
        """The ids without the prompt, which is always known and would hide unknown tokens."""

    def check_languages(self, inputs: Sequence[Sequence[int]]) -> None:  # noqa: B027
        """Refuse inputs that leave the model to guess its target language."""

    def faults(self, pairs: Sequence[tuple[str, str]], *, reverse: bool = False) -> list[str]:
        """Return warnings about the lists. With `reverse`, the inputs are hypotheses."""
        # Markup gets masks, so its characters may well be unknown.
        inputs = self.plain_ids([without_markup(text) for text, _ in pairs], as_output=False)
        outputs = self.plain_ids([without_markup(text) for _, text in pairs], as_output=True)
        sources, hypotheses = (outputs, inputs) if reverse else (inputs, outputs)
        self.check_languages([ids for ids, _ in self.read(pairs)[0]])
        return unknown_token_faults(sources, hypotheses, self.unknown_id, self.unknown_remedy)


class TreeScorer(DeviceScorer):
    """log P(hypothesis | source) in nats, or with `reverse` log P(source | hypothesis).

    What the texts of one input share is computed once.
    """

    def __init__(
        self, network: TreeModel, reader: PairReader, *, reverse: bool = False, cuts: bool = False
    ) -> None:
        super().__init__(network.device, network.batch_tokens)
        self.network, self.reader, self.reverse = network, reader, reverse
        self.needs_source, self.cuts_long_texts = reader.needs_input, cuts
        network.tree_nodes([((0, 0), 1)])  # This probes the model, before any worker is forked.

    def faults(self, sample: Sequence[NBestList]) -> list[str]:
        return self.reader.faults(self._pairs(sample), reverse=self.reverse)

    def prepare(self, lists: Sequence[NBestList], batch_tokens: int) -> Work:
        parts = [own for nbest in lists for own in self.reader.pairs(nbest, reverse=self.reverse)]
        distinct = list(dict.fromkeys(pairs := [pair for own in parts for pair in own]))
        texts, cut = self.reader.read(distinct)
        self.check_cuts(self.reader.name, cut, lists)
        by_pair = dict(zip(distinct, texts, strict=True))
        work = tree_work(self.network, [by_pair[pair] for pair in pairs], batch_tokens)
        return replace(work, firsts=np.cumsum([0, *map(len, parts[:-1])]))

    def _pairs(self, lists: Sequence[NBestList]) -> list[tuple[str, str]]:
        sources = ((nbest.source or "") if self.needs_source else "" for nbest in lists)
        pairs = [(s, text) for s, nbest in zip(sources, lists, strict=True) for text in nbest.texts]
        return [(text, source) for source, text in pairs] if self.reverse else pairs

    def run(self, batch: Any) -> Tensor:
        return self.network.log_probabilities(batch)


def tree_work(model: TreeModel, pairs: Sequence[tuple[Ids, Text]], batch_tokens: int) -> Work:
    distinct, trees = sorted(set(pairs)), []
    nodes = min(model.tree_nodes([text for _, text in distinct]), batch_tokens)
    for source, group in groupby(distinct, key=lambda pair: pair[0]):
        trees += text_trees([text for _, text in group], nodes, source)
    sizes = [item.size for item in trees]
    groups = [
        [trees[i] for i in g] for g in padded_batches(largest_first(sizes), sizes, batch_tokens)
    ]
    scored = ((item.source, text) for group in groups for item in group for text in item.texts)
    places = {pair: place for place, pair in enumerate(scored)}
    return Work([model.lay_out(group) for group in groups], np.array([places[p] for p in pairs]))


@torch.inference_mode()
def sum_log_probabilities(model: TreeModel, pairs: Sequence[tuple[Ids, Text]]) -> np.ndarray:
    """The log-probability of each text given its source, computed without workers."""
    work = tree_work(model, pairs, model.batch_tokens)
    sums = torch.cat([model.log_probabilities(batch) for batch in work.batches])
    return sums.cpu().double().numpy()[work.places]


@dataclass(frozen=True)
class Predictions(TensorBatch):
    """The scored tokens: the node that predicts each, its id, and the text that it is in."""

    nodes: Tensor
    targets: Tensor
    owners: Tensor
    texts: int

    @classmethod
    def of(cls, trees: Sequence[TextTree], starts: Integers) -> "Predictions":
        """Collect the trees' scored tokens. `starts` has the number of each tree's first node."""
        texts = [text for item in trees for text in item.texts]
        paths = (path for item in trees for path in item.tree.paths)
        lengths = [len(ids) - given for ids, given in texts]
        nodes = joined(path[given - 1 :] for path, (_, given) in zip(paths, texts, strict=True))
        nodes += np.repeat(starts, [len(item.texts) for item in trees]).repeat(lengths)
        return cls(
            torch.from_numpy(nodes),
            torch.from_numpy(joined(ids[given:] for ids, given in texts)),
            torch.from_numpy(np.arange(len(texts)).repeat(lengths)),
            len(texts),
        )

    def sum(self, values: Tensor) -> Tensor:
        """[scored tokens] -> [texts]"""
        return values.new_zeros(self.texts).index_add(0, self.owners, values)
