"""N-best lists and the files that hold them. Importing this needs no torch."""

from fairseq_ext.nbest.formats import FORMATS
from fairseq_ext.nbest.lists import Hypothesis, NBestList
from fairseq_ext.nbest.reading import read_lists

__all__ = ["FORMATS", "Hypothesis", "NBestList", "read_lists"]
