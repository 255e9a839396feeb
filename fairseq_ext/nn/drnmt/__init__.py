"""The model of fairseq's DrNMT example, "upstream" in these modules, as an encoder reranker."""
