"""MBR over several systems' output, beside each system alone.

python benchmarks/system_combination.py --systems A B C --reference REF0 REF1
"""

import argparse
from pathlib import Path

from sacrebleu import BLEU, CHRF

from fairseq_ext import Reranker, read_lists


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", required=True)
    parser.add_argument("--reference", nargs="+", required=True)
    args = parser.parse_args()
    lists = list(read_lists(args.systems, references=args.reference))
    references = list(zip(*(nbest.references for nbest in lists), strict=True))
    metrics = [BLEU(references=references), CHRF(references=references)]

    rows = {Path(path).stem: [n.texts[i] for n in lists] for i, path in enumerate(args.systems)}
    rows |= {name: Reranker(features=[name]).rerank(lists) for name in ("mbr=chrf", "mbr=bleu")}
    print(f"{'':20} BLEU   chrF")
    for name, texts in rows.items():
        print(f"{name:20}", *(f"{m.corpus_score(texts, None).score:.2f} " for m in metrics))


if __name__ == "__main__":
    main()
