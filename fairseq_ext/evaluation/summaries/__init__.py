"""Evaluations, inspections and weights as plain text for the terminal."""
