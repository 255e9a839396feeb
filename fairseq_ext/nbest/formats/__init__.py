"""The formats by name. A new one is a `Format` and a row here."""

from collections.abc import Sequence

from fairseq_ext.nbest.formats.base import Format
from fairseq_ext.nbest.formats.fairseq_log import FAIRSEQ
from fairseq_ext.nbest.formats.json_lines import JSON_LINES, SOCKEYE
from fairseq_ext.nbest.formats.moses import MOSES, NEMATUS
from fairseq_ext.nbest.formats.without_ids import CTRANSLATE2, OPENNMT, PLAIN

# Detection takes the first that matches, so the particular come before the general.
READERS: dict[str, Format] = {
    "sockeye": SOCKEYE,
    "jsonl": JSON_LINES,
    "fairseq": FAIRSEQ,
    "nematus": NEMATUS,
    "moses": MOSES,
    "marian": MOSES,
    "cdec": MOSES,
    "ctranslate2": CTRANSLATE2,
    "opennmt": OPENNMT,
    "plain": PLAIN,
}
FORMATS = tuple(sorted(READERS))


def detect(sample: Sequence[str]) -> str:
    """Lines with `|||` that match nothing go to the Moses reader, which says what is wrong."""
    return next((name for name, reader in READERS.items() if reader.matches(sample)), "moses")
