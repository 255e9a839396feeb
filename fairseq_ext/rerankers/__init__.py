"""Rerankers that learn from n-best lists, by the KL loss or from a teacher."""
