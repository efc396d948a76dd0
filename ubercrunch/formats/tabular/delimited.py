"""Readers and writers of delimited text: CSV and TSV tables, one statement a row, and Soufflé facts.

All share one parser, `parse_text`, which detects the dialect. The readers then skip comments and titles.
"""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain, dropwhile, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from ubercrunch.core.document import Document, get_values
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import (
    ARITY_LIMIT,
    ARITY_LIMIT_MESSAGE,
    InputError,
    InputOptionError,
    OutputError,
    log_warning,
)
from ubercrunch.formats.base import ReadResult, find_long_lines, report_invalid, strip_compression_suffix
from ubercrunch.formats.streaming import SortedExpansion
from ubercrunch.formats.symbols import DocumentBuilder
from ubercrunch.formats.tabular.records import decode_records, encode_records

type Row = list[str]
type Cells = Sequence[str | None]
"""A table row, with None for a missing value."""

TAB = "\t"
_NUMBER = re.compile(r"\s*[-+]?([0-9]++([.,][0-9]*+)*+|\.[0-9]++)([eE][-+]?[0-9]+)?\s*")
_SAMPLE_LINE_COUNT = 200
_SAMPLE_LENGTH = 1 << 20
_BATCH_ROW_COUNT = 50_000
_CELL_LIMIT = (1 << 31) - 1
_MISSING_VALUES = {"", "na", "n/a", "nan", "null", "none", "?", "-"}
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_FACTS_SUFFIX = ".facts"
_COLUMN_NAMES = {"subject", "predicate", "object", "head", "relation", "tail", "source", "target"}
_LINE_END = re.compile(r"\r\n?|\n")
_EXCEL_HINT = re.compile(r"sep=([^\r\n])(?=[\r\n])")
_COMMENT = re.compile(r"#(?:[ #]|[\r\n]*\Z)")
_LEADING_COMMENTS = re.compile(r"\A(?:[\r\n]++|#[ #][^\r\n]*+)*+")
# These start with a literal and then look behind it, which lets `re` scan many times faster.
_QUOTED_CELL = re.compile(r'"(?<![^\r\n,;\t| ]")(?:[^"]++|"")*+"')
_QUOTED_TSV_CELL = re.compile(r'("(?<![^\t\r\n]")(?:[^"]++|"")*+")(?![^\t\r\n])')
_OPENING_QUOTE = re.compile(r'"(?<![^\t\r\n]")')
_CELL_NEEDING_QUOTES = re.compile(_OPENING_QUOTE.pattern + r'[^"\t\r\n]*+(?:[\t\r\n]|"")')
_FORMULA = re.compile(r'[\s"]*+(?:[=@＝＠]|[-+＋－].)', re.DOTALL)


class Dialect(NamedTuple):
    """How lines split into cells. `is_padded` means that spaces after a delimiter are not part of a cell."""

    delimiter: str
    is_quoted: bool = True
    is_padded: bool = False


@dataclass
class DelimitedText:
    """A parsed file. `rows[i]` starts on `lines[i]`; it is [] for a blank, skipped or continuation line."""

    source_name: str
    dialect: Dialect
    lines: list[str]
    rows: list[Row]

    def make_error(self, index: int, cause: str) -> InputError:
        """Return an error located at `lines[index]`."""
        return InputError(cause, self.source_name, index + 1)

    def skip_line(self, index: int, kind: str) -> None:
        """Drop `rows[index]` and log that it is a `kind`, such as a title."""
        self.rows[index] = []
        # The text is not logged: it may contain a value that `ignore` excludes.
        log_warning(f"skipped {self.make_error(index, f'a {kind}')}")

    def reject_line(self, index: int, cause: str, skip_invalid: bool) -> None:
        """Raise `InputError` for `rows[index]`, or drop it if `skip_invalid`."""
        hint = "" if skip_invalid else "; --skip-invalid skips this line"
        report_invalid(self.make_error(index, cause + hint), skip_invalid)
        self.rows[index] = []

    def iter_indices(self, start: int = 0) -> Iterator[int]:
        """Yield the indices of the rows with content, from `start`."""
        for index in range(start, len(self.rows)):
            if any(row := self.rows[index]) and (not is_blank(row) or self.lines[index][0] == '"'):
                yield index

    def sample_rows(self, start: int) -> list[Row]:
        """Return the first rows with content from `start`, without those that look like comments."""
        indices = (index for index in self.iter_indices(start) if not self.has_comment_marker(index))
        return [self.rows[index] for index in islice(indices, _SAMPLE_LINE_COUNT)]

    def has_comment_marker(self, index: int) -> bool:
        """Return whether `lines[index]` starts with `# ` or `##`, unlike the value `#ff0000`."""
        return bool(_COMMENT.match(self.lines[index]))

    def is_prose(self, index: int) -> bool:
        """Return whether a space follows each delimiter of `lines[index]`, unlike in the file's rows."""
        cells = trim_row(self.rows[index])[1:]
        return not cells or (not self.dialect.is_padded and all(cell.startswith(" ") for cell in cells))


