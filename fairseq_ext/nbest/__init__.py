"""N-best lists and the files that hold them. Importing this needs no torch."""
