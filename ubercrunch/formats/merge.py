"""Merge several documents into one, as a union or as separate examples that can be split again."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.core.arrays import Ids, count_rows, find_symbol_components, find_unique, merge_tables
from ubercrunch.core.document import FILE_RELATION, Document, SymbolTable, canonicalize_document, get_values
from ubercrunch.core.expansion import expand
from ubercrunch.core.metadata import Metadata
from ubercrunch.core.orientation import restore_source_order
from ubercrunch.errors import OutputError
from ubercrunch.formats.base import ReadResult
from ubercrunch.formats.symbols import deduplicate_names, encode_value

_NUMBERED_WORD = re.compile(r"[^\W\d][\w.-]*\d")
_LABELED_NAME = re.compile(r"([\w.+-]+)(?:/(.*)|:)", re.DOTALL)
"""`label/name` is a symbol of one file, and `label:` is that file's marker."""


def merge_results(results: Sequence[ReadResult], symbol_counts: Sequence[int] = ()) -> ReadResult:
    """Return the union of the expansions of `results`, with their common metadata.

    Each is expanded first, because its concepts, rules and exceptions apply to it alone. If they are
    already expanded, `symbol_counts` has the number of symbols that each had before.
    """
    id_by_key: dict[Hashable, int] = defaultdict(count().__next__)
    values: list[Hashable] = []
    is_anonymous: list[bool] = []
    tables = []
    for index, (document, _) in enumerate(results):
        plain = expand(document)
        keys = _list_merge_keys(
            plain, index, symbol_counts[index] if symbol_counts else len(document.symbols)
        )
        merged_ids = np.fromiter(map(id_by_key.__getitem__, keys), np.int32, len(keys))
        # New ids increase, so a symbol is new if it raises the running maximum.
        max_ids = np.maximum.accumulate(np.append(len(values) - 1, merged_ids))
        new_symbols = np.flatnonzero(max_ids[1:] > max_ids[:-1]).astype(np.int32)
        values += get_values(plain.symbols, new_symbols)
        is_anonymous += plain.symbols.is_anonymous[new_symbols].tolist()
        tables += [parallel.take_rows(merged_ids, table) for table in plain.statements.values()]
    del id_by_key
    statements = merge_tables(tables)
    duplicate_count = sum(r.duplicate_count for r in results) + sum(map(len, tables)) - count_rows(statements)
    symbols = SymbolTable(deduplicate_names(values, is_anonymous), np.array(is_anonymous, np.bool_))
    metadata = merge_metadata([result.document.metadata for result in results])
    return ReadResult(Document(symbols, statements, metadata=metadata), duplicate_count)


def _list_merge_keys(plain: Document, input_index: int, symbol_count: int) -> list[Hashable]:
    """Return a key for each symbol that is equal across inputs exactly if they share the symbol."""
    scope = input_index if plain.metadata.scope is None else json.dumps(plain.metadata.scope, sort_keys=True)
    keys: list[Hashable] = [v if type(v) is str else (encode_value(v),) for v in plain.symbols.values]
    for symbol in np.flatnonzero(plain.symbols.is_anonymous).tolist():
        # Ids from `symbol_count` on were created for locals, and belong to no scope.
        keys[symbol] = (scope if symbol < symbol_count else input_index, keys[symbol])
    return keys


