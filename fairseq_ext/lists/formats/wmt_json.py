"""The JSON lines of WMT25's ratings: a source, with every system's text and the references."""

import re
from collections.abc import Iterator, Sequence

from fairseq_ext.errors import InputError
from fairseq_ext.lists.formats.base import Format, Lines, Located, check_size, mostly
from fairseq_ext.lists.formats.json_lines import is_json
from fairseq_ext.lists.json_fields import as_string, parse_object, wrong_field
from fairseq_ext.lists.nbest import Hypothesis, NBestList

_TEXTS = re.compile(r'"tgt_text"\s*:\s*\{')
_REFERENCE = re.compile(r"ref[A-Z]?")


def _read(lines: Lines) -> Iterator[Located]:
    pairs: dict[str, None] = {}

    def parse(line: str, position: int) -> NBestList:
        record = parse_object(line)
        texts, source = record.pop("tgt_text", None), record.pop("src_text", None)
        if not isinstance(texts, dict):
            raise wrong_field('"tgt_text"', "an object", texts)
        check_size(texts)
        nbest = NBestList(position, [], as_string(source, '"src_text"'), extra=record)
        for name, text in texts.items():
            if _REFERENCE.fullmatch(name):
                nbest.references.append(as_string(text, name))
            else:
                system = as_string(name, "a name")
                nbest.hypotheses.append(Hypothesis(as_string(text, name), system=system))
        parts = as_string(record.get("doc_id", ""), '"doc_id"').split("_#_")
        if len(parts) == 4:
            pair, nbest.domain, nbest.document, _ = parts
            if len(pairs.keys() | {pair}) > 1:
                cause = f"this line is for {pair}, and the earlier ones for {next(iter(pairs))}"
                raise InputError(cause, "Keep one language pair in a file, with grep")
            pairs[pair] = None
        return nbest

    return lines.parsed(parse)


def _matches(sample: Sequence[str]) -> bool:
    return is_json(sample) and mostly(_TEXTS.search, sample)


WMT_JSON = Format(_matches, _read, has_separators=False)
