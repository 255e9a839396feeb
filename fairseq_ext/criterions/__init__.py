"""fairseq criterions. Importing this registers them."""

from fairseq_ext.criterions import (  # noqa: F401
    attention_distillation,
    causal_lm,
    kl_divergence_reranking,
    kl_divergence_rereanking,
    mlm_nsp,
)
