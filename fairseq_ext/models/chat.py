"""A chat model's template: the text before an answer, and the token that ends it."""

import re
from typing import TYPE_CHECKING, Any

from fairseq_ext.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ANSWER = "\ue000answer\ue000"  # Private-use characters, which no template holds.
# A variable that the caller sets, such as `enable_thinking`, and no field of a message.
_SWITCH = re.compile(r"""(?<![\w.'"<|/])((?:enable_|use_)?(?:thinking|reasoning))(?![\w'">|])""")
_OPEN_THOUGHT = re.compile(r"<((?:\w+:)?think)>\s*$")


def takes_languages(tokenizer: "PreTrainedTokenizerBase") -> bool:
    """TranslateGemma's template writes the instruction itself, from two language codes."""
    return "source_lang_code" in str(tokenizer.chat_template)


def fill_template(
    name: str,
    tokenizer: "PreTrainedTokenizerBase",
    message: str,
    languages: tuple[str | None, str | None],
) -> tuple[str, str | None]:
    """The text up to where a translation begins, with thinking off, and the end of its turn."""
    if not tokenizer.chat_template:
        raise InputError("has no chat template", "Give a prompt alone", path=name)
    content: Any = message
    if takes_languages(tokenizer):
        if not all(languages):
            remedy = "Give source-lang and target-lang, such as en and de"
            raise InputError("its chat template needs languages", remedy, path=name)
        codes = dict(zip(("source_lang_code", "target_lang_code"), languages, strict=True))
        content = [{"type": "text", **codes, "text": message}]
    asked = [{"role": "user", "content": content}]
    switches = dict.fromkeys(_SWITCH.findall(str(tokenizer.chat_template)), False)
    try:
        start = tokenizer.apply_chat_template(
            asked, tokenize=False, add_generation_prompt=True, **switches
        )
        answered = [*asked, {"role": "assistant", "content": _ANSWER}]
        whole = tokenizer.apply_chat_template(answered, tokenize=False, **switches)
        before, found, after = whole.partition(_ANSWER)
        if found and not after.strip():  # GLM ends a turn by beginning the user's.
            whole = tokenizer.apply_chat_template([*answered, *asked], tokenize=False, **switches)
            after = whole.partition(_ANSWER)[2]
    except Exception as error:  # A template can raise anything.
        remedy = "Check the languages, or write the whole prompt without the template"
        raise InputError(f"its chat template fails: {error}", remedy, path=name) from None
    if found and before.startswith(start):  # Mistral's puts a space before the answer.
        start = before
    if thought := _OPEN_THOUGHT.search(start):  # Such a template has no switch.
        start += f"\n</{thought[1]}>\n\n"
    ends = [token.content for token in tokenizer.added_tokens_decoder.values()]
    ends = [end for end in ends if end.strip() and after.lstrip().startswith(end)]
    return start, max(ends, key=len, default=None)
