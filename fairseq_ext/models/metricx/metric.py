"""MetricX-24 (Juraska et al., 2024): one logit of an mT5, after one step of its decoder."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from transformers import MT5Model, PreTrainedTokenizerBase

from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.linear import linear_slots, use_onednn
from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.engine.tokens import LONGEST_INPUT, check_cuts, truncate
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.learned_metrics.base import MetricModel
from fairseq_ext.models.learned_metrics.published import Published
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import load_safely
from fairseq_ext.tuning.metrics.learned import Triple

SCORE_TOKEN, WORST, MAX_TOKENS = 250089, 25.0, 1536
_HEAD = "lm_head.weight"
_TOKENIZER = "google/mt5-xl"  # The models are published without one, and all sizes share this.
_CHECK_SCALE = 4  # A lower precision may move its scores a quarter as far as log-probabilities.


class MetricXModel(MetricModel):
    """Its authors' score is an error, which is negated here and nowhere else."""

    needs_references, reads_references = False, True

    def __init__(self, published: Published, options: ScoringOptions) -> None:
        super().__init__(published, options)
        self.folder = str(published.folder)
        config = pretrained.load_config(self.folder)
        if config.model_type != "mt5" or config.vocab_size <= SCORE_TOKEN:
            cause = f"this {config.model_type} model is neither COMET nor MetricX"
            raise InputError(cause, "Give one such as Unbabel/wmt22-cometkiwi-da", path=self.name)

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        has_own = any(Path(self.folder, n).is_file() for n in ("tokenizer.json", "spiece.model"))
        return pretrained.load_tokenizer(self.folder if has_own else _TOKENIZER)

    def _load(self) -> str:
        device, dtype = device_and_dtype(
            self.options, partial(pretrained.stored_dtype, self.folder)
        )
        # Without its output layer, transformers has nothing to tie to the embeddings.
        self.model = pretrained.load_model(MT5Model, self.folder, dtype=dtype).to(device).eval()
        self.row = _score_row(self.published).to(self.device, torch.float32)
        use_onednn(self.model)
        slots = linear_slots(self.model.encoder)
        return lower_precision(self.name, slots, self.options.precision, self._check)

    def _check(self, lists: Sequence[NBestList]) -> list[np.ndarray]:
        groups = ([Triple(nbest.source or "", text) for text in nbest.texts] for nbest in lists)
        return [_CHECK_SCALE * self._logits(triples).cpu().numpy() for triples in groups]

    def _score(self, triples: Sequence[Triple]) -> Tensor:
        return -self._logits(triples).clamp(0, WORST)

    def _logits(self, triples: Sequence[Triple]) -> Tensor:
        texts = [f"source: {t.source} candidate: {t.hypothesis}" for t in triples]
        for index, triple in enumerate(triples):
            if triple.reference is not None:
                texts[index] += f" reference: {triple.reference}"
        # The end token counts, but is not read.
        cuts = self.options.cut_long_texts
        rows, cut = truncate(
            self.token_ids(texts), MAX_TOKENS - 1 if cuts else LONGEST_INPUT, keep=0
        )
        check_cuts(self.name, cut, texts, allowed=cuts)
        return self.in_batches(rows, self._run)

    def _run(self, rows: list[Ids]) -> Tensor:
        ids, is_token = padded_with_mask(rows, 0, self.device)
        start = torch.zeros_like(ids[:, :1])
        output = self.model(ids, is_token.long(), decoder_input_ids=start, use_cache=False)
        return output.last_hidden_state[:, 0].float() @ self.row


open_metric = MetricXModel


def _score_row(published: Published) -> Tensor:
    """The one row of the output layer that is needed, straight from the files."""
    for path in sorted(published.folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            if _HEAD in file.keys():  # noqa: SIM118
                return file.get_slice(_HEAD)[SCORE_TOKEN].clone()
    for path in sorted(published.folder.glob("pytorch_model*.bin"), reverse=True):
        if _HEAD in (weights := load_safely(path, "Download the model again", [])):
            return weights[_HEAD][SCORE_TOKEN].clone()
    cause = f"has no {_HEAD} of its own, so it is not MetricX"
    raise InputError(cause, "Download the whole model", path=published.name)
