"""What each feature of `fit` gives: a route is tuned again without it.

python benchmarks/ablation.py OUT ROUTE [FEATURE[,FEATURE...] ...]

OUT is what `fairseq-ext fit DATA OUT` wrote, for DATA with a test split.
ROUTE is lists, own or all.
"""

import sys

import fairseq_ext
from fairseq_ext import Reranker, Weights, read_lists
from fairseq_ext.evaluation.choosing import Outputs
from fairseq_ext.tuning.metrics import get_metric


def main(out, route, *groups):
    ending = "jsonl" if route == "lists" else f"{route}.jsonl"
    valid, test = (list(read_lists(f"{out}/{split}.{ending}")) for split in ("valid", "test"))
    whole = Weights.load(out)
    weights = whole.routes[route].weights if whole.routes else whole
    metric, columns = weights.tuning["metric"], {s.name: s.columns for s in weights.features}
    # The test lists lack the features that earned no weight.
    unscored = valid[0].hypotheses[0].features.keys() - test[0].hypotheses[0].features.keys()
    texts = {"All features": Reranker(weights, reuse_scores=True).rerank(test)}
    held_out = {"All features": weights.tuning["cross_validated"]}
    for group in groups or columns:
        left_out = [column for name in group.split(",") for column in columns.get(name, ())]
        tuned = fairseq_ext.tune(valid, metric=metric, exclude=[*left_out, *unscored])
        texts[f"Without {group}"] = Reranker(tuned).rerank(test)
        held_out[f"Without {group}"] = tuned.tuning["cross_validated"]

    bleu, chrf, target = (
        Outputs.measure(test, texts, get_metric(name), seed=1) for name in ("bleu", "chrf", metric)
    )
    print(f"| | Valid {metric} | Test BLEU | Test chrF | p in {metric} |")
    for name in texts:
        scores = f"{held_out[name]:.2f} | {bleu.score(name):.2f} | {chrf.score(name):.2f}"
        print(f"| {name} | {scores} | {target.p_value(name, 'All features'):.3f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
