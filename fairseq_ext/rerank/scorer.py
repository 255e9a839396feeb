"""What a neural feature is handed, and the settings for running a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fairseq_ext.nbest.lists import NBestList

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")


class Scorer(Protocol):
    """A loaded model."""

    needs_source: bool

    def score(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        """One array for each list, with one score for each hypothesis; higher is better."""


@dataclass(frozen=True)
class ScoringOptions:
    """Where and how exactly models run. `device="auto"` takes a GPU if there is one."""

    device: str = "auto"
    precision: str = "auto"
    fused: bool = True
