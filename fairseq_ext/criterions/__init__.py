"""fairseq criterions. Importing this registers them."""

from fairseq_ext.criterions import kl_divergence_reranking  # noqa: F401
