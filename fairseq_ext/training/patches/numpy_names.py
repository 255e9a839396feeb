"""A name that fairseq uses and NumPy 2 removed."""

from types import SimpleNamespace

import numpy as np


def restore_numpy_compat() -> None:
    """The task language_modeling and --num-batch-buckets ask for `numpy.compat.long`."""
    vars(np).setdefault("compat", SimpleNamespace(long=int))
