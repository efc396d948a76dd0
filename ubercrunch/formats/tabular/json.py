"""Readers and writers of records in JSON and JSON Lines, with exact numbers."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Any

from ubercrunch.core.document import Document
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import NESTING_LIMIT, InputError, OutputError
from ubercrunch.formats.base import ReadResult, report_invalid
from ubercrunch.formats.tabular.records import decode_records, encode_records

_EXACT_NUMBER_TAG = "json-number"
"""`(_EXACT_NUMBER_TAG, literal)` is a number that a float cannot represent."""
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_INTEGER_DIGITS = 100


def read_json(text: str, source_name: str, **options: Any) -> ReadResult:
    """Read the items of a top-level array as records, or any other value as a single record."""
    value = parse_json(text, source_name, None)
    metadata = _make_metadata("json", text)
    if not isinstance(value, list):
        value, metadata = [value], replace(metadata, is_single_record=True)
    return encode_records(value, metadata, source_name, **options)


def read_json_lines(text: str, source_name: str, skip_invalid: bool = False, **options: Any) -> ReadResult:
    """Read each non-blank line of `text` as a record."""
    records = []
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            if line.strip():
                records.append(parse_json(line, source_name, number))
        except InputError as error:
            report_invalid(error, skip_invalid)
    return encode_records(records, _make_metadata("jsonl", text), source_name, **options)


def write_json(plain: Document) -> Iterator[str]:
    """Write an array with one record per line, or the single value that the source contained."""
    lines = _format_records(plain)
    if len(lines) == 1 and plain.metadata.is_single_record:
        return iter([lines[0], "\n"])
    return iter(["[\n", ",\n".join(lines), "\n]\n"] if lines else ["[]\n"])


def write_json_lines(plain: Document) -> Iterator[str]:
    """Write one record per line."""
    return iter([line + "\n" for line in _format_records(plain)])


def _make_metadata(format: str, text: str) -> Metadata:
    """Return the metadata for `text`, which records whether it may use Python's `NaN` and `Infinity`."""
    return Metadata(format=format, is_typed=True, allows_nan="NaN" in text or "Infinity" in text or None)


def _format_records(plain: Document) -> list[str]:
    return [_format_value(record, bool(plain.metadata.allows_nan)) for record in decode_records(plain)]


def parse_json(text: str, source_name: str, line: int | None) -> Any:
    """Parse `text`, which is line number `line` of `source_name`, or the whole file if that is None."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = f"not JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}"
        before, after = text[: error.pos].rstrip(), text[error.pos :].lstrip()
        if not text.strip():
            cause = "not JSON: the file is empty"
        elif after.startswith(("//", "/*", "#", "```")):
            cause = "not JSON, which has no comments or code fences"
        elif line is not None and before in ("[", "{"):
            cause += "; for one value over several lines, give --from json"
        elif error.msg == "Extra data" and line is None:
            cause += "; for one value a line, give --from jsonl"
        raise InputError(cause, source_name, line or error.lineno, error.colno) from None
    except RecursionError:
        cause = f"it is nested more than {NESTING_LIMIT} deep, which is the limit"
        raise InputError(cause, source_name, line) from None
    except KeyError as error:
        cause = f"an object has the key {error.args[0]!r:.60} twice, so one value would be lost"
        raise InputError(cause, source_name, line) from None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


def _parse_float(literal: str) -> Any:
    value = float(literal)
    try:
        is_exact = repr(value) == literal or Decimal(repr(value)) == Decimal(literal)
    except InvalidOperation:
        is_exact = False
    return value if is_exact else (_EXACT_NUMBER_TAG, literal)


def _parse_integer(literal: str) -> Any:
    return int(literal) if len(literal) <= _MAX_INTEGER_DIGITS else (_EXACT_NUMBER_TAG, literal)


_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_float=_parse_float, parse_int=_parse_integer
)
_format_scalar = json.JSONEncoder(ensure_ascii=False).encode


def _format_value(value: Any, allow_nan: bool) -> str:
    """Return `value` as JSON. `json.dumps` would coerce keys and tuples, and has no exact numbers."""
    match value:
        case str():
            return json.dumps(value) if _SURROGATE.search(value) else _format_scalar(value)
        case float() if math.isfinite(value):
            return repr(value)
        case float() if not allow_nan:
            return "null" if math.isnan(value) else repr(value).replace("inf", "1e999")
        case None | int() | float():
            return _format_scalar(value)
        case list():
            return f"[{', '.join([_format_value(item, allow_nan) for item in value])}]"
        case dict() if set(map(type, value)) <= {str}:
            pairs = (f"{_format_value(k, False)}: {_format_value(v, allow_nan)}" for k, v in value.items())
            return "{" + ", ".join(pairs) + "}"
        case (tag, str(literal)) if tag == _EXACT_NUMBER_TAG and _NUMBER.fullmatch(literal):
            return literal
    raise OutputError(f"cannot write {value!r:.80} as JSON, which has no such value or key")
