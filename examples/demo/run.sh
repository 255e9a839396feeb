#!/usr/bin/env bash
# `fairseq-ext fit` on the small data set beside this script: examples/demo/run.sh [OUT]
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
fairseq-ext fit "$root/examples/demo/data" "${1:-out/demo}" --examples 4
echo "The demo's sentence pairs are model-written and from one narrow domain. Its gain is no benchmark."
