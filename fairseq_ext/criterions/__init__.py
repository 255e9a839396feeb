"""fairseq criterions. Importing this registers them."""

from fairseq_ext.criterions import kl_divergence_reranking, kl_divergence_rereanking  # noqa: F401
