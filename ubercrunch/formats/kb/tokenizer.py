"""The tokens of a statement file: quoting, and a vectorized tokenizer that bypasses Lark for flat lines."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from enum import IntEnum
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch import parallel
from ubercrunch.core.arrays import Ids, gather_ranges
from ubercrunch.core.document import Anonymous, Parameter, Rule, list_rule_lines
from ubercrunch.errors import ARITY_LIMIT, ARITY_LIMIT_MESSAGE, InputError, OutputError
from ubercrunch.formats.base import find_long_lines

type Keys = NDArray[np.uint64]
"""A row of 64-bit words for each token: its bytes plus 1, padded with zeros. Rows sort as the tokens do."""

GRAMMAR = files("ubercrunch.grammar").joinpath("kb.lark").read_text(encoding="utf-8")
TERMINALS = {name: re.compile(pattern) for name, pattern in re.findall(r"(?m)^([A-Z]+): /(.*)/$", GRAMMAR)}
"""Extracted from the grammar's text, so that files without definitions need not load Lark."""
SIGILS = {"ANONYMOUS": "_:", "CONCEPT": "@", "PARAMETER": "?"}
RULE_ARROW = ":-"
"""Separates a rule's head from its body. In any other line it is a bare symbol."""
NAME_RULE = 'text without white space and "()[]{},;'


class TokenKind(IntEnum):
    """The terminal that a token matches. Symbols come first."""

    BARE = 1
    ANONYMOUS = 2
    QUOTED = 3
    CONCEPT = 4
    BANG = 5
    OPEN = 6
    CLOSE = 7
    OTHER = 8


_BARE_TOKEN = TERMINALS["BARE"]
_BARE_TOKENS = re.compile(f"(?:{_BARE_TOKEN.pattern} )*+")
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_ESCAPE_OR_QUOTE = re.compile(r'\\.|"')
_JSON_ESCAPES = {"\\'": "'", '"': '\\"'}
_KIND_RUN = re.compile(
    "|".join(f"((?:(?:{TERMINALS[kind.name].pattern})\n)++)" for kind in list(TokenKind)[:-1]) + "|(.*\n)"
)
_QUOTED_OR_COMMENT = re.compile(f"({TERMINALS['QUOTED'].pattern}|{TERMINALS['COMMENT'].pattern})")
_TOKEN = re.compile(rf"{_QUOTED_OR_COMMENT.pattern}|[^\s,]+|,")
_UNICODE_SPACE = re.compile(r"[^\S\x00-\x7f]")
_PLACEHOLDER = "#"
"""Replaces a quoted symbol or a comment. No other token starts with it."""
_CHUNK_SIZE = 1 << 19
"""Small enough for the arrays of a chunk to stay in the CPU cache."""
_MAX_LINE_TOKENS = ARITY_LIMIT + 3  # The symbols, `!`, a brace and a comment.
_WORD_SIZE = 8
_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(_WORD_SIZE + 1)], "<u8")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def format_token(value: Hashable) -> str:
    """Return the token of `value`, or its `repr` if it is not text."""
    if isinstance(value, Parameter):
        return f"?{value.name}"
    if isinstance(value, Anonymous):
        return f"_:{value.name}"
    return _quote_token(value) if isinstance(value, str) else repr(value)


def format_rule(rule: Rule, format_symbol: Callable[[int], str]) -> str:
    """Return the line of `rule`, without a line end. `format_symbol` maps a symbol id to its token."""

    def format_term(term: int) -> str:
        token = f"?{rule.variables[~term]}" if term < 0 else format_symbol(term)
        return f'"{token}"' if token == RULE_ARROW else token

    head, *lines = (list(map(format_term, line)) for line in list_rule_lines(rule))
    conditions = [*map(" ".join, lines[: len(rule.body)]), *map(" != ".join, lines[len(rule.body) :])]
    return " ".join([*head, RULE_ARROW, ", ".join(conditions)])


