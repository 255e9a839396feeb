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

flags=(--task bert_pretraining --arch hf_bert --hf-model "${ENCODER:-google/bert_uncased_L-2_H-128_A-2}"
  --criterion mlm_nsp --max-positions 64 --batch-size 32
  --adam-betas '(0.9, 0.98)' --adam-eps 1e-6 --weight-decay 0.01 --clip-norm 1)
case ${3:-pretrained} in
  pretrained) updates=${UPDATES:-600} lr=${LR:-3e-4} ;;
  random)
    updates=${UPDATES:-1500} lr=${LR:-5e-4}
    flags+=(--random-init --mixing-init --nsp-weight 4 --dropout 0) ;;
  *) fail "$usage" ;;
esac
flags+=($(fast_precision) "${@:4}")

echo "== Before training (losses are in bits)"
train start "$data" "${flags[@]}" --lr 0 --max-update 1 --no-save

echo "== Training for $updates updates (log: $out/training.log)"
train training "$data" $(schedule "$lr" "$updates") --validate-after-updates "$updates" "${flags[@]}"

fairseq-ext export "$out/training/checkpoint_last.pt" "$out/model"
echo "== Baselines without context, on the same validation masks"
python "$root/examples/bert_pretraining/unigram.py" "$out/training/checkpoint_last.pt"
echo "== Done. Use $out/model with transformers, or as the --hf-model of a reranker"
