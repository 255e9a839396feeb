"""fairseq tasks. Importing this registers them."""

from fairseq_ext.tasks import nbest_reranking  # noqa: F401
