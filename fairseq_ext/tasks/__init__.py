"""fairseq tasks. Importing this registers them."""

from fairseq_ext.tasks import (  # noqa: F401
    bert_pretraining,
    causal_language_modeling,
    discriminative_reranking_nmt,
    nbest_reranking,
)
