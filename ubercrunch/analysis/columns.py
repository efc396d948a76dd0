"""Interprets the cells of a column: parses its numbers, and infers its decimal separator and its kind."""

import math
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import NamedTuple

from ubercrunch.core.document import is_missing
from ubercrunch.core.hierarchy_data import AttributeKind, ValueKind
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import InputError

type CellValue = float | str | bool

_CURRENCY = re.compile(r"(?:[A-Z]{1,2}(?=\$))?[$¢-¥֏؋৳฿៛₠-⃀]")
_AMOUNT = re.compile(rf"([-+]?)\s*{_CURRENCY.pattern}\s*(.+)|()(.+?)\s*{_CURRENCY.pattern}")
_PLACEHOLDER = re.compile(r"(?i)#?n/?a|null|none|nil|[-+]?(?:nan|inf(?:inity)?)|[-–.]|#[A-Z/0]+[!?]")
_PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_POINT_FRACTION = re.compile(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})")
_GROUPED_INTEGER = re.compile(
    r"[-+]?[1-9](?:[0-9]{0,2}(?P<separator>[.,'’\s])[0-9]{3}(?:(?P=separator)[0-9]{3})*"
    r"|[0-9]?(?:,[0-9]{2})+,[0-9]{3})"  # Indian grouping, as in 1,23,456.
)
_PREFIXED_THOUSANDS = re.compile(rf"{_CURRENCY.pattern}-?[0-9]+,[0-9]{{3}}(?![0-9])")
AMBIGUOUS_DIGITS = re.compile(r"(?<![0-9])[1-9][0-9]{0,2}[.,][0-9]{3}(?![0-9])")
"""Occurs in every cell whose value depends on the decimal separator."""
_NUMBER_FORMATS = frozenset({"0.0", "0,0", "0,000.0", "0.000,0"})
_MAX_MAGNITUDE = 1e308

_ZERO_PADDED = re.compile(r"0[0-9]+")
_ID_NAME = re.compile(r"(?i:(?:.*[\W_])?id|id[\W_].*)|.*[a-z]I[dD]")
_INDEX_NAMES = frozenset({"", "#", "index", "idx", "key", "row", "no", "no.", "nr", "nr.", "unnamed: 0"})
_LABEL_NAMES = frozenset({"class", "type", "kind", "label", "category", "cluster", "group", "species"})
_MIN_NAMED_ROWS, _MIN_IDENTIFIER_ROWS = 3, 8
_MIN_DISTINCT_RATIO = 0.9
_MAX_NON_NUMERIC_RATIO = 0.1
_LOW_CARDINALITY, _MAX_CODE_COUNT = 10, 32


class AmbiguousNumberError(InputError):
    """A numeric column whose cells do not determine its decimal separator."""


@contextmanager
def locate_number_errors(files: Sequence[str | os.PathLike[str]]) -> Iterator[None]:
    """Add the input's path to an `AmbiguousNumberError`, if `files` has only one."""
    try:
        yield
    except AmbiguousNumberError as error:
        if len(files) == 1 and error.file is None:
            error.file = os.path.basename(files[0])
        raise


class NumberConvention(NamedTuple):
    """How the numbers of one column are written."""

    decimal: str
    """The decimal separator. If `error` is set, it is only the default of the file's format."""
    error: str | None = None
    """Why the decimal separator is undetermined."""
    number_format: str | None = None
    """The column's entry for `Metadata.number_formats`, if a cell shows its decimal separator."""

    def require_decimal(self) -> str:
        """Return `decimal`. Raises `AmbiguousNumberError` if it is undetermined."""
        if self.error:
            raise AmbiguousNumberError(self.error)
        return self.decimal


def parse_number(cell: Hashable, decimal: str | None = None) -> float | None:
    """Return the number in `cell`, NaN for a placeholder such as NA, or None for anything else.

    Without `decimal`, either separator is accepted, which only tests whether `cell` is a number.

    >>> parse_number("1.234,5 €", ","), parse_number("-$1,200", "."), parse_number("7,57", ".")
    (1234.5, -1200.0, None)
    """
    match cell:
        case str(text):
            if decimal is None:
                return number if (number := parse_number(text, ".")) is not None else parse_number(text, ",")
            number = _parse_text(text.strip(), decimal)
        case ("json-number", str(text)):
            number = _parse_text(text, ".")
        case int() | float() | Decimal() if not isinstance(cell, bool):
            number = float(cell) if cell == cell and -_MAX_MAGNITUDE < cell < _MAX_MAGNITUDE else math.nan
        case _:
            return None
    return number if number is None or abs(number) < _MAX_MAGNITUDE else math.nan


