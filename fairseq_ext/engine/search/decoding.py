"""Prefix trees that grow by a level at each step, and what the model says of their next tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_ext.engine.batching import Ids, joined
from fairseq_ext.engine.device_scorer import finite
from fairseq_ext.engine.encoder_decoder import PackedTranslator
from fairseq_ext.engine.ensemble import EngineModel, log_of_mean
from fairseq_ext.engine.key_cache import KeyCache
from fairseq_ext.engine.layers import Source
from fairseq_ext.engine.packing import Packing, Paths, ToSources
from fairseq_ext.engine.search.workers import stop_if_abandoned
from fairseq_ext.engine.transfer import on_device


@dataclass(frozen=True)
class Prefixes:
    """The hypotheses that are being written, in the order of their sources."""

    sources: np.ndarray  # [rows], the number of each one's source
    tokens: np.ndarray  # [rows, 1 + length], from the start token on
    log_probabilities: np.ndarray  # [rows]

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def length(self) -> int:
        return self.tokens.shape[1] - 1


# A function on a search's scores. It gets the next tokens' log-probabilities, as [rows, words] on
# the model's device, and returns the scores to search by. It must leave its arguments as they are.
# A score of -inf rules a token out, and a prefix with no token left is given up.
Steer = Callable[[Prefixes, Tensor], Tensor]


@dataclass(frozen=True)
class SpecialTokens:
    start: int  # The decoder's first input.
    end: int
    forced: int | None = None  # Every output begins with it, and it is not scored.
    banned: Sequence[int] = ()
    # fairseq's rules for the end token: it never comes first, a beam search writes it at the
    # limit, and a list is complete with the first hypotheses that have it.
    ends_as_in_fairseq: bool = False


class Found(NamedTuple):
    """A hypothesis that a search found. It lacks the end token if it ran into its limit."""

    tokens: Ids
    log_probability: float  # The model's own, however the search was steered.


class Candidates(NamedTuple):
    """The candidate next tokens of each prefix, with their scores. Each array is [rows, count]."""

    tokens: np.ndarray
    scores: np.ndarray
    log_probabilities: np.ndarray

    def without_repeats(self, also: np.ndarray) -> "Candidates":
        """Rule out the trailing candidates, `also`, that are padding or repeat an earlier one."""
        if not also.size:
            return self
        first, scores = self.tokens.shape[1] - also.shape[1], self.scores.copy()
        earlier = np.where(scores[:, :first] > -np.inf, self.tokens[:, :first], -1)
        scores[:, first:][(also[:, :, None] == earlier[:, None]).any(2) | (also < 0)] = -np.inf
        return self._replace(scores=scores)


class _Member:
    """One model's part in a search: its encoded sources, its keys, and the prefixes' states."""

    def __init__(self, model: PackedTranslator, sources: Sequence[Ids], packing: Packing) -> None:
        assert model.encoder is not None
        self._model, self.output, stack = model, model.output, model.decoder.stack
        inputs = (on_device(each, model.device) for each in (joined(sources), packing.offsets))
        self._encoded = model.encoder(next(inputs), next(inputs), packing)
        self._cache = KeyCache([each.keys(self._encoded, stack.backend) for each in stack.layers])
        self._paths = np.zeros((len(sources), 0), np.int64)  # The slots of each prefix's tokens.

    def run(self, prefixes: Prefixes, parents: np.ndarray, to_sources: ToSources) -> None:
        """Run the decoder on each prefix's last token."""
        model, self._paths = self._model, self._cache.extend(self._paths[parents])
        states = model.decoder(
            on_device(prefixes.tokens[:, -1], model.device),
            torch.full([len(prefixes)], prefixes.length, device=model.device),
            Paths(to_sources.lengths, self._paths),
            Source(self._encoded, to_sources),
            self._cache,
        )
        self.states = states * model.output_scale


