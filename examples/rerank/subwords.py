"""Learn one subword model on parallel text, and write a folder for `--task translation`.

python examples/rerank/subwords.py TRAIN_SOURCE TRAIN_REFERENCE VALID_SOURCE VALID_REFERENCE OUT

The languages are called src and ref, and the folder serves both directions.
"""

import sys
from pathlib import Path

from fairseq_ext import InputError
from fairseq_ext.nbest.text import read_lines
from fairseq_ext.recipes.scratch_translator import write_subwords


def read_pairs(source: str, reference: str) -> list[tuple[str, str]]:
    # One file of a pair may end in blank lines.
    return list(zip(read_lines(source), read_lines(reference), strict=False))


if __name__ == "__main__":
    *paths, out = sys.argv[1:]
    try:
        write_subwords(
            {"train": read_pairs(*paths[:2]), "valid": read_pairs(*paths[2:])}, Path(out)
        )
    except InputError as error:
        sys.exit(f"error: {error}")