def parse_text(
    text: str, source_name: str, delimiter: str, choices: str, is_table: bool, skip_invalid: bool
) -> DelimitedText:
    """Parse `text` in its detected dialect. `delimiter` defaults to the best of `choices`, or the first."""
    delimiter = TAB if delimiter == "\\t" else delimiter
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or _detect_delimiter(text, choices, source_name) or choices[0]
    if not is_delimiter(delimiter):
        raise InputOptionError(f"delimiter must be one character, not a quote or newline, got {delimiter!r}")
    return split_text(text, source_name, _detect_dialect(text, delimiter, is_table), skip_invalid)


def split_text(text: str, source_name: str, dialect: Dialect, skip_invalid: bool = False) -> DelimitedText:
    """Parse `text` in `dialect`. A row with malformed quotes is invalid."""
    delimiter = dialect.delimiter
    if not dialect.is_quoted or not (dialect.is_padded or '"' in text):
        lines = _LINE_END.split(text) if "\r" in text else text.split("\n")
        del lines[len(lines) - (not lines[-1]) :]
        rows = [line.split(delimiter) if line else [] for line in lines]
        return DelimitedText(source_name, dialect, lines, rows)
    csv.field_size_limit(_CELL_LIMIT)
    lines, rows = io.StringIO(text, newline="").readlines(), []
    parsed = DelimitedText(source_name, dialect, lines, rows)
    while (start := len(rows)) < len(lines):
        remaining = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=dialect.is_padded, strict=True)
        try:
            for row in reader:
                if continuation_count := start + reader.line_num - len(rows) - 1:
                    if parsed.has_comment_marker(len(rows)):
                        raise csv.Error("a quote in a comment does not open a cell")
                    rows += [row] + [[]] * continuation_count
                else:
                    rows.append(row)
        except csv.Error as error:
            rows.append([lines[index := len(rows)]])
            if not parsed.has_comment_marker(index):
                is_unclosed = "end of data" in str(error)
                cause = "a quote is never closed" if is_unclosed else "text follows a closing quote"
                parsed.reject_line(index, f'{cause}; a quote inside quotes is ""', skip_invalid)
    return parsed


def is_blank(row: Row) -> bool:
    """Return whether the line of `row` contains only spaces."""
    return len(row) < 2 and not "".join(row).strip(" ")


def trim_row(row: Row) -> Row:
    """Return `row` without its trailing empty cells."""
    end = len(row)
    while end and not row[end - 1].strip(" "):
        end -= 1
    return row[:end]


def find_mode(counts: Iterable[int]) -> int:
    """Return the most frequent of `counts`, the earliest in a tie, or 0 if there is none."""
    return next((count for count, _ in Counter(counts).most_common(1)), 0)


def starts_with_header(rows: Sequence[Row]) -> bool:
    """Return whether `rows[0]` has a name above each numeric column, and there is such a column."""
    columns = zip(*(row for row in rows if len(row) == len(rows[0])), strict=True)
    names = [
        name
        for name, *cells in columns
        if (values := [cell for cell in cells if cell.lower() not in _MISSING_VALUES])
        and all(map(_NUMBER.fullmatch, values))
    ]
    return bool(names) and not any(_NUMBER.fullmatch(n) or n.lower() in _MISSING_VALUES for n in names)


def find_data_cell(rows: Sequence[Row]) -> str | None:
    """Return a cell of `rows[0]` that resembles those below it, if a third of its cells do."""
    first, *body = rows or [[]]
    columns = list(zip(*[row for row in body if len(row) == len(first)], strict=True))
    cells = [
        cell
        for cell, column in zip(first, columns, strict=False)
        if cell
        and (
            any(cell in other for other in (columns if len(first) <= 3 else [column]))
            or (any(column) and all(map(_NUMBER.fullmatch, filter(None, chain([cell], column)))))
        )
    ]
    return cells[0] if cells and 3 * len(cells) >= len(first) else None


def has_row_names(rows: Sequence[Row]) -> bool:
    """Return whether the first cells of `rows` are distinct and non-empty."""
    return len({row[0] for row in rows} - {""}) == len(rows)


def _sample_lines(text: str) -> list[str]:
    """Return the first lines of `text` that are not comments, with each quoted cell reduced to one quote."""
    sample = _QUOTED_CELL.sub('"', _LEADING_COMMENTS.sub("", text[:_SAMPLE_LENGTH], count=1))
    return [line for line in _split_sample(sample) if not _COMMENT.match(line)]


def _split_sample(text: str) -> list[str]:
    return _LINE_END.split(text, maxsplit=_SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT]


