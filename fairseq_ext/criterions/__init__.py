"""fairseq criterions. Importing this registers them."""

from fairseq_ext.criterions import (  # noqa: F401
    kl_divergence_reranking,
    kl_divergence_rereanking,
    mlm_nsp,
)
