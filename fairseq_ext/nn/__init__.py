"""Networks, losses and batched scoring. Nothing here imports fairseq."""