def merge_metadata(items: Sequence[Metadata]) -> Metadata:
    """Return the fields on which all `items` agree, with mappings and columns joined, and common filters."""
    first = items[0]
    values = {field.name: [getattr(item, field.name) for item in items] for field in fields(Metadata)}
    merged: dict[str, Any] = {name: v[0] for name, v in values.items() if v.count(v[0]) == len(v)}
    merged["extra"] = {k: v for k, v in first.extra.items() if all(i.extra.get(k, ...) == v for i in items)}
    for name in "prefixes", "souffle_arities", "files", "relative_paths", "ignored_arguments":
        if mappings := [value for value in values[name] if isinstance(value, dict)]:
            # The first value of a key wins.
            merged[name] = mappings[0] | {k: v for mapping in reversed(mappings) for k, v in mapping.items()}
    for name in "ignored", "anonymous_patterns":
        if common := [x for x in values[name][0] or () if all(x in (other or ()) for other in values[name])]:
            merged[name] = common
    if any(value is True for value in values["vertex_ids"]):
        merged["vertex_ids"] = True  # Other inputs must not cost a graph its ids.
    if "columns" not in merged and None not in values["columns"]:
        merged["columns"] = list(dict.fromkeys(name for columns in values["columns"] for name in columns))
    return Metadata(**merged)


def label_examples(plains: Sequence[Document], paths: Sequence[str]) -> list[Document]:
    """Prefix the ids of each document with a label of its path, and link every statement to such an id.

    The documents are canonical, in source order, and have the header `relation`.
    """
    labels = deduplicate_names([re.sub(r"[^\w.+-]", "_", path) for path in paths], [True] * len(paths))
    label_set, examples = set(labels), []
    for plain, path, label in zip(plains, paths, labels, strict=True):
        source = plain.metadata
        metadata = Metadata(
            files={str(label): {"path": path, "headers": source.to_headers()}},
            relation=source.relation,
            prefixes=source.prefixes,
            anonymous_patterns=source.anonymous_patterns,
            ignored=source.ignored,
            ignored_arguments=source.ignored_arguments,
            vertex_ids=source.vertex_ids,
        )
        examples.append(replace(_label_example(plain, str(label), label_set), metadata=metadata))
    return examples


def _label_example(plain: Document, label: str, labels: Collection[Hashable]) -> Document:
    values, is_anonymous = list(plain.symbols.values), plain.symbols.is_anonymous
    relation_column = int(plain.metadata.relation == "second")
    is_labeled = _mark_ids(plain, relation_column)
    for symbol, value in enumerate(values):
        # A symbol that looks labeled gets a label too, so that it is not mistaken for an id.
        is_labeled[symbol] |= bool((match := _match_label(value)) and match[1] in labels)
        if is_labeled[symbol]:
            values[symbol] = f"{label}/{value}" if type(value) is str else (f"{label}/", value)
    marker, file_relation = len(values), len(values) + 1
    tables = []
    for table in plain.statements.values():
        is_linked = is_labeled[table].any(axis=1)
        tables += [table[is_linked], np.insert(table[~is_linked], table.shape[1], marker, axis=1)]
    # Saving loses the names of anonymous symbols, so each component of them is linked to the file once.
    components = find_symbol_components(plain.statements.values(), is_labeled)
    unlinked = np.flatnonzero(is_anonymous & ~np.isin(components, components[is_labeled & ~is_anonymous]))
    representatives = unlinked[np.unique(components[unlinked], return_index=True)[1]].astype(np.int32)
    links = np.insert(representatives[:, None], relation_column, file_relation, axis=1)
    tables.append(np.insert(links, 2, marker, axis=1))
    symbols = SymbolTable([*values, f"{label}:", FILE_RELATION], np.append(is_anonymous, [False, False]))
    return Document(symbols, merge_tables(tables))


def _mark_ids(plain: Document, relation_column: int) -> NDArray[np.bool_]:
    """Mark anonymous symbols, first arguments, and words that end in a digit, except relations."""
    is_id = np.array(
        [type(v) is str and bool(_NUMBERED_WORD.fullmatch(v)) for v in plain.symbols.values], bool
    )
    for length, table in plain.statements.items():
        if length > 1:
            is_id[table[:, 1 - relation_column]] = True
    for length, table in plain.statements.items():
        is_id[table[:, min(relation_column, length - 1)]] = False
    return is_id | plain.symbols.is_anonymous


