#!/usr/bin/env bash
# Distil a trained reranker into a few of its layers, and export that to OUT/model.
#
#   examples/attention_distillation/shrink.sh DATA TEACHER OUT [FAIRSEQ_TRAIN_FLAG...]
#
# TEACHER is the checkpoint of an hf_reranker. DATA holds SPLIT.nbest and SPLIT.src for train and
# valid. With valid.ref the student is also tuned, into OUT/student.json, and reported on any test
# split. Run it again with the same OUT to go on after an interruption.
#
# Settings, as environment variables: LAYERS (the teacher's that the student starts from), EPOCHS, LR.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
[ $# -ge 3 ] || fail "usage: $0 DATA TEACHER OUT [FAIRSEQ_TRAIN_FLAG...]"
data=$1 teacher=$2 out=$3
need {train,valid}.{nbest,src}

if [ ! -d "$out/model" ]; then
  updates=$((${EPOCHS:-1} * ($(gzip -cdf "$(path train.src)" | wc -l) + 7) / 8))
  echo "== Training the student for $updates updates (log: $out/student.log)"
  train student "$data" --task nbest_reranking --arch hf_reranker --hf-model "$teacher" \
    --keep-layers "${LAYERS:-0,1,2}" --freeze-embeddings --dropout 0 \
    --criterion attention_distillation --teacher "$teacher" --batch-size 8 --clip-norm 1 \
    $(schedule "${LR:-3e-4}" "$updates") $(fast_precision) "${@:4}"
  fairseq-ext export "$out/student/checkpoint_last.pt" "$out/model"
fi
if has valid.ref; then rerank_test student --feature "reranker=$out/model"; fi
echo "== Done. Use it as --feature reranker=$out/model"
