"""Damages well-formed files of every format at random, and looks for a traceback or a hang.

python -m benchmarks.fuzz SECONDS [SEED]
"""

import logging
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from fairseq_ext import InputError, Reranker, Weights, read_lists
from fairseq_ext.lists import FORMATS
from fairseq_ext.lists.formats.json_lines import to_json
from fairseq_ext.lists.score_files import read_numbers
from tests.lists.test_formats import LISTS, WRITERS

PIECES = [*'||| " [ ] { } , : = - 0 1e999 -inf NaN null true \\ud800 \\ ￭ <0xFF> @@ |0-1|'.split()]
PIECES += ["\n", "\t", " ", "\x1b", " ||| ", "9" * 40, "[" * 150]
PIECES += ['"system": 1, ', '"choices": [{}], ', '"error": [], ']
SECONDS_FOR_A_FILE = 20
OTHER_FILES = {
    "weights": Weights({"length": 1.0})
    .to_json(Path())
    .replace("[]", '[{"kind": "guards", "name": "g"}]'),
    "table": "system\tline\tscore\na\t1\t-2.5\nb\t1\t3\n",
    "system": '{"doc_id": 1, "source": "a", "translation": "b"}\n',
}


def damaged(text, rng):
    for _ in range(rng.randint(1, 4)):
        start, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        insert = rng.choice([rng.choice(PIECES), text[other : other + rng.randint(0, 30)]])
        text = text[:start] + insert + text[start + rng.choice([0, 0, 1, 3, 12]) :]
    return text


def read(name, path, rng):
    if name == "weights":
        Weights.load(path)
    elif name == "table":
        read_numbers(path, read_lists({"a": path, "b": path}, format="plain"))
    else:
        options = {"format": rng.choice([None, None, *FORMATS]) if rng.random() < 0.2 else None}
        options |= {"beam": 2, "remove_bpe": rng.choice([None, "sentencepiece", "opennmt"])}
        lists = list(read_lists([path, path] if name == "system" else path, **options))
        Reranker().rerank(lists)
        "".join(map(to_json, lists)).encode()


def main(path, seconds, seed="0"):
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"A hang on {path.read_bytes()}"))
    files = {name: "\n".join(write(LISTS)) for name, write in WRITERS.items()} | OTHER_FILES
    rng, outcomes, end = random.Random(seed), Counter(), time.monotonic() + float(seconds)
    while time.monotonic() < end:
        name = rng.choice(list(files))
        path.write_bytes(damaged(files[name], rng).encode())
        signal.alarm(SECONDS_FOR_A_FILE)
        try:
            read(name, path, rng)
            outcomes["read"] += 1
        except InputError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"The file was {path.read_bytes()}")
            raise
    print(dict(outcomes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder, "file"), *sys.argv[1:])
