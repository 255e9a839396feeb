"""`tune` against MERT, and against a misleading tuning set.

python benchmarks/tuning.py noise VALID TEST    test BLEU with and without five random features
python benchmarks/tuning.py length VALID TEST   test scores for each way to tune the length
python benchmarks/tuning.py speed SPLIT         10 features on 3,000 lists made from SPLIT's

A split is the path of its .nbest (or .nbest.gz), .src and .ref files, without the ending.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from mert import mert
from sacrebleu import corpus_bleu, corpus_chrf

from fairseq_ext import NBestList, Reranker, ScoringOptions, read_lists, tune
from fairseq_ext.features.running import LoadedFeatures
from fairseq_ext.features.spec import name_features
from fairseq_ext.tuning.metrics import get_metric
from fairseq_ext.tuning.tuner import Tuner, TuningSettings, choose_columns
from fairseq_ext.tuning.tuning_set import TuningSet, tuning_set

BLEU = get_metric("bleu")
SEEDS = 10


def read(split: str) -> list[NBestList]:
    nbest = next(path for path in (f"{split}.nbest", f"{split}.nbest.gz") if Path(path).exists())
    return list(read_lists(nbest, f"{split}.src", f"{split}.ref"))


def prepare(split: str, features: list[str]) -> tuple[TuningSet, list[str]]:
    lists, specs = read(split), name_features(features)
    names = choose_columns(lists, [column for spec in specs for column in spec.columns])
    return tuning_set(LoadedFeatures(specs, ScoringOptions()).run(lists), names, BLEU), names


def score(data: TuningSet, weights: np.ndarray) -> float:
    return BLEU.score(data.statistics[data.picks(weights)].sum(0))


def with_noise(data: TuningSet, generator: np.random.Generator) -> TuningSet:
    return replace(
        data, values=np.hstack([data.values, generator.normal(size=(len(data.values), 5))])
    )


def noise(valid_split: str, test_split: str) -> None:
    features = ["mbr=chrf", "mbr=bleu", "guards"]
    (valid, names), (test, _) = prepare(valid_split, features), prepare(test_split, features)
    tuners = {
        "tune": lambda data, names, seed: np.array(
            [*Tuner(names, BLEU, TuningSettings(seed=seed)).fit(data).weights.values()]
        ),
        "MERT": lambda data, names, seed: mert(data, BLEU, seed=seed),
    }
    print(f"decoder {score(test, np.eye(len(names))[0]):.2f}; means of {SEEDS} seeds:")
    for name, tuner in tuners.items():
        clean, noisy = [], []
        for seed in range(SEEDS):
            generator = np.random.default_rng(seed)
            clean.append(score(test, tuner(valid, names, seed)))
            weights = tuner(
                with_noise(valid, generator), names + [f"noise{i}" for i in range(5)], seed
            )
            noisy.append(score(with_noise(test, generator), weights))
        costs = np.subtract(clean, noisy)
        print(
            f"{name} {np.mean(clean):.2f}, with noise {np.mean(noisy):.2f}: "
            f"it costs {costs.mean():.3f}, at worst {costs.max():.3f}"
        )


def length(valid_split: str, test_split: str) -> None:
    valid, test = read(valid_split), read(test_split)
    references = [[nbest.references[0] for nbest in test]]

    def report(name: str, reranker: Reranker, note: str = "") -> None:
        texts = reranker.rerank(test)
        scores = (metric(texts, references).score for metric in (corpus_bleu, corpus_chrf))
        print(f"{name:34}", "test BLEU {:.2f}, chrF {:.2f}".format(*scores), note)

    report("decoder", Reranker())
    for options in ({}, {"metric": "bleu+chrf"}, {"keep_length": False}):
        for features in ([], ["mbr=chrf"]):
            weights = tune(valid, features, **options)
            gain = weights.tuning["tuned"] - weights.tuning["decoder"]
            note = f"(tuning gain {gain:.2f}, {len(weights.tuning['warnings'])} warnings)"
            report(f"{options} {features}", Reranker(weights), note)


def speed(split: str) -> None:
    """Real statistics, repeated. Every feature is informative, so none is spared by selection."""
    data, _ = prepare(split, [])
    generator = np.random.default_rng(0)
    chosen = generator.integers(len(data.sizes), size=3000)
    rows = np.concatenate([data.starts[i] + np.arange(data.sizes[i]) for i in chosen])
    truth = BLEU.sentence_scores(data.statistics[rows])[:, None]
    hints = truth + generator.normal(scale=50, size=(len(rows), 10))
    by_row = np.hstack([data.values[rows, :2], hints]), data.statistics[rows]
    lines = np.arange(len(chosen))
    big = TuningSet(
        *by_row,
        data.sizes[chosen],
        data.places[rows],
        data.systems[rows],
        lines,
        lines,
        data.domains[chosen],
        data.demerits[rows],
        data.means[chosen],
    )
    print(f"{len(rows):,} hypotheses, the decoder's score, the length and 10 features")

    start = time.perf_counter()
    fit = Tuner(["decoder_score", "length", *(f"hint{i}" for i in range(10))], BLEU).fit(big)
    print(f"tune, with cross-validation: {time.perf_counter() - start:.1f} s, BLEU {fit.tuned:.2f}")
    start = time.perf_counter()
    weights = mert(big, BLEU)
    print(f"MERT, without: {time.perf_counter() - start:.1f} s, BLEU {score(big, weights):.2f}")


if __name__ == "__main__":
    benchmarks = {"noise": noise, "length": length, "speed": speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("splits", nargs="+")
    args = parser.parse_args()
    benchmarks[args.benchmark](*args.splits)