def format_token_lines(texts: list[str]) -> str:
    """Return a line with the token of each of `texts`. This is fastest if none needs quotes."""
    joined = " ".join([*texts, ""])
    if joined.isprintable() and joined.count(" ") == len(texts) and _BARE_TOKENS.fullmatch(joined):
        return joined.replace(" ", "\n")
    if _SURROGATE_PAIR.search(joined):
        text = next(filter(_SURROGATE_PAIR.search, texts))
        raise OutputError(f"cannot write {text!r}: its two surrogates would be read as one character")
    return "\n".join([*map(_quote_token, texts), ""])


def _quote_token(text: str) -> str:
    """Return `text` if it is a bare token, or else `text` in quotes with unprintable characters escaped."""
    is_printable = text.isprintable()
    if is_printable and _BARE_TOKEN.fullmatch(text):
        return text
    quote = "'" if '"' in text and "'" not in text else '"'
    inner = text.replace("\\", "\\\\").replace(quote, "\\" + quote)
    if not is_printable:
        inner = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in inner)
    return f"{quote}{inner}{quote}"


def unquote_token(token: str) -> str:
    """Return the text of the quoted `token`."""
    if "\\" not in (inner := token[1:-1]):
        return inner
    inner = _ESCAPE_OR_QUOTE.sub(lambda match: _JSON_ESCAPES.get(match[0], match[0]), inner)
    return json.loads(f'"{inner}"', strict=False)


def is_valid_name(terminal: str, name: Hashable) -> bool:
    """Return whether `name` can follow the sigil of `terminal`: CONCEPT, PARAMETER or ANONYMOUS."""
    return isinstance(name, str) and bool(TERMINALS[terminal].fullmatch(SIGILS[terminal] + name))


def check_long_lines(text: str, source_name: str) -> None:
    """Raise `InputError` for a line of `text` far past `ARITY_LIMIT`, before it is tokenized."""
    for start, end in find_long_lines(text, _CHUNK_SIZE, "\n"):
        if any(islice(_TOKEN.finditer(text, start, end), _MAX_LINE_TOKENS, None)):
            raise InputError(ARITY_LIMIT_MESSAGE, source_name, text.count("\n", 0, start) + 1)


