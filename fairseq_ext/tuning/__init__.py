"""Metrics, features, tuning and significance. Importing this needs no torch."""
