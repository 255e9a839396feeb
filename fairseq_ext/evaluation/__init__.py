"""Scores, the verdict, tables and the HTML pages. Importing this needs no torch."""
