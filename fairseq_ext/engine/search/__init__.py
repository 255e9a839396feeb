"""Beam search and sampling, for every architecture that has a table, on any backend and device.

The device runs the model and finds each beam's candidates. The host chooses among them, in arrays
that are too small to gain from a device.
"""
