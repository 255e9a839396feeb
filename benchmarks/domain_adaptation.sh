#!/usr/bin/env bash
# Does masked-LM training on the domain's text give a better reranker?
#
#   benchmarks/domain_adaptation.sh DATA SOURCE_TEXT TARGET_TEXT OUT
#
# DATA is laid out as for small_reranker.sh, which trains a reranker from the published encoder
# into OUT/published (unless it is there) and one from the adapted encoder into OUT/adapted. The two
# texts are aligned by line and hold no sentence of DATA's valid and test splits.
set -euo pipefail
data=$1 source=$2 target=$3 out=$4
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/examples/common.sh"

# A sentence and its translation make a document, so the encoder sees them together, as it will
# when it reranks.
mkdir -p "$out/text"
paste -d '\n' "$source" "$target" /dev/null > "$out/text/train.txt"
paste -d '\n' "$data/valid.src" "$data/valid.ref" /dev/null | sed -n 1,600p > "$out/text/valid.txt"

# Frozen, the 250,000 word embeddings cost no gradient and no Adam step.
fairseq-train "$out/text" --user-dir "$root/fairseq_ext" --task bert_pretraining --arch hf_bert \
  --hf-model sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 --freeze-embeddings $(fast_precision) \
  --criterion mlm_nsp --nsp-weight 0 --max-tokens 1024 \
  --optimizer adam --lr 2e-4 --lr-scheduler polynomial_decay --clip-norm 1 \
  --warmup-updates 25 --total-num-update 250 --max-update 250 \
  --no-epoch-checkpoints --no-save-optimizer-state --save-dir "$out/encoder" \
  --log-format simple --log-interval 25 --num-workers 0 --distributed-world-size 1 > "$out/mlm.log"
grep -o "'valid' subset | .*" "$out/mlm.log"

[ -f "$out/published/test.out" ] || "$root/benchmarks/small_reranker.sh" "$data" "$out/published"
"$root/benchmarks/small_reranker.sh" "$data" "$out/adapted" --hf-model "$out/encoder/checkpoint_last.pt"

echo "== Adapted against published"
sacrebleu "$data/test.ref" -i "$out"/{published,adapted}/test.out -m bleu -w 2 --paired-bs -f text
