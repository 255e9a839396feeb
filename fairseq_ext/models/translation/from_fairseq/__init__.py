"""The translation models and language models that stock fairseq trained."""
