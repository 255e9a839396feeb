"""The task `nbest_reranking`: its data, its KL loss, and what it needs from a network."""
