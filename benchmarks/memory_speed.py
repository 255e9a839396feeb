"""How fast a large translation memory opens and answers, and what it misses of a full search.

python benchmarks/memory_speed.py TEXT... [--pairs 1000000] [--queries 300]

Each TEXT has a sentence on each line. The sources are drawn from their word bigrams, and three in
ten are edits of an earlier one, as in a real memory. Each query is such an edit. The full search is
RapidFuzz's, over every source. Linux only.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean, quantiles

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from fairseq_ext.text.memory.lookup import MOST_MATCHES, Memory
from fairseq_ext.text.memory.shelf import Shelf
from fairseq_ext.text.memory.wording import words_of

CLOSE_ENOUGH = 0.7
# Each runs in a process of its own, which prints the most memory that it held.
INDEXING = """
shelf = Shelf.of(read_pairs([folder / "past.tsv"]).pairs)
shelf.save(folder / "memory")
"""
OPENING = """
Memory([Shelf.load(folder / "memory")]).matches("A man opens the door.")
"""
PROGRAM = """
import sys
from pathlib import Path
from fairseq_ext.lists.past import read_pairs
from fairseq_ext.text.memory.lookup import Memory, Shelf
folder = Path(sys.argv[1])
{}
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


class Sentences:
    def __init__(self, paths):
        self.random, self.following, self.words = random.Random(1), defaultdict(list), []
        for path in paths:
            for line in Path(path).read_text(encoding="utf-8").replace('"', "").splitlines():
                self.words += (words := line.split())
                for word, following in zip(["", *words], [*words, ""], strict=True):
                    self.following[word].append(following)

    def new(self):
        words = [self.random.choice(self.following[""]) or "A"]
        while len(words) < 60 and (word := self.random.choice(self.following[words[-1]] or [""])):
            words.append(word)
        return " ".join(words)

    def edited(self, sentence):
        words, rate = [], self.random.uniform(0.05, 0.35)
        for word in sentence.split():
            other = self.random.choice(self.words)
            edits = ([other], [other, word], [])
            words += self.random.choice(edits) if self.random.random() < rate else [word]
        return " ".join(words) or sentence


def in_a_process(code, folder):
    start = time.perf_counter()
    command = [sys.executable, "-c", PROGRAM.format(code), folder]
    kilobytes = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return f"{time.perf_counter() - start:.2f} s, {kilobytes / 1000:,.0f} MB"


def timed(function, queries):
    results, times = [], []
    for query in queries:
        start = time.perf_counter()
        results.append(function(query))
        times.append(1000 * (time.perf_counter() - start))
    return results, times


def compare(memory, sources, queries):
    letters = defaultdict(lambda: chr(0x10000 + len(letters)))  # RapidFuzz is fastest on strings.

    def spelled(text):
        return "".join(map(letters.__getitem__, words_of(text)))

    def full_search(query):
        settings = {"scorer": Levenshtein.normalized_similarity, "limit": MOST_MATCHES}
        found = process.extract(spelled(query), choices, score_cutoff=CLOSE_ENOUGH, **settings)
        return [value for _, value, _ in found]

    choices = list(map(spelled, sources))
    ours, times = timed(memory.matches, queries)
    _, with_examples = timed(memory.find, queries)
    full, peer = timed(full_search, queries)
    # Matches of equal closeness may stand in for each other.
    missed = sum(
        place >= len(found) or found[place].closeness < value - 1e-3
        for found, values in zip(ours, full, strict=True)
        for place, value in enumerate(values)
    )
    print(f"A source's matches: {fmean(times):.2f} ms, and {quantiles(times, n=20)[-1]:.2f} at p95")
    print(f"With its approved translations and all examples: {fmean(with_examples):.2f} ms")
    print(f"The full search: {fmean(peer):.1f} ms, {fmean(peer) / fmean(times):.0f} times as long")
    print(f"Missed: {missed} of its {sum(map(len, full))} matches from {CLOSE_ENOUGH:.0%} on")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=300)
    args = parser.parse_args()
    sentences, distinct, sources = Sentences(args.texts), set(), []
    while len(sources) < args.pairs:
        is_edit = sources and sentences.random.random() < 0.3
        source = sentences.edited(sentences.random.choice(sources)) if is_edit else sentences.new()
        if source not in distinct:
            distinct.add(source)
            sources.append(source)
    queries = list(map(sentences.edited, sentences.random.sample(sources, args.queries)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = (f"{source}\t{source.upper()}\n" for source in sources)
        (folder / "past.tsv").write_text("source\ttarget\n" + "".join(rows), encoding="utf-8")
        (folder / "memory").mkdir()
        print(f"Reading and indexing {args.pairs:,} pairs: {in_a_process(INDEXING, name)}")
        size = sum(path.stat().st_size for path in (folder / "memory").iterdir())
        print(f"On disk: {size / 1e6:,.0f} MB")
        print(f"Starting Python, opening and one search: {in_a_process(OPENING, name)}")
        compare(Memory([Shelf.load(folder / "memory")]), sources, queries)


if __name__ == "__main__":
    main()
