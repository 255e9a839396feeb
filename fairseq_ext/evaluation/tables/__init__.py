"""The table for a paper: its figures, and how they are written."""
