#!/usr/bin/env bash
# Print --bf16 if this machine multiplies bf16 natively. Elsewhere it is slower than float32.
python -c 'from fairseq_ext.nn.precision import fast_precisions, resolve_device
print("--bf16" * ("bf16" in fast_precisions(resolve_device("auto"))))'
