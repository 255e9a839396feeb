"""fairseq models. Importing this registers them."""

from fairseq_ext.models import discriminative_nmt_reranker, hf_reranker, ngram_reranker  # noqa: F401
