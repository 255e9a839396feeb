"""Rerank n-best machine translation hypotheses."""

import sys

__version__ = "0.1.0"


def register() -> None:
    """Make the tasks, models and criterions known to fairseq. Calling it again does nothing."""


# `--user-dir` imports this package after fairseq. Everyone else is spared fairseq's slow import.
if "fairseq" in sys.modules:
    register()
