"""Find the inputs under a path, read each in its format, and number their rows and graphs consecutively."""

import os
import re
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ubercrunch.core.arrays import Ids, find_unique
from ubercrunch.core.document import (
    Anonymous,
    Document,
    Statement,
    SymbolTable,
    get_identity_key,
    get_max_arity,
    iter_statements,
)
from ubercrunch.errors import (
    ARITY_LIMIT,
    ARITY_LIMIT_MESSAGE,
    LINE_LIMIT,
    SINGLE_LINE_FILE_LIMIT,
    InputError,
    OutputError,
    log_warning,
)
from ubercrunch.formats import base, registry
from ubercrunch.formats.base import ReadOptions, ReadResult, decode_text, is_parts_directory, is_parts_file
from ubercrunch.formats.filters import apply_declared_options
from ubercrunch.formats.graphs.encoding import GRAPH_HEAD, SEPARATOR
from ubercrunch.formats.graphs.vertex_ids import assign_graph_address, unpack_vertex_ids
from ubercrunch.formats.kb.reader import extract_preamble
from ubercrunch.formats.output import STANDARD_STREAM
from ubercrunch.formats.registry import FORMATS, Format, detect_format, get_extension, select_input_format
from ubercrunch.formats.tabular.records import (
    ROW,
    ROW_NUMBER_PATTERN,
    TableState,
    decode_records,
    encode_records,
)

_HIDDEN_FILE = re.compile(r"\..*|__MACOSX")
_DOCUMENTATION_FILE = re.compile(
    r"(?i:.*\.md)|((.*[._-])?((?i:readme)|LICEN[CS]E|COPYING)|(?i:licen[cs]e|copying))(\.\w+)?"
)
_LINE_BASED_FORMATS = ("kb", "ntriples", "nquads")
_CONCEPT_OR_EXCEPTION_LINE = re.compile(rb"[\r\n][^\S\r\n]*[@!]")
_RULE_ARROW = re.compile(rb":-(?<![!-~]:-)(?![!-~])")
_STATEMENT_LINE = re.compile(rb"(?:\A(?:\xef\xbb\xbf)?+|[\r\n])\s*+[^\s#]")
_LEADING_COMMENTS = re.compile(rb"\A(?:\s++|#[^\r\n]*+)*+")


class InputSource(NamedTuple):
    """A file, standard input, or a directory that is one input."""

    name: str
    format: Format
    members: list[str] | None = None
    """For a directory, the names of the files that are read."""
    address: str = ""
    """The path relative to the common parent of all inputs, so that it does not reveal their location."""


def find_inputs(name: str, format_name: str | None, log_skipped: bool = False) -> list[InputSource]:
    """Return the input at the path `name`, or all inputs under that directory.

    With `log_skipped`, the directory's entries that are not read are logged.
    """
    if name != STANDARD_STREAM and os.path.isdir(name):
        return _find_directory_inputs(name, format_name, log_skipped)
    if name != STANDARD_STREAM and not os.path.lexists(name):
        raise InputError("cannot be read: No such file or directory", name)
    directory, file_name = os.path.split(name)
    if file_name != base.ONTOLOGY_FILE_NAME and is_parts_file(file_name) and is_parts_directory(directory):
        cause = (
            f"this is one part of a result, and means nothing alone; give its directory, {directory or '.'}"
        )
        raise InputError(cause, name)
    return [InputSource(name, select_input_format(name, format_name))]


def _find_directory_inputs(root: str, format_name: str | None, log_skipped: bool) -> list[InputSource]:
    if base.is_checkpoint(root):
        raise InputError("this is a checkpoint, not data; repeat the run with --resume and its name", root)
    file_paths, directory_sources, all_paths = [], [], set[str]()
    for directory, subdirectories, file_names in os.walk(root, onerror=_raise_input_error):
        excluded = {name for name in subdirectories if _is_skipped_directory(directory, name)}
        all_paths.update(os.path.join(directory, name) for name in [*file_names, *excluded])
        subdirectories[:] = sorted(set(subdirectories) - excluded)
        file_names = sorted(filter(_is_data_file, file_names))
        if format_name in (None, "kb", "parts") and is_parts_directory(directory):
            members = list(filter(is_parts_file, file_names))
            directory_sources.append(InputSource(directory, FORMATS["parts"], members))
        elif format := registry.detect_directory_format(file_names, format_name):
            members = registry.filter_file_names(
                file_names, str(format.directory_members or format.directory_marker)
            )
            directory_sources.append(InputSource(directory, format, members))
        else:
            file_paths += [os.path.join(directory, name) for name in file_names]
    if format_name is not None and directory_sources:
        file_paths = []
    file_sources = [InputSource(path, select_input_format(path, format_name)) for path in file_paths]
    if format_name is not None:
        file_sources = list(filter(_has_format_extension, file_sources)) or file_sources
    all_paths -= {source.name for source in file_sources}
    all_paths -= {os.path.join(s.name, member) for s in directory_sources for member in s.members or ()}
    if log_skipped and (skipped := sorted(os.path.relpath(path, root) for path in all_paths)):
        log_warning(f"skipped in {root}: {', '.join(skipped)}; give a path explicitly to read it")
    if not directory_sources and not file_sources:
        raise InputError("the directory holds no data files", root)
    return directory_sources + file_sources


