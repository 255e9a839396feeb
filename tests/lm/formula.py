"""The attention of LoLCATs, a query at a time."""

import itertools

import torch


def features(feature_map, head, vectors):
    projected = vectors @ feature_map.weight[head]
    if feature_map.is_hedgehog:
        return torch.cat([projected.softmax(-1), (-projected).softmax(-1)], -1).clamp(min=1e-12)
    return (projected + feature_map.bias[head, 0]).relu().clamp(min=1e-12)


def gate(attention, head, query, peak):
    if attention.gate is None:
        return 1
    if attention.query_gate is None:
        return attention.gate[head].sigmoid()
    u, a = attention.query_gate.weight[head, :, 0], attention.query_gate.peak_weight[head, 0, 0]
    return (attention.gate[head] + u @ query + a * peak).exp()


def attend_by_loop(attention, query, key, value, is_token, scaling):
    """Outputs and weights, which are zero at padding."""
    rows, heads, length, _ = query.shape
    outputs, weights = torch.zeros(query.shape), torch.zeros(rows, heads, length, length)
    for row, head, now in itertools.product(range(rows), range(heads), range(length)):
        if not is_token[row, now]:
            continue
        group, q = head // (heads // key.shape[1]), query[row, head, now]
        seen = [i for i in range(now + 1) if is_token[row, i]]
        recent = [i for i in seen if now - i < attention.window]
        older = [i for i in seen if i not in recent]
        shares = torch.zeros(length)
        if recent:
            scores = key[row, group, recent] @ q * scaling
            shares[recent] = (
                gate(attention, head, q * scaling, scores.max()) * (scores - scores.max()).exp()
            )
        if older and attention.has_features:
            keys = features(attention.key_map, head, key[row, group, older])
            shares[older] = keys @ features(attention.query_map, head, q)
        weights[row, head, now] = shares / shares.sum()
        outputs[row, head, now] = shares @ value[row, group] / shares.sum()
    return outputs, weights
