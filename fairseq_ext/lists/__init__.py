"""N-best lists and the files that hold them. Importing this needs no torch."""

from fairseq_ext.lists.formats import FORMATS
from fairseq_ext.lists.nbest import Hypothesis, NBestList
from fairseq_ext.lists.reading import read_lists

__all__ = ["FORMATS", "Hypothesis", "NBestList", "read_lists"]
