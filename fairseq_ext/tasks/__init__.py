"""fairseq tasks. Importing this registers them."""

from fairseq_ext.tasks import discriminative_reranking_nmt, nbest_reranking  # noqa: F401
