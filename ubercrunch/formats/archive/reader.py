"""Read an archive, whose content is untrusted."""

import json
import zlib
from collections.abc import Sequence
from itertools import count

import numpy as np

from ubercrunch.core.arrays import Ids, merge_tables
from ubercrunch.core.document import Definition, Document, Rule, SymbolTable, collect_constants
from ubercrunch.core.hierarchy_data import AttachedHierarchy
from ubercrunch.core.metadata import Metadata
from ubercrunch.errors import DECOMPRESSED_SIZE_LIMIT, InputError
from ubercrunch.formats.archive import container
from ubercrunch.formats.archive.container import (
    ANONYMOUS_PREFIX,
    ArchiveError,
    ArchiveSizes,
    CorruptArchiveError,
)
from ubercrunch.formats.archive.sections import (
    NO_RELATION,
    ArchiveCoder,
    code_bodies,
    code_names,
    code_nullary_calls,
    code_rules,
    code_table_headers,
)
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.definitions import (
    DefinitionError,
    normalize_calls,
    validate_bodies,
    validate_rule,
    validate_signatures,
)
from ubercrunch.formats.hierarchies import SchemaError, deserialize_hierarchies
from ubercrunch.formats.symbols import decode_value

_REQUIRED_SECTIONS = {"size", "syms", "rows"}
_OPTIONAL_SECTIONS = {"head", "defs", "name", "rule", "hier", "fill"}


def read_archive(archive: bytes, source_name: str) -> ReadResult:
    """Decode `archive`. Raises `InputError` if it is truncated, corrupt, of a newer version or too large."""
    try:
        sections = container.unpack_sections(archive)
        work_budget = container.BASE_WORK + container.WORK_PER_BYTE * len(archive)
        coder = ArchiveCoder(_read_sizes(sections), work_budget)
        return ReadResult(_decode_document(coder, sections), 0)
    except (ArchiveError, DefinitionError) as error:
        raise InputError(str(error), source_name) from None


def _read_sizes(sections: dict[str, bytes]) -> ArchiveSizes:
    if unknown := sections.keys() - _REQUIRED_SECTIONS - _OPTIONAL_SECTIONS:
        raise ArchiveError(f"the archive has the unknown section {min(unknown)!a}; upgrade ubercrunch")
    if _REQUIRED_SECTIONS - sections.keys() or ("defs" in sections) != ("name" in sections):
        raise CorruptArchiveError("a section is missing")
    sizes = container.unpack_sizes(sections["size"])
    if cause := sizes.get_limit_error():
        raise ArchiveError(cause)
    has_valid_flags = max(sizes.is_typed, sizes.relation_position) <= 1
    if not has_valid_flags or sizes.listed_count > sizes.symbol_count or sizes.row_count > sizes.cell_count:
        raise CorruptArchiveError("its sizes contradict each other")
    return sizes


def _decode_document(coder: ArchiveCoder, sections: dict[str, bytes]) -> Document:
    metadata, definitions, rules = Metadata(), list[Definition](), list[Rule]()
    if "head" in sections:
        with coder.read_section(sections["head"]):
            metadata = _parse_metadata(coder.code_headers(b""))
    with coder.read_section(sections["syms"]):
        listed_texts = coder.code_listed_symbols([])
    if "defs" in sections:
        with coder.read_section(sections["defs"]):
            bodies = code_bodies(coder, [])
        with coder.read_section(sections["name"]):
            definitions = code_names(coder, [], bodies, listed_texts)
    if "rule" in sections:
        with coder.read_section(sections["rule"]):
            rules = code_rules(coder, [], listed_texts)
    with coder.read_section(sections["rows"]):
        table_headers = code_table_headers(coder, [])
        calls = code_nullary_calls(coder, {}, definitions)
        columns = coder.kinds.list_columns(definitions, table_headers)
        roles, cells = np.zeros(coder.sizes.row_count, np.int32), np.zeros(coder.sizes.cell_count, np.int32)
        unlisted_texts = coder.code_rows(columns, roles, cells, [])

    symbols = _decode_symbols([*listed_texts, *unlisted_texts], bool(coder.sizes.is_typed))
    validate_signatures((definition.name, definition.parameters) for definition in definitions)
    validate_bodies(definitions)
    if symbols.is_anonymous[collect_constants(definitions)].any():
        raise CorruptArchiveError("a body has an anonymous symbol as a constant")
    for number, rule in enumerate(rules, 1):
        try:
            validate_rule(rule, symbols)
        except DefinitionError as error:
            raise ArchiveError(f"rule {number} is invalid: {error}") from None
    tables = _split_tables(roles, cells, list(map(len, columns)))
    calls |= {concept: table for concept, table in enumerate(tables[: len(definitions)]) if len(table)}
    statements, exceptions = list[Ids](), list[Ids]()
    for (is_exception, length, relation), table in zip(
        table_headers, tables[len(definitions) :], strict=True
    ):
        if relation != NO_RELATION:
            table = np.insert(table, coder.kinds.get_relation_index(length), relation, axis=1)
        (exceptions if is_exception else statements).append(table)
    return Document(
        symbols,
        merge_tables(statements),
        tuple(definitions),
        normalize_calls(definitions, calls),
        merge_tables(exceptions),
        metadata=metadata,
        hierarchies=_decode_hierarchies(sections["hier"]) if "hier" in sections else (),
        rules=tuple(rules),
    )


def _parse_metadata(text: bytes) -> Metadata:
    try:
        headers = json.loads(container.unpack_text(text))
    except ValueError, RecursionError:
        headers = None
    if not isinstance(headers, dict):
        raise CorruptArchiveError("its headers are not a JSON object")
    return Metadata.from_headers(headers)


def _decode_symbols(texts: Sequence[bytes | None], is_typed: bool) -> SymbolTable:
    """Return the symbols of `texts`. Those without a text are anonymous, and are named a1, a2 and so on."""
    numbers = count(1)
    texts = [b"%ba%d" % (ANONYMOUS_PREFIX, next(numbers)) if text is None else text for text in texts]
    if len(set(texts)) < len(texts):
        raise CorruptArchiveError("it has a symbol twice")
    flags = [text[:1] == ANONYMOUS_PREFIX for text in texts]
    names = [container.unpack_text(text.removeprefix(ANONYMOUS_PREFIX)) for text in texts]
    values = (name if flag else decode_value(name) for name, flag in zip(names, flags, strict=True))
    return SymbolTable(list(values) if is_typed else names, np.array(flags, np.bool_))


def _split_tables(roles: Ids, cells: Ids, widths: list[int]) -> list[Ids]:
    """Group the rows in `cells` by table. `roles` has a column of each row's table."""
    table_ids = np.repeat(np.arange(len(widths)), widths)[roles]
    lengths = np.array(widths, np.intp)[table_ids]
    starts = (np.cumsum(lengths) - lengths)[np.argsort(table_ids, kind="stable")]
    groups = np.split(starts, np.cumsum(np.bincount(table_ids, minlength=len(widths))))
    return [cells[group[:, None] + np.arange(width)] for group, width in zip(groups, widths, strict=False)]


def _decode_hierarchies(section: bytes) -> tuple[AttachedHierarchy, ...]:
    try:
        text = zlib.decompressobj().decompress(section, DECOMPRESSED_SIZE_LIMIT)
        return deserialize_hierarchies(json.loads(text))
    except zlib.error, ValueError, RecursionError:
        raise CorruptArchiveError("its hierarchies are not deflated JSON") from None
    except SchemaError as error:
        raise ArchiveError(f"the archive's hierarchies cannot be read: {error}") from None
