# The rest of `run.sh DATA OUT best`: translation models and MBR beside the n-gram reranker.

shopt -s nullglob
features=()
if has train.nbest; then
  ngram_reranker
  features+=(--feature "reranker=$out/ngram/checkpoint_best.pt" name=ngram)
else
  echo "== No n-gram reranker is trained: there is no $data/train.nbest"
fi
features+=(--feature mbr=chrf)

# translator KIND FROM TO: a small Transformer from scratch, with fairseq's own translation task.
translator() {
  echo "== Training the $1 model (log: $out/$1.log)"
  train "$1" "$out/text" --task translation --dataset-impl raw \
    --source-lang "$2" --target-lang "$3" \
    --arch transformer --share-all-embeddings --encoder-embed-dim 128 --encoder-ffn-embed-dim 512 \
    --encoder-layers 3 --encoder-attention-heads 4 --encoder-normalize-before \
    --decoder-layers 3 --decoder-attention-heads 4 --decoder-normalize-before \
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
    --dropout 0.1 --attention-dropout 0.1 --weight-decay 0.05 --adam-betas '(0.9, 0.98)' \
    --clip-norm 1 --max-tokens 2048 --skip-invalid-size-inputs-valid-test \
    $(schedule 5e-3 "$updates") $(fast_precision)
  cp "$out"/text/{dict.*.txt,sentencepiece.bpe.model} "$out/$1"
  features+=(--feature "$1=$out/$1/checkpoint_best.pt")
}

updates=${TRANSLATOR_UPDATES:-$((pairs >= 10000 ? 3000 : 0))}
if [ "$updates" = 0 ]; then
  echo "== No translation models are trained: by default that takes 10,000 training pairs"
else
  need train.{src,ref}
  [ -f "$out/text/sentencepiece.bpe.model" ] || python "$root/examples/rerank/subwords.py" \
    "$(path train.src)" "$(path train.ref)" "$(path valid.src)" "$(path valid.ref)" "$out/text"
  translator forward src ref
  translator channel ref src
fi

t5=${T5:-google-t5/t5-base}
if [ "$t5" != none ]; then
  echo "== Trying $t5 on a few validation sentences"
  prompt=$(python "$root/examples/rerank/t5_prompt.py" "$t5" \
    "$(path valid.nbest)" "$(path valid.src)" "$(path valid.ref)")
  if [ -n "$prompt" ]; then
    features+=(--feature "forward=$t5" name=t5 "prompt=$prompt")
  else
    echo "It does not translate this language pair. Add a model that does: --feature forward=MODEL"
  fi
fi
features+=("$@")

# score SPLIT: store every feature in OUT/SPLIT.jsonl, unless nothing has changed since it was.
score() {
  local files=("$(path "$1.nbest")" "$(path "$1.src")" "$(path "$1.ref")")
  echo "== Scoring the $1 split"
  once "$1.jsonl" "${features[*]} $(cksum "${files[@]}" "$out"/*/checkpoint_best.pt)" \
    fairseq-ext score --nbest "${files[0]}" --source "${files[1]}" --reference "${files[2]}" \
    "${features[@]}" "${tokenizer[@]}" $(fast_precision | sed 's/--/--precision /') \
    --output "$out/$1.jsonl"
}

score valid
echo "== Tuning on the valid split"
fairseq-ext tune --nbest "$out/valid.jsonl" "${features[@]}" --reuse-scores "${tokenizer[@]}" \
  --metric bleu+chrf --output "$out/weights.json"
if has test.nbest; then
  score test
  echo "== Test split"
  fairseq-ext rerank --nbest "$out/test.jsonl" --weights "$out/weights.json" --reuse-scores \
    --output "$out/test.out"
  verdict test.out --examples "${EXAMPLES:-0}" --html "$out/report.html"
fi
