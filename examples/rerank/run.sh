#!/usr/bin/env bash
# Train rerankers, tune their weights, and report on the test split. The result is OUT/weights.json.
#
#   examples/rerank/run.sh DATA OUT
#   examples/rerank/run.sh DATA OUT best [--feature KIND=VALUE OPTION=VALUE...]...
#
# DATA holds SPLIT.nbest, SPLIT.src and SPLIT.ref, plain or gzipped, for train and valid, and
# optionally for test, which is only reported on. `best` can do without train. Run it again with the
# same OUT to go on after an interruption. README.md, beside this file, has the settings.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
[ $# = 2 ] || [ "${3:-}" = best ] || fail "usage: $0 DATA OUT [best [--feature ...]...]"
data=$1 out=$2 recipe=${3:-quick}
shift $(($# == 2 ? 2 : 3))

need valid.{nbest,src,ref}
if has test.nbest; then need test.{src,ref}; fi
if has train.nbest || [ "$recipe" = quick ]; then need train.{nbest,src,ref}; fi
pairs=0
if has train.src; then
  need train.ref
  pairs=$(gzip -cdf "$(path train.src)" | wc -l)
fi

# verdict TRANSLATIONS FLAG...
verdict() {
  fairseq-ext evaluate --nbest "$(path test.nbest)" --source "$(path test.src)" \
    --reference "$(path test.ref)" --translations "$out/$1" "${tokenizer[@]}" "${@:2}"
}

source "$root/examples/rerank/$recipe.sh"
echo "== Done. Rerank with: fairseq-ext rerank --nbest FILE --source FILE --weights $out/weights.json"
