"""A tiny random model of each family of chat models, with its kind of template and its quirks."""

from dataclasses import dataclass, field

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests.families.translators import TEXT


def turns(user, assistant, start="", asking=None, ending=""):
    """`user` and `assistant` are the text before and after a message."""
    content = "{{ m.content | trim }}"
    return (
        f"{start}{{% for m in messages %}}{{% if m.role == 'user' %}}{content.join(user)}"
        f"{{% else %}}{content.join(assistant)}{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{assistant[0] if asking is None else asking}"
        f"{{% else %}}{ending}{{% endif %}}"
    ).replace("\n", "{{ '\\n' }}")


@dataclass
class Family:
    """`expected` is the whole text before a translation of SOURCE, and `end` the token after it."""

    kind: str
    template: str
    special: list[str]  # Those for the start and the end of a text come first.
    expected: str
    end: str
    config: dict = field(default_factory=dict)
    options: dict = field(default_factory=lambda: {"prompt": "to de: ", "chat_template": True})
    is_byte_level: bool = False
    without_embedding: tuple[str, ...] = ()


HEADER = "<|start_header_id|>{}<|end_header_id|>\n\n".format
GEMMA_TURNS = (
    ("<start_of_turn>user\n", "<end_of_turn>\n"),
    ("<start_of_turn>model\n", "<end_of_turn>\n"),
)
GEMMA = {
    "template": turns(*GEMMA_TURNS, "<bos>"),
    "special": ["<bos>", "<eos>", "<pad>", "<start_of_turn>", "<end_of_turn>"],
    "expected": "<bos><start_of_turn>user\nto de: SOURCE<end_of_turn>\n<start_of_turn>model\n",
    "end": "<end_of_turn>",
}
QWEN_TURNS = ("<|im_start|>user\n", "<|im_end|>\n"), ("<|im_start|>assistant\n", "<|im_end|>\n")
QWEN = {
    "special": [None, "<|im_end|>", "<|im_start|>", "<|endoftext|>"],
    "end": "<|im_end|>",
    "is_byte_level": True,
}
QWEN_START = "<|im_start|>user\nto de: SOURCE<|im_end|>\n<|im_start|>assistant\n"
NO_THOUGHT = "<think>\n\n</think>\n\n"
SWITCH = (
    f"{{% if enable_thinking is defined and enable_thinking is false %}}{NO_THOUGHT}{{% endif %}}"
)
WINDOW = {"sliding_window": 8}
BY_CODES = (
    "{% if m.content is string %}{{ raise_exception('content must be a list') }}{% endif %}"
    "{% set c = m.content[0] %}"
    "{{ c['source_lang_code'] }} to {{ c['target_lang_code'] }}: {{ c.text }}"
)

CHAT_MODELS = {
    "llama3": Family(
        "llama",
        turns(
            (HEADER("user"), "<|eot_id|>"), (HEADER("assistant"), "<|eot_id|>"), "<|begin_of_text|>"
        ),
        [
            "<|begin_of_text|>",
            "<|end_of_text|>",
            "<|start_header_id|>",
            "<|end_header_id|>",
            "<|eot_id|>",
        ],
        f"<|begin_of_text|>{HEADER('user')}to de: SOURCE<|eot_id|>{HEADER('assistant')}",
        "<|eot_id|>",
        is_byte_level=True,
    ),
    "gemma2": Family("gemma2", **GEMMA, config={"final_logit_softcapping": 3.0, **WINDOW}),
    "gemma3": Family(
        "gemma3_text", **GEMMA, config=WINDOW, without_embedding=("<image_soft_token>",)
    ),
    "translategemma": Family(
        "gemma3",
        GEMMA["template"].replace("{{ m.content | trim }}", BY_CODES, 1),
        GEMMA["special"],
        GEMMA["expected"].replace("to de", "en to de"),
        "<end_of_turn>",
        WINDOW,
        {"source_lang": "en", "target_lang": "de"},
    ),
    "qwen2.5": Family("qwen2", turns(*QWEN_TURNS), expected=QWEN_START, **QWEN),
    "qwen3": Family(
        "qwen3",
        turns(*QWEN_TURNS, asking=QWEN_TURNS[1][0] + SWITCH),
        expected=QWEN_START + NO_THOUGHT,
        **QWEN,
    ),
    "mistral": Family(
        "mistral",
        turns(("[INST] ", "[/INST]"), (" ", "</s>"), "<s>", asking=""),
        ["<s>", "</s>", "[INST]", "[/INST]"],
        "<s>[INST] to de: SOURCE[/INST] ",
        "</s>",
    ),
    "phi3": Family(
        "phi3",
        turns(
            ("<|user|>\n", "<|end|>\n"), ("<|assistant|>\n", "<|end|>\n"), ending="<|endoftext|>"
        ),
        ["<s>", "<|endoftext|>", "<|user|>", "<|assistant|>", "<|end|>"],
        "<|user|>\nto de: SOURCE<|end|>\n<|assistant|>\n",
        "<|end|>",
    ),
}


def save_chat_model(folder, family):
    backend = Tokenizer(models.BPE())
    if family.is_byte_level:
        backend.pre_tokenizer, backend.decoder = (
            pre_tokenizers.ByteLevel(False),
            decoders.ByteLevel(),
        )
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
        backend.decoder = decoders.Metaspace(prepend_scheme="never")
    special = list(filter(None, family.special))
    trainer = trainers.BpeTrainer(vocab_size=90, special_tokens=special, show_progress=False)
    backend.train_from_iterator([*TEXT, "user model assistant <think>\n</>_"], trainer)
    size = backend.get_vocab_size()
    backend.add_special_tokens(list(family.without_embedding))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=family.special[0], eos_token=family.special[1]
    )
    tokenizer.chat_template = family.template
    tokenizer.save_pretrained(folder)
    settings = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
    settings |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    settings |= {"vocab_size": size, "pad_token_id": None, **family.config}
    settings |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    if family.kind == "gemma3":  # It reads images too.
        vision = {
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
        }
        vision |= {"image_size": 8, "patch_size": 4}
        settings = {"text_config": settings, "vision_config": vision, "mm_tokens_per_image": 4}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family.kind, **settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
