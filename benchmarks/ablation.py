"""What each feature of `fit` gives and costs: the tables and the plot of results.md.

python benchmarks/ablation.py quality OUT    # Each feature alone and left out: OUT/quality.json
python benchmarks/ablation.py speed OUT      # Each feature against the decoder: OUT/speed.json
python benchmarks/ablation.py plot SVG TITLE=OUT...

OUT is what `fairseq-ext fit DATA OUT` wrote, for DATA with a test split.
"""

import json
import sys
import time
from pathlib import Path

from sacrebleu import BLEU, CHRF
from sacrebleu.significance import PairedTest

import fairseq_ext
from fairseq_ext import Reranker, ScoringOptions, Weights, read_lists

DECODER, PROMPT, BEAM = "google-t5/t5-small", "translate English to German: ", 16
TIMED_LISTS, DECODED_AT_ONCE = 64, 8


def quality(out: str) -> None:
    valid, test = (list(read_lists(f"{out}/{split}.jsonl")) for split in ("valid", "test"))
    recipe = Weights.load(f"{out}/weights.json")
    columns = {spec.name: spec.columns for spec in recipe.features}
    subsets = {"All": list(columns), "No feature": []}
    subsets |= {f"`{name}` alone": [name] for name in columns}
    subsets |= {f"All but `{name}`": [n for n in columns if n != name] for name in columns}
    # The test lists lack the features that earned no weight.
    unscored = valid[0].hypotheses[0].features.keys() - test[0].hypotheses[0].features.keys()

    tuned = {}
    for title, subset in subsets.items():
        left_out = [column for name in columns if name not in subset for column in columns[name]]
        metric = recipe.tuning["metric"]
        tuned[title] = fairseq_ext.tune(valid, metric=metric, exclude=[*left_out, *unscored])
    systems = [(title, Reranker(weights).rerank(test)) for title, weights in tuned.items()]
    references = list(zip(*(nbest.references for nbest in test), strict=True))
    metrics = {"BLEU": BLEU(references=references), "chrF": CHRF(references=references)}
    _, results = PairedTest(systems, metrics, None, test_type="ar")()
    decoder = metrics["BLEU"].corpus_score(Reranker().rerank(test), None).score

    rows = []
    print("| | Validation, cross-validated | Test BLEU | p against all | chrF | p against all |")
    for title, bleu, chrf in zip(*results.values(), strict=True):
        cells = [f"{r.score:.2f} | {f'{r.p_value:.3f}' if r.p_value else ''}" for r in (bleu, chrf)]
        print(f"| {title} | {tuned[title].tuning['cross_validated']:.2f} | {' | '.join(cells)} |")
        used = [
            name for name in subsets[title] if any(map(tuned[title].columns.get, columns[name]))
        ]
        rows.append({"title": title, "used": used, "gain": bleu.score - decoder})
    Path(out, "quality.json").write_text(json.dumps(rows, indent=2))


def speed(out: str) -> None:
    """Models are loaded beforehand, and run in their default precision."""
    from fairseq_ext.nn.precision import device_and_dtype
    from fairseq_ext.translation.huggingface import HfTranslationModel
    from fairseq_ext.translation.search import Search, generate

    options = ScoringOptions("cpu")
    test = list(read_lists(f"{out}/test.jsonl"))
    lists = test[:: max(1, len(test) // TIMED_LISTS)][:TIMED_LISTS]

    decoder = HfTranslationModel(DECODER, *device_and_dtype(options), prompt=PROMPT)
    sources = sorted(decoder.encode([n.source for n in lists], as_target=False), key=len)
    start = time.perf_counter()
    for first in range(0, len(sources), DECODED_AT_ONCE):
        generate(decoder, sources[first : first + DECODED_AT_ONCE], Search(BEAM), seed=1)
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
    Path(out, "speed.json").write_text(json.dumps(shares, indent=2))


def plot(svg: str, *panels: str) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    pyplot.rcParams.update({"font.size": 9, "svg.hashsalt": "0"})
    figure, axes = pyplot.subplots(1, len(panels), figsize=(9, 3.8), squeeze=False)
    for axis, (title, out) in zip(axes[0], (panel.split("=", 1) for panel in panels), strict=True):
        shares = json.loads(Path(out, "speed.json").read_text())
        shown = ("alone", "All", f"All but `{max(shares, key=shares.get)}`")
        for row in json.loads(Path(out, "quality.json").read_text()):
            if row["used"] and row["title"].endswith(shown):
                point = sum(shares[name] for name in row["used"]), row["gain"]
                axis.plot(*point, "o", color="#1f5fa8" if len(row["used"]) == 1 else "#c4511b")
                label = row["title"].replace("`", "")
                axis.annotate(label, point, xytext=(6, -3), textcoords="offset points")
        axis.set(title=title, xscale="log", xlabel="Time to rerank, over the time to decode")
        axis.margins(x=0.25, y=0.1)
        axis.set(ylabel="Test BLEU gain", ylim=(0, None))
        axis.xaxis.set_major_formatter("{x:g}")
        axis.spines[["top", "right"]].set_visible(False)
    figure.tight_layout()
    figure.savefig(svg, metadata={"Date": None} if svg.endswith(".svg") else None)


if __name__ == "__main__":
    {"quality": quality, "speed": speed, "plot": plot}[sys.argv[1]](*sys.argv[2:])
