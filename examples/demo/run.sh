#!/usr/bin/env bash
# `fairseq-ext fit` on the small data set beside this script: examples/demo/run.sh [OUT]
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
source "$root/examples/common.sh"
fairseq-ext demo "${1:-out/demo}"
