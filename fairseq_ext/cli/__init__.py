"""The `fairseq-ext` command: the only place that prints or exits."""
