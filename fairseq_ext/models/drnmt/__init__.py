"""Compatibility with fairseq's DrNMT example: its flags, data and checkpoints."""
