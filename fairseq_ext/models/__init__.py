"""The kinds of model by their --arch. A new one is a folder and a row here."""

from typing import NamedTuple


class Kind(NamedTuple):
    """Classes are named and not imported, because most of them take seconds to import."""

    stored_class: str  # The subclass of `StoredModel` that builds, scores and exports it.
    task: str  # The one that trains it.
    uses: tuple[str, ...]  # The features that score with it, and its roles in training.


KINDS = {
    "hf_reranker": Kind(
        "encoder.stored:StoredEncoder",
        "nbest_reranking",
        ("reranker", "encoder", "teacher"),
    ),
    "ngram_reranker": Kind("ngram.network:StoredNgram", "nbest_reranking", ("reranker",)),
    "translation_reranker": Kind(
        "translation.stored:StoredTranslator", "nbest_reranking", ("reranker", "translator")
    ),
    "discriminative_nmt_reranker": Kind(
        "drnmt.stored:StoredDrnmt", "discriminative_reranking_nmt", ("reranker",)
    ),
    "hf_bert": Kind("bert.network:StoredBert", "bert_pretraining", ("encoder",)),
    "hf_causal_lm": Kind("lm.stored:StoredLm", "causal_language_modeling", ("lm",)),
    "linearized_lm": Kind("lm.stored:StoredLm", "causal_language_modeling", ("lm",)),
}
