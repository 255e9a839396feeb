"""Causal language models: training, scoring, storing and linearizing them."""
