"""What the translation memory gives, beside the writer alone and beside pasting the closest match.

python benchmarks/memory_quality.py OUT

OUT is what `fairseq-ext fit DATA OUT --model ...` wrote, for DATA with a test split.
"""

import json
import sys
from pathlib import Path

from fairseq_ext import Reranker, Weights, read_lists
from fairseq_ext.api.memories import open_memory
from fairseq_ext.evaluation.choosing import Outputs
from fairseq_ext.tuning.metrics import get_metric

PASTED_FROM = 0.7


def main(out):
    def best_of(proposer):
        return Reranker().rerank(read_lists(f"{out}/work/written/test.{proposer}.jsonl"))

    lists = list(read_lists(f"{out}/work/written/test.writer.jsonl"))
    memory, writer = open_memory(None, Weights.load(out)), best_of("writer")
    matches = [memory.matches(nbest.source) for nbest in lists]
    close = [
        own[0].translation if own and own[0].closeness >= PASTED_FROM else "" for own in matches
    ]
    picks = list(map(json.loads, Path(out, "test.out.jsonl").read_text().splitlines()))
    texts = {
        "The writer alone": writer,
        "The closest match pasted": [a or b for a, b in zip(close, writer, strict=True)],
        "translate": [pick["text"] for pick in picks],
    }
    bleu, chrf, mean = (
        Outputs.measure(lists, texts, get_metric(name), seed=1)
        for name in ("bleu", "chrf", "bleu+chrf")
    )
    print("| | BLEU | chrF | The lead of translate, in their mean | p |")
    for name in texts:
        scores = f"{bleu.score(name):.2f} | {chrf.score(name):.2f}"
        lead = mean.score("translate") - mean.score(name)
        print(f"| {name} | {scores} | {lead:+.2f} | {mean.p_value(name, 'translate'):.3f} |")
    approved = sum(bool(pick.get("approved")) for pick in picks)
    unmended = sum("unmended" in pick["faults"] for pick in picks)
    print(f"Of {len(lists):,} sources, {sum(map(bool, close)):,} have a match to paste.")
    print(f"{approved:,} get an approved translation, and {unmended:,} an unmended match.")


if __name__ == "__main__":
    main(*sys.argv[1:])
