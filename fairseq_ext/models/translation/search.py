"""N-best lists from a Hugging Face translation model, by beam search or by sampling."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from fairseq_ext.engine.attention_kernels import without_cudnn_attention
from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.lists.nbest import Hypothesis
from fairseq_ext.models.storage.pretrained import quietly
from fairseq_ext.models.translation.huggingface import HfTranslationModel
from fairseq_ext.models.translation.scorer import score_pairs


@dataclass(frozen=True)
class Search:
    """`max_length` is in tokens; None allows twice the source's and 20 more."""

    size: int
    sampling: bool = False
    temperature: float = 1.0
    top_p: float = 1.0
    epsilon: float = 0.0
    max_length: int | None = None


def generate(
    translator: HfTranslationModel, sources: list[Ids], search: Search, seed: int
) -> tuple[list[list[Hypothesis]], int]:
    """Each source's hypotheses from best to worst, and how many ran into the length limit."""
    ids, is_token = padded_with_mask(sources, translator.tokenizer.pad_token_id, translator.device)
    limit = min((search.max_length or 2 * ids.shape[1] + 20) + 1, translator.max_length)
    settings = {
        "max_length": limit,
        "max_new_tokens": None,
        "decoder_start_token_id": translator.start_id,
    }
    if translator.forced_id is not None:
        settings["forced_bos_token_id"] = translator.forced_id
    rows = run_search(translator.model, ids, is_token, search, settings, seed)

    end = translator.tokenizer.eos_token_id
    targets = [
        tuple(row[: row.index(end) + 1] if end in row else row) for row in rows[:, 1:].tolist()
    ]
    repeated = [source for source in sources for _ in range(search.size)]
    sums = score_pairs(translator, repeated, targets).tolist()
    texts = translator.tokenizer.batch_decode(targets, skip_special_tokens=True)
    lengths = [len(target) - (translator.forced_id is not None) for target in targets]
    cut_off = sum(len(target) >= limit - 1 for target in targets)
    return scored_lists(texts, sums, lengths, [{} for _ in texts], search.size), cut_off


def scored_lists(
    texts: list[str], sums: list[float], lengths: list[int], extras: list[dict[str, str]], size: int
) -> list[list[Hypothesis]]:
    """A score is the mean log-probability of a token under the model, whatever the search."""
    hypotheses = [
        Hypothesis(text.strip(), total / max(length, 1), {"log_probability": total}, extra=extra)
        for text, total, length, extra in zip(texts, sums, lengths, extras, strict=True)
    ]
    lists = [hypotheses[start : start + size] for start in range(0, len(hypotheses), size)]
    return [sorted(group, key=lambda h: (bool(h.extra), -(h.score or 0.0))) for group in lists]


@torch.inference_mode()
@without_cudnn_attention()
def run_search(
    model: PreTrainedModel,
    ids: Tensor,
    is_token: Tensor,
    search: Search,
    own: Mapping[str, object],
    seed: int,
) -> Tensor:
    """The model's own settings, such as its banned tokens, stand under ours."""
    config = copy.deepcopy(model.generation_config)
    settings = {
        "num_return_sequences": search.size,
        "num_beams": 1 if search.sampling else search.size,
        "do_sample": search.sampling,
        **own,
    }
    if search.sampling:  # Left alone, transformers samples from the top 50 only.
        settings |= {"temperature": search.temperature, "top_p": search.top_p, "top_k": 0}
        settings["epsilon_cutoff"] = search.epsilon
    elif search.size > 1:
        settings["length_penalty"] = 1.0
    for name, value in settings.items():
        setattr(config, name, value)
    with torch.random.fork_rng([ids.device] if ids.is_cuda else []), quietly():
        torch.manual_seed(seed)
        return model.generate(
            input_ids=ids, attention_mask=is_token.long(), generation_config=config
        )