def split_examples(plain: Document) -> Iterator[tuple[str, Document]]:
    """Invert `label_examples`: yield the path of each file, and its document in source order."""
    plain = restore_source_order(plain)
    files = plain.metadata.files or {}
    try:
        sources = [
            (str(file["path"]), Metadata.from_headers(dict(file["headers"]))) for file in files.values()
        ]
    except KeyError, TypeError, ValueError:
        raise OutputError("the header files is damaged") from None
    values, file_indices, is_marker = _parse_labels(plain, list(files))
    is_anonymous = plain.symbols.is_anonymous
    tables: list[list[Ids]] = [[] for _ in sources]
    for table in plain.statements.values():
        token_files = file_indices[table]
        row_files = token_files.max(axis=1)
        if (row_files < 0).any() or ((token_files >= 0) & (token_files != row_files[:, None])).any():
            raise OutputError("cannot write the files again: a statement belongs to none of them, or to two")
        has_marker, has_anonymous = is_marker[table[:, -1]], is_anonymous[table].any(axis=1)
        for index in find_unique(row_files).tolist():
            mask = row_files == index
            tables[index] += [table[mask & ~has_marker], table[mask & has_marker & ~has_anonymous, :-1]]
    for (path, metadata), file_tables in zip(sources, tables, strict=True):
        example = Document(SymbolTable(values, is_anonymous), merge_tables(file_tables), metadata=metadata)
        example = canonicalize_document(example)
        names = deduplicate_names(list(example.symbols.values), example.symbols.is_anonymous.tolist())
        yield path, replace(example, symbols=SymbolTable(names, example.symbols.is_anonymous))


def restore_file_labels(plain: Document) -> SymbolTable:
    """Return the symbols of `plain`, with the file labels that anonymous symbols lost in saving."""
    is_anonymous = plain.symbols.is_anonymous
    if plain.metadata.files is None or not is_anonymous.any():
        return plain.symbols
    labels, values = list(plain.metadata.files), list(plain.symbols.values)
    unlabeled_values, file_indices, _ = _parse_labels(plain, labels)
    for symbol in np.flatnonzero(is_anonymous & (file_indices >= 0)).tolist():
        values[symbol] = f"{labels[file_indices[symbol]]}/{unlabeled_values[symbol]}"
    return SymbolTable(deduplicate_names(values, is_anonymous.tolist()), is_anonymous)


class _ParsedLabels(NamedTuple):
    """Columns with one entry for each symbol."""

    unlabeled_values: list[Hashable]
    file_indices: NDArray[Any]
    """-1 for a symbol that the files share."""
    is_marker: NDArray[np.bool_]


def _parse_labels(plain: Document, labels: list[str]) -> _ParsedLabels:
    index_by_label = {label: index for index, label in enumerate(labels)}
    values, is_anonymous = list(plain.symbols.values), plain.symbols.is_anonymous
    file_indices, is_marker = np.full(len(values), -1), np.zeros(len(values), np.bool_)
    for symbol, value in enumerate(values):
        if (match := _match_label(value)) and match[1] in index_by_label:
            is_marker[symbol] = match[2] is None
            values[symbol] = value[1] if isinstance(value, tuple) else match[2] or ""
            file_indices[symbol] = -1 if is_anonymous[symbol] else index_by_label[match[1]]
    # An anonymous symbol belongs to the file of the labeled symbols in its component.
    components = find_symbol_components(plain.statements.values(), is_anonymous | (file_indices >= 0))
    component_files = np.full(len(values) + 1, -1)
    np.maximum.at(component_files, components, file_indices)
    return _ParsedLabels(values, component_files[components], is_marker)


def _match_label(value: Hashable) -> re.Match[str] | None:
    """Match a string, or the label of a pair `(label, value)`, which stands for a value of another type."""
    text = value[0] if isinstance(value, tuple) and len(value) == 2 else value
    return _LABELED_NAME.fullmatch(text) if isinstance(text, str) else None
