"""Apply the read options that hold for every format, such as `ignore`, `anonymous` and `separate`."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ubercrunch.core.arrays import Ids, find_unique, mark_used_ids, merge_tables
from ubercrunch.core.document import Document, SymbolTable, canonicalize_document
from ubercrunch.core.expansion import expand
from ubercrunch.core.orientation import orient_document, require_relation_first, restore_source_order
from ubercrunch.errors import InputError, InputOptionError, OutputError
from ubercrunch.formats.base import ReadOptions, ReadResult
from ubercrunch.formats.graphs.vertex_ids import drop_vertex_ids
from ubercrunch.formats.merge import label_examples, merge_results
from ubercrunch.formats.symbols import decode_value
from ubercrunch.formats.tabular.records import (
    decode_records,
    encode_records,
    escape_key,
    split_cell,
    unescape_key,
)

REDACTED_PATTERN = "(?!)"
"""Replaces, in the header `anonymous`, a pattern that contains a name. It matches nothing."""

_RELATION_ARGUMENT = re.compile(r"(.+):([0-9]{1,9})", re.DOTALL)
_CLASS_OR_REPEAT = re.compile(r"\\(\W)|\\\w|\[(?:\\.|[^]])*\]|\{[\d,]*\}")
_WORD = re.compile(r"[^\W_]+")


def apply_declared_options(
    document: Document, options: ReadOptions, source_name: str | None = None
) -> Document:
    """Record `options.relation` and `options.decimal` in the metadata of the unoriented `document`.

    Raises `InputError` if the user's `relation` contradicts the document's header.
    """
    relation = document.metadata.relation or options.relation
    if options.relation not in (None, relation) and not options.stored.has_relation:
        raise InputError(
            f"--relation {options.relation} does not fit: relations stand {relation} here", source_name
        )
    decimal = options.decimal or document.metadata.decimal
    return replace(document, metadata=replace(document.metadata, relation=relation, decimal=decimal))


def combine_results(
    results: Sequence[ReadResult], addresses: Sequence[str], options: ReadOptions
) -> ReadResult:
    """Merge `results` and apply `ignore`, `anonymous` and `separate`. All documents are in source order."""
    merged = results[0] if len(results) == 1 else merge_results(results)
    if not (options.ignore or options.anonymous or options.separate):
        return merged
    unfiltered = require_relation_first(expand(merged.document), InputError)
    parts = [unfiltered]
    # A table's columns are dropped by encoding it again, so each input is filtered by itself.
    if len(results) > 1 and (options.ignore or options.separate):
        parts = [
            orient_document(expand(result.document), unfiltered.metadata.orientation) for result in results
        ]
    if options.ignore:
        parts, matches = _collect_matches(
            [drop_ignored(part, options, unfiltered.metadata.prefixes) for part in parts]
        )
        check_ignored_matched(options, matches)
    if len(parts) > 1 and not options.separate:
        symbol_counts = [len(result.document.symbols) for result in results]
        parts = [merge_results([ReadResult(part, 0) for part in parts], symbol_counts).document]
    # Filtering changes the evidence for the position of relations, so the header records it.
    changes: dict[str, Any] = {"relation": "second" if unfiltered.metadata.is_relation_second else "first"}
    if options.anonymous:
        parts = _anonymize_parts(parts, options)
        changes["anonymous_patterns"] = _redact_patterns(unfiltered, options)
    # Canonicalizing drops the symbols that are no longer used.
    parts = [replace(part, metadata=replace(part.metadata, **changes)) for part in parts]
    parts = [canonicalize_document(restore_source_order(part)) for part in parts]
    if not options.separate:
        return ReadResult(parts[0], merged.duplicate_count)
    examples = zip(label_examples(parts, addresses), results, strict=True)
    return merge_results([ReadResult(example, result.duplicate_count) for example, result in examples])


def _collect_matches(results: list[tuple[Document, set[str]]]) -> tuple[list[Document], set[str]]:
    return [document for document, _ in results], set().union(*(matches for _, matches in results))


def drop_ignored(
    plain: Document, options: ReadOptions, prefixes: Mapping[str, str] | None
) -> tuple[Document, set[str]]:
    """Return the relation-first `plain` without `options.ignore`, and the names that matched.

    `prefixes` are those of all inputs, since any of them may declare one.
    """
    names = options.ignore
    relations = {*names, *(match[1] for name in names if (match := _RELATION_ARGUMENT.fullmatch(str(name))))}
    _check_program_text(plain, r"(?m)^('[^']*'|\w+)\(", relations, "--ignore")
    # Readers of tables and graphs have dropped some names already, and listed them in the metadata.
    already_ignored = set(plain.metadata.ignored or ())
    matches = already_ignored.intersection(names)
    plain, column_names = _drop_columns(plain, [name for name in names if name not in matches])
    matches |= column_names
    if remaining := [name for name in names if name not in matches]:
        plain, relation_names = _drop_relations(plain, remaining, options.stored.ignored_arguments, prefixes)
        matches |= relation_names
    # `iri_spellings` may contain the dropped IRIs.
    metadata = replace(
        plain.metadata, ignored=sorted(already_ignored.union(names), key=str), iri_spellings=None
    )
    return replace(plain, metadata=metadata), {name for name in names if name in matches}


def check_ignored_matched(options: ReadOptions, matches: Collection[str]) -> None:
    """Raise `InputError` if the user gave a name in `options.ignore` that is not in `matches`."""
    if names := {*options.ignore}.difference(matches, options.stored.ignore):
        raise InputError(
            f"--ignore {min(names, key=str)} names no column, key, relation or argument of the input"
        )


def _drop_columns(plain: Document, names: Sequence[str]) -> tuple[Document, set[str]]:
    """Return `plain` without the columns `names` if it encodes records, and the names that matched."""
    metadata = plain.metadata
    if metadata.is_typed is None or not names:
        return plain, set()
    relations = (plain.symbols.values[symbol] for symbol in list_relations(plain).tolist())
    keys = {(split_cell(relation) or [unescape_key(relation)])[0] for relation in relations}
    if not (matches := {name for name in names if name in keys}):
        return plain, set()
    try:
        records = decode_records(plain)
    except OutputError:  # The statements were edited, and are no longer a table.
        return plain, set()
    table = encode_records(records, metadata, None, id=metadata.id_column, ignore=[*matches]).document
    if metadata.anonymous_patterns is None:
        return table, matches
    # Records hold anonymized ids as text, so those are made anonymous again.
    pairs = list(zip(plain.symbols.values, plain.symbols.is_anonymous.tolist(), strict=True))
    ids = {value for value, is_id in pairs if is_id} - {value for value, is_id in pairs if not is_id}
    values, is_anonymous = table.symbols.values, table.symbols.is_anonymous.copy()
    symbol_by_id = {str(value): s for s, value in enumerate(values) if value in ids and not is_anonymous[s]}
    is_anonymous[list(symbol_by_id.values())] = True
    return _link_cells(replace(table, symbols=SymbolTable(values, is_anonymous)), symbol_by_id), matches


def _drop_relations(
    plain: Document,
    names: Sequence[str],
    skipped_lengths: Mapping[str, Collection[int]],
    prefixes: Mapping[str, str] | None,
) -> tuple[Document, set[str]]:
    """Return `plain` without the relations and `relation:argument`s `names`, and the names that matched.

    `skipped_lengths` has, by name, the lengths of the statements that already lack that argument.
    """
    named_relations = (s for s in list_relations(plain).tolist() if not plain.symbols.is_anonymous[s])
    symbol_by_text = {str(plain.symbols.values[symbol]): symbol for symbol in named_relations}
    targets = {name: _resolve_ignored_name(str(name), symbol_by_text, prefixes or {}) for name in names}
    matches, tables = set[str](), []
    new_lengths: dict[str, dict[int, int]] = defaultdict(dict)  # By name and then by old length.
    for length, table in plain.statements.items():
        is_changed = np.zeros(len(table), np.bool_)
        for relation in {relation for relation, _ in targets.values()}:
            mask = table[:, 0] == relation
            arguments = {
                name: argument
                for name, (target, argument) in targets.items()
                if target == relation
                and (
                    argument is None
                    or (0 < argument < length and length not in skipped_lengths.get(name, ()))
                )
            }
            if not (mask.any() and arguments):
                continue
            matches.update(arguments)
            is_changed |= mask
            if None not in arguments.values():
                tables.append(np.delete(table[mask], list(filter(None, arguments.values())), axis=1))
                for name in arguments:
                    new_lengths[str(name)][length] = tables[-1].shape[1]
        tables.append(table[~is_changed])
    metadata = plain.metadata
    if new_lengths:
        lengths = {name: sorted({*new.values()} - new.keys()) for name, new in sorted(new_lengths.items())}
        metadata = replace(metadata, ignored_arguments=(metadata.ignored_arguments or {}) | lengths)
    return replace(plain, statements=merge_tables(tables), metadata=metadata), matches


def _resolve_ignored_name(
    name: str, symbol_by_text: Mapping[str, int], prefixes: Mapping[str, str]
) -> tuple[int, int | None]:
    """Return the relation that `name` refers to, or -1, and the 1-based argument if `name` has one."""
    candidates: list[tuple[str, int | None]] = [(name, None)]
    if match := _RELATION_ARGUMENT.fullmatch(name):
        candidates.append((match[1], int(match[2])))
    for relation, argument in candidates:
        prefix, colon, local_name = relation.partition(":")
        iri = prefixes[prefix] + local_name if colon and prefix in prefixes else relation
        for text in relation, iri, f"<{iri}>":
            if text in symbol_by_text:
                return symbol_by_text[text], argument
    return -1, None


def _anonymize_parts(parts: list[Document], options: ReadOptions) -> list[Document]:
    """Apply `options.anonymous` to vertex ids and arguments. Raises `InputError` for an unmatched pattern."""
    parts, vertex_matches = _collect_matches([drop_vertex_ids(part, options.anonymous) for part in parts])
    parts, symbol_matches = _collect_matches([anonymize_symbols(part, options) for part in parts])
    unmatched = set(options.explicit_anonymous) - vertex_matches - symbol_matches
    # A pattern that the user repeats in place of a redacted one need not match, like any stored pattern.
    if unmatched and REDACTED_PATTERN not in options.anonymous:
        raise InputError(
            f"--anonymous {min(unmatched)} matches no symbol; it is a regular expression for a whole id"
        )
    return parts


def anonymize_symbols(plain: Document, options: ReadOptions) -> tuple[Document, set[str]]:
    """Rename each argument that `options.anonymous` matches to `_:anonN`. Also return the matching patterns.

    `plain` is relation-first.
    """
    metadata = plain.metadata
    values, is_anonymous = list(plain.symbols.values), plain.symbols.is_anonymous.copy()
    is_argument = mark_used_ids(plain.statements.values(), len(values))
    is_argument[list_relations(plain)] = is_argument[_find_program_text(plain)] = False
    texts = {symbol: str(values[symbol]) for symbol in np.flatnonzero(is_argument).tolist()}
    matches = {}
    for pattern in options.anonymous:
        try:
            fullmatch = re.compile(pattern).fullmatch
        except re.error as error:
            raise InputOptionError(f"--anonymous {pattern} is no regular expression: {error}") from None
        # A stored pattern must not rename again what is already anonymous.
        is_excluded = is_anonymous & (pattern in options.stored.anonymous)
        matches[pattern] = [s for s, text in texts.items() if fullmatch(text) and not is_excluded[s]]
    symbols = sorted(
        set().union(*matches.values()), key=lambda s: (texts[s], repr(values[s]), is_anonymous[s])
    )
    symbol_by_name = {texts[symbol]: symbol for symbol in symbols if not is_anonymous[symbol]}
    _check_program_text(plain, r"""%:.*|'[^']*'|"[^"]*"|\w+""", symbol_by_name, "--anonymous")
    prefix = "anon"
    if metadata.scope is not None:  # Equal names would link different symbols across the files of a scope.
        prefix += f"-{zlib.crc32(ascii([texts[symbol] for symbol in symbols]).encode()):08x}-"
    while any(text.startswith(prefix) for text in texts.values()):
        prefix += "_"
    for number, symbol in enumerate(symbols, 1):
        is_anonymous[symbol], values[symbol] = True, f"{prefix}{number:0{len(str(len(symbols)))}}"
    new_names = {name: str(values[symbol]) for name, symbol in symbol_by_name.items()}
    # These headers contain values too.
    metadata = replace(
        metadata,
        arff_attributes=_rename_values(metadata.arff_attributes, new_names),
        sme_declarations=_rename_values(metadata.sme_declarations, new_names),
        iri_spellings=None,
    )
    plain = replace(plain, symbols=SymbolTable(values, is_anonymous), metadata=metadata)
    if metadata.is_typed is not None and 2 in plain.statements:
        plain = _link_cells(plain, symbol_by_name)
    return plain, {pattern for pattern in matches if matches[pattern]}


