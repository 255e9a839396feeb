"""fairseq models. Importing this registers them."""

from fairseq_ext.models import hf_reranker, ngram_reranker  # noqa: F401
