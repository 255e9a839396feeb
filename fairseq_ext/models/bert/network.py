"""A BERT, RoBERTa or XLM-R with the heads for masked tokens and for the next sentence."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    BertForPreTraining,
    PreTrainedConfig,
    PreTrainedModel,
    RobertaForMaskedLM,
    XLMRobertaForMaskedLM,
)
from transformers.models.bert.modeling_bert import BertPooler

from fairseq_ext.engine.encoder import encode_tokens, first_position
from fairseq_ext.engine.encoder_input import EncoderInput, PairTemplate
from fairseq_ext.engine.fusing import check_encoder_config
from fairseq_ext.engine.output_layer import OutputLayer
from fairseq_ext.engine.transfer import on_device
from fairseq_ext.errors import InputError, check_known
from fairseq_ext.files import StrPath
from fairseq_ext.models.bert.masking import MaskingVocabulary
from fairseq_ext.models.storage import pretrained
from fairseq_ext.models.storage.export import MODEL_FILE, save_weights, writing_export
from fairseq_ext.models.storage.opening import StoredModel
from fairseq_ext.training.checkpoint import Description, load_weights, network_weights


class _NextSentenceHead:
    """BERT's head, for models that were published without one."""

    def __init__(self: PreTrainedModel, config: PreTrainedConfig) -> None:
        super().__init__(config)  # type: ignore[call-arg]
        self.base_model.pooler = BertPooler(config)
        self.seq_relationship = nn.Linear(config.hidden_size, 2)
        self.post_init()


class _RobertaForPreTraining(_NextSentenceHead, RobertaForMaskedLM):
    pass


class _XLMRobertaForPreTraining(_NextSentenceHead, XLMRobertaForMaskedLM):
    pass


# For each model type, the class that trains and the stock class that loads an export.
_CLASSES = {
    "bert": (BertForPreTraining, "BertForPreTraining"),
    "roberta": (_RobertaForPreTraining, "RobertaForMaskedLM"),
    "xlm-roberta": (_XLMRobertaForPreTraining, "XLMRobertaForMaskedLM"),
}


class MaskedLM(nn.Module):
    def __init__(
        self,
        model: PreTrainedModel,
        files: dict[str, str],
        template: PairTemplate,
        vocabulary: MaskingVocabulary,
    ) -> None:
        super().__init__()
        self.model, self.files, self.template, self.vocabulary = model, files, template, vocabulary
        config = model.config
        self.first_position = first_position(config)
        self.max_positions = config.max_position_embeddings - self.first_position
        head = self._heads()[0]
        if head.bias is not head.decoder.bias:  # Untied models never use it, which breaks DDP.
            head.bias.requires_grad_(False)

    @classmethod
    def from_pretrained(cls, name: str, *, random_weights: bool = False) -> "MaskedLM":
        config, tokenizer = pretrained.load_config(name), pretrained.load_tokenizer(name)
        check_encoder_config(config, name)
        check_known("type of model to pre-train", config.model_type, _CLASSES)
        template, vocabulary = PairTemplate.of(tokenizer), MaskingVocabulary.of(tokenizer)
        if vocabulary.size > config.vocab_size:
            raise InputError(
                f"the tokenizer has {vocabulary.size} tokens and the model {config.vocab_size}",
                "Use the tokenizer that belongs to the model, or raise vocab_size in config.json",
                path=name,
            )
        model_class, stock_name = _CLASSES[config.model_type]
        if random_weights:
            model = model_class._from_config(
                config, dtype=torch.float32, attn_implementation="sdpa"
            )
        else:
            model = pretrained.load_model(model_class, name, attn_implementation="sdpa")
        model.config.architectures = [stock_name]
        return cls(model, pretrained.model_files(model, tokenizer), template, vocabulary)

    @classmethod
    def from_description(cls, description: Description) -> "MaskedLM":
        """With weights that are yet to be loaded."""
        settings, files = description["settings"], description["files"]
        model_class = _CLASSES[pretrained.stored_config(files).model_type][0]
        model = pretrained.empty_model(model_class._from_config, files, attn_implementation="sdpa")
        template = PairTemplate(**settings["template"])
        return cls(model, files, template, MaskingVocabulary(**settings["vocabulary"]))

    def description(self) -> Description:
        settings = {"template": asdict(self.template), "vocabulary": asdict(self.vocabulary)}
        return {"settings": settings, "files": self.files}

    @torch.no_grad()
    def initialize_for_mixing(self) -> None:
        """Random weights under which each token starts with a fair share of the sequence's mean.

        With BERT's own, the first token of a narrow model holds almost nothing of the others, and
        NSP, which needs a product of two means, gets almost no gradient.
        """
        encoder, config = self.model.base_model, self.model.config
        for name, module in encoder.named_modules():
            if name.endswith((".value", "attention.output.dense")):
                module.weight.normal_(std=(2 / config.hidden_size) ** 0.5)
            elif name.endswith(".dense"):  # The usual range was chosen for a width of 768.
                module.weight.normal_(
                    std=config.initializer_range * (768 / config.hidden_size) ** 0.5
                )
            elif name.endswith(("position_embeddings", "token_type_embeddings")):
                module.weight.mul_(0.2)

    def freeze_next_sentence_head(self) -> None:
        """For plain MLM: DDP refuses weights that get no gradient."""
        self.model.base_model.pooler.requires_grad_(False)
        self._heads()[1].requires_grad_(False)

    def forward(self, inputs: EncoderInput, masked: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """For the tokens that `masked` indexes, the summed loss and how many were predicted right.

        Then the logits for the next sentence: [sequences, 2].
        """
        encoder, (head, sentence_head) = self.model.base_model, self._heads()
        states = encode_tokens(encoder, inputs)  # [tokens, width]
        firsts = states.index_select(0, on_device(inputs.packing.starts, states.device))
        states = states.index_select(0, masked)
        if self.model.config.model_type == "bert":
            states = head.transform(states)
        else:
            states = head.layer_norm(nn.functional.gelu(head.dense(states)))
        output = OutputLayer(head.decoder, self.model.config.vocab_size)
        return *output.loss(states, targets), sentence_head(encoder.pooler(firsts[:, None]))

    def _heads(self) -> tuple[Any, Any]:
        if self.model.config.model_type == "bert":
            return self.model.cls.predictions, self.model.cls.seq_relationship
        return self.model.lm_head, self.model.seq_relationship


class StoredBert(StoredModel):
    def export(self, folder: StrPath) -> None:
        """A tied weight is stored once, under the name that transformers ties the other to."""
        if self.checkpoint is None:
            raise InputError("is an export already", "Give a checkpoint", path=self.name)
        network = MaskedLM.from_description(self.description)
        load_weights(network, network_weights(self.checkpoint), self.name)
        tied = network.model.all_tied_weights_keys
        weights = {k: v for k, v in network.model.state_dict().items() if k not in tied}
        with writing_export(folder, self.description) as draft:
            save_weights(weights, draft / MODEL_FILE)
