"""Prefix trees, and how a left-to-right model reads and scores them."""
