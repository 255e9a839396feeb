#!/usr/bin/env bash
# Give a language model linear attention (LoLCATs), and export it to OUT/model.
#
#   examples/attention_distillation/linearize.sh DATA OUT [FAIRSEQ_TRAIN_FLAG...]
#
# DATA holds train.txt and valid.txt, with a blank line between documents. The flags go to both
# stages. Run it again with the same OUT to go on after an interruption.
#
# Settings, as environment variables: MODEL (a hub name or folder), TRANSFER_UPDATES, LORA_UPDATES,
# VALID_SPLITS (valid,news adds news.txt), VALID_BLOCKS (how many from the start of each are read),
# and CONTROLS=yes to run the teacher too, and the window alone before and after the same stage 2.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
[ $# -ge 2 ] || fail "usage: $0 DATA OUT [FAIRSEQ_TRAIN_FLAG...]"
data=$1 out=$2 model=${MODEL:-HuggingFaceTB/SmolLM2-135M}

# fairseq validates on one batch more than --max-valid-steps.
flags=(--task causal_language_modeling --pack documents --max-positions 512 --batch-size 1
  --valid-subset "${VALID_SPLITS:-valid}" --max-valid-steps $((${VALID_BLOCKS:-24} - 1))
  --criterion attention_distillation --clip-norm 1 $(fast_precision))
transfer=($(schedule 3e-2 "${TRANSFER_UPDATES:-500}"))
lora=(--lora-rank 16 --lora-alpha 8 --lora-targets all-linear
  $(schedule 2e-3 "${LORA_UPDATES:-200}"))

if [ ! -d "$out/model" ]; then
  echo "== Stage 1: attention transfer (log: $out/transfer.log)"
  train transfer "$data" --arch linearized_lm --hf-model "$model" --gate query \
    "${flags[@]}" "${transfer[@]}" "${@:3}"
  echo "== Stage 2: LoRA (log: $out/lora.log)"
  train lora "$data" --arch linearized_lm --hf-model "$out/transfer/checkpoint_last.pt" \
    "${flags[@]}" "${lora[@]}" --train-feature-maps "${@:3}"
  fairseq-ext export "$out/lora/checkpoint_last.pt" "$out/model"
fi

if [ "${CONTROLS:-no}" = yes ]; then
  control=("$data" --hf-model "$model" "${flags[@]}" "${lora[@]}" --no-save)
  window=("${control[@]}" --arch linearized_lm "${@:3}" --feature-map none)
  echo "== Control: the teacher"
  train softmax "${control[@]}" --arch hf_causal_lm --criterion causal_lm --lr 0 --max-update 1
  echo "== Control: the window alone"
  train window-only "${window[@]}" --lr 0 --max-update 1
  echo "== Control: the window alone, after the same stage 2"
  train window-only-lora "${window[@]}"
fi
echo "== Done. Load it with fairseq_ext.load_causal_lm(\"$out/model\")"
