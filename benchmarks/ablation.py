"""What each feature of `fit` gives and costs.

python benchmarks/ablation.py quality OUT [FEATURE ...]    # Tuned again without each in turn
python benchmarks/ablation.py speed OUT                    # Each against the decoder

OUT is what `fairseq-ext fit DATA OUT` wrote, for DATA with a test split.
"""

import sys
import time

from sacrebleu import BLEU, CHRF
from sacrebleu.significance import PairedTest

import fairseq_ext
from fairseq_ext import Reranker, ScoringOptions, Weights, read_lists

DECODER, PROMPT, BEAM = "google-t5/t5-small", "translate English to German: ", 16
TIMED_LISTS, DECODED_AT_ONCE = 64, 8


def quality(out: str, *features: str) -> None:
    valid, test = (list(read_lists(f"{out}/{split}.jsonl")) for split in ("valid", "test"))
    recipe = Weights.load(out)
    # The test lists lack the features that earned no weight.
    unscored = valid[0].hypotheses[0].features.keys() - test[0].hypotheses[0].features.keys()
    systems = [("All", Reranker(recipe, reuse_scores=True).rerank(test))]
    for spec in (spec for spec in recipe.features if spec.name in features or not features):
        left_out = [*spec.columns, *unscored]
        weights = fairseq_ext.tune(valid, metric=recipe.tuning["metric"], exclude=left_out)
        systems.append((f"Without `{spec.name}`", Reranker(weights).rerank(test)))

    references = list(zip(*(nbest.references for nbest in test), strict=True))
    metrics = {"BLEU": BLEU(references=references), "chrF": CHRF(references=references)}
    _, results = PairedTest(systems, metrics, None, test_type="ar", n_samples=2000)()
    print("| | Test BLEU | p against all | chrF | p against all |")
    for title, *scores in zip(*results.values(), strict=True):
        cells = [f"{r.score:.2f} | {f'{r.p_value:.3f}' if r.p_value else ''}" for r in scores]
        print(f"| {title} | {' | '.join(cells)} |")


def speed(out: str) -> None:
    """Models are loaded beforehand, and run in their default precision."""
    from fairseq_ext.engine.precision import device_and_dtype
    from fairseq_ext.models.search import Search
    from fairseq_ext.models.spec import ModelSpec
    from fairseq_ext.models.translation.generator import Generator

    options = ScoringOptions("cpu")
    test = list(read_lists(f"{out}/test.jsonl"))
    lists = test[:: max(1, len(test) // TIMED_LISTS)][:TIMED_LISTS]

    sources = sorted((nbest.source for nbest in lists), key=len)
    generate = Generator(ModelSpec.parse(DECODER, PROMPT), *device_and_dtype(options), sources)
    start = time.perf_counter()
    for first in range(0, len(sources), DECODED_AT_ONCE):
        generate(sources[first : first + DECODED_AT_ONCE], Search(BEAM), seed=1)
    decoding = time.perf_counter() - start
    print(f"decoding: {decoding / len(lists):.3f} s a list")

    shares = {}
    for spec in Weights.load(f"{out}/weights.json").features:
        reranker = Reranker(features=[spec], options=options)
        reranker.rerank(test[1:2])
        start = time.perf_counter()
        reranker.rerank(lists)
        shares[spec.name] = (time.perf_counter() - start) / decoding
        print(f"{spec.name}: {shares[spec.name]:.4f} of that")
    print(f"all: {sum(shares.values()):.4f} of that")


if __name__ == "__main__":
    {"quality": quality, "speed": speed}[sys.argv[1]](*sys.argv[2:])