def _detect_delimiter(text: str, choices: str, source_name: str) -> str | None:
    """Return the one of `choices` that splits the most lines into the same number of cells."""
    sample = _sample_lines(text)
    lines = [line for line in sample if line.strip()]
    if choices[0] != "," and any(TAB in line for line in sample):
        return TAB
    scores = {}
    for choice in choices.replace(" ", ""):
        counts = [count for line in lines if (count := line.count(choice))]
        if counts and 2 * len(counts) >= len(lines) + (len(lines) == 2 and choice not in lines[0]):
            scores[choice] = counts.count(find_mode(counts))
    for choice in scores.keys() - {","}:
        cells = [cell for line in lines[1:] for cell in line.split(choice) if "," in cell]
        is_text = all(_NUMBER.fullmatch(cell) or cell.count(",") == cell.count(", ") for cell in cells)
        if cells and is_text and scores[choice] >= scores.get(",", 0):
            scores.pop(",", None)  # Each comma is a decimal separator or punctuation.
    delimiter, *tied = [choice for choice in scores if scores[choice] == max(scores.values())] or [""]
    if tied:
        cause = f"both {delimiter!r} and {tied[0]!r} split the rows evenly; choose one with --delimiter"
        raise InputError(cause, source_name, 1)
    # Above rows with semicolons, a line without one is a title or else the header of a single column.
    is_secondary = TAB in choices and delimiter not in ("", TAB, choices[0])
    if is_secondary and delimiter not in lines[0] and lines[0][0] != "#":
        rows = [line.split(delimiter) for line in lines if delimiter in line]
        if sample[1] and not starts_with_header(rows):
            if " " not in lines[0] or scores[delimiter] < len(rows) or find_data_cell(rows):
                return None
            cause = (
                f"only the rows below this line contain {delimiter!r}; give --delimiter {delimiter!r} "
                f"if it is a title, or --delimiter {choices[0]!r} if it is the header of a single column"
            )
            raise InputError(cause, source_name, 1)
    return delimiter or None


def _detect_dialect(text: str, delimiter: str, is_table: bool) -> Dialect:
    if delimiter == TAB:
        return Dialect(TAB, '"' not in text or _has_tsv_quoting(text, is_table))
    rows = [line.split(delimiter)[1:] for line in _sample_lines(text) if delimiter in line]
    width = find_mode(map(len, rows))
    first = trim_row(next((row for row in rows if len(row) == width), []))
    is_padded = bool(first) and all(cell.startswith(" ") for cell in first)
    has_padded_quote = any(cell != '"' and cell.lstrip(" ") == '"' for row in rows for cell in row)
    return Dialect(delimiter, is_padded=is_padded or has_padded_quote)


def _has_tsv_quoting(text: str, is_table: bool) -> bool:
    """Return whether a CSV writer produced the quotes in `text`. In standard TSV they are characters."""
    text = _LEADING_COMMENTS.sub("", text, count=1)
    if not is_table and not text.startswith('"') and not _CELL_NEEDING_QUOTES.search(text):
        return False  # A fast path for triples with quoted literals.
    parts = _QUOTED_TSV_CELL.split(text)
    cells, unquoted = parts[1::2], "\0".join(parts[::2])
    if not cells or ('"' in unquoted and _OPENING_QUOTE.search(unquoted)):
        return False
    lines = (line for line in _split_sample(unquoted) if TAB in line)
    first_line = next(lines, unquoted.lstrip("\r\n")[:1])
    if not first_line.strip("\0\t") or re.match(r"\0[\r\n]+\0\t", unquoted):
        return True  # R and `csv.QUOTE_ALL` quote every name.
    joined = "".join(cells)
    has_doubled_quote = joined.count('"') > 2 * len(cells)
    if any(separator in joined for separator in "\t\r\n"):
        tab_count = first_line.count(TAB)
        uneven_count, literal_uneven_count = (
            sum(line.count(TAB) != tab_count for line in _LINE_END.split(version) if line)
            for version in (unquoted, text)
        )
        if uneven_count != literal_uneven_count or not has_doubled_quote:
            return uneven_count < literal_uneven_count or not tab_count
    # A writer quotes each cell that contains a quote. Excel also quotes those with a list separator.
    needs_quotes = (re.search(r'[,;]|\A"[ "]| "\Z', cell) for cell in cells)
    return '"' not in unquoted and (has_doubled_quote or (is_table and all(needs_quotes)))


def is_delimiter(value: object) -> bool:
    """Return whether `value` can separate cells."""
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n'