def _has_format_extension(source: InputSource) -> bool:
    return get_extension(source.name) in source.format.extensions + source.format.shared_extensions


def _is_skipped_directory(parent: str, name: str) -> bool:
    is_link = os.path.islink(os.path.join(parent, name))  # `os.walk` does not follow these.
    return is_link or bool(_HIDDEN_FILE.fullmatch(name)) or fnmatchcase(name, base.BLOCK_DIRECTORY_PATTERN)


def _is_data_file(name: str) -> bool:
    """Return whether to read a directory's file `name`. A data extension overrides a name like LICENSE."""
    if _HIDDEN_FILE.fullmatch(name) or name == base.CHECKPOINT_STATE_FILE:
        return False
    is_documentation = _DOCUMENTATION_FILE.fullmatch(name)
    return not is_documentation or any(get_extension(name) in f.extensions for f in FORMATS.values())


def _raise_input_error(error: OSError) -> NoReturn:
    raise InputError(f"cannot be read: {error.strerror}", error.filename)


def assign_addresses(sources: Sequence[InputSource]) -> list[InputSource]:
    """Return `sources` with `address` set. Across several Windows drives, it starts with the drive."""
    paths = [os.path.abspath(source.name) for source in sources]
    drives = [re.sub(r"\W+", "_", os.path.splitdrive(path)[0]).strip("_").upper() for path in paths]
    parents = [(drive, os.path.dirname(path)) for drive, path in zip(drives, paths, strict=True)]
    roots = {drive: os.path.commonpath([p for d, p in parents if d == drive]) for drive in set(drives)}
    result = []
    for source, path, drive in zip(sources, paths, drives, strict=True):
        address = os.path.relpath(path, roots[drive]).replace(os.path.sep, "/")
        result.append(source._replace(address=f"{drive}/{address}" if len(roots) > 1 else address))
    return result


def read_input(
    source: InputSource, options: ReadOptions, reader_state: dict[Any, Any], chunk: bytes | None = None
) -> ReadResult:
    """Read `source` as it is written, or only `chunk`, which holds some of its lines.

    `reader_state` is shared by the inputs of one run, and reaches readers as the keyword `earlier`.
    """
    is_stdin = source.name == STANDARD_STREAM
    source_name = "<stdin>" if is_stdin else source.name
    keywords = options.to_keywords() | {
        "earlier": reader_state,
        "address": None if is_stdin else source.address,
    }
    if options.stored.has_id:
        keywords["is_id_optional"] = True
    if source.members is None:
        content = _read_bytes(source.name, source.format) if chunk is None else chunk
        document, duplicate_count = _parse_file(content, source_name, source.format, keywords)
    else:
        document, duplicate_count = _read_directory(source, keywords)
    rules = tuple(replace(rule, location=rule.location or (source_name, None)) for rule in document.rules)
    document = unpack_vertex_ids(replace(document, rules=rules), source_name)
    metadata = document.metadata
    if options.facts_only and "facts_only" in source.format.options:
        metadata = replace(metadata, facts_only=True)
    if options.base is not None and "base" in source.format.options:
        metadata = replace(metadata, given_base=options.base)
    document = apply_declared_options(replace(document, metadata=metadata), options, source_name)
    return ReadResult(document, duplicate_count)


def _read_directory(source: InputSource, keywords: dict[str, Any]) -> ReadResult:
    format, texts = source.format, {}
    assert format.get_directory_reader
    for member in source.members or ():
        path = os.path.join(source.name, member)
        text = decode_text(_read_bytes(path, format), path, keywords.get("encoding"))
        texts[base.strip_compression_suffix(member)] = text
    result = format.get_directory_reader()(texts, source.name, **_select_keywords(format, keywords))
    if format.name != "parts":
        _check_arity(result.document, source.name)
    return result


