"""Markup, numbers, words and languages in a text. Importing this needs no torch."""
