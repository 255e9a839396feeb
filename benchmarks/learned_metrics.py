"""Our COMET against unbabel-comet, which runs in an environment of its own, on the same weights.

    python benchmarks/learned_metrics.py NBEST SOURCE REFERENCE PEER_PYTHON

The model has XLM-R base's published weights under a random head of wmt22-comet-da's shape. MBR is
over the first 64 hypotheses of each list, which are topped up from the next lists if need be.
"""

import argparse
import json
import logging
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

from fairseq_ext import ScoringOptions, read_lists
from fairseq_ext.models.learned_metrics import open_metric_model
from fairseq_ext.tuning.metrics.learned import Triple

CANDIDATES = 64


def timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("nbest", "source", "reference", "peer_python"):
        parser.add_argument(name)
    parser.add_argument("--lists", type=int, default=16)
    parser.add_argument("--mbr-lists", type=int, default=2)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "auto"])
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fairseq_ext").setLevel(logging.INFO)  # It says what `auto` comes to.

    everything = list(read_lists(args.nbest, args.source, args.reference))
    starts = range(0, len(everything), max(1, len(everything) // args.lists))[: args.lists]
    lists = [everything[start] for start in starts]
    triples = [
        Triple(n.source, text, n.references[0]) for n in lists for text in dict.fromkeys(n.texts)
    ]
    pools = []
    for start in starts[: args.mbr_lists]:
        distinct = {
            h.text: h for nbest in everything[start:][:CANDIDATES] for h in nbest.hypotheses
        }
        pools.append(replace(everything[start], hypotheses=[*distinct.values()][:CANDIDATES]))
    work = {"triples": triples, "pools": [[nbest.source, nbest.texts] for nbest in pools]}
    (folder / "work.json").write_text(json.dumps(work))
    peer_script = Path(__file__).with_name("comet_peer.py")
    subprocess.run(
        [args.peer_python, peer_script, folder, str(torch.get_num_threads())], check=True
    )
    peer = json.loads((folder / "peer.json").read_text())

    ends = np.cumsum([len(set(nbest.texts)) for nbest in lists])[:-1]
    print(
        f"unbabel-comet: {len(triples) / peer['scoring']:.1f} hypotheses/s, "
        f"and for MBR {peer['mbr'] / len(pools):.2f} s a list"
    )
    print("| | Scoring, × unbabel-comet | MBR, × unbabel-comet | Rank correlation | Largest gap |")
    for precision in args.precisions:
        model = open_metric_model(str(folder), ScoringOptions("cpu", precision))
        model.score(triples[:16])
        scoring, scores = timed(lambda m=model: m.score(triples))
        mbr, _ = timed(lambda m=model: m.expected_scores(pools, aggregate=False))
        rows = zip(np.split(scores, ends), np.split(np.array(peer["scores"]), ends), strict=True)
        correlation = np.mean([spearmanr(*pair).statistic for pair in rows if len(pair[0]) > 1])
        ratios = f"{peer['scoring'] / scoring:.2f} | {peer['mbr'] / mbr:.2f}"
        gap = np.abs(scores - peer["scores"]).max()
        print(f"| {precision}: {model.precision} | {ratios} | {correlation:.4f} | {gap:.0e} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
