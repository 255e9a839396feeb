#!/usr/bin/env bash
# Give a language model linear attention (LoLCATs), and export it to OUT/model.
#
#   examples/attention_distillation/linearize.sh DATA OUT [FAIRSEQ_TRAIN_FLAG...]
#
# DATA holds train.txt and valid.txt, with a blank line between documents. The flags go to both
# stages. Run it again with the same OUT to go on after an interruption.
#
# Settings, as environment variables: MODEL (a hub name or folder), TRANSFER_UPDATES, LORA_UPDATES,
# VALID_BLOCKS (how many blocks from the start of valid.txt are validated on), and CONTROLS=yes to
# run the softmax model and the window alone on the same text, with and without the same LoRA.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
[ $# -ge 2 ] || fail "usage: $0 DATA OUT [FAIRSEQ_TRAIN_FLAG...]"
data=$1 out=$2 model=${MODEL:-HuggingFaceTB/SmolLM2-135M}

# fairseq validates on one batch more than --max-valid-steps.
flags=(--task causal_language_modeling --pack documents --max-positions 512 --batch-size 1
  --max-valid-steps $((${VALID_BLOCKS:-24} - 1)) --clip-norm 1 $(fast_precision))
transfer=(--criterion attention_distillation $(schedule 1e-2 "${TRANSFER_UPDATES:-300}"))
lora=(--criterion causal_lm --lora-rank 16 --lora-alpha 8 --lora-targets all-linear
  $(schedule 3e-3 "${LORA_UPDATES:-200}"))

if [ ! -d "$out/model" ]; then
  echo "== Stage 1: attention transfer (log: $out/transfer.log)"
  train transfer "$data" --arch linearized_lm --hf-model "$model" "${flags[@]}" "${transfer[@]}" "${@:3}"
  echo "== Stage 2: LoRA (log: $out/lora.log)"
  train lora "$data" --arch linearized_lm --hf-model "$out/transfer/checkpoint_last.pt" \
    "${flags[@]}" "${lora[@]}" --train-feature-maps "${@:3}"
  fairseq-ext export "$out/lora/checkpoint_last.pt" "$out/model"
fi

# control NAME FLAG...
control() {
  local common=("$data" --hf-model "$model" "${flags[@]}" "${lora[@]}" --no-save "${@:2}")
  echo "== Control: $1, untrained"
  train "$1" "${common[@]}" --lr 0 --max-update 1
  echo "== Control: $1, after the same LoRA training"
  train "$1-lora" "${common[@]}"
}
if [ "${CONTROLS:-no}" = yes ]; then
  control softmax --arch hf_causal_lm
  control window-only --arch linearized_lm "${@:3}" --feature-map none
fi
echo "== Done. Load it with fairseq_ext.load_causal_lm(\"$out/model\")"
