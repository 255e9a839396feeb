"""The families of models. A new one is a folder and a row here.

Code outside a family reaches it only through `family_part`, so the rest works without it.
"""

import pkgutil
from typing import Any, NamedTuple

from fairseq_ext.errors import InputError


class Family(NamedTuple):
    """A row in the table of model families.

    The family's class is named and not imported, because most take seconds to import.
    """

    archs: tuple[str, ...] = ()  # The values of --arch that train its models.
    stored_class: str = ""  # The subclass of `StoredModel` that builds, scores and exports them.
    uses: tuple[str, ...] = ()  # The features that score with them, and their roles in training.


FAMILIES = {
    "ngram": Family(("ngram_reranker", "memory_reranker"), "network:StoredNgram", ("reranker",)),
    "encoder": Family(("hf_reranker",), "stored:StoredEncoder", ("reranker", "encoder", "teacher")),
    # It is built on `encoder`.
    "drnmt": Family(("discriminative_nmt_reranker",), "stored:StoredDrnmt", ("reranker",)),
    "bert": Family(("hf_bert",), "network:StoredBert", ("encoder",)),
    "lm": Family(("hf_causal_lm", "linearized_lm"), "stored:StoredLm", ("lm",)),
    "translation": Family(
        ("translation_reranker",), "stored:StoredTranslator", ("reranker", "translator")
    ),
    "comet": Family(),
    "metricx": Family(),
}


def family_part(family: str, name: str) -> Any:
    """Import a class or a function of a family, named as `module:part`."""
    if family not in FAMILIES:
        cause = f"this needs the family of models `{family}`, which this installation lacks"
        raise InputError(cause, "Install the whole of fairseq-ext")
    return pkgutil.resolve_name(f"{__name__}.{family}.{name}")
