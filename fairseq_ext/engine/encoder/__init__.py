"""Fused, padding-free layers for BERT, RoBERTa and XLM-R."""
