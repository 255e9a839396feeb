"""What every family of models needs to train under fairseq-train."""

import functools
import logging
from dataclasses import field
from importlib import import_module
from pathlib import Path
from typing import Any


def flag(default: object, help: str) -> Any:
    """A field of a config class, which fairseq turns into a flag."""
    return field(default=default, metadata={"help": help})


def import_fairseq() -> None:
    """Without a handler on the root logger, this import would turn on every debug message."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        import_module("fairseq")
    finally:
        logging.root.removeHandler(placeholder)


@functools.cache
def register_with_fairseq(*families: str) -> None:
    """Import each task.py, model.py and criterion.py, which register what they hold."""
    import_fairseq()
    root = Path(__file__).parent.parent
    for folder in ["training/reranking", *(f"models/{family}" for family in families)]:
        for path in sorted(file.relative_to(root) for file in (root / folder).rglob("*.py")):
            if path.stem in ("task", "model", "criterion"):
                import_module(".".join(["fairseq_ext", *path.with_suffix("").parts]))
    import_module(f"{__name__}.optimizer")
    for patch in import_module(f"{__name__}.patches").PATCHES:
        patch()