def escape_formula(cell: str) -> str:
    """Return `cell` with a leading `'` if a spreadsheet would evaluate it."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def format_rows(rows: Iterable[Row], delimiter: str, is_quoted: bool, is_table: bool) -> Iterator[str]:
    """Yield the text of `rows` in batches, with every cell quoted if `parse_text` would misread it."""
    if not is_delimiter(delimiter):
        raise OutputError(f"the header delimiter is invalid: {delimiter!r:.60}")
    # `csv.writer` would leave a lone \r, a leading BOM and the other delimiters unquoted.
    needs_quotes = re.compile(f'[{re.escape(delimiter)}\r\n\t";]|^\ufeff|^#+ |^##').search

    def format_batch(batch: Sequence[Row], quote_all: bool) -> str:
        if not (is_quoted or quote_all):
            return join_unquoted(batch, delimiter)
        quoted_rows = (
            ['"' + cell.replace('"', '""') + '"' if quote_all or needs_quotes(cell) else cell for cell in row]
            for row in batch
        )
        return "".join([(delimiter.join(row) or '""') + "\n" for row in quoted_rows])

    batches = batched(rows, _BATCH_ROW_COUNT, strict=False)
    if first_batch := next(batches, None):
        text = format_batch(first_batch, False)
        quote_all = _is_ambiguous(text, first_batch, Dialect(delimiter, is_quoted), is_table)
        if not quote_all:
            yield text
        for batch in chain([first_batch] * quote_all, batches):
            yield format_batch(batch, quote_all)


def _is_ambiguous(text: str, rows: Sequence[Row], dialect: Dialect, is_table: bool) -> bool:
    """Return whether a reader could take `text` for another dialect, or drop a part of it."""
    delimiter = dialect.delimiter
    if ('"' in text or delimiter != TAB) and _detect_dialect(text, delimiter, is_table) != dialect:
        return True
    if is_table:
        other_delimiters = "\t|,".replace(delimiter, "")
        return len(rows[0]) == 1 and (text[0] in "# " or any(char in text for char in other_delimiters))
    is_title = len(rows[0]) == 1 and " " in rows[0][0] and delimiter in text
    has_terminator = all(row[-1][-1:] in "." for row in rows) or ">.\n" in text or "> .\n" in text
    return is_title or has_terminator or bool(re.search(r"(?m)^#[ #\n]", text))


def join_unquoted(rows: Sequence[Row], delimiter: str) -> str:
    """Return a line for each of `rows`. Raises `OutputError` for a cell that contains a separator."""
    for cell in filter(re.compile(f"[{re.escape(delimiter)}\r\n]|^\ufeff").search, chain.from_iterable(rows)):
        raise OutputError(f"cannot write {cell!r:.80}: this format cannot quote its separators")
    return "".join([delimiter.join(row) + "\n" for row in rows])


def read_rows(
    text: str, source_name: str, delimiter: str = "", header: bool | None = None, skip_invalid: bool = False
) -> ReadResult:
    """Read each row as a statement, without comments, titles, row names and terminators."""
    if (delimiter or TAB) == TAB:
        _check_tab_counts(text, source_name)
    parsed = parse_text(text, source_name, delimiter, " ,;", False, skip_invalid)
    is_quoted = parsed.dialect.delimiter == TAB and parsed.dialect.is_quoted and '"' in text
    metadata = Metadata(format="rows", delimiter=parsed.dialect.delimiter, is_quoted=is_quoted or None)
    if parsed.dialect.delimiter == " ":
        parsed.rows = [list(filter(None, row)) for row in parsed.rows]
    _check_arity(parsed)
    if "#" in text:
        _skip_comments(parsed)
    if header is None:
        _skip_titles(parsed)
    rows = [row for row in parsed.rows if any(row) and (len(row) > 1 or not is_blank(row))]
    if rows:
        start = next(parsed.iter_indices())
        # A quoted cell is data, even if it is empty or a dot.
        if not (parsed.dialect.is_quoted and parsed.lines[-1].rstrip("\r\n").endswith('"')):
            _strip_terminators(rows[bool(header) :])
        metadata = replace(metadata, header_row=_pop_header(parsed, start, rows, header) or None)
    builder = DocumentBuilder()
    builder.add_statements(rows)
    return builder.build(metadata)


def write_rows(document: Document, extension: str = "") -> Iterator[str]:
    """Write the sorted expansion of `document`, with its source's delimiter unless `extension` conflicts."""
    metadata = document.metadata
    is_source_format = metadata.format == "rows"
    delimiter = metadata.delimiter if is_source_format and metadata.delimiter is not None else TAB
    if extension == ".tsv" or (extension == ".csv" and delimiter in (TAB, " ")):
        delimiter = TAB if extension == ".tsv" else ","

    def validate_row(row: Row) -> Row:
        if not any(row) or is_blank(row) or (delimiter == " " and not all(row)):
            cause = "its empty cells would be skipped"
            raise OutputError(f"cannot write the statement {tuple(row)!r:.200}: {cause}")
        return row

    header = metadata.header_row or []
    rows: Iterable[Row] = chain([header] if header[1:] else [], map(validate_row, _iter_text_rows(document)))
    if not is_source_format and extension in (".csv", ".tsv"):
        rows = (list(map(escape_formula, row)) for row in rows)
    is_quoted = delimiter != TAB or (is_source_format and metadata.is_quoted is not None)
    title = [join_unquoted([header], TAB)] if len(header) == 1 else []
    return chain(title, format_rows(rows, delimiter, is_quoted, False))


def read_facts(text: str, source_name: str, skip_invalid: bool = False) -> ReadResult:
    """Read a Soufflé facts file. The stem of `source_name` is the relation."""
    relation = Path(strip_compression_suffix(source_name)).stem
    return _read_relations({relation: (text, source_name)}, skip_invalid)


def read_facts_directory(texts: Mapping[str, str], directory: str, skip_invalid: bool = False) -> ReadResult:
    """Read one relation from each of `texts`, which maps file names in `directory` to their content."""
    sources = {Path(name).stem: (text, str(Path(directory, name))) for name, text in texts.items()}
    return _read_relations(sources, skip_invalid)


