"""Write a statement file, in an order that does not depend on symbol ids."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.core.arrays import Ids, Terms, invert_order, sort_rows
from ubercrunch.core.document import Definition, Document, collect_constants, get_values, sort_used_symbols
from ubercrunch.errors import SINGLE_LINE_FILE_LIMIT, OutputError
from ubercrunch.formats.definitions import DefinitionError, validate_rule
from ubercrunch.formats.kb.reader import format_headers
from ubercrunch.formats.kb.tokenizer import NAME_RULE, SIGILS, format_rule, format_token_lines, is_valid_name
from ubercrunch.formats.streaming import SortedExpansion, SortKeys
from ubercrunch.formats.symbols import CODEC, deduplicate_names, encode_value

_CHUNK_SIZE = 1 << 18


def write_kb(document: Document) -> Iterator[str]:
    """Return the text of `document` in chunks, the first of which has its headers, definitions and rules.

    Raises `OutputError` if the text could not be read back.
    """
    tables = [*document.statements.values(), *document.calls.values(), *document.exceptions.values()]
    order = sort_used_symbols(
        document.symbols, [*tables, collect_constants(document.definitions, document.rules)]
    )
    ranks = invert_order(order, len(document.symbols))
    token_lines, headers = _format_symbols(document, order, has_rules=bool(document.rules))
    names = [_add_sigil("CONCEPT", definition.name) for definition in document.definitions]
    tokens = TokenBuffer(token_lines + "\n".join([*names, "!\n"]))
    bodies = [_format_definition(definition, names, tokens, ranks) for definition in document.definitions]
    if document.rules:
        bodies.append(_format_rules(document, tokens, ranks))
    top_level = [
        *((len(order) + concept, table) for concept, table in sorted(document.calls.items())),
        *((None, table) for _, table in sorted(document.statements.items())),
        *((len(order) + len(names), table) for _, table in sorted(document.exceptions.items())),
    ]

    def format_table(prefix_id: int | None, table: Ids) -> Iterator[str]:
        table = sort_rows(parallel.take_rows(ranks, table))
        return tokens.format_rows(table if prefix_id is None else np.insert(table, 0, prefix_id, axis=1))

    preamble = "\n".join([headers, *bodies, ""]) if bodies else headers
    return chain([preamble], chain.from_iterable(format_table(*pair) for pair in top_level))


def write_expansion(document: Document) -> Iterator[str]:
    """Yield the text of `write_kb(expand(document))` without holding the expansion in memory."""
    with SortedExpansion(document) as expansion:
        keys = expansion.keys
        # One typed value changes the encoding of all symbols, so unused ones must be left out.
        is_text = set(map(type, document.symbols.values)) <= {str}
        is_used = np.ones(len(keys.order), np.bool_) if is_text else expansion.mark_used_symbols()
        token_lines, headers = _format_symbols(document, keys.order[is_used])
        tokens = _SortKeyTokenBuffer(token_lines, keys, is_used)
        del token_lines
        yield headers
        for table in expansion.iter_tables():
            yield from tokens.format_rows(table)


def stringify_names(names: list[Hashable]) -> list[Hashable]:
    """Return distinct strings for the `names` of anonymous symbols: the vertex (3, 17) becomes 3.17."""
    if set(map(type, names)) <= {str}:
        return names
    texts: list[Hashable] = [
        name if isinstance(name, str) else ".".join(re.findall(r"\w+", repr(name))) or "x" for name in names
    ]
    return deduplicate_names(texts, [True] * len(texts))


def _format_symbols(document: Document, order: Ids, has_rules: bool = False) -> tuple[str, str]:
    """Return a line with the token of each symbol in `order`, and the header lines needed to read them."""
    values: list[Any] = get_values(document.symbols, order)
    named_count = len(order) - np.count_nonzero(document.symbols.is_anonymous[order])
    anonymous_lines = [_add_sigil("ANONYMOUS", name) + "\n" for name in stringify_names(values[named_count:])]
    del values[named_count:]
    metadata = document.metadata
    if metadata.codec is not None or set(map(type, values)) - {str}:
        values, metadata = list(map(encode_value, values)), replace(metadata, codec=CODEC)
    return format_token_lines(values) + "".join(anonymous_lines), format_headers(
        metadata.to_headers(), has_rules
    )


def _add_sigil(terminal: str, name: Hashable) -> str:
    token = f"{SIGILS[terminal]}{name}"
    if not is_valid_name(terminal, name):
        raise OutputError(f"cannot write {token!r}: a name is {NAME_RULE}")
    return token


def _format_definition(definition: Definition, names: list[str], tokens: TokenBuffer, ranks: Ids) -> str:
    parameters = [_add_sigil("PARAMETER", parameter) for parameter in definition.parameters]
    slots = parameters + [_add_sigil("ANONYMOUS", local) for local in definition.locals]

    def format_line(terms: Terms, *prefix: str) -> str:
        return " ".join(
            [" ", *prefix, *(slots[~term] if term < 0 else tokens[ranks[term]] for term in terms)]
        )

    lines = [format_line(call.arguments, names[call.concept]) for call in definition.calls]
    lines += [*map(format_line, definition.statements), *(format_line(t, "!") for t in definition.exceptions)]
    return "\n".join([" ".join([f"@{definition.name}", *parameters, "{"]), *lines, "}\n"])


def _format_rules(document: Document, tokens: TokenBuffer, ranks: Ids) -> str:
    for number, rule in enumerate(document.rules, 1):
        try:
            validate_rule(rule, document.symbols)
        except DefinitionError as error:
            raise OutputError(f"cannot write rule {number}: {error}") from None
    return "".join(format_rule(rule, lambda symbol: tokens[ranks[symbol]]) + "\n" for rule in document.rules)


class TokenBuffer:
    """Formats tables of ids by copying bytes from `lines`, which has the token of each id on its own line."""

    def __init__(self, lines: str) -> None:
        self._text = np.frombuffer(lines.encode(errors="surrogatepass"), np.uint8)
        ends = np.flatnonzero(self._text == ord("\n")) + 1
        self._spans = np.column_stack([ends, np.diff(ends, prepend=0)])

    def __getitem__(self, token_id: int) -> str:
        end, size = self._spans[token_id]
        return self._text[end - size : end - 1].tobytes().decode(errors="surrogatepass")

    def format_rows(self, table: Ids) -> Iterator[str]:
        """Yield a line for each row of `table`, in chunks. Raises `OutputError` if a line is too long."""
        step = parallel.SLICE_SIZE // table.shape[1] + 1
        slices = (table[start : start + step] for start in range(0, len(table), step))
        for chunks in parallel.parallel_map(self._format_slice, slices, table.size):
            yield from chunks

    def _format_slice(self, table: Ids) -> list[str]:
        spans = self._spans.take(self._get_token_ids(table), axis=0)
        line_ends = spans[:, :, 1].cumsum()[table.shape[1] - 1 :: table.shape[1]]
        if np.diff(line_ends, prepend=0).max() > SINGLE_LINE_FILE_LIMIT + 1:
            raise OutputError(f"cannot write a line of more than {SINGLE_LINE_FILE_LIMIT:,} bytes, the limit")
        cuts = np.flatnonzero(np.diff(line_ends // _CHUNK_SIZE)) + 1
        return list(map(self._format_chunk, np.split(table, cuts), np.split(spans, cuts), strict=False))

    def _format_chunk(self, table: Ids, spans: NDArray[np.intp]) -> str:
        source_ends, sizes = spans.reshape(-1, 2).T
        ends = sizes.cumsum()
        # The source offset rises by 1 within a token, and jumps between tokens.
        deltas = np.ones(ends[-1], np.intp)
        deltas[0], deltas[ends[:-1]] = source_ends[0] - sizes[0], np.diff(source_ends) - sizes[1:] + 1
        text = self._text.take(deltas.cumsum(out=deltas))
        separators = ends.reshape(table.shape) - 1
        text[separators[:, :-1]] = ord(" ")
        self._patch_tokens(text, table, separators)
        return text.tobytes().decode(errors="surrogatepass")

    def _get_token_ids(self, table: Ids) -> Ids:
        return table

    def _patch_tokens(self, text: NDArray[np.uint8], table: Ids, ends: NDArray[np.intp]) -> None:
        """Edit the tokens that were copied to `text`, whose end offsets are `ends`."""


class _SortKeyTokenBuffer(TokenBuffer):
    """Formats sort keys. A fresh symbol is copied as a prefix and zeros, to which its number is added."""

    def __init__(self, lines: str, keys: SortKeys, is_used: NDArray[np.bool_]) -> None:
        super().__init__(
            lines + "".join(f"_:{keys.prefix}{'0' * n}\n" for n in range(keys.digit_count, 0, -1))
        )
        self._keys = keys
        # Fresh symbols have negative ranks, which index both this array and the tokens from the end.
        token_ids = np.append(is_used.cumsum() - 1, np.arange(-keys.digit_count, 0)).astype(np.int32)
        self._token_ids = None if is_used.all() else token_ids

    def _get_token_ids(self, table: Ids) -> Ids:
        ranks = self._keys.get_ranks(table)
        return ranks if self._token_ids is None else self._token_ids[ranks]

    def _patch_tokens(self, text: NDArray[np.uint8], table: Ids, ends: NDArray[np.intp]) -> None:
        if self._keys.digit_count:
            is_fresh = self._keys.get_ranks(table) < 0
            numbers, ends = self._keys.get_fresh_numbers(table[is_fresh]).astype(np.uint32), ends[is_fresh]
            while numbers.any():  # Past the first digit of a shorter number, adding 0 has no effect.
                ends -= 1
                quotients = numbers // 10
                text[ends] += (numbers - 10 * quotients).astype(np.uint8)
                numbers = quotients
