"""Markup, numbers, words, terms and languages in a text. Importing this needs no torch."""
