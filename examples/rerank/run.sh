#!/usr/bin/env bash
# Train an n-gram and a neural reranker, tune their weights, and report on the test split.
#
#   examples/rerank/run.sh DATA OUT
#
# DATA holds SPLIT.nbest, SPLIT.src and SPLIT.ref, plain or gzipped, for train and valid, and
# optionally for test, which is only reported on. The result is OUT/weights.json. Run it again with
# the same OUT to go on after an interruption.
#
# Settings, as environment variables: ENCODER (a hub name or folder), EPOCHS (of the neural model),
# METRIC_TOKENIZE (zh, ja-mecab, ...), EXAMPLES (how many changed translations to show).
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
[ $# = 2 ] || fail "usage: $0 DATA OUT"
data=$1 out=$2

encoder=${ENCODER:-sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
epochs=${EPOCHS:-1}
tokenize=${METRIC_TOKENIZE:-13a}

splits="train valid"
if has test.nbest; then splits="$splits test"; fi
for split in $splits; do need "$split".{nbest,src,ref}; done

# reranker NAME FLAG...
reranker() {
  echo "== Training the $1 reranker (log: $out/$1.log)"
  train "$1" "$data" --task nbest_reranking --metric-tokenize "$tokenize" \
    --criterion kl_divergence_reranking --target-dist-norm minmax \
    --best-checkpoint-metric bleu --maximize-best-checkpoint-metric "${@:2}"
}

reranker ngram --arch ngram_reranker --temperature 0.25 --lr 0.001 --batch-size 64 --max-epoch 5 \
  --log-interval 1000000

lists=$(gzip -cdf "$(path train.src)" | wc -l)
updates=$((epochs * (lists / 16 + 1)))
reranker neural --arch hf_reranker --hf-model "$encoder" --freeze-embeddings $(fast_precision) \
  --temperature 0.5 --lr 1e-4 --lr-scheduler polynomial_decay --clip-norm 1 \
  --warmup-updates $((updates / 10)) --total-num-update $updates \
  --batch-size 16 --max-epoch "$epochs" --log-interval $((updates / 8 + 1))

# tune WEIGHTS MODEL...
tune() {
  local features=() model
  for model in "${@:2}"; do
    features+=(--feature "reranker=$out/$model/checkpoint_best.pt" "name=$model")
  done
  echo "== Tuning on the valid split: ${*:2}"
  fairseq-ext tune --nbest "$(path valid.nbest)" --source "$(path valid.src)" \
    --reference "$(path valid.ref)" --metric-tokenize "$tokenize" \
    "${features[@]}" --output "$out/$1.json"
}

# report WEIGHTS TRANSLATIONS TITLE FLAG...
report() {
  echo "== Test split: $3"
  local lists=(--nbest "$(path test.nbest)" --source "$(path test.src)")
  fairseq-ext rerank "${lists[@]}" --weights "$out/$1.json" --output "$out/$2"
  fairseq-ext evaluate "${lists[@]}" --reference "$(path test.ref)" --translations "$out/$2" \
    --metric-tokenize "$tokenize" "${@:4}"
}

tune ngram-only ngram
tune neural-only neural
tune weights ngram neural
if has test.nbest; then
  report ngram-only test.ngram-only.out "the n-gram reranker alone"
  report neural-only test.neural-only.out "the neural reranker alone"
  report weights test.out "both rerankers" --examples "${EXAMPLES:-0}"
fi
echo "== Done. Rerank with: fairseq-ext rerank --nbest FILE --source FILE --weights $out/weights.json"
