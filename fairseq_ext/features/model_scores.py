"""The features that are a model's own score: `reranker`, `forward`, `channel` and `lm`."""

from dataclasses import dataclass, replace

from fairseq_ext.features.base import Feature
from fairseq_ext.features.options import option
from fairseq_ext.lists.scorer import Scorer, ScoringOptions
from fairseq_ext.models import family_part
from fairseq_ext.models.identity import LANGUAGE_MODELING, fairseq_task
from fairseq_ext.models.spec import ModelSpec


@dataclass(frozen=True)
class TrainedReranker(Feature):
    help = "a trained reranker's checkpoint or export"
    is_reranker = True

    sentencepiece_model: str | None = option("for DrNMT: the model that split the training data")
    dictionary: str | None = option("for DrNMT: the dict.txt of the training data")
    pretrained_model: str | None = option("for DrNMT or LoRA: what training started from")

    @property
    def model_spec(self) -> ModelSpec:
        files = {name.replace("_", "-"): v for name, v in vars(self).items() if name != "value"}
        return ModelSpec.parse(self.value, files=files)

    def load(self, scoring: ScoringOptions) -> Scorer:
        from fairseq_ext.models.storage.opening import open_model

        stored = open_model(self.model_spec, "reranker")
        scorer = stored.scorer(scoring)
        scorer.reads_whole_list = bool(stored.description.get("settings", {}).get("joint_layers"))
        return scorer


@dataclass(frozen=True)
class Forward(Feature):
    help, chunk = "log P(hypothesis | source)", 2048
    can_write, scores_each_alone = True, True

    prompt: str | None = option("goes before the input, or around it at {source}")
    source_lang: str | None = option("a code, for NLLB, mBART, M2M100, Marian or fairseq")
    target_lang: str | None = option("the same for the hypotheses")
    tokenizer: str | None = option("moses, for a fairseq checkpoint that was trained on its tokens")

    @property
    def model_spec(self) -> ModelSpec:
        words = (self.prompt, False, self.source_lang, self.target_lang)
        return ModelSpec.parse(self.value, *words, tokenizer=self.tokenizer)

    def load(self, scoring: ScoringOptions, *, reverse: bool = False) -> Scorer:
        load_scorer = family_part("translation", "loading:load_scorer")
        return load_scorer(self.model_spec, scoring, reverse=reverse)


class Channel(Forward):
    help, chunk = "log P(source | hypothesis)", 512
    can_write, scores_the_source = False, True

    @property
    def model_spec(self) -> ModelSpec:
        spec = super().model_spec
        return replace(spec, source_lang=spec.target_lang, target_lang=spec.source_lang)

    def load(self, scoring: ScoringOptions, *, reverse: bool = True) -> Scorer:
        return super().load(scoring, reverse=reverse)


@dataclass(frozen=True)
class LanguageModel(Feature):
    help, chunk = "the log-probability under a causal language model", 1024
    scores_each_alone = True

    prompt: str | None = option("goes before each hypothesis, and may hold {source}")
    chat_template: bool = option("yes makes the prompt a user's message to a chat model", False)
    source_lang: str | None = option("a code, for TranslateGemma")
    target_lang: str | None = option("the same for the hypotheses, and for Moses")
    tokenizer: str | None = option("moses, for a fairseq checkpoint that was trained on its tokens")

    @property
    def model_spec(self) -> ModelSpec:
        words = (self.prompt, self.chat_template, self.source_lang, self.target_lang)
        return ModelSpec.parse(self.value, *words, tokenizer=self.tokenizer)

    def load(self, scoring: ScoringOptions) -> Scorer:
        if fairseq_task(model := self.model_spec):  # It is a translation model's decoder.
            load_scorer = family_part("translation", "loading:load_scorer")
            return load_scorer(model, scoring, task=LANGUAGE_MODELING)
        model.refuse_a_tokenizer()
        return family_part("lm", "stored:open_lm")(model).scorer(scoring)
