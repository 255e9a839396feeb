"""fairseq models. Importing this registers them."""

from fairseq_ext.models import (  # noqa: F401
    discriminative_nmt_reranker,
    hf_bert,
    hf_causal_lm,
    hf_reranker,
    linearized_lm,
    ngram_reranker,
)