def _rename_values(header: Any, new_names: dict[str, str]) -> Any:
    """Return the JSON value `header` with `new_names` applied to its strings and their S-expression atoms."""
    if isinstance(header, str):
        return new_names.get(header) or re.sub(
            r"[^\s()]+", lambda atom: new_names.get(atom[0], atom[0]), header
        )
    if isinstance(header, dict):
        return {key: _rename_values(value, new_names) for key, value in header.items()}
    return [_rename_values(item, new_names) for item in header] if isinstance(header, list) else header


def _link_cells(plain: Document, symbol_by_name: dict[str, int]) -> Document:
    """Rewrite each table cell `key=name row` as `key row symbol`, where `symbol_by_name[name]` is `symbol`.

    A number that equals an id is treated as a quantity, and is not rewritten.
    """
    pairs, values, is_anonymous = plain.statements[2], list(plain.symbols.values), plain.symbols.is_anonymous
    id_by_text = {value: s for s, value in enumerate(values) if type(value) is str and not is_anonymous[s]}
    links = np.full((len(values), 2), -1, np.int32)
    for relation in find_unique(pairs[:, 0]).tolist():
        key, text = split_cell(values[relation]) or (None, "0")
        name = decode_value(text) if plain.metadata.is_typed else text
        if type(name) is str and name in symbol_by_name and not re.fullmatch(r"[-+.,\d]*", name):
            links[relation] = id_by_text.setdefault(str(escape_key(key)), len(values)), symbol_by_name[name]
            if links[relation, 0] == len(values):
                values.append(escape_key(key))
    is_linked = links[pairs[:, 0], 0] >= 0
    triples = np.insert(links[pairs[is_linked, 0]], 1, pairs[is_linked, 1], axis=1)
    statements = merge_tables([*(plain.statements | {2: pairs[~is_linked]}).values(), triples])
    symbols = SymbolTable(values, np.pad(is_anonymous, (0, len(values) - len(is_anonymous))))
    return replace(plain, symbols=symbols, statements=statements)


