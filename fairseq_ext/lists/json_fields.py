"""The fields of a JSON line, each checked for its type."""

import json
import re
from functools import cache
from typing import Any, TypeVar

from fairseq_ext.errors import InputError
from fairseq_ext.lists.lines import LARGEST_NUMBER, excerpt, parse_json
from fairseq_ext.lists.nbest import MINUS_INFINITY

JSON_START = re.compile(r'[\s\[]*\{\s*"')
Record = TypeVar("Record")


def wrong_field(what: str, expected: str, value: object) -> InputError:
    found = "nothing" if value is None else excerpt(json.dumps(value))
    return InputError(f"expected {expected} as {what}, found {found}", "Fix the line")


def parse_object(line: str) -> dict[str, Any]:
    try:
        record = parse_json(line)
    except json.JSONDecodeError as error:
        cause = f"this is not valid JSON at column {error.colno}"
        raise InputError(cause, "Write one whole object on each line") from None
    if not isinstance(record, dict):
        raise InputError("this is not a JSON object", "Write one object on each line, in no array")
    return record


def as_number(value: Any, what: str) -> float:
    if type(value) not in (int, float) or not value <= LARGEST_NUMBER:
        raise wrong_field(what, "a finite number", value)
    return MINUS_INFINITY if value < -LARGEST_NUMBER else float(value)


def as_string(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise wrong_field(what, "a string", value)
    try:
        value.encode()
    except UnicodeEncodeError:  # JSON can escape half of a surrogate pair.
        raise wrong_field(what, "valid Unicode", value) from None
    return value


def as_array(value: object, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise wrong_field(what, "an array", value)
    return value


def as_id(value: Any, what: str) -> int | str:
    if isinstance(value, str):
        return as_string(value, what)
    if type(value) is not int or not 0 <= value < 2**63:
        raise wrong_field(what, "a string or a whole number from 0", value)
    return value


def as_dataclass(kind: type[Record], value: object, remedy: str = "") -> Record:
    """Parsed JSON as a dataclass, each of whose fields is checked against its annotation."""
    from pydantic import ValidationError  # Most commands are spared this import.

    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        fault = error.errors()[0]
        place = excerpt(".".join(map(str, fault["loc"])))
        raise InputError(f"this file is damaged at {place}: {fault['msg']}", remedy) from None


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def json_line(record: dict[str, Any]) -> str:
    """Return a record as one line of JSON.

    Half of a surrogate pair, in a key that is passed through, stays escaped.
    """
    return json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace").decode()
