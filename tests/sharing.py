"""A program that shares its objects among threads and forks, and prints what came of it."""

import json
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from fairseq_ext import Hypothesis, InputError, NBestList, Reranker, ScoringOptions, Translator
from fairseq_ext.models.writer import Writer

SOURCES = ["bad w1 w2", "bad w3"]
WEIGHTS, OPTIONS = sys.argv[1], ScoringOptions("cpu", "fp32")
loads, load = [], Writer.__init__
Writer.__init__ = lambda *arguments: loads.append(1) or load(*arguments)
torch.set_num_threads(2)
translator, together = Translator(WEIGHTS, options=OPTIONS), threading.Barrier(5)


def translate():
    try:
        return translator.translate(SOURCES)
    except InputError as error:
        return str(error)


def rerank():
    lists = [NBestList(0, [Hypothesis("w1"), Hypothesis("w2 w3")], SOURCES[0])]
    return Reranker(WEIGHTS, options=OPTIONS).rerank(lists)


def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(translate).get(timeout=100)


def in_a_fork_during_a_call():
    has_begun, may_end = threading.Event(), threading.Event()

    def waiting(items, *_):
        has_begun.set()
        may_end.wait()
        return items

    with ThreadPoolExecutor(1) as threads:
        threads.submit(translator.rank, SOURCES, progress=waiting)
        has_begun.wait()
        try:
            return in_a_fork()
        finally:
            may_end.set()


def at_once(call):
    together.wait()
    return call()


with ThreadPoolExecutor(5) as threads:
    found = {"threads": list(threads.map(at_once, [translate] * 4 + [rerank])), "loads": len(loads)}
found["alone"] = [translate()] * 4 + [rerank()]
torch.ones(2**20).exp()  # This thread now has OpenMP's threads, as after a larger model.
found |= {"fork": in_a_fork(), "fork during a call": in_a_fork_during_a_call()}
print(json.dumps(found))