class Decoding:
    """The state of a search: a prefix tree for each source, which grows a level at each step.

    The sources are encoded once, and each step runs the decoder on the new nodes alone.
    """

    def __init__(
        self,
        model: EngineModel,
        sources: Sequence[Ids],
        special: SpecialTokens,
        steer: Steer | None = None,
    ) -> None:
        self._device, self.special, self._steer = model.device, special, steer
        self._packing = Packing.of_sequences([len(source) for source in sources])
        self._members = [_Member(each, sources, self._packing) for each in model.members]
        count = len(sources)
        starts = np.full((count, 1), special.start)
        self.prefixes = Prefixes(np.arange(count), starts, np.zeros(count))
        self._run(np.arange(count))
        if special.forced is not None:
            self.grow(np.arange(count), np.full(count, special.forced), np.zeros(count))

    def grow(self, parents: np.ndarray, tokens: np.ndarray, log_probabilities: np.ndarray) -> None:
        """Replace the prefixes by the rows `parents`, each with one more token, and run them."""
        old = self.prefixes
        self.prefixes = Prefixes(
            old.sources[parents],
            np.concatenate([old.tokens[parents], tokens[:, None]], axis=1),
            old.log_probabilities[parents] + log_probabilities,
        )
        if len(parents):
            self._run(parents)

    def found(self, parent: int, token: int, log_probability: float) -> Found:
        """The hypothesis that a prefix becomes with this last token."""
        tokens = (*self.prefixes.tokens[parent, 1:].tolist(), int(token))
        return Found(tokens, float(self.prefixes.log_probabilities[parent] + log_probability))

    def scores(self) -> tuple[Tensor, Tensor]:
        """Return the next tokens' scores and their log-probabilities, each as [rows, words]."""
        found = [each.output.log_probabilities(each.states) for each in self._members]
        scores = log_probabilities = log_of_mean(found)
        finite(log_probabilities.amax(1).cpu().numpy())
        if banned := self._banned:
            scores = scores.index_fill(1, on_device(np.array(banned), self._device), -torch.inf)
        return self._steer(self.prefixes, scores) if self._steer else scores, log_probabilities

    def best(
        self, count: int, also: np.ndarray | None = None, are_last: np.ndarray | None = None
    ) -> Candidates:
        """Return at least the `count` best tokens for each prefix, if the model has as many.

        They are followed by those in `also`, which is [rows, any] and padded with -1. The rows
        that `are_last` reach their limit with this token.
        """
        also = np.zeros((len(self.prefixes), 0), np.int64) if also is None else also
        if not (self.special.ends_as_in_fairseq and are_last is not None and are_last.any()):
            return self._candidates(count, also).without_repeats(also)
        ends = np.full((len(also), 1), self.special.end)
        with_ends = self._candidates(count, np.hstack([also, ends]))
        found = Candidates(*(part[:, :-1].copy() for part in with_ends)).without_repeats(also)
        found.scores[are_last] = -np.inf
        for part, whole in zip(found, with_ends, strict=True):
            part[are_last, 0] = whole[are_last, -1]
        return found

    @property
    def _banned(self) -> list[int]:
        special = self.special
        if special.ends_as_in_fairseq and not self.prefixes.length:
            return [*special.banned, special.end]
        return list(special.banned)

    def _candidates(self, count: int, also: np.ndarray) -> Candidates:
        """Return the best next tokens and those in `also`, among which one may stand twice."""
        (first, *others), banned = self._members, self._banned
        output, asked = first.output, on_device(also.clip(min=0), self._device)
        if self._steer or others:
            scores, log_probabilities = self.scores()
            tokens = torch.cat([scores.topk(min(count, output.words)).indices, asked], 1)
            parts = (tokens, scores.gather(1, tokens), log_probabilities.gather(1, tokens))
            words, allowed, found = (part.cpu().numpy() for part in parts)
        else:  # So the kernels never write out all the scores.
            best = output.likeliest(first.states, min(count + len(banned), output.words), asked)
            found, words = (part.cpu().numpy() for part in best)
            finite(found[:, 0])
            allowed = np.where(np.isin(words, banned), -np.inf, found) if banned else found
        return Candidates(words, allowed, found)

    def _run(self, parents: np.ndarray) -> None:
        stop_if_abandoned()
        counts, packing = np.bincount(self.prefixes.sources), self._packing
        alive = np.flatnonzero(counts)
        to_sources = ToSources(counts[alive], packing.starts[alive], packing.lengths[alive])
        for member in self._members:
            member.run(self.prefixes, parents, to_sources)
