"""Datasets for fairseq, and the caches behind them."""
