"""The table for a paper, from scored lists. `making.py` has the public function."""
