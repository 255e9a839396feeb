"""The features `forward` and `channel`."""

import logging
from functools import partial
from pathlib import Path

from fairseq_ext.errors import InputError
from fairseq_ext.features.base import Feature, Options, ensemble_members
from fairseq_ext.lists.scorer import Scorer, ScoringOptions

logger = logging.getLogger(__name__)


def _load(name: str, options: Options, scoring: ScoringOptions, *, reverse: bool) -> Scorer:
    from fairseq_ext.models.translation.scorer import TranslationScorer

    members = ensemble_members(name)
    is_checkpoint = Path(members[0]).is_file() or members[0].endswith(".pt")
    if (option := "prompt" if is_checkpoint else "tokenizer") in options:
        family = "fairseq" if is_checkpoint else "Hugging Face"
        raise InputError(f"a {family} model takes no {option}=", "Leave it out", path=name)
    source, target = options.get("source-lang"), options.get("target-lang")
    languages = (target, source) if reverse else (source, target)
    if is_checkpoint:
        from fairseq_ext.training import import_fairseq

        import_fairseq()
        from fairseq_ext.models.translation.fairseq_checkpoint import FairseqTranslationModel

        checkpoint = FairseqTranslationModel(
            members, scoring, tokenizer=options.get("tokenizer"), languages=languages
        )
        return TranslationScorer(checkpoint, reverse=reverse)

    from fairseq_ext.engine.lower_precision import lower_precision
    from fairseq_ext.engine.precision import device_and_dtype
    from fairseq_ext.models.translation.huggingface import HfTranslationModel

    model = HfTranslationModel(
        name, *device_and_dtype(scoring), prompt=options.get("prompt"), languages=languages
    )
    scorer = TranslationScorer(model, reverse=reverse)
    precision = lower_precision(model.network.scoring_layers(), scoring.precision, scorer.score)
    logger.info("%s: scoring in %s on %s", name, precision, model.device)
    return scorer


_OPTIONS = {
    "prompt": "goes before the input, or around it at {text}",
    "source-lang": "a language code, for NLLB, mBART, M2M100, Marian or a fairseq dictionary",
    "target-lang": "the same for the hypotheses",
    "tokenizer": "moses, for a fairseq checkpoint that was trained on such tokens",
}
FORWARD = Feature(
    "MODEL", "log P(hypothesis | source)", partial(_load, reverse=False), _OPTIONS, chunk=2048
)
CHANNEL = Feature(
    "MODEL", "log P(source | hypothesis)", partial(_load, reverse=True), _OPTIONS, chunk=512
)
