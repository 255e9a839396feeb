"""Ways to a translation: who proposes the hypotheses, and whether they are reranked."""
