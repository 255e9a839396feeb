"""N-best lists from a Hugging Face translation model, by beam search or by sampling."""

import copy
from dataclasses import dataclass

import torch
from transformers import GenerationConfig

from fairseq_ext.nbest.lists import Hypothesis
from fairseq_ext.nn.attention_kernels import without_cudnn_attention
from fairseq_ext.nn.batching import Ids, padded_with_mask
from fairseq_ext.translation.huggingface import HfTranslationModel
from fairseq_ext.translation.scorer import score_pairs


@dataclass(frozen=True)
class Search:
    """`max_length` is in tokens; None allows twice the source's and 20 more."""

    size: int
    sampling: bool = False
    temperature: float = 1.0
    top_p: float = 1.0
    epsilon: float = 0.0
    max_length: int | None = None


@torch.inference_mode()
@without_cudnn_attention()
def generate(
    translator: HfTranslationModel, sources: list[Ids], search: Search, seed: int
) -> tuple[list[list[Hypothesis]], int]:
    """Each source's hypotheses from best to worst, and how many ran into the length limit.

    A score is the mean log-probability of a token under the model itself, whatever the search.
    """
    ids, is_token = padded_with_mask(sources, translator.tokenizer.pad_token_id, translator.device)
    config = _generation_config(translator, search, ids.shape[1])
    gpus = [translator.device] if translator.device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        rows = translator.model.generate(
            input_ids=ids, attention_mask=is_token.long(), generation_config=config
        )

    end = translator.tokenizer.eos_token_id
    targets = [
        tuple(row[: row.index(end) + 1] if end in row else row) for row in rows[:, 1:].tolist()
    ]
    repeated = [source for source in sources for _ in range(search.size)]
    sums = score_pairs(translator, repeated, targets).tolist()
    texts = translator.tokenizer.batch_decode(targets, skip_special_tokens=True)
    given = translator.forced_id is not None
    hypotheses = [
        Hypothesis(text.strip(), total / max(len(target) - given, 1), {"log_probability": total})
        for text, target, total in zip(texts, targets, sums, strict=True)
    ]
    lists = [hypotheses[i : i + search.size] for i in range(0, len(hypotheses), search.size)]
    cut_off = sum(len(target) >= config.max_length - 1 for target in targets)
    return [sorted(group, key=lambda h: -(h.score or 0.0)) for group in lists], cut_off


def _generation_config(
    translator: HfTranslationModel, search: Search, longest: int
) -> GenerationConfig:
    """The model's own settings, such as its banned tokens, under ours."""
    config = copy.deepcopy(translator.model.generation_config)
    settings: dict[str, object] = {
        "num_return_sequences": search.size,
        "num_beams": 1 if search.sampling else search.size,
        "do_sample": search.sampling,
        "max_length": min((search.max_length or 2 * longest + 20) + 1, translator.max_length),
        "max_new_tokens": None,
        "decoder_start_token_id": translator.start_id,
    }
    if translator.forced_id is not None:
        settings["forced_bos_token_id"] = translator.forced_id
    if search.sampling:  # Left alone, transformers samples from the top 50 only.
        settings |= {"temperature": search.temperature, "top_p": search.top_p, "top_k": 0}
        settings["epsilon_cutoff"] = search.epsilon
    elif search.size > 1:
        settings["length_penalty"] = 1.0
    for name, value in settings.items():
        setattr(config, name, value)
    return config
