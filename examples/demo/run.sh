#!/usr/bin/env bash
# The reranking recipe on the small data set beside this script: examples/demo/run.sh [OUT]
set -euo pipefail
here=$(dirname "$0")
EXAMPLES=4 "$here/../rerank/run.sh" "$here/data" "${1:-out/demo}"
echo "The demo's sentence pairs are model-written and from one narrow domain. Its gain is no benchmark."
