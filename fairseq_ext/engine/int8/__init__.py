"""Scoring in int8 on a CPU."""