def write_facts(plain: Document) -> Iterator[str]:
    """Write a Soufflé facts file. Raises `OutputError` if `plain` has several relations."""
    files = write_facts_directory(plain)
    if len(files) > 1:
        raise OutputError(
            f"a {_FACTS_SUFFIX} file holds one relation, and there are {len(files)}; "
            "write a directory with -o DIRECTORY/, or choose another format with --to"
        )
    return iter(files.values())


def write_facts_directory(plain: Document) -> dict[str, str]:
    """Return the content of a facts file for each relation, even an empty one, by file name."""
    tables = defaultdict[str, list[Row]](list, {name: [] for name in plain.metadata.souffle_arities or ()})
    for relation, *cells in _iter_text_rows(plain):
        if not cells or (tables[relation] and len(tables[relation][0]) != len(cells)):
            raise OutputError(f"cannot write {relation!r} as facts: it needs one arity, of at least 1")
        tables[relation].append(cells)
    return {name + _FACTS_SUFFIX: join_unquoted(table, TAB) for name, table in tables.items()}


def _check_tab_counts(text: str, source_name: str) -> None:
    """Raise `InputError` for a line of more than `ARITY_LIMIT` cells, before splitting allocates them."""
    for start, end in find_long_lines(text, ARITY_LIMIT, "\n") if "\r" not in text else ():
        if text.count(TAB, start, end) >= ARITY_LIMIT:
            raise InputError(ARITY_LIMIT_MESSAGE, source_name, text.count("\n", 0, start) + 1)


def _check_arity(parsed: DelimitedText) -> None:
    if len(widest := max(parsed.rows, key=len, default=[])) > ARITY_LIMIT:
        raise parsed.make_error(parsed.rows.index(widest), ARITY_LIMIT_MESSAGE)


def _skip_comments(parsed: DelimitedText) -> None:
    """Drop the lines that start with `#`, unless they have the form of the other rows."""
    width = find_mode(map(len, parsed.sample_rows(0)))
    start = next((index for index in parsed.iter_indices() if parsed.lines[index][0] != "#"), 0)
    for index in [index for index, line in enumerate(parsed.lines) if line.startswith("#")]:
        row = parsed.rows[index]
        if row and parsed.has_comment_marker(index):
            if index < start or len(row) != width or row[0] == "#" or parsed.is_prose(index):
                parsed.skip_line(index, "comment")
        elif index < start and len(row) == 1 < width:
            parsed.skip_line(index, "comment")


def _skip_titles(parsed: DelimitedText) -> None:
    """Drop the leading lines of one cell that are phrases, above rows of one larger width."""
    indices = list(takewhile(lambda index: len(trim_row(parsed.rows[index])) == 1, parsed.iter_indices()))
    if indices and len({len(row) for row in parsed.sample_rows(indices[-1] + 1)}) == 1:
        for index in indices:
            if " " in parsed.rows[index][0] and not parsed.lines[index].startswith('"'):
                parsed.skip_line(index, "title")


def _strip_terminators(rows: list[Row]) -> None:
    """Remove from `rows` a trailing delimiter that all have, and the final dot of N-Triples and AMIE."""
    while rows and all(len(row) > 1 and not row[-1] for row in rows):
        for row in rows:
            row.pop()
    terminated = [row for row in rows if row[-1][-1:] == "."]
    if not terminated:
        return
    subjects = {row[0] for row in rows}
    terms = [row[-1][:-1].rstrip(" ") for row in terminated]
    # A dot also ends abbreviations and sentences, so it must end every row or follow an IRI.
    is_uniform = len(terminated) >= len(rows) - _has_column_names(rows[0]) and (
        not subjects.isdisjoint(terms)
        or (all(row[-1].endswith(" .") for row in terminated) and not any(" " in term for term in terms))
        or all(row[-1] == "." and len(row) > 3 for row in terminated)
    )
    for row, term in zip(terminated, terms, strict=True):
        if len(row) > 1 and (is_uniform or (row[1][:1] == "<" and re.fullmatch(r'<.*>|".*"\S*|', term))):
            row[-1:] = [term] if term else []


def _pop_header(parsed: DelimitedText, start: int, rows: list[Row], header: bool | None) -> Row | None:
    """Remove the header and the column of row names from `rows`. Return the header if `header` is true."""
    if header is False:
        return None
    if header and len(rows) > 1 and len(trim_row(rows[0])) == 1 and _has_column_names(rows[1]):
        del rows[0]
        parsed.skip_line(start, "title")
    first, body = rows[0], rows[1:]
    if first[0].startswith("```") and len(first) == 1 and not header:
        cause = "this is a Markdown code fence; remove both fences, or give --no-header if it is data"
        raise parsed.make_error(start, cause)
    width = len(rows[-1])
    is_numbered = width > 3 and all(len(row) == width and row[0].isdecimal() for row in body)
    is_unnamed = len(first) == width > 2 and not first[0] and all(first[1:])
    is_named = header or _has_column_names(first[-3:])
    is_short = len(first) == width - 1 > 1
    has_index = is_numbered and len(first) == width if is_named else is_unnamed and is_numbered
    if (has_index or (is_named and (is_unnamed or is_short))) and _is_indexed(body, width):
        rows[:] = [row[1:] for row in body]
        return first[1 - width :] if header else None
    if header:
        return trim_row(rows.pop(0))
    is_title = len(first) > 1 == len(trim_row(first)) and all(rows[-1])
    if body and (_has_column_names(first) or is_unnamed or is_title):
        cause = "this row looks like a title or a header; give --header if it is one, and else --no-header"
        raise parsed.make_error(start, cause)
    if width == 4 and len(body) > 1 and is_numbered and has_row_names(rows):
        hint = "remove the column" if first[0].isdecimal() else "give --header if this row is a header"
        cause = f"the first column looks like row numbers; {hint}, or give --no-header if they are data"
        raise parsed.make_error(start, cause)
    return None


