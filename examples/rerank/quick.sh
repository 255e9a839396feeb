# The rest of `run.sh DATA OUT`: an n-gram reranker and a neural one.

ngram_reranker
encoder=${ENCODER:-sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2}
epochs=${EPOCHS:-1}
reranker neural --arch hf_reranker --hf-model "$encoder" --freeze-embeddings $(fast_precision) \
  --temperature 0.5 --clip-norm 1 --batch-size 16 --max-epoch "$epochs" \
  $(schedule 1e-4 $((epochs * (pairs / 16 + 1))))

# tune WEIGHTS MODEL...
tune() {
  local features=() model
  for model in "${@:2}"; do
    features+=(--feature "reranker=$out/$model/checkpoint_best.pt" "name=$model")
  done
  echo "== Tuning on the valid split: ${*:2}"
  fairseq-ext tune --nbest "$(path valid.nbest)" --source "$(path valid.src)" \
    --reference "$(path valid.ref)" "${tokenizer[@]}" "${features[@]}" --output "$out/$1.json"
}

# report WEIGHTS TRANSLATIONS TITLE FLAG...
report() {
  echo "== Test split: $3"
  fairseq-ext rerank --nbest "$(path test.nbest)" --source "$(path test.src)" \
    --weights "$out/$1.json" --output "$out/$2"
  verdict "$2" "${@:4}"
}

tune ngram-only ngram
tune neural-only neural
tune weights ngram neural
if has test.nbest; then
  report ngram-only test.ngram-only.out "the n-gram reranker alone"
  report neural-only test.neural-only.out "the neural reranker alone"
  report weights test.out "both rerankers" --examples "${EXAMPLES:-0}"
fi
