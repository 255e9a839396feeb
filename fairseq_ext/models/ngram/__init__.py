"""A linear reranker over word n-grams."""