def _is_indexed(rows: list[Row], width: int) -> bool:
    """Return whether `rows` all have `width` cells, of which the first names the row."""
    return {len(row) for row in rows} == {width} and has_row_names(rows)


def _has_column_names(row: Row) -> bool:
    return len(row) == 3 and {cell.strip().lower() for cell in row} <= _COLUMN_NAMES


def _read_relations(sources: dict[str, tuple[str, str]], skip_invalid: bool) -> ReadResult:
    builder, arities = DocumentBuilder(), {}
    for relation, (text, source_name) in sources.items():
        _check_tab_counts(text, source_name)
        parsed = split_text(text, source_name, Dialect(TAB, is_quoted=False))
        _check_arity(parsed)
        rows = parsed.rows
        arity = arities[relation] = find_mode(map(len, filter(None, rows))) or int(bool(rows))
        invalid = {index for index, row in enumerate(rows) if len(row) != arity and not is_blank(row)}
        for index in sorted(invalid):
            cause = f"this row has {len(rows[index])} cells and others have {arity}"
            parsed.reject_line(index, cause, skip_invalid)
        if invalid:
            rows = [row for index, row in enumerate(rows) if index not in invalid]
        # As in Soufflé, a blank line of a unary relation is the empty symbol.
        if cells := [cell for row in rows if arity == 1 or len(row) == arity for cell in row or [""]]:
            builder.add_columns(builder.intern(relation), *builder.intern_all(cells).reshape(-1, arity).T)
    return builder.build(Metadata(format="facts", relation="first", souffle_arities=arities))


class _UnwritableSymbol(str):
    """Marks the text of a symbol that a cell cannot represent, for the error message."""


def _iter_text_rows(document: Document) -> Iterator[Row]:
    """Yield the sorted expansion as text. Anonymous symbols are writable only if made from the user's ids."""
    with SortedExpansion(document) as expansion:
        names: list[Any] = get_values(document.symbols, expansion.keys.order)
        named_count = len(names) - int(document.symbols.is_anonymous.sum())
        has_ids = document.metadata.anonymous_patterns is not None
        used_names = set(names[:named_count] if has_ids else ())

        def make_unique_name(name: Any) -> str:
            if not has_ids or type(name) is not str:
                return _UnwritableSymbol(f"_:{name}")
            while name in used_names:
                name += "_"
            return name

        for index in range(named_count, len(names)):
            names[index] = make_unique_name(names[index])
            used_names.add(names[index])
        names[:named_count] = [n if type(n) is str else _UnwritableSymbol(n) for n in names[:named_count]]
        may_fail = _UnwritableSymbol in set(map(type, names)) or (not has_ids and expansion.keys.digit_count)
        for row in expansion.iter_formatted(names, make_unique_name):
            if may_fail and _UnwritableSymbol in map(type, row):
                cause = "a cell holds only text, and no typed value or anonymous symbol"
                raise OutputError(f"cannot write the statement {' '.join(row)!r:.200}: {cause}")
            yield row


def encode_grid(
    columns: list[str], rows: Iterable[Cells], metadata: Metadata, source_name: str, **options: Any
) -> ReadResult:
    """Encode `rows` of text cells under distinct `columns`. `options` are those of `encode_records`."""
    records = [{k: cell for k, cell in zip(columns, row, strict=True) if cell is not None} for row in rows]
    metadata = replace(metadata, columns=[*columns], is_typed=False)
    return encode_records(records, metadata, source_name, **options)


def decode_grid(plain: Document) -> tuple[list[str], list[Cells]]:
    """Return the columns and rows of `plain`. Raises `OutputError` unless all records are flat text."""
    records = decode_records(plain)
    columns: dict[Any, None] = dict.fromkeys(plain.metadata.columns or ())
    if any(type(column) is not str for column in columns):
        raise OutputError(f"cannot write a table: its column names must be text, got {list(columns)!r:.60}")
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise OutputError(f"cannot write record {number} in a table: {record!r:.60} has no columns")
        for key, value in record.items():
            if type(key) is not str or type(value) is not str:
                raise OutputError(
                    f"cannot write record {number} in a table, which holds only text: "
                    f"its {key!r} is {value!r:.60}; JSON keeps types and nesting"
                )
            columns[key] = None
    return list(columns), [list(map(record.get, columns)) for record in records]


