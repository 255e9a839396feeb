#!/usr/bin/env bash
# Train a BERT on masked tokens and next sentences, and export it for transformers.
#
#   examples/bert_pretraining/run.sh DATA OUT [pretrained|random] [FAIRSEQ_TRAIN_FLAG...]
#
# DATA holds train.txt and valid.txt, plain or gzipped: a sentence per line, and a blank line
# between documents. The result is the folder OUT/model. Run it again with the same OUT to go on
# after an interruption.
#
# Settings, as environment variables: ENCODER (a hub name or folder), UPDATES, LR.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
usage="usage: $0 DATA OUT [pretrained|random] [FAIRSEQ_TRAIN_FLAG...]"
[ $# -ge 2 ] || fail "$usage"
data=$1 out=$2
[ ! -e "$out/model" ] || fail "$out/model exists already. Give another OUT, or remove it"

flags=(--hf-model "${ENCODER:-google/bert_uncased_L-2_H-128_A-2}")
case ${3:-pretrained} in
  pretrained) updates=${UPDATES:-600} lr=${LR:-3e-4} ;;
  random)
    updates=${UPDATES:-1500} lr=${LR:-5e-4}
    flags+=(--random-init --mixing-init --nsp-weight 4 --dropout 0) ;;
  *) fail "$usage" ;;
esac
# shellcheck disable=SC2207  # A flag or nothing.
flags+=($(fast_precision) "${@:4}")
mkdir -p "$out"

# train NAME FLAG...: the whole log goes to OUT/NAME.log, and its progress lines to the screen.
train() {
  fairseq-train "$data" --user-dir "$root/fairseq_ext" --task bert_pretraining --arch hf_bert \
    --criterion mlm_nsp --max-positions 64 --batch-size 32 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --adam-eps 1e-6 --weight-decay 0.01 --clip-norm 1 \
    --save-dir "$out/$1" --no-epoch-checkpoints --log-format simple \
    --distributed-world-size 1 --num-workers 0 "${flags[@]}" "${@:2}" |
    tee -a "$out/$1.log" |
    { grep --line-buffered -oE "epoch [0-9]+: .* num_updates=[0-9]+|'valid' .* ppl [^ ]+|WARNING.*" || true; }
}

echo "== Before training (losses are in bits)"
train start --lr 0 --max-update 1 --no-save

echo "== Training for $updates updates (log: $out/training.log)"
train training --lr "$lr" --lr-scheduler polynomial_decay --warmup-updates $((updates / 10)) \
  --total-num-update "$updates" --max-update "$updates" --log-interval $((updates / 10 + 1)) \
  --validate-after-updates "$updates"

fairseq-ext export "$out/training/checkpoint_last.pt" "$out/model"
echo "== Baselines without context, on the same validation masks"
python "$root/examples/bert_pretraining/unigram.py" "$out/training/checkpoint_last.pt"
echo "== Done. Use $out/model with transformers, or as the --hf-model of a reranker"
