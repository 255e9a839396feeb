"""Translation models, which score lists and generate them."""

# The names under which fairseq's own hub interface looks for a checkpoint's subword model.
SUBWORD_FILES = ("sentencepiece.bpe.model", "bpecodes", "code")
VOCABULARY_FILES = ("dict*.txt", *SUBWORD_FILES)