class TokenStream:
    """The interned tokens of `text`, without comments. `text` must end with a newline."""

    def __init__(self, text: str) -> None:
        interner, lengths = TokenInterner(), bytearray()
        for tokens, counts in parallel.parallel_map(_tokenize_chunk, _iter_chunks(text), len(text) // 8):
            interner.add(tokens)
            lengths += counts.data
        self.lengths: Ids = np.frombuffer(lengths, np.int32)
        """The token count of each line, blank lines included."""
        self.offsets = np.zeros(len(self.lengths) + 1, np.intp)
        """The start of each line in `ids`, and the end of the last."""
        np.cumsum(self.lengths, dtype=np.intp, out=self.offsets[1:])
        vocabulary, self.ids = interner.assign_ids()
        self.texts = np.array(vocabulary.split("\n")[:-1], object)
        self.kinds = _classify_tokens(vocabulary)

    def get_kinds(self, lines: NDArray[np.intp], position: Ids | int) -> NDArray[np.int8]:
        """Return the kind of the token at `position` in each of `lines`."""
        return self.kinds[self.ids[self.offsets[lines] + position]]

    def build_table(self, lines: NDArray[np.intp], symbol_ids: Ids, start: int = 0) -> Ids:
        """Return a row of `symbol_ids[token]` for each of the equally long `lines`, from position `start`."""
        length = int(self.lengths[lines[0]])
        windows = np.lib.stride_tricks.sliding_window_view(self.ids, length)[:, start:]
        table = np.empty((len(lines), length - start), np.int32)
        parallel.map_slices(
            lambda part: symbol_ids.take(windows[self.offsets[lines[part]]], None, table[part], "wrap"),
            *table.shape,
        )
        return table

    def index_tokens(self, lines: NDArray[np.intp]) -> dict[str, int]:
        """Return the id of each token on `lines`, by its text."""
        ids = self.ids[gather_ranges(self.offsets, lines)[1]]
        return dict(zip(self.texts[ids].tolist(), ids.tolist(), strict=True))


class PackedTokens(NamedTuple):
    """Tokens in one table for each size class. A token of class c takes `2**c` words."""

    size_classes: NDArray[np.uint8]
    tables: dict[int, Keys]


class TokenInterner:
    """Interns tokens by sorting, since a hash table would have a cache miss for each one."""

    def __init__(self) -> None:
        # These grow in place. Keeping many small arrays would fragment the heap.
        self._size_classes = bytearray()
        self._keys: dict[int, bytearray] = defaultdict(bytearray)

    def add(self, tokens: PackedTokens) -> None:
        self._size_classes += tokens.size_classes.data
        for size_class, keys in tokens.tables.items():
            self._keys[size_class] += keys.data

    def assign_ids(self) -> tuple[str, Ids]:
        """Return the distinct tokens, a line each, and the id of each added token."""
        size_classes = np.frombuffer(self._size_classes, np.uint8)
        token_ids = np.empty(len(size_classes), np.int32)
        chunks, id_count = [], 0
        for size_class in sorted(self._keys):
            unique_keys, ids = _factorize_tokens(
                np.frombuffer(self._keys.pop(size_class), "<u8").reshape(-1, 1 << size_class), id_count
            )
            _scatter_ids(ids, size_classes == size_class, token_ids)
            chunks += _unpack_lines(unique_keys)
            id_count += len(unique_keys)
        return b"".join(chunks).decode(errors="surrogatepass"), token_ids


def _iter_chunks(text: str) -> Iterator[str]:
    end = 0
    while (start := end) < len(text):
        end = text.find("\n", start + _CHUNK_SIZE) + 1 or len(text)
        yield text[start:end]


def _tokenize_chunk(chunk: str) -> tuple[PackedTokens, Ids]:
    """Return the tokens of `chunk`, and the token count of each of its lines."""
    parts = _QUOTED_OR_COMMENT.split(chunk) if any(char in chunk for char in "\"'#") else [chunk]
    unquoted = _PLACEHOLDER.join(parts[::2]).replace(",", " , ")
    text = _encode_array(" " + (unquoted if unquoted.isascii() else _UNICODE_SPACE.sub(" ", unquoted)))
    is_token = (text - 9 > 4) & (text - 28 > 4)  # White space is 9 to 13 and 28 to 32, and bytes wrap around.
    starts, ends = (np.flatnonzero(is_token[1:] != is_token[:-1]) + 1).reshape(-1, 2).T
    line_ends, offsets = np.flatnonzero(text == ord("\n")), starts
    if len(parts) > 1:
        # Point each placeholder at its text, which is appended. Then drop the comments.
        suffix = _encode_array("\n".join(["", *parts[1::2], ""]))
        breaks = len(text) + np.flatnonzero(suffix == ord("\n"))
        is_placeholder, offsets = text[starts] == ord(_PLACEHOLDER), starts.copy()
        starts[is_placeholder], ends[is_placeholder] = breaks[:-1] + 1, breaks[1:]
        text = np.concatenate([text, suffix])
        is_kept = text[starts] != ord("#")
        starts, ends, offsets = starts[is_kept], ends[is_kept], offsets[is_kept]
    counts = np.diff(np.searchsorted(offsets, line_ends), prepend=0).astype(np.int32)
    return _pack_tokens(text, starts, ends - starts), counts


def _encode_array(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)


def _pack_tokens(text: NDArray[np.uint8], starts: NDArray[np.intp], sizes: NDArray[np.intp]) -> PackedTokens:
    size_classes = np.frexp(((sizes - 1) // _WORD_SIZE).astype(np.float32))[1].astype(np.uint8)
    max_class = int(size_classes.max(initial=0))
    padded = np.zeros(len(text) + (_WORD_SIZE << max_class), np.uint8)
    np.add(text, 1, out=padded[: len(text)])
    tables = {}
    for size_class in range(max_class + 1):
        if len(indices := np.flatnonzero(size_classes == size_class)):
            windows: Any = np.ndarray(len(text), f"V{_WORD_SIZE << size_class}", padded, strides=(1,))
            keys = tables[size_class] = windows[starts[indices]].view("<u8").reshape(len(indices), -1)
            remaining = sizes[indices] - _WORD_SIZE * np.arange(1 << size_class)[:, None]
            keys &= _BYTE_MASKS.take(remaining, mode="clip").T
    return PackedTokens(size_classes, tables)


def _unpack_lines(keys: Keys) -> list[bytes]:
    def unpack_slice(part: slice) -> bytes:
        text = np.insert(keys[part].view(np.uint8), keys.shape[1] * _WORD_SIZE, ord("\n") + 1, axis=1).ravel()
        return (text[text != 0] - 1).tobytes()

    return parallel.map_slices(unpack_slice, *keys.shape)


def _classify_tokens(vocabulary: str) -> NDArray[np.int8]:
    """Return the kind of the token on each line. Tokens are sorted, so each kind comes in long runs."""
    runs = [(run.lastindex, vocabulary.count("\n", *run.span())) for run in _KIND_RUN.finditer(vocabulary)]
    kinds, counts = np.array(runs, np.intp).reshape(-1, 2).T
    return np.repeat(kinds.astype(np.int8), counts)


def _scatter_ids(ids: Ids, mask: NDArray[np.bool_], output: Ids) -> None:
    """Do `output[mask] = ids`, several times faster."""
    offset = 0
    for start in range(0, len(output), parallel.SLICE_SIZE):
        indices = np.flatnonzero(mask[start : start + parallel.SLICE_SIZE])
        output[start:][indices] = ids[offset : offset + len(indices)]
        offset += len(indices)


def _factorize_tokens(keys: Keys, first_id: int) -> tuple[Keys, Ids]:
    """Return the sorted distinct `keys`, and the id of each row, counted from `first_id`."""
    order = _argsort_by_hash(keys)
    is_start = np.empty(len(keys), np.bool_)
    parallel.map_slices(
        lambda part: np.copyto(is_start[part], _mark_run_starts(keys.take(order[part], axis=0))), *keys.shape
    )
    # Tokens with equal hashes may interleave, so the first rows of the runs are sorted again, by text.
    heads = parallel.take_rows(keys, order.compress(is_start))
    text_order = _argsort_by_text(heads)
    heads = parallel.take_rows(heads, text_order)
    is_new = _mark_run_starts(heads)
    head_ids = np.empty(len(heads), np.int32)
    head_ids[text_order] = np.cumsum(is_new, dtype=np.int32) + (first_id - 1)
    sorted_ids = parallel.take_rows(head_ids, np.cumsum(is_start, dtype=np.int32) - 1)
    ids = np.empty(len(order), np.int32)
    parallel.map_slices(lambda part: ids.__setitem__(order[part], sorted_ids[part]), len(order))
    return heads.compress(is_new, axis=0), ids


def _argsort_by_hash(keys: Keys) -> NDArray[np.int64]:
    """Return an order of `keys` in which rows with equal hashes are adjacent."""
    index_mask = np.uint64((1 << len(keys).bit_length()) - 1)
    weights = np.full(keys.shape[1], _HASH_MULTIPLIER).cumprod()
    packed = np.empty(len(keys), np.uint64)

    def hash_slice(part: slice) -> None:
        hashes = (keys[part] ^ (keys[part] >> 29)) @ weights
        packed[part] = hashes & ~index_mask | np.arange(part.start, part.stop, dtype=np.uint64)

    parallel.map_slices(hash_slice, *keys.shape)
    parallel.sort_in_place(packed)
    packed &= index_mask
    return packed.view(np.int64)


def _argsort_by_text(keys: Keys) -> NDArray[np.intp]:
    """Return the byte order of `keys`. Presorting by the first varying column speeds up the string sort."""
    column = int((keys[:: len(keys) // 64 + 1] != keys[0]).any(axis=0).argmax())
    order = np.argsort(keys[:, column].view(">u8").astype(np.uint64))
    strings = parallel.take_rows(keys, order).view(f"S{keys.shape[1] * _WORD_SIZE}")[:, 0]
    return order[np.argsort(strings, kind="stable")]


def _mark_run_starts(keys: Keys) -> NDArray[np.bool_]:
    is_start = np.ones(len(keys), np.bool_)
    differs = keys[1:] != keys[:-1]
    while differs.shape[1] > 1:  # `any` is slow on short rows.
        differs = differs[:, ::2] | differs[:, 1::2]
    is_start[1:] = differs[:, 0]
    return is_start
