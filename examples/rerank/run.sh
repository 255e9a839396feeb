#!/usr/bin/env bash
# Two ready-made calls of `fairseq-ext fit`. The result is OUT/weights.json.
#
#   examples/rerank/run.sh DATA OUT
#   examples/rerank/run.sh DATA OUT best [--feature KIND=VALUE OPTION=VALUE...]...
#
# README.md, beside this file, has the variables.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
[ $# = 2 ] || [ "${3:-}" = best ] || fail "usage: $0 DATA OUT [best [--feature ...]...]"
data=$1 out=$2
flags=(--examples "${EXAMPLES:-0}" ${METRIC_TOKENIZE:+--metric-tokenize "$METRIC_TOKENIZE"})

if [ $# = 2 ]; then
  need train.nbest
  flags+=(--metric bleu --translator-updates 0)
  if [ -n "${ENCODER:-}${EPOCHS:-}" ]; then
    encoder=${ENCODER:-sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
    flags+=(--model "$encoder" "epochs=${EPOCHS:-1}")
  fi
else
  flags+=(${TRANSLATOR_UPDATES:+--translator-updates "$TRANSLATOR_UPDATES"})
  t5=${T5:-google-t5/t5-base}
  if [ "$t5" != none ]; then
    need valid.{nbest,src,ref}
    prompt=$(python "$root/examples/rerank/t5_prompt.py" "$t5" \
      "$(path valid.nbest)" "$(path valid.src)" "$(path valid.ref)")
    if [ -z "$prompt" ]; then
      echo "$t5 does not translate this language pair. Add a model that does: --feature forward=MODEL"
    else
      flags+=(--feature "forward=$t5" name=t5 "prompt=$prompt")
      # Whoever names a T5 may have no access to the hub.
      if [ -z "${T5:-}" ] && has train.src; then flags+=(--model google-t5/t5-small "prompt=$prompt"); fi
    fi
  fi
fi
fairseq-ext fit "$data" "$out" "${flags[@]}" "${@:4}"
