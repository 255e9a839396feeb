"""A reranker over a BERT, RoBERTa or XLM-R, and its distillation into a smaller one."""