def _read_table(
    format: str,
    text: str,
    source_name: str,
    header: bool | None = None,
    delimiter: str = "",
    skip_invalid: bool = False,
    **options: Any,
) -> ReadResult:
    """Read a table in `format`, "csv" or "tsv". `options` are those of `encode_records`."""
    parsed = parse_text(text, source_name, delimiter, _DELIMITERS[format], True, skip_invalid)
    start = _skip_preamble(parsed, header, skip_invalid)
    rows = _collect_rows(parsed, start, header, skip_invalid)
    if header is None and (cell := find_data_cell(rows)) is not None:
        cause = (
            f"the first row looks like data and not a header, as {cell!r:.60} resembles the cells below it; "
            f"give --no-header for a table without one, {'--from rows for triples, ' * (len(rows[0]) == 3)}"
            "or --header if it is one"
        )
        raise parsed.make_error(start, cause)
    titles = rows[0] if rows else []
    if header is False:
        titles = [f"column{index + 1}" for index in range(len(titles))]
    else:
        del rows[:1]
    columns = _deduplicate_names(titles)
    metadata = Metadata(
        format=format,
        delimiter=parsed.dialect.delimiter,
        is_quoted=None if parsed.dialect.is_quoted else False,
        has_header_row=False if header is False else None,
        column_titles={c: title for c, title in zip(columns, titles, strict=True) if c != title} or None,
        blank_rows=[index for index, row in enumerate(rows) if not any(row)] or None,
    )
    cells = ([cell or None for cell in row] for row in rows if any(row))
    return encode_grid(columns, cells, metadata, source_name, **options)


def _skip_preamble(parsed: DelimitedText, header: bool | None, skip_invalid: bool) -> int:
    """Drop the comments and titles above the table, and return the index of its first row."""
    for index in parsed.iter_indices():
        next_line = "".join(parsed.lines[index + 1 : index + 2])
        if parsed.has_comment_marker(index) and next_line.startswith(("# ", "##")):
            parsed.skip_line(index, "comment")
            continue
        body = parsed.sample_rows(index + 1)
        # Further titles do not count towards the table's width.
        table = list(dropwhile(lambda row: len(row) == 1, body))
        if len(table) > 1 and 2 * sum(len(row) > 1 for row in table) > len(table) + 1:
            body = table
        check_line = _check_comment if parsed.lines[index].startswith("#") else _check_title
        if cause := check_line(parsed, index, body, header):
            parsed.reject_line(index, cause, skip_invalid)
        if parsed.rows[index]:
            return 0 if header is False else index
    return 0 if header is False else len(parsed.rows)


def _check_comment(parsed: DelimitedText, index: int, body: list[Row], header: bool | None) -> str | None:
    """Skip line `index`, which starts with `#`, if it is a comment. Return the cause if that is ambiguous."""
    row, has_marker = parsed.rows[index], parsed.has_comment_marker(index)
    next_index = next(parsed.iter_indices(index + 1), None)
    width = find_mode(map(len, body)) or len(row)
    if len(row) != width and len(trim_row(row)) != find_mode(len(trim_row(other)) for other in body):
        is_comment = True
    elif header is False or next_index is None or parsed.has_comment_marker(next_index):
        is_comment = has_marker
    elif find_data_cell(body) is not None and not starts_with_header(body):
        is_comment = has_marker and width > 1 and not any(row[1:])  # NumPy writes its header as a comment.
    else:
        is_comment = (has_marker or width > 1) and parsed.is_prose(index)
        is_name = row[0] == "#" or (re.fullmatch(r"#\w+", row[0]) and not starts_with_header(body))
        if not (is_comment or is_name or header):
            return "this line is either a comment or the header; give --header if it names the columns"
    if is_comment:
        parsed.skip_line(index, "comment")
    return None


def _check_title(parsed: DelimitedText, index: int, body: list[Row], header: bool | None) -> str | None:
    """Skip line `index` if it is a title, or complete R's short header. Return the cause of an ambiguity."""
    row, name_count = parsed.rows[index], len(trim_row(parsed.rows[index]))
    width = find_mode(map(len, [row, *body]))
    if not body or name_count >= width or (len(row) >= width and header is not None):
        return None
    is_data_next = find_data_cell(body) is not None
    is_phrase = name_count == 1 and (width > 2 or " " in row[0])
    is_title = is_phrase if len(row) >= width else parsed.is_prose(index)
    fits = [len(trim_row(other)) <= name_count for other in body]
    if _is_above_header(parsed, index, body):
        if not parsed.is_prose(index):
            return "this line is above the table's header, and is not a row of the table"
        is_title = True
    elif fits[0] and 2 * sum(fits) > len(body):
        return None  # The rows end in a delimiter.
    elif len(row) == width - 1 > 1 and not is_title and header is not False and has_row_names(body):
        row.insert(0, "")
    elif len(row) == width - 1 == 1 and header is not False and (is_data_next or " " not in row[0]):
        if has_row_names(body) and (header or (is_data_next and parsed.lines[index][0] == '"')):
            row.insert(0, "")
            return None
        choices = ["--header if they start with row names"] * has_row_names(body)
        other_delimiter = ";" if parsed.dialect.delimiter == "," else ","
        choices.append(f"--delimiter {other_delimiter!r} if they are one column")
        return f"this line has 1 cell, like a title, and the rows have 2; give {', or '.join(choices)}"
    if is_title:
        parsed.skip_line(index, "title")
    return None


