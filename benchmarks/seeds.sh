#!/usr/bin/env bash
# The test BLEU and chrF of `fit` under several seeds.
#
#   SEEDS="1 2 3" benchmarks/seeds.sh DATA OUT [FIT_FLAG...]
#
# One OUT serves every seed, so the scores of the features that are not trained are reused.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
source "$root/examples/common.sh"
data=$1 out=$2

for seed in ${SEEDS:-1 2 3}; do
  fairseq-ext fit "$@" --seed "$seed" > /dev/null
  echo "seed $seed:" $(sacrebleu "$(path test.ref)" --metrics bleu chrf --score-only --width 2 \
    --format text < "$out/test.out")
done
