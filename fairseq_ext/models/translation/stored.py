"""A translation reranker from a checkpoint, an export or a pretrained model, and its export."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from fairseq_ext.engine.linear import use_onednn
from fairseq_ext.engine.lower_precision import lower_precision
from fairseq_ext.engine.precision import device_and_dtype
from fairseq_ext.engine.tokens import LONGEST_INPUT
from fairseq_ext.errors import InputError
from fairseq_ext.files import StrPath
from fairseq_ext.lists.nbest import NBestList
from fairseq_ext.lists.scorer import ScoringOptions
from fairseq_ext.models.adapters.folder import CPU, ROW_IDS, ROWS, Adapters, place
from fairseq_ext.models.adapters.lora import LoraSettings, is_adapter
from fairseq_ext.models.identity import fairseq_task
from fairseq_ext.models.scorer import RerankerScorer
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.export import writing_export
from fairseq_ext.models.storage.opening import StoredModel, open_model
from fairseq_ext.models.translation.base import TranslationNetwork
from fairseq_ext.models.translation.network import MAX_POSITIONS, TranslationReranker, TreeReranker
from fairseq_ext.models.translation.tokenizer import TranslationReader
from fairseq_ext.models.translation.vocabulary.learning_rows import learning_ids
from fairseq_ext.training import import_fairseq
from fairseq_ext.training.checkpoint import Description, describe, load_weights, network_weights

_MODEL, _ROWS = "translator.model.", "translator.learning_rows."  # In the names of the weights.


class StoredTranslator(StoredModel):
    def load(
        self,
        dtype: torch.dtype = torch.float32,
        limit: int | None = None,
        meant_for: torch.device = CPU,
    ) -> TreeReranker:
        """Load the reranker on the CPU, with a checkpoint's adapters merged.

        `limit` replaces the checkpoint's --max-positions.
        """
        limit = limit or self.description.get("settings", {}).get("max_positions", MAX_POSITIONS)
        kind = network_class(self.spec, self.description)
        if self.checkpoint is None:
            return kind.from_pretrained(self.spec, limit, dtype, meant_for).eval()
        # Adapters that are merged in 16 bits would be rounded twice.
        network = kind.from_description(self.spec, self.description, limit, torch.float32)
        if lora := self.description["settings"]["lora"]:
            network.add_lora(LoraSettings(**lora))
        load_weights(network, network_weights(self.checkpoint), self.name)
        network.merge_lora()
        network.merge_new_rows()
        return network.to(dtype).eval()

    def load_on(self, device: torch.device, dtype: torch.dtype, limit: int | None) -> TreeReranker:
        """Load the reranker on a device, only to score and write, as its weights may be shared."""
        network = self.load(dtype, limit, device)
        place(network.translator.model, self.spec, device)
        return network

    def stored_dtype(self) -> torch.dtype:
        return torch.float32 if fairseq_task(self.spec) else super().stored_dtype()

    def as_translation_model(
        self, device: torch.device, dtype: torch.dtype
    ) -> tuple[TranslationNetwork, TranslationReader]:
        """Return what `forward=` and the search need of a checkpoint."""
        network = self.load_on(device, dtype, LONGEST_INPUT)
        if not isinstance(reader := network.layout.reader, TranslationReader):
            raise InputError("holds a causal LM", "Give it as reranker=", path=self.name)
        return network.translator, reader

    def scorer(self, scoring: ScoringOptions) -> RerankerScorer:
        device, dtype = device_and_dtype(scoring, self.stored_dtype)
        # The limit in training was for its memory. The model's own still holds.
        network = self.load_on(device, dtype, None if scoring.cut_long_texts else LONGEST_INPUT)
        use_onednn(network)
        translator = network.translator
        scorer = RerankerScorer(network, translator.batch_tokens, cuts=scoring.cut_long_texts)

        def sums(lists: Sequence[NBestList]) -> list[np.ndarray]:
            """Return whole log-probabilities, not means, since the error's limit is for those."""
            batches = (network.layout.collate([item]) for item in network.layout.tokenize(lists))
            return [network(batch).cpu().numpy() * batch.lengths.numpy() for batch in batches]

        lower = partial(lower_precision, self.name, translator.scoring_slots(), scoring.precision)
        if not isinstance(translator, TranslationNetwork):
            lower(sums)
            return scorer
        lower(sums, choose_backend=translator.choose_backend)
        if translator.engine and translator.engine.is_on_kernels:
            network.layout.packs = False  # The layout's packed trees have blocks, for torch.
        return scorer

    def export(self, folder: StrPath) -> None:
        network = self.load(self.stored_dtype())
        description = describe("translation_reranker", network.description())
        raw_files = description.pop("raw_files")
        description.pop("fairseq_config", None)  # The stock checkpoint has it.
        with writing_export(folder, description) as draft:
            pretrained.write_files(raw_files, draft, raw=True)
            network.save_stock_model(draft)

    def export_over(self, base: Path, folder: Path) -> None:
        assert self.checkpoint is not None
        trained, own = network_weights(self.checkpoint), self.description
        weights = {n.removeprefix(_MODEL): each for n, each in trained.items() if is_adapter(n)}
        if own.get("has_learning_rows"):
            tokenizer = pretrained.stored_tokenizer(own["raw_files"], raw=True)
            weights[ROWS] = trained[f"{_ROWS}values"] * trained[f"{_ROWS}scales"]
            weights[ROW_IDS] = torch.tensor(learning_ids(tokenizer))
        adapters = Adapters(folder, base, LoraSettings(**own["settings"]["lora"]))
        description = Description(settings={**own["settings"], "lora": None}, files={})
        with writing_export(folder, describe(own["kind"], description)) as draft:
            pretrained.write_files(own["raw_files"], draft, raw=True)
            adapters.write(weights, draft)


def open_translator(spec: ModelSpec) -> StoredTranslator:
    """Open any model that `translation_reranker` can start from."""
    if fairseq_task(spec) and not Path(spec.name).is_dir():
        return StoredTranslator(spec, {})
    return cast(StoredTranslator, open_model(spec, "translator", stock=StoredTranslator))


def network_class(spec: ModelSpec, description: Description) -> Any:
    """Return the kind of `TreeReranker` for a model of transformers, or of fairseq."""
    if not (fairseq_task(spec) or "fairseq_config" in description):
        return TranslationReranker
    import_fairseq()
    from fairseq_ext.models.translation.from_fairseq.reranker import FairseqReranker

    return FairseqReranker
