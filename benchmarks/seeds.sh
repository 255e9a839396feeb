#!/usr/bin/env bash
# The best recipe's test BLEU and chrF under other seeds for its cheap parts: the n-gram reranker
# and tuning.
#
#   benchmarks/seeds.sh DATA OUT SEED...
#
# OUT is what `examples/rerank/run.sh DATA OUT best` wrote, with seed 1.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/examples/common.sh"
data=$1 best=$2

for seed in "${@:3}"; do
  out=$best/seeds/$seed
  ngram_reranker --seed "$seed" > /dev/null
  for split in valid test; do
    fairseq-ext score --nbest "$best/$split.jsonl" --output "$out/$split.jsonl" \
      --feature "reranker=$out/ngram/checkpoint_best.pt" name=ngram
  done
  fairseq-ext tune --nbest "$out/valid.jsonl" --metric bleu+chrf --seed "$seed" \
    --output "$out/weights.json" > /dev/null
  echo "seed $seed:" $(fairseq-ext rerank --nbest "$out/test.jsonl" --weights "$out/weights.json" |
    sacrebleu "$(path test.ref)" --metrics bleu chrf --score-only --width 2 --format text)
done
