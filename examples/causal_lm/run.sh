#!/usr/bin/env bash
# Fine-tune a language model on text in the target language, and rerank with it.
#
#   examples/causal_lm/run.sh TEXT DATA OUT [FAIRSEQ_TRAIN_FLAG...]
#
# TEXT has a sentence on each line, none of them from DATA's valid or test split. DATA holds
# SPLIT.nbest, SPLIT.src and SPLIT.ref for valid, and optionally for test, which is only reported on.
# The results are OUT/model and OUT/fine-tuned.json. Run it again with the same OUT to go on after an
# interruption.
#
# Settings, as environment variables: MODEL (a hub name or folder), UPDATES, LR, and BASELINE=no to
# skip reranking with the model as it was published.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
[ $# -ge 3 ] || fail "usage: $0 TEXT DATA OUT [FAIRSEQ_TRAIN_FLAG...]"
text=$1 data=$2 out=$3 model=${MODEL:-HuggingFaceTB/SmolLM2-135M} updates=${UPDATES:-100}
[ -f "$text" ] || fail "$text: no such file"
need valid.{nbest,src,ref}

mkdir -p "$out/text"
gzip -cdf "$text" > "$out/text/train.txt"
gzip -cdf "$(path valid.ref)" > "$out/text/valid.txt"
flags=(--task causal_language_modeling --arch hf_causal_lm --hf-model "$model" --criterion causal_lm
  --lora-rank 16 --lora-alpha 32 --lora-targets all-linear --max-tokens 512 --clip-norm 1
  $(fast_precision) "${@:4}")

if [ ! -d "$out/model" ]; then
  echo "== Before training (losses are in bits)"
  train start "$out/text" "${flags[@]}" --lr 0 --max-update 1 --no-save
  echo "== Training for $updates updates (log: $out/training.log)"
  train training "$out/text" $(schedule "${LR:-1.5e-3}" "$updates") "${flags[@]}"
  fairseq-ext export "$out/training/checkpoint_best.pt" "$out/model"
fi

echo "== Reranking with the fine-tuned model"
rerank_test fine-tuned --feature "lm=$out/model"
if [ "${BASELINE:-yes}" != no ]; then
  echo "== Reranking with the published model"
  rerank_test published --feature "lm=$model"
fi
echo "== Done. Rerank with: fairseq-ext rerank --nbest FILE --weights $out/fine-tuned.json"
