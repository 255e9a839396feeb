"""A model's answer, without its thinking, its control tokens and its language tag."""

import re

from fairseq_ext.lists.language_tags import without_language_tags
from fairseq_ext.lists.nbest import CUT_OFF, NBestList
from fairseq_ext.text.subwords import join_plain_marks

_NAME = r"(?:\w+:)?(?:think|thinking|thought|reasoning|scratchpad)"
_BEGINS_TO_THINK = re.compile(
    rf"\s*(?:<{_NAME}>|(?-i:\[THINK\])|◁think▷|<\|(?:begin_of_thought|start_thinking)\|>"
    r"|<\|channel\|?>(?:analysis|thought))",
    re.IGNORECASE,
)
# A chat template may open the thinking itself, so that an answer holds only its end.
_STOPS_THINKING = re.compile(
    rf"</{_NAME}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|end_thinking)\|>|<channel\|>"
    r"|<\|channel\|>final<\|message\|>|\bassistantfinal",
    re.IGNORECASE,
)
_IN_BARS = r"<[|｜][\w▁]{1,40}[|｜]>"
_OPENING = re.compile(
    rf"(?:\s*(?:(?:<start_of_turn>|{_IN_BARS})(?:model|assistant)(?=[\n<])|{_IN_BARS}"
    r"|<(?:pad|bos|answer|response)>"
    r"|</s>(?: ?(?:__[a-z]{2,3}__|[a-z]{2,3}_[A-Z][A-Za-z]{1,3}\b))?))+"
)
_CLOSING = re.compile(
    rf"{_IN_BARS}|<(?:end_of_turn|turn\||pad|(?:\w+:)?eos)>|</(?:s|answer|response)>|\[/INST\]"
)
_SIGNS = re.compile(r"[<\[◁_]|assistantfinal")


def keep_answers(nbest: NBestList) -> int:
    """Reduce each hypothesis to the model's answer, in place, and count those that changed.

    A mark that the source holds is text. So is `</s>` in a text with HTML's `<s>`.
    """
    changed, source = 0, nbest.source or ""
    # A decoder's log repeats the references as the model saw them.
    nbest.references = [without_language_tags(text, source) for text in nbest.references]
    for hypothesis in nbest.hypotheses:
        if not _SIGNS.search(text := hypothesis.text):
            continue
        ends = [end for end in _STOPS_THINKING.finditer(text) if end[0] not in source]
        if ends:
            text = text[ends[-1].end() :]
        elif (start := _BEGINS_TO_THINK.match(text)) and start[0].strip() not in source:
            text, hypothesis.extra = "", hypothesis.extra | CUT_OFF
        text = without_language_tags(_without_control_tokens(text, source), source)
        if text != hypothesis.text:
            # A tag in front of them has hidden SentencePiece's marks.
            hypothesis.text, changed = join_plain_marks(text.strip()), changed + 1
    return changed


def _without_control_tokens(text: str, source: str) -> str:
    if (opening := _OPENING.match(text)) and opening[0].strip() not in source:
        text = text[opening.end() :]
    if source and "<s>" not in source:
        text = text.removeprefix("<s>")
    for closing in _CLOSING.finditer(text):
        if closing[0] not in source and not (closing[0] == "</s>" and "<s>" in text):
            return text[: closing.start()]
    return text