def is_plain_number(cell: Hashable) -> bool:
    """Return whether `cell` is a number without a comma, a thousands separator or a currency sign."""
    if isinstance(cell, str):
        return bool(_PLAIN_NUMBER.fullmatch(cell.strip()))
    return parse_number(cell) is not None


def _parse_text(text: str, decimal: str) -> float | None:
    if decimal == "." and _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    if decimal == "," and _POINT_FRACTION.fullmatch(text):  # The common case, for speed.
        return None
    if _PLACEHOLDER.fullmatch(text):
        return math.nan
    text = text.replace("\N{MINUS SIGN}", "-")
    if _CURRENCY.search(text):
        text = re.sub(r"^\((.+)\)$", r"-\1", text)  # Accounting notation for a negative amount.
        if amount := _AMOUNT.fullmatch(text):
            text = "".join(filter(None, amount.groups()))
    other_separator = "," if decimal == "." else "."
    integer_part, separator, fraction = text.partition(decimal)
    if _GROUPED_INTEGER.fullmatch(integer_part):
        text = re.sub(r"[^-+0-9]", "", integer_part) + separator + fraction
    if other_separator in text or not _PLAIN_NUMBER.fullmatch(text := text.replace(",", ".")):
        return None
    return float(text)


def infer_convention(column: str, cells: Iterable[Hashable], metadata: Metadata) -> NumberConvention:
    """Return the convention of `column`, given its distinct `cells` and the document's `metadata`.

    The first of these that applies determines it: cells that parse with only one separator, the column's
    entry in `metadata.number_formats`, `metadata.decimal`, and the default of the file's format.
    """
    evidence: dict[str, str] = {}
    ambiguous_cells: dict[str, str] = {}  # By the separator that the cell contains.
    has_integer, magnitudes = False, {".": 0.0, ",": 0.0}
    for cell in sorted(cell for cell in cells if isinstance(cell, str)):
        numbers = {d: n for d in ".," if (n := parse_number(cell, d)) is not None and not math.isnan(n)}
        if "," in cell and _PREFIXED_THOUSANDS.search(cell):
            numbers.pop(",", None)  # $1,200 is not a price with three decimals.
        if len(numbers) == 1:
            evidence.setdefault(next(iter(numbers)), cell)
        elif len({*numbers.values()}) > 1:
            ambiguous_cells.setdefault("," if "," in cell else ".", cell)
        else:
            has_integer |= any(numbers.values())
        for decimal, number in numbers.items():
            magnitudes[decimal] = max(magnitudes[decimal], abs(number))

    saved_format = (metadata.number_formats or {}).get(column, "")
    is_format_consistent = saved_format in _NUMBER_FORMATS and {*ambiguous_cells} <= {*saved_format}
    default = "," if metadata.delimiter == ";" else "."
    # Statement files, RDF and ARFF write a decimal point, so 8.144 beside 841 is no sign of grouping.
    is_localized = metadata.format == "rows" or (
        metadata.is_typed is not None and metadata.arff_attributes is None
    )
    advice = "set the decimal separator with --decimal . or --decimal ,"
    if len(evidence) == 1:
        [decimal] = evidence
    elif is_format_consistent and not evidence:
        decimal = saved_format[-2]
    elif metadata.decimal:
        decimal = metadata.decimal
    elif evidence:
        error = f"column {column} has both {evidence['.']!r} and {evidence[',']!r}; correct it, or {advice}"
        return NumberConvention(default, error)
    elif {*ambiguous_cells} <= {default} and not (ambiguous_cells and has_integer and is_localized):
        decimal = default
    else:
        separator, cell = min(ambiguous_cells.items())
        values = " or ".join(f"{parse_number(cell, d):g}" for d in ".,")
        error = f"column {column} has {cell!r}, which can mean {values}; {advice}"
        return NumberConvention("," if separator == default == "," else ".", error)
    grouping = "" if magnitudes[decimal] < 1000 else ",000" if decimal == "." else ".000"
    return NumberConvention(decimal, None, f"0{grouping}{decimal}0" if evidence or ambiguous_cells else None)


