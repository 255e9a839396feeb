"""The one transformer over packed tokens, with its precisions and kernels. No fairseq."""
