#!/usr/bin/env bash
# One epoch of a neural reranker on the first 2,000 training lists, to compare settings cheaply.
#
#   benchmarks/small_reranker.sh DATA OUT [FAIRSEQ_TRAIN_FLAG...]
#
# DATA is laid out as for `fairseq-ext fit`. The model is tuned with the decoder's score and
# the length on the valid split, and OUT/test.out holds its test translations.
set -euo pipefail
data=$1 out=$2
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/examples/common.sh"

mkdir -p "$out/data"
gzip -cdf "$data"/train.nbest* | awk '$1 < 2000' > "$out/data/train.nbest"
for side in src ref; do head -n 2000 "$data/train.$side" > "$out/data/train.$side"; done

fairseq-train "$out/data" --user-dir "$root/fairseq_ext" --task nbest_reranking --arch hf_reranker \
  --hf-model sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 --freeze-embeddings $(fast_precision) \
  --criterion kl_divergence_reranking --target-dist-norm minmax --temperature 0.5 \
  --optimizer adam --lr 1e-4 --lr-scheduler polynomial_decay --clip-norm 1 \
  --warmup-updates 12 --total-num-update 125 --batch-size 16 --max-epoch 1 \
  --disable-validation --no-epoch-checkpoints --no-save-optimizer-state --save-dir "$out" \
  --log-format simple --log-interval 25 --num-workers 0 --distributed-world-size 1 \
  "${@:3}" > "$out/train.log"

rerank_test test --feature "reranker=$out/checkpoint_last.pt"