def _redact_patterns(plain: Document, options: ReadOptions) -> list[str]:
    """Return the header `anonymous`: the patterns that `plain` records, then `options.anonymous`."""
    patterns = [*(plain.metadata.anonymous_patterns or ()), *options.anonymous]
    # After a redacted pattern, one that the user gives is that pattern again.
    repeated = options.explicit_anonymous if REDACTED_PATTERN in patterns else []
    is_redacted = {pattern: pattern in repeated or _reveals_name(pattern, plain) for pattern in patterns}
    return list(dict.fromkeys(REDACTED_PATTERN if is_redacted[pattern] else pattern for pattern in patterns))


def _reveals_name(pattern: str, plain: Document) -> bool:
    """Return whether `pattern` contains a name that it matches, or a word that only one such name has."""
    literals = _CLASS_OR_REPEAT.sub(lambda match: match[1] or "\0", pattern).casefold()
    texts = (text for value in plain.symbols.values for text in _list_names(value))
    try:
        names = {name.casefold() for name in filter(re.compile(pattern).fullmatch, texts) if name}
    except re.error:  # The header was edited by hand.
        return True
    word_counts = Counter(word for name in names for word in set(_WORD.findall(name)))
    return any(name in literals for name in names) or 1 in map(word_counts.get, _WORD.findall(literals))


