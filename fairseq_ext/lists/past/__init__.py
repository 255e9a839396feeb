"""A translator's past work: the approved pairs of catalogues, translation memories and tables."""

from fairseq_ext.lists.past.reading import PastTranslations, read_pairs

__all__ = ["PastTranslations", "read_pairs"]
