"""Causal models whose softmax attention is replaced by linear attention (LoLCATs)."""
