"""A reranker over a BERT, RoBERTa or XLM-R encoder."""

import copy
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase

from fairseq_ext.engine.encoder import encode_packed, encode_tokens, first_position, pool
from fairseq_ext.engine.encoder_input import PairTemplate
from fairseq_ext.engine.fusing import FusedEncoder, check_encoder_config, fuse_encoder
from fairseq_ext.engine.linear import round_up_rows
from fairseq_ext.engine.packing import Packing
from fairseq_ext.errors import InputError, check_range
from fairseq_ext.models.encoder.layout import EncoderBatch, EncoderLayout
from fairseq_ext.models.storage import pretrained
from fairseq_ext.training.checkpoint import Description
from fairseq_ext.training.reranking.network import RerankerNetwork


@dataclass(frozen=True)
class EncoderSettings:
    encoding: str = "tree"
    sentence_rep: str = "sum"
    joint_layers: int = 0
    classifier_dropout: float = 0.0
    max_positions: int = 512


class ScoreHead(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.dense = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, 1)
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.out_proj.weight, std=0.02)
        nn.init.zeros_(self.out_proj.bias)

    def forward(self, states: Tensor) -> Tensor:
        """[n, width] -> [n], in float32"""
        features = self.dropout(self.dense(self.dropout(states)).tanh())
        # Rounded to 16 bits, the scores of similar hypotheses would tie.
        weight, bias = self.out_proj.weight.float(), self.out_proj.bias.float()
        return (features.float() * weight).sum(dim=1) + bias


class EncoderReranker(RerankerNetwork):
    layout: EncoderLayout

    def __init__(
        self,
        encoder: PreTrainedModel,
        files: dict[str, str],
        template: PairTemplate,
        settings: EncoderSettings,
        head_width: int | None = None,
    ) -> None:
        super().__init__()
        width = head_width or encoder.config.hidden_size
        self.encoder, self.files, self.template, self.settings = encoder, files, template, settings
        self.head = ScoreHead(width, settings.classifier_dropout)
        self.joint = _joint_layers(encoder, settings.joint_layers, width)
        # Unused here, but an export has it so that stock transformers finds every weight.
        encoder.pooler.requires_grad_(False)
        self.layout = self.build_layout()

    def build_layout(self) -> EncoderLayout:
        config, template, settings = self.encoder.config, self.template, self.settings
        first = first_position(config)
        max_positions = min(settings.max_positions, config.max_position_embeddings - first)
        if max_positions < len(template) + 2:
            raise InputError(
                f"{max_positions} positions leave no room for text", "Raise --max-positions"
            )
        return EncoderLayout(
            self.files["tokenizer.json"],
            template,
            tree=settings.encoding == "tree",
            max_positions=max_positions,
            first_position=first,
        )

    @classmethod
    def from_pretrained(cls, name: str, settings: EncoderSettings) -> "EncoderReranker":
        check_encoder_config(pretrained.load_config(name), name)
        tokenizer = pretrained.load_tokenizer(name)
        encoder = pretrained.load_model(AutoModel, name, attn_implementation="sdpa")
        return cls.from_encoder(encoder, tokenizer, settings)

    @classmethod
    def from_encoder(
        cls, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: EncoderSettings
    ) -> "EncoderReranker":
        template = PairTemplate.of(tokenizer)
        _ensure_second_segment(encoder)
        encoder.config.architectures = [type(encoder).__name__]
        return cls(encoder, pretrained.model_files(encoder, tokenizer), template, settings)

    @classmethod
    def from_description(
        cls, description: Description, settings: EncoderSettings | None = None
    ) -> "EncoderReranker":
        stored, files = dict(description["settings"]), description["files"]
        template = PairTemplate(**stored.pop("template"))
        encoder = pretrained.empty_model(AutoModel.from_config, files, attn_implementation="sdpa")
        check_encoder_config(encoder.config, "the encoder")
        return cls(encoder, files, template, settings or EncoderSettings(**stored))

    def keep_layers(self, numbers: list[int]) -> None:
        stack = self.encoder.encoder
        for number in numbers:
            check_range("a layer in --keep-layers", number, 0, len(stack.layer) - 1)
        stack.layer = nn.ModuleList(stack.layer[number] for number in numbers)
        self.encoder.config.num_hidden_layers = len(numbers)
        self.files = {**self.files, "config.json": self.encoder.config.to_json_string()}

    def description(self) -> Description:
        settings = {**asdict(self.settings), "template": asdict(self.template)}
        return {"settings": settings, "files": self.files}

    def fuse(self) -> None:
        fuse_encoder(self.encoder)
        if self.joint is not None and not isinstance(self.joint, FusedEncoder):
            self.joint = FusedEncoder(self.joint)

    def freeze(self, embeddings: bool, layers: int) -> None:
        """Segment embeddings go on learning: RoBERTa's second one is new."""
        if embeddings:
            self.encoder.embeddings.requires_grad_(False)
            self.encoder.embeddings.token_type_embeddings.requires_grad_(True)
        self.encoder.encoder.layer[:layers].requires_grad_(False)

    def forward(self, batch: EncoderBatch) -> Tensor:
        batch = batch.to(self.head.dense.weight.device)
        states = torch.cat([encode_tokens(self.encoder, each) for each in batch.passes])
        heads, paths = batch.heads, batch.paths

        def by_path(values: Tensor, reduce: str) -> Tensor:  # [tokens, n] -> [paths, n]
            values = values.float().index_select(0, batch.path_tokens)
            return pool(values, batch.path_owners, len(heads), reduce)

        representation = self.settings.sentence_rep
        scores = states.new_zeros(len(paths), dtype=torch.float32)
        if representation == "sum":
            scores = by_path(self.head(round_up_rows(states))[:, None], "sum")[paths, 0]
            if self.joint is None:
                return scores

        # Joint layers need a vector for each hypothesis; beside the token sum they get the mean.
        if representation == "head":
            vectors = states[heads]
        else:
            vectors = by_path(states, "amax" if representation == "maxpool" else "mean")
        vectors = self.adapt(vectors.to(states.dtype))
        if self.joint is None:
            return self.head(vectors)[paths]
        vectors = encode_packed(self.joint, vectors[paths], Packing.of_sequences(batch.sizes))
        return scores + self.head(vectors)

    def adapt(self, vectors: Tensor) -> Tensor:
        """What the joint layers and the head get of the paths' vectors: [paths, head width]"""
        return vectors


def _joint_layers(encoder: PreTrainedModel, count: int, width: int) -> nn.Module | None:
    """New layers shaped like the encoder's, in which a list's hypotheses attend to each other."""
    if count == 0:
        return None
    config = copy.deepcopy(encoder.config)
    config.num_hidden_layers, config.hidden_size = count, width
    return type(encoder.encoder)(config)


def _ensure_second_segment(encoder: PreTrainedModel) -> None:
    """RoBERTa has one segment. The new one starts as a copy, which changes no output."""
    if encoder.config.type_vocab_size == 1:
        first = encoder.embeddings.token_type_embeddings.weight.detach()
        both = nn.Embedding.from_pretrained(first.repeat(2, 1), freeze=False)
        encoder.embeddings.token_type_embeddings, encoder.config.type_vocab_size = both, 2
