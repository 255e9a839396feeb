"""A fairseq model or an ensemble: on the engine if it is a transformer, or else stock."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.models import BaseFairseqModel, transformer
from fairseq.search import Sampling
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor, nn

from fairseq_ext.engine.architectures import fairseq as table
from fairseq_ext.engine.batching import Ids, padded_with_mask
from fairseq_ext.engine.ensemble import EngineModel, Ensemble, log_of_mean
from fairseq_ext.engine.trees.padded import PaddedPass
from fairseq_ext.engine.views import view_of_halves
from fairseq_ext.errors import InputError
from fairseq_ext.lists.nbest import CUT_OFF, Hypothesis
from fairseq_ext.models.identity import LANGUAGE_MODELING
from fairseq_ext.models.search import Search
from fairseq_ext.models.spec import ModelSpec
from fairseq_ext.models.translation.base import TranslationNetwork
from fairseq_ext.models.translation.from_fairseq.checkpoint import Blueprint, read_models
from fairseq_ext.models.translation.from_fairseq.reader import PADDING_ID, FairseqReader
from fairseq_ext.models.translation.rules import WritingRules
from fairseq_ext.models.translation.tokenizer import TranslationReader

_ENCODERS = (transformer.TransformerEncoder, transformer.TransformerEncoderBase)
_DECODERS = (transformer.TransformerDecoder, transformer.TransformerDecoderBase)


class FairseqNetwork(TranslationNetwork):
    """One or more of fairseq's models, for scoring, searching and training.

    An ensemble averages its members' probabilities. A language model ignores its source.
    """

    model: nn.ModuleList

    def __init__(
        self, spec: ModelSpec, blueprint: Blueprint, members: Sequence[BaseFairseqModel]
    ) -> None:
        super().__init__(nn.ModuleList(members), len(blueprint.dictionaries[-1]))
        self.members, self.blueprint = list(members), blueprint
        self._has_source = len(blueprint.languages) == 2
        self._pads_left = bool(blueprint.config["task"].get("left_pad_source", True))
        limits = (torch.tensor(member.max_positions()).min() for member in members)
        self.reader: FairseqReader = blueprint.reader(spec, int(min(limits)))

    @classmethod
    def read(cls, spec: ModelSpec, task: str) -> "FairseqNetwork":
        if spec.prompt and str(spec.prompt):
            raise InputError("a fairseq model takes no prompt", "Leave it out", path=spec.name)
        blueprint, members = read_models(spec, task)
        for model in members if task == LANGUAGE_MODELING else ():  # It is never trained here.
            _fold_projections(model.decoder)
        return cls(spec, blueprint, members)

    @property
    def has_table(self) -> bool:
        return all(map(self._is_plain_transformer, self.members))

    def _is_plain_transformer(self, model: BaseFairseqModel) -> bool:
        """Return whether the engine's table describes a model.

        Adaptive inputs and outputs, and embeddings of another width, have no place in the table.
        """
        if self._has_source and type(model.encoder) not in _ENCODERS:
            return False
        if type(decoder := model.decoder) not in _DECODERS:
            return False
        extras = (decoder.project_in_dim, decoder.project_out_dim, decoder.adaptive_softmax)
        return type(decoder.embed_tokens) is nn.Embedding and all(each is None for each in extras)

    def view(self, shortlist: Tensor | None = None) -> EngineModel:
        views = []
        for model in self.members:
            encoder, head = (
                model.encoder if self._has_source else None,
                model.decoder.output_projection,
            )
            views.append(view_of_halves(table.TRANSFORMER, encoder, model.decoder, head, shortlist))
        return views[0] if len(views) == 1 else Ensemble(views)

    def run_stock(self, each: PaddedPass) -> Tensor:
        ids, is_source = self._padded_sources(each.sources)
        found = []
        for model in self.members:
            source = {}
            if self._has_source:
                encoded = model.encoder(ids, src_lengths=is_source.sum(1))
                source["encoder_out"] = model.encoder.reorder_encoder_out(encoded, each.owners)
            output = model.decoder(each.rows.tokens, **source)
            found.append(model.get_normalized_probs(output, log_probs=True))  # Also if adaptive.
        return each.sum_paths(log_of_mean(found))

    def rules(self, reader: TranslationReader) -> WritingRules:
        return WritingRules(None, [PADDING_ID], ends_as_in_fairseq=True)

    @torch.inference_mode()
    def decode_stock(
        self, reader: FairseqReader, search: Search, inputs: list[Ids], length: int, seed: int
    ) -> list[list[Hypothesis]]:
        target = self.blueprint.dictionaries[-1]
        if search.epsilon:
            cause = "of fairseq's models, only transformers take --epsilon"
            raise InputError(cause, "Use --top-p", path=reader.name)
        generator = SequenceGenerator(
            self.members,
            target,
            search.beam,
            max_len_b=length - 1,
            temperature=search.temperature or 1.0,
            search_strategy=Sampling(target, -1, search.top_p or -1) if search.sampling else None,
        )
        ids, is_source = self._padded_sources(inputs)
        batch = {"net_input": {"src_tokens": ids, "src_lengths": is_source.sum(1)}}
        with torch.random.fork_rng([self.device] if ids.is_cuda else []):
            torch.manual_seed(seed)
            results = generator.generate(self.members, batch)
        lists = []
        for row, found in zip(inputs, results, strict=True):
            outputs = [tuple(each["tokens"].tolist()) for each in found]
            hypotheses = [
                Hypothesis(text, extra=dict(CUT_OFF) if len(output) >= length else {})
                for text, output in zip(reader.to_texts(outputs), outputs, strict=True)
            ]
            lists += search.ranked(self, hypotheses, [(row, reader.as_text(o)) for o in outputs])
        return lists

    def _padded_sources(self, sources: list[Ids]) -> tuple[Tensor, Tensor]:
        return padded_with_mask(sources, PADDING_ID, self.device, left=self._pads_left)


@torch.no_grad()
def _fold_projections(decoder: Any) -> None:
    """Merge a decoder's input and output projections into its embeddings and its head.

    `transformer_lm` has them because it keeps both 512 wide, whatever the width of its layers.
    """
    if type(decoder) not in _DECODERS or decoder.adaptive_softmax is not None:
        return
    if decoder.project_out_dim is not None:
        weight = decoder.output_projection.weight @ decoder.project_out_dim.weight
        decoder.output_projection = nn.Linear(weight.shape[1], len(weight), bias=False)
        decoder.output_projection.weight, decoder.project_out_dim = nn.Parameter(weight), None
    if decoder.project_in_dim is not None and type(decoder.embed_tokens) is nn.Embedding:
        weight = decoder.project_in_dim(decoder.embed_tokens.weight)
        decoder.embed_tokens, decoder.project_in_dim = nn.Embedding.from_pretrained(weight), None