def _is_above_header(parsed: DelimitedText, index: int, body: list[Row]) -> bool:
    """Return whether a later row of `body` is wider than those before it, and is evidently the header."""
    name_count = len(trim_row(parsed.rows[index]))
    table = list(dropwhile(lambda row: len(trim_row(row)) <= max(name_count, 2 * (len(row) > 2)), body))
    is_majority = bool(table) and 2 * len(table) >= len(body)
    if not is_majority or find_data_cell(table) is not None or not all(trim_row(table[0])):
        return False
    start = parsed.rows.index(table[0], index + 1)
    is_separate = not any(parsed.rows[start - 1]) and not parsed.lines[start - 1].rstrip().endswith('"')
    return is_separate or starts_with_header(table)


def _collect_rows(parsed: DelimitedText, start: int, header: bool | None, skip_invalid: bool) -> list[Row]:
    """Return the rows from `start`, all of one width, without comments and trailing delimiters."""
    if header is False:
        width = find_mode(len(parsed.rows[index]) for index in parsed.iter_indices())
    else:
        width = len(parsed.rows[start]) if start < len(parsed.rows) else 0
    # A trailing delimiter of the header need not be repeated in the rows.
    min_width = width if header is False or not width else len(trim_row(parsed.rows[start]))
    rows: list[Row] = []
    for index, row in enumerate(parsed.rows[start:], start):
        if not row:
            continue
        if rows and width > 1 and parsed.lines[index][0] in "#`" and _is_comment(parsed, index, width):
            parsed.skip_line(index, "comment")
        elif len(row) == width:
            rows.append(row)
        elif any(row) and not is_blank(row):
            if len(row) >= min_width and len(trim_row(row)) <= width:
                rows.append((row + [""] * width)[:width])
            else:
                reference = "others have" if header is False else "the header has"
                cause = f"this row has {len(row)} cell{'s' * (len(row) > 1)} and {reference} {width}"
                hint = "; quote a cell that contains the delimiter" * (len(row) > width)
                parsed.reject_line(index, cause + hint, skip_invalid)
    if header is None and rows:
        for column_index, name in enumerate(rows[0][1:], 1):
            if not name and any(row[column_index] for row in rows):
                cause = f"column {column_index + 1} has no name, as in a header of two rows"
                hint = "make it one row of names, or give --header to read this row as it is"
                raise parsed.make_error(start, f"{cause}; {hint}")
        if min_width < width and not any(any(row[min_width:]) for row in rows):
            rows = [row[:min_width] for row in rows]
    return rows


def _is_comment(parsed: DelimitedText, index: int, width: int) -> bool:
    """Return whether line `index`, inside a table of `width` columns, is a comment or a code fence."""
    if parsed.lines[index][0] == "`":
        return parsed.lines[index].strip() == "```"
    cell_count = len(parsed.rows[index])
    has_marker = parsed.has_comment_marker(index)
    return cell_count == 1 or (has_marker and (cell_count != width or parsed.is_prose(index)))


def _deduplicate_names(names: Row) -> Row:
    """Return `names` with the suffixes `#2`, `#3` and so on added to duplicates."""
    columns: dict[str, None] = {}
    duplicate_counts = Counter[str]()
    for name in names:
        column = name
        while column in columns:
            duplicate_counts[name] += 1
            column = f"{name}#{duplicate_counts[name] + 1}"
        columns[column] = None
    return list(columns)


def _write_table(format: str, plain: Document) -> Iterator[str]:
    """Write `plain` as a table in `format`, with its source's dialect if that had the same format."""
    metadata = plain.metadata
    columns, grid = decode_grid(plain)
    for number, row in enumerate(grid, 1):
        if "" in row:
            raise OutputError(f"cannot write row {number}: its empty text would be read as a missing value")
    data_rows = ([cell or "" for cell in row] for row in grid)
    blank_indices, blank_row = set(metadata.blank_rows or ()), [""] * len(columns)
    indices = range(len(grid) + len(blank_indices))
    rows = [blank_row if index in blank_indices else next(data_rows, blank_row) for index in indices]
    rows += data_rows
    if metadata.has_header_row is not False:
        rows.insert(0, [(metadata.column_titles or {}).get(column, column) for column in columns])
    if metadata.format != format:
        rows, metadata = [list(map(escape_formula, row)) for row in rows], Metadata()
    delimiter = _DELIMITERS[format][0] if metadata.delimiter is None else metadata.delimiter
    return format_rows(rows if columns else [], delimiter, metadata.is_quoted is not False, True)


read_csv, read_tsv = partial(_read_table, "csv"), partial(_read_table, "tsv")
write_csv, write_tsv = partial(_write_table, "csv"), partial(_write_table, "tsv")
