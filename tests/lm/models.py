"""Tiny causal models and text, and the task as fairseq-train sets it up."""

import random
from types import SimpleNamespace

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

import fairseq_ext
from tests.support import BAD_WORD, WORDS

END = "<|endoftext|>"
FAMILIES = ("gpt2", "llama")
TASK = "--task causal_language_modeling"
_SPECIAL = {
    "gpt2": {"n_positions": 256},
    "gemma2": {"final_logit_softcapping": 2.0, "sliding_window": 6},
    "mistral": {"sliding_window": 6},
    "mamba": {"state_size": 4},
}


def tiny_tokenizer(own_start=False):
    """Byte-level, like GPT-2's: a space belongs to the next word, and there is no pad token."""
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    words = pre_tokenizers.Split(Regex(r" ?\S+|\s"), "isolated")
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=[END, "<s>"], show_progress=False)
    texts = [*WORDS, BAD_WORD, ":", "\n"]
    backend.train_from_iterator([*texts, *(f" {text}" for text in texts)], trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END, bos_token="<s>" if own_start else None
    )


def save_tiny_lm(folder, family="llama", **changes):
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = tiny_tokenizer(own_start=family == "llama")
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.2,  # Large enough for attention to matter.
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    if family not in ("gpt2", "bloom", "mamba"):
        settings |= {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
        settings |= {"max_position_embeddings": 256, "pad_token_id": None}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **settings | _SPECIAL.get(family, {}) | changes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def stock(folder):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder).eval()


def counting_lines(count, seed):
    """Each word is followed by the next, which a tiny model learns in a few updates."""
    rng = random.Random(seed)
    starts = (rng.randrange(len(WORDS) - 2) for _ in range(count))
    return [" ".join(WORDS[start : start + rng.randint(2, 12)]) for start in starts]


def write_text(folder, train=96, valid=37):
    folder.mkdir(exist_ok=True)
    for seed, (split, count) in enumerate((("train", train), ("valid", valid))):
        (folder / f"{split}.txt").write_text("\n".join(counting_lines(count, seed)) + "\n")
    return folder


def configure(data, flags):
    fairseq_ext.register()
    arguments = [str(data), "--save-dir", str(data / "none"), *flags.split()]
    return convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), arguments)
    )


def build(data, flags):
    cfg = configure(data, flags)
    task = tasks.setup_task(cfg.task)
    run = SimpleNamespace(task=task, model=task.build_model(cfg.model))
    run.criterion = task.build_criterion(cfg.criterion)
    task.load_dataset("valid")
    run.valid = task.dataset("valid")
    run.batch = lambda count=9: run.valid.collater(
        [run.valid[i] for i in range(min(count, len(run.valid)))]
    )
    return run


def set_up(data, model, flags="", arch="hf_causal_lm", criterion="causal_lm"):
    chosen = f"{TASK} --arch {arch} --criterion {criterion} --hf-model {model}"
    return build(data, f"{chosen} --max-positions 32 --dropout 0 {flags}")


def log_probability(model, ids, given=1):
    """Of `ids[given:]`, from one plain pass."""
    with torch.no_grad():
        logits = model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)
    return sum(logits[i - 1, ids[i]].item() for i in range(given, len(ids)))
