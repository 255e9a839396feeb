"""Linear attention with a softmax window (LoLCATs; Zhang et al. 2024), computed in float32.

    y = (γ Σ_window e^(s − c) v + φ(q)ᵀS) / (γ Σ_window e^(s − c) + φ(q)ᵀz)

s is a query's scaled product with a key, and c its largest s in the window. S = Σ φ(k) vᵀ and
z = Σ φ(k) run over the tokens that have left the window. The paper's gate γ is one number for each
head. Ours may also follow the query: γ = e^(g + u·q + a c).
"""

import math
from dataclasses import dataclass
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEATURE_MAPS = ("hedgehog", "t2r", "none")
GATES = ("head", "query")
CHUNK_TOKENS = 64
_FLOOR = 1e-12
_INITIAL_GATE = 0.1
_LOG_GATE_LIMIT = 20


class FeatureMap(nn.Module):
    """[batch, heads, ..., size] -> [batch, heads, ..., features], all positive"""

    def __init__(self, kind: str, heads: int, size: int) -> None:
        super().__init__()
        self.is_hedgehog = kind == "hedgehog"
        identity = torch.eye(size)
        if self.is_hedgehog:
            # It has room for half of the dimensions. Far tokens match in those that RoPE turns
            # slowest, which are the later ones of each half.
            slowest_first = (
                torch.arange(size).remainder(size // 2).argsort(descending=True, stable=True)
            )
            identity = identity[:, slowest_first[: size // 2]]
        self.weight = nn.Parameter(identity.repeat(heads, 1, 1))
        if not self.is_hedgehog:
            self.bias = nn.Parameter(torch.zeros(heads, 1, size))

    def forward(self, inputs: Tensor) -> Tensor:
        projected = inputs.flatten(2, -2) @ self.weight.float()
        if self.is_hedgehog:
            features = torch.cat([projected.softmax(-1), (-projected).softmax(-1)], dim=-1)
        else:
            features = projected + self.bias.float()  # The floor does the work of a ReLU.
        return features.clamp(min=_FLOOR).unflatten(2, inputs.shape[2:-1])


class QueryGate(nn.Module):
    """u·q + a c. With it a head can leave a window in which nothing matches, as a softmax does."""

    def __init__(self, heads: int, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(heads, size, 1))
        self.peak_weight = nn.Parameter(torch.zeros(heads, 1, 1))

    def forward(self, query: Tensor, peak: Tensor) -> Tensor:
        """[batch, heads, ..., size] and [batch, heads, ..., 1] -> [batch, heads, ..., 1]"""
        from_query = query.flatten(2, -2) @ self.weight.float()
        return (from_query + self.peak_weight.float() * peak.flatten(2, -2)).view(peak.shape)


@dataclass(frozen=True)
class Memory:
    """All that later tokens need of earlier ones. Its size does not depend on their number."""

    keys: Tensor  # [batch, key heads, window, size]
    values: Tensor  # [batch, key heads, window, size]
    is_token: Tensor  # [batch, window]
    sums: Tensor | None = None  # [batch, heads, features, size + 1]: S, and z as a last column

    def select(self, rows: Tensor) -> "Memory":
        tensors = (tensor for tensor in vars(self).values() if tensor is not None)
        return Memory(*(tensor[rows.to(tensor.device)] for tensor in tensors))


class LinearAttention(nn.Module):
    """The feature map `none` leaves only the window, as a control."""

    def __init__(
        self, heads: int, size: int, feature_map: str, window: int, gate: str = "head"
    ) -> None:
        super().__init__()
        self.window, self.has_features = window, feature_map != "none"
        if self.has_features:
            self.query_map = FeatureMap(feature_map, heads, size)
            self.key_map = FeatureMap(feature_map, heads, size)
        logit = torch.full((heads,), math.log(_INITIAL_GATE / (1 - _INITIAL_GATE)))
        # With one kind of attention alone the gate cancels, and DDP wants gradients for all.
        has_gate = self.has_features and window
        self.gate = nn.Parameter(logit) if has_gate else None
        self.query_gate = QueryGate(heads, size) if has_gate and gate == "query" else None

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, is_token: Tensor, scaling: float
    ) -> Tensor:
        """Each is [batch, heads or key heads, length, size], and `is_token` [batch, length]."""
        nothing = _empty_memory(key, value, min(self.window, query.shape[2]))
        return self.step(query, key, value, is_token, scaling, nothing)[0]

    def step(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        is_token: Tensor,
        scaling: float,
        memory: Memory | None,
    ) -> tuple[Tensor, Memory]:
        """As `forward`, for any number of tokens after those in `memory`."""
        memory = memory or _empty_memory(key, value, self.window)
        key, value = torch.cat([memory.keys, key], 2), torch.cat([memory.values, value], 2)
        is_token = torch.cat([memory.is_token, is_token], 1)
        with torch.autocast(query.device.type, enabled=False):
            output, sums = self._attend(query.float(), key, value, is_token, scaling, memory.sums)
        length = query.shape[2]
        # Copies, because a view would keep the whole prompt alive.
        key, value = key[:, :, length:].clone(), value[:, :, length:].clone()
        return output.to(query.dtype), Memory(key, value, is_token[:, length:].clone(), sums)

    def weights(self, query: Tensor, key: Tensor, is_token: Tensor, scaling: float) -> Tensor:
        """[batch, heads, length, length]: the share of each key in each query's output."""
        query, key = query.float(), _for_each_head(key, query.shape[1])
        slots = torch.arange(query.shape[2], device=query.device)
        age, is_key = slots[:, None] - slots, is_token[:, None, None]
        parts = []
        with torch.autocast(query.device.type, enabled=False):
            if self.window:
                in_window = is_key & (age >= 0) & (age < self.window)
                shares, mass = self._window_softmax(query * scaling, key.mT, in_window)
                parts.append(mass * shares)
            if self.has_features:
                products = self.query_map(query) @ self.key_map(key).mT
                parts.append(products * (is_key & (age >= self.window)))
        weights = sum(parts[1:], parts[0])
        return _divide(weights, weights.sum(-1, keepdim=True))

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        is_token: Tensor,
        scaling: float,
        sums: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """The keys start a window before the queries: key i leaves the window at query i."""
        heads, length = query.shape[1:3]
        window, chunk = key.shape[2] - length, min(CHUNK_TOKENS, length)
        key = _for_each_head(key, heads)
        # A column of ones makes each product give its normaliser too.
        value = F.pad(_for_each_head(value, heads), (0, 1), value=1)
        if extra := -length % chunk:
            query, key, value = (F.pad(part, (0, 0, 0, extra)) for part in (query, key, value))
            is_token = F.pad(is_token, (0, extra))
        query = query.unflatten(2, (-1, chunk))  # [batch, heads, chunks, chunk, size]

        parts = []
        if window:
            # Each chunk of queries meets `span` keys.
            span = chunk + window
            slots = torch.arange(span, device=query.device)
            age = slots[:chunk, None] + window - slots
            visible = (
                is_token.unfold(1, span, chunk)[:, None, :, None] & (age >= 0) & (age < window)
            )
            shares, mass = self._window_softmax(
                query * scaling, key.unfold(2, span, chunk), visible
            )
            parts.append(mass * (shares @ value.unfold(2, span, chunk).mT))
        if self.has_features:
            has_left = F.pad(is_token[:, :length], (0, extra))[:, None, :, None]
            leaving = (key[:, :, : length + extra], value[:, :, : length + extra] * has_left)
            key, value = (part.unflatten(2, (-1, chunk)) for part in leaving)
            older, sums = _causal_sums(self.query_map(query), self.key_map(key), value, sums)
            parts.append(older)
        total = sum(parts[1:], parts[0]).flatten(2, 3)[:, :, :length]
        weighted, normalizer = total.split([total.shape[-1] - 1, 1], dim=-1)
        return _divide(weighted, normalizer), sums

    def _window_softmax(
        self, query: Tensor, keys: Tensor, visible: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The softmax and γ Σ e^(s − c), for a scaled query and keys in columns."""
        scores = query @ keys + ~visible * (torch.finfo(query.dtype).min / 2)
        shares = scores.softmax(-1)
        peak, place = scores.max(-1, keepdim=True)
        mass = shares.gather(-1, place).reciprocal()
        if self.gate is None:
            return shares, mass
        logit = self.gate.float().view(-1, *[1] * (mass.ndim - 2))
        if self.query_gate is None:
            return shares, logit.sigmoid() * mass
        logit = logit + self.query_gate(query, peak * visible.any(-1, keepdim=True))
        return shares, logit.clamp(-_LOG_GATE_LIMIT, _LOG_GATE_LIMIT).exp() * mass


def _causal_sums(
    query: Tensor, key: Tensor, value: Tensor, sums: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Σ (query · key) value up to each position, and Σ key valueᵀ over all, on top of `sums`.

    The three are [batch, heads, chunks, chunk, n].
    """
    added = key.mT @ value
    if query.shape[2:4] == (1, 1):  # One token, as in generation.
        added = added if sums is None else added + sums[:, :, None]
        return query @ added, added[:, :, 0]
    first = torch.zeros_like(added[:, :, 0]) if sums is None else sums
    if added.is_cpu:  # There, cumsum along this axis is several times slower.
        running = torch.stack(list(accumulate(added.unbind(2), initial=first)), 2)
    else:
        running = torch.cat([first[:, :, None], added], 2).cumsum(2)
    return query @ running[:, :, :-1] + (query @ key.mT).tril() @ value, running[:, :, -1].clone()


def _divide(weighted: Tensor, normalizer: Tensor) -> Tensor:
    """Padding may see nothing at all."""
    return weighted / normalizer.masked_fill(normalizer == 0, 1)


def _for_each_head(grouped: Tensor, heads: int) -> Tensor:
    return (
        grouped.float()[:, :, None].expand(-1, -1, heads // grouped.shape[1], -1, -1).flatten(1, 2)
    )


def _empty_memory(key: Tensor, value: Tensor, window: int) -> Memory:
    key, value = (part.new_zeros(*part.shape[:2], window, part.shape[3]) for part in (key, value))
    return Memory(key, value, key.new_zeros(len(key), window, dtype=torch.bool))