def is_missing_cell(cell: Hashable) -> bool:
    """Return whether `cell` is blank, `?`, or a missing value such as None or NaN."""
    return cell.strip() in ("", "?") if isinstance(cell, str) else is_missing(cell)


def infer_column_kind(
    name: str, cells: Counter[Hashable], *, is_typed: bool, may_be_row_index: bool = False
) -> ValueKind:
    """Return the kind of the column `name`, from the counts of its `cells`.

    If `is_typed`, integers in strings are labels. If `may_be_row_index`, consecutive ones are identifiers.
    """
    counts = {cell: count for cell, count in cells.items() if not is_missing_cell(cell)}
    row_count = sum(counts.values())
    if all(type(cell) is bool for cell in counts):
        return "truth"
    is_unique = row_count >= _MIN_IDENTIFIER_ROWS and len(counts) >= _MIN_DISTINCT_RATIO * row_count
    if not (numbers := _collect_numbers(counts, is_typed)):
        is_name = name.lower() in ("name", "id") and len(counts) == row_count >= _MIN_NAMED_ROWS
        return "identifier" if is_unique or is_name else "text"
    if not all(number.is_integer() for number in numbers):
        return "number"
    is_consecutive = min(numbers) in (0, 1) and max(numbers) - min(numbers) + 1 == len(numbers) == row_count
    if _ID_NAME.fullmatch(name):
        return "identifier" if is_unique or len(counts) == row_count else "code"
    if is_unique and (name.lower() in _INDEX_NAMES or (is_consecutive and may_be_row_index)):
        return "identifier"
    is_label = name.lower() in _LABEL_NAMES and len(numbers) <= _MAX_CODE_COUNT
    return "code" if is_label or numbers <= {0, 1} else "number"


def _collect_numbers(counts: dict[Hashable, int], is_typed: bool) -> set[float]:
    """Return the numbers in the cells of `counts`, or none if the column is not numeric. `007` is a label."""
    numbers, texts, non_numeric_count = set(), [], 0
    for cell, count in counts.items():
        if (number := parse_number(cell)) is None or (isinstance(cell, str) and _ZERO_PADDED.fullmatch(cell)):
            non_numeric_count += count
        elif not math.isnan(number):
            numbers.add(number)
            if isinstance(cell, str):
                texts.append(cell)
    # A few non-numeric cells must not make measurements nominal, unless there are few distinct numbers.
    tolerance = _MAX_NON_NUMERIC_RATIO * sum(counts.values()) if len(numbers) > _LOW_CARDINALITY else 0
    if non_numeric_count > tolerance:
        return set()
    is_code = is_typed and texts and all(map(is_plain_number, texts)) and all(map(float.is_integer, numbers))
    # Amounts in different currencies are not comparable.
    return set() if is_code or len({*_CURRENCY.findall(" ".join(texts))}) > 1 else numbers


def convert_cell_to_value(cell: Hashable, kind: ValueKind, decimal: str = ".") -> CellValue | None:
    """Return `cell` as a learner's value, or None if missing. Raises `ValueError` for an invalid number."""
    if kind == "identifier" or is_missing_cell(cell):
        return None
    if kind == "truth":
        return {"true": True, "false": False}.get(str(cell).strip().lower(), str(cell))
    if (number := None if kind == "text" else parse_number(cell, decimal)) is None:
        if kind == "number":
            raise ValueError(f"{cell!r:.60} is not a number")
        return str(cell).strip()
    if math.isnan(number):
        return None
    return number if kind == "number" else repr(number).removesuffix(".0")


def convert_value_to_cell(value: Hashable, kind: AttributeKind) -> Hashable:
    """Invert `convert_cell_to_value`."""
    if kind != "code" or (number := parse_number(value)) is None:
        return value
    return int(number) if number.is_integer() else number
