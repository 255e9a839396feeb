"""The formats by name. A new one is a `Format` and a row here."""

from collections.abc import Sequence

from fairseq_ext.lists.formats.base import Format
from fairseq_ext.lists.formats.fairseq_log import FAIRSEQ
from fairseq_ext.lists.formats.json_lines import JSON_LINES, SOCKEYE
from fairseq_ext.lists.formats.llm_responses import LLM_RESPONSES
from fairseq_ext.lists.formats.moses import MOSES, NEMATUS
from fairseq_ext.lists.formats.without_ids import CTRANSLATE2, EOLE, OPENNMT, PLAIN, TENSOR2TENSOR
from fairseq_ext.lists.formats.wmt_json import WMT_JSON

# Detection takes the first that matches, so the particular come before the general.
READERS: dict[str, Format] = {
    "wmt25": WMT_JSON,
    "openai": LLM_RESPONSES,
    "vllm": LLM_RESPONSES,
    "sockeye": SOCKEYE,
    "jsonl": JSON_LINES,
    "fairseq": FAIRSEQ,
    "nematus": NEMATUS,
    "moses": MOSES,
    "marian": MOSES,
    "cdec": MOSES,
    "phrasal": MOSES,
    "ctranslate2": CTRANSLATE2,
    "opennmt-tf": CTRANSLATE2,
    "tensor2tensor": TENSOR2TENSOR,
    "eole": EOLE,
    "opennmt": OPENNMT,
    "plain": PLAIN,
}
FORMATS = tuple(sorted(READERS))


def detect(sample: Sequence[str]) -> str:
    """Lines with `|||` that match nothing go to the Moses reader, which says what is wrong."""
    return next((name for name, reader in READERS.items() if reader.matches(sample)), "moses")