def _list_names(value: Hashable) -> list[str]:
    """Return the texts of `value` that a pattern can match. A vertex is a tuple that ends with its id."""
    return [str(value), *map(str, value[-1:] if isinstance(value, tuple) else ())]


def _find_program_text(plain: Document) -> Ids:
    """Return the statements `:- SECTION TEXT`, in which a logic program keeps its rules."""
    table = plain.statements.get(3, np.zeros((0, 3), np.int32))
    if plain.metadata.format not in ("prolog", "datalog") or ":-" not in plain.symbols.values:
        return table[:0]
    return table[table[:, 0] == plain.symbols.values.index(":-")]


def _check_program_text(plain: Document, pattern: str, names: Collection[str], option: str) -> None:
    """Raise `InputError` if `pattern` finds one of `names`, which `option` drops, in a program's text."""
    for symbol in _find_program_text(plain)[:, 2].tolist():
        for token in re.findall(pattern, str(plain.symbols.values[symbol])):
            if token in names or token.strip("'") in names:
                raise InputError(f"{option} matches {token}, which a rule uses; --facts-only drops the rules")


def list_relations(plain: Document) -> Ids:
    """Return the distinct first symbols of the statements of `plain`."""
    columns = [table[:, 0] for table in plain.statements.values()]
    return find_unique(np.concatenate([np.zeros(0, np.int32), *columns]))
