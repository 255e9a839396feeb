# What the recipes share. They source this after setting `root`, and then set `data` and `out`.

fail() { echo "error: $*" >&2; exit 1; }
command -v fairseq-ext >/dev/null || PATH=$root/.venv/bin:$PATH
command -v fairseq-ext >/dev/null || fail "fairseq-ext is not installed. Run: make install"

# Each takes names of files in DATA, which may be gzipped.
has() { [ -f "$data/$1" ] || [ -f "$data/$1.gz" ]; }
path() { if [ -f "$data/$1" ]; then echo "$data/$1"; else echo "$data/$1.gz"; fi; }
need() { for name; do has "$name" || fail "$data/$name: no such file, plain or as .gz"; done; }

# Prints --bf16 if this machine multiplies bf16 natively. Elsewhere it is slower than float32.
fast_precision() {
  python -c 'from fairseq_ext.engine.precision import fast_precisions, resolve_device
print("--bf16" if "bf16" in fast_precisions(resolve_device("auto")) else "")'
}

# schedule RATE UPDATES: flags that warm up for a tenth of the updates and then decay to zero.
schedule() {
  echo "--lr $1 --lr-scheduler polynomial_decay --warmup-updates $(($2 / 10))" \
    "--total-num-update $2 --max-update $2 --log-interval $(($2 / 10 + 1))"
}

# once NAME KEY COMMAND...: run it, unless it has finished with the same KEY and OUT/NAME is there.
once() {
  local record=$out/.done/$1
  if [ -e "$out/$1" ] && [ "$(cat "$record" 2>/dev/null)" = "$2" ]; then
    echo "$out/$1 is done already"
    return
  fi
  mkdir -p "$out/.done"
  rm -f "$record"
  "${@:3}"
  echo "$2" > "$record"
}

# train NAME DATA FLAG...: checkpoints go to OUT/NAME, the log to OUT/NAME.log, and its progress
# lines to the screen.
train() { once "$1" "$*" logged_training "$@"; }
logged_training() {
  fairseq-train "$2" --user-dir "$root/fairseq_ext" --optimizer adam --save-dir "$out/$1" \
    --no-epoch-checkpoints --log-format simple --distributed-world-size 1 --num-workers 0 "${@:3}" |
    tee -a "$out/$1.log" |
    sed -unE -e "s/ \| (wps|wpb|bsz) [^ ]+//g" -e "s/.*\| (WARNING.*)/\1/p" \
      -e "s/.*(epoch [0-9]+: .*), wps=.*(, num_updates=[0-9]+).*/\1\2/p" \
      -e "s/ \| (mse|xent)_layer_[^ ]+ [^ ]+//g" -e "s/.*'(.+)' subset/\1/p"
}

tokenizer=(--metric-tokenize "${METRIC_TOKENIZE:-13a}")

# rerank_test NAME FLAG...: tune on the valid split of DATA with those flags, and report on its test
# split. Writes OUT/NAME.json and OUT/NAME.out.
rerank_test() {
  local lists=(--nbest "$(path test.nbest)" --source "$(path test.src)")
  fairseq-ext tune --nbest "$(path valid.nbest)" --source "$(path valid.src)" \
    --reference "$(path valid.ref)" "${tokenizer[@]}" --output "$out/$1.json" "${@:2}"
  has test.nbest || return 0
  fairseq-ext rerank "${lists[@]}" --weights "$out/$1.json" --output "$out/$1.out"
  fairseq-ext evaluate "${lists[@]}" --reference "$(path test.ref)" --translations "$out/$1.out" \
    "${tokenizer[@]}"
}