def _parse_file(content: Any, name: str, format: Format, keywords: dict[str, Any]) -> ReadResult:
    encoding, is_format_given = keywords.get("encoding"), "format" in keywords
    if not is_format_given:
        format = detect_format(name, content) or format
    # XML readers take bytes, to apply the declared encoding, or text that `encoding` has decoded.
    if format.medium == "text" or (encoding and not format.supports_concepts):
        content = decode_text(content, name, encoding)
        if encoding and not is_format_given:  # Signatures are patterns of UTF-8.
            format = detect_format(name, content.encode(errors="replace")) or format
    assert format.get_reader
    try:
        result = format.get_reader()(content, name, **_select_keywords(format, keywords))
    except InputError as error:
        if error.cause == ARITY_LIMIT_MESSAGE:  # `intern_statements` raises this without a file name.
            error.file = name
        if is_format_given or get_extension(name) or format.name != "kb":
            raise
        cause = f"{error.cause} (this was read as a statement file; --from names another format)"
        raise InputError(cause, error.file, error.line, error.column) from None
    if not format.supports_concepts:
        _check_arity(result.document, name)
    return result


def _check_arity(document: Document, source_name: str) -> None:
    if get_max_arity(document) > ARITY_LIMIT:
        raise InputError(ARITY_LIMIT_MESSAGE, source_name)


def _select_keywords(format: Format, keywords: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keywords.items() if key in format.options}


def _read_bytes(name: str, format: Format) -> bytes:
    line_limit = SINGLE_LINE_FILE_LIMIT if format.may_be_one_line else LINE_LIMIT
    try:
        if name != STANDARD_STREAM:
            with open(name, "rb") as file:
                return base.read_decompressed(name, file, line_limit)
        if sys.stdin is None:
            raise InputError("cannot be read: it is closed", "<stdin>")
        return base.read_decompressed("<stdin>", sys.stdin.buffer, line_limit)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", name) from None


def iter_input_chunks(
    source: InputSource, options: ReadOptions, reader_state: dict[Any, Any], chunk_size: int
) -> Iterator[ReadResult]:
    """Read `source` in chunks of about `chunk_size` bytes if its lines are independent, or else whole."""
    is_line_based = source.format.name in _LINE_BASED_FORMATS and (
        options.format or get_extension(source.name)
    )
    encoding = options.encoding or "utf-8"
    # Chunks are split at ASCII line ends, which UTF-16 does not have.
    is_splittable = is_line_based and b"\r\n#@".decode(encoding, "replace") == "\r\n#@"
    if not is_splittable or source.members is not None or _has_dependent_lines(source, chunk_size):
        yield read_input(source, options, reader_state)
        return
    preamble, line_count = b"", 0
    for chunk in _iter_line_chunks(source.name, chunk_size):
        line_offset = line_count - _count_lines(preamble)
        # Readers log the numbers of skipped lines themselves, so blank lines replace the earlier chunks.
        padding = b"\n" * (line_offset if options.skip_invalid else 0)
        try:
            # A comment at the start of a chunk would be parsed as a header.
            body = _LEADING_COMMENTS.sub(_remove_comments, chunk) if line_count else chunk
            yield read_input(source, options, reader_state, preamble + padding + body)
            if not line_count and source.format.name == "kb":
                text = decode_text(chunk, source.name, options.encoding)
                preamble = (extract_preamble(text) + "\n").encode(encoding)
        except InputError as error:
            line_number = error.line and error.line + line_offset - len(padding)
            raise InputError(error.cause, error.file, line_number, error.column) from None
        line_count += _count_lines(chunk)


def _has_dependent_lines(source: InputSource, chunk_size: int) -> bool:
    """Return whether `source` may have a concept, an exception or a rule, which affect other lines."""
    chunks = _iter_line_chunks(source.name, chunk_size) if source.format.name == "kb" else ()
    return any(
        _CONCEPT_OR_EXCEPTION_LINE.search(b"\n" + chunk.removeprefix(b"\xef\xbb\xbf"))
        or _RULE_ARROW.search(chunk)
        for chunk in chunks
    )


