"""The last layer of a causal model from transformers, which can often be run apart."""

from typing import Any

import torch
from torch import Tensor

from fairseq_ext.nn.probing import agree, probe_tokens, probing


def finish_logits(config: Any, logits: Tensor) -> Tensor:
    """What Cohere, Granite and Gemma do after their last linear layer."""
    if scale := getattr(config, "logit_scale", None):
        logits = logits * scale
    if divisor := getattr(config, "logits_scaling", None):
        logits = logits / divisor
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = (logits / cap).tanh() * cap
    return logits


def head_is_separable(model: Any) -> bool:
    """Whether the logits are the output of the last linear layer, after `finish_logits`."""
    head, outputs = model.get_output_embeddings(), []
    if head is None:
        return False

    def replace(module: Any, inputs: Any, output: Tensor) -> Tensor:
        values = torch.linspace(-90, 90, output.shape[-1]).to(output).expand_as(output)
        outputs.append(values)
        return values.clone()

    with probing(model), head.register_forward_hook(replace):
        logits = model(probe_tokens(model), use_cache=False).logits
    config = model.config.get_text_config()
    return len(outputs) == 1 and agree(logits, finish_logits(config, outputs[0]))