def _iter_line_chunks(name: str, chunk_size: int) -> Iterator[bytes]:
    """Yield chunks of whole lines. The first includes a statement, and therefore all the headers."""
    buffer, is_first = b"", True
    for chunk in base.iter_file_chunks(name, LINE_LIMIT, min(chunk_size, LINE_LIMIT // 2)):
        buffer += chunk
        end = buffer.rfind(b"\n") + 1 or buffer.rfind(b"\r", 0, -1) + 1
        if end and (not is_first or _STATEMENT_LINE.search(buffer, 0, end)):
            yield buffer[:end]
            buffer, is_first = buffer[end:], False
    if buffer or is_first:
        yield buffer


def _remove_comments(match: re.Match[bytes]) -> bytes:
    return re.sub(rb"#[^\r\n]*", b"", match[0])


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def continue_numbering(old: Document, new: Document) -> Document:
    """Return the plain document `new` with its rows or graphs numbered after those of `old`."""
    is_same_table = new.metadata.is_typed is not None and old.metadata.is_typed == new.metadata.is_typed
    if is_same_table and (id_column := old.metadata.id_column) != new.metadata.id_column:
        option = "without --id" if id_column is None else f"with --id {id_column}"
        raise InputError(f"the ontology's table was read {option}; read the new rows in the same way")
    renumberer = InputRenumberer()
    renumberer.renumber(old)
    return renumberer.renumber(new)


class InputRenumberer:
    """Numbers the rows and graphs of plain documents consecutively, except in documents with a scope."""

    def __init__(self) -> None:
        self._last_row_number = 0
        self._last_file_number = 0
        self._document_by_row: dict[Hashable, Document] = {}
        """The document of each named row, by the row's identity key."""

    def renumber(self, plain: Document) -> Document:
        """Return `plain`, numbered after the documents of earlier calls."""
        if plain.metadata.relation != "first" or plain.metadata.files is not None:
            return plain
        return (
            self._renumber_graphs(plain) if plain.metadata.is_typed is None else self._renumber_table(plain)
        )

    def _renumber_table(self, plain: Document) -> Document:
        row_numbers, row_keys = _find_rows(plain)
        is_numbered_apart = self._last_row_number and row_numbers and plain.metadata.scope is None
        # A table that repeats earlier rows under the same numbers has only grown.
        if is_numbered_apart and not self._repeats_rows(plain, row_keys & self._document_by_row.keys()):
            plain = self._reencode_rows(plain) or self._shift_rows(plain, row_numbers)
            row_numbers, row_keys = _find_rows(plain)
        self._last_row_number = max([self._last_row_number, *row_numbers.values()])
        self._document_by_row.update(dict.fromkeys(row_keys, plain))
        return plain

    def _repeats_rows(self, plain: Document, row_keys: set[Hashable]) -> bool:
        """Return whether `plain` adds nothing to these rows. A nested record is anonymous, so always new."""

        def iter_cells(document: Document) -> Iterator[Statement]:
            return (s for s in iter_statements(document) if len(s) > 1 and get_identity_key(s[1]) in row_keys)

        documents = {id(document): document for document in map(self._document_by_row.__getitem__, row_keys)}
        old_keys = {
            get_identity_key(cell) for document in documents.values() for cell in iter_cells(document)
        }
        return bool(row_keys) and all(
            get_identity_key(cell) in old_keys and not isinstance(cell[-1], Anonymous)
            for cell in iter_cells(plain)
        )

    def _reencode_rows(self, plain: Document) -> Document | None:
        """Return None if `plain` is no longer a table, or has anonymized ids, which encoding would undo."""
        metadata = plain.metadata
        if metadata.anonymous_patterns is None:
            with suppress(OutputError):
                table = TableState(self._last_row_number, dict.fromkeys(self._document_by_row, 1))
                earlier = {None: table, frozenset(metadata.columns or ()): table}
                records = decode_records(plain)
                return encode_records(
                    records, metadata, None, id=metadata.id_column, earlier=earlier
                ).document
        return None

    def _shift_rows(self, plain: Document, row_numbers: dict[int, int]) -> Document:
        offset = self._last_row_number + 1 - min(row_numbers.values())
        new_values = {symbol: f"{ROW}={number + offset}" for symbol, number in row_numbers.items()}
        symbols, new_ids = _add_renamed_symbols(plain.symbols, new_values)
        pairs = np.column_stack([new_ids[plain.statements[2][:, 0]], plain.statements[2][:, 1]])
        return replace(plain, symbols=symbols, statements={**plain.statements, 2: pairs})

    def _renumber_graphs(self, plain: Document) -> Document:
        """Give the graphs the addresses that they would have in the next file. A lone graph has none yet."""
        values, is_anonymous = plain.symbols.values, plain.symbols.is_anonymous
        columns = (
            table[is_anonymous[table[:, 1]], 0] for length, table in plain.statements.items() if length > 2
        )
        matches = {
            s: GRAPH_HEAD.match(str(values[s])) for column in columns for s in find_unique(column).tolist()
        }
        heads = {symbol: match for symbol, match in matches.items() if match and match["address"]}
        addresses = {tuple(map(int, head["address"].split("."))) for head in heads.values()}
        has_scope = plain.metadata.scope is not None
        if (
            not heads
            and not has_scope
            and (result := assign_graph_address(plain, self._last_file_number + 1))
        ):
            self._last_file_number += 1
            return result
        if not self._last_file_number or not heads or has_scope:
            file_numbers = (address[0] if address[1:] else 1 for address in addresses)
            self._last_file_number = max([self._last_file_number, *file_numbers])
            return plain
        self._last_file_number += 1
        sorted_addresses = sorted(addresses, key=lambda address: (len(address), address))
        new_addresses = {old: (self._last_file_number, index) for index, old in enumerate(sorted_addresses)}
        return _replace_graph_addresses(plain, heads, new_addresses)


def _replace_graph_addresses(
    plain: Document, heads: dict[int, re.Match[str]], new_addresses: dict[tuple[int, ...], tuple[int, int]]
) -> Document:
    """Apply `new_addresses` to the vertices, and to the relations `heads`, which assign them to graphs."""
    values = plain.symbols.values
    new_texts = {".".join(map(str, old)): ".".join(map(str, new)) for old, new in new_addresses.items()}
    new_values: dict[int, Hashable] = {
        symbol: head.string.replace(head["address"], new_texts.get(head["address"], head["address"]), 1)
        for symbol, head in heads.items()
    }
    for symbol, value in enumerate(values):
        if type(value) is tuple and value[:-1] in new_addresses:
            new_values[symbol] = (*new_addresses[value[:-1]], value[-1])
        elif plain.symbols.is_anonymous[symbol] and (parts := str(value).rpartition("."))[0] in new_texts:
            new_values[symbol] = f"{new_texts[parts[0]]}.{parts[2]}"
    symbols, new_ids = _add_renamed_symbols(plain.symbols, new_values)
    statements = {}
    for length, table in plain.statements.items():
        # The values of attributes come last, and may look like vertices.
        relations, inverse = np.unique(table[:, 0], return_inverse=True)
        fields = (str(values[relation]).split(SEPARATOR) for relation in relations.tolist())
        vertex_ends = length - np.array([sum(name.endswith("=") for name in names) for names in fields])
        statements[length] = np.where(np.arange(length) < vertex_ends[inverse, None], new_ids[table], table)
    return replace(plain, symbols=symbols, statements=statements)


def _find_rows(plain: Document) -> tuple[dict[int, int], set[Hashable]]:
    """Return the number N of each relation `row=N`, and the identity keys of the named rows."""
    values = plain.symbols.values
    pairs = plain.statements.get(2, np.zeros((0, 2), np.int32))
    matches = {s: ROW_NUMBER_PATTERN.fullmatch(str(values[s])) for s in find_unique(pairs[:, 0]).tolist()}
    row_numbers = {symbol: int(match[1]) for symbol, match in matches.items() if match}
    rows = pairs[np.isin(pairs[:, 0], list(row_numbers)), 1]
    return row_numbers, {
        get_identity_key(values[row]) for row in rows[~plain.symbols.is_anonymous[rows]].tolist()
    }


def _add_renamed_symbols(symbols: SymbolTable, new_values: Mapping[int, Hashable]) -> tuple[SymbolTable, Ids]:
    """Return `symbols` extended by the `new_values` that it lacks, and the id that replaces each old id."""
    values, is_anonymous = list(symbols.values), symbols.is_anonymous.tolist()
    id_by_key = {
        key: s for s, key in enumerate(zip(map(get_identity_key, values), is_anonymous, strict=True))
    }
    new_ids = np.arange(len(values), dtype=np.int32)
    for symbol, value in new_values.items():
        new_ids[symbol] = id_by_key.setdefault((get_identity_key(value), is_anonymous[symbol]), len(values))
        if new_ids[symbol] == len(values):
            values.append(value)
            is_anonymous.append(is_anonymous[symbol])
    return SymbolTable(values, np.array(is_anonymous, np.bool_)), new_ids
