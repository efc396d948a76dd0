"""The entropy-coded sections of an archive.

Each `code_*` function both writes and reads, so the two cannot diverge. A writer passes the value to code.
A reader passes a placeholder, which is ignored. Both get the value back.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ubercrunch.core.arrays import Ids, Terms
from ubercrunch.core.document import Call, Definition, Rule
from ubercrunch.formats.archive.container import (
    STEP_WORK,
    ArchiveError,
    ArchiveSizes,
    CorruptArchiveError,
    pack_text,
    unpack_text,
)
from ubercrunch.formats.archive.kernels import models
from ubercrunch.formats.archive.kernels.coder import NUMBER, TERM, create_model

TERMINATOR = bytes([models.END])
NO_RELATION = -1

# The ids of fields and text kinds select their statistics, so they are part of the format.
_CONCEPTS, _PARAMETERS, _LOCALS, _CALLS, _STATEMENTS, _EXCEPTIONS, _CALLEE, _LENGTH = range(8)
_TERM_TYPE, _SLOT, _RELATION, _CONSTANT, _TABLES, _TABLE_TYPE, _NULLARY_CALLS = range(8, 15)
_STEM_TYPE, _STEM, _IS_NUMBERED, _IS_ROLE = range(15, 19)
_RULES, _VARIABLES, _BODY_SIZE, _INEQUALITIES = range(19, 23)
_HEADERS_TEXT, _SYMBOL_TEXT, _CONCEPT_TEXT, _SLOT_TEXT = -1, -2, -3, -4
_CONSTANT_TERM, _SEEN_SLOT, _NEXT_PARAMETER, _NEXT_LOCAL = range(4)
_PREDICTED_STEM, _SEEN_STEM, _NEW_STEM = range(3)

_HINT_SIZE, _WORD_SIZE = 255, 64
_LOCAL_NAME = re.compile(rb"[^#/<>\"]+(?=[#/<>\"]*\Z)")
_WINDOW_SIZE = 4
# Output capacity, far above the cost of any data. An overflow would fail the writer's verification.
_SPARE_CAPACITY, _CAPACITY_PER_BYTE, _CAPACITY_PER_CELL = 256, 4, 24
_TEXT_OVERFLOW = "it has more text than it declares"
_NO_COUNTS = np.zeros(0, np.int32)
_EMPTY_DEFINITION, _EMPTY_CALL, _EMPTY_RULE = Definition("", (), (), ()), Call(0, ()), Rule((), ())


class ArgumentPosition(NamedTuple):
    """A position in the statements of one length and relation."""

    length: int
    position: int
    relation: int


class TableHeader(NamedTuple):
    """What the rows of a table of statements or exceptions share. Its `relation` is not a column."""

    is_exception: bool
    length: int
    relation: int


class KindRegistry:
    """Numbers argument positions from 1. Columns and terms with the same number (kind) share statistics."""

    def __init__(self, relation_position: int) -> None:
        self._relation_position = relation_position
        self._kinds: dict[ArgumentPosition, int] = {}
        self.slot_positions: list[list[ArgumentPosition]] = []
        """By concept and slot: the first position that the slot fills."""

    def get_kind(self, position: ArgumentPosition) -> int:
        return self._kinds.setdefault(position, len(self._kinds) + 1)

    def get_relation_index(self, length: int) -> int:
        return min(self._relation_position, length - 1)

    def get_position(self, line: Sequence[int], index: int) -> ArgumentPosition:
        """Return the position of `line[index]`. A relation that is a slot counts as `NO_RELATION`."""
        relation_index = self.get_relation_index(len(line))
        relation = NO_RELATION if index == relation_index else max(line[relation_index], NO_RELATION)
        return ArgumentPosition(len(line), index, relation)

    def add_definition(self, definition: Definition) -> None:
        self.slot_positions.append(self.find_slot_positions(definition))

    def find_slot_positions(self, definition: Definition) -> list[ArgumentPosition]:
        """Return the first position that each slot of `definition` fills."""
        first: dict[int, ArgumentPosition] = {}
        for call in definition.calls:
            for term, position in zip(call.arguments, self.slot_positions[call.concept], strict=False):
                first.setdefault(term, position)
        for line in definition.statements:
            for index, term in enumerate(line):
                first.setdefault(term, self.get_position(line, index))
        slots = range(len(definition.parameters) + len(definition.locals))
        return [first.get(~slot, ArgumentPosition(0, 0, NO_RELATION)) for slot in slots]

    def list_columns(
        self, definitions: Sequence[Definition], headers: Sequence[TableHeader]
    ) -> list[list[ArgumentPosition]]:
        """Return the columns of each table: first those of `definitions`, then those of `headers`."""
        tables = [
            slots[: len(d.parameters)] for d, slots in zip(definitions, self.slot_positions, strict=True)
        ]
        for _, length, relation in headers:
            omitted = self.get_relation_index(length) if relation != NO_RELATION else None
            tables.append([ArgumentPosition(length, i, relation) for i in range(length) if i != omitted])
        return tables


class ArchiveCoder:
    """The Python interface of the kernels: a model and a text buffer, which all sections share."""

    def __init__(self, sizes: ArchiveSizes, work_budget: float = math.inf) -> None:
        self.sizes, self.kinds = sizes, KindRegistry(sizes.relation_position)
        self.work, self._work_budget = 0, work_budget
        self.add_work(sizes.work)
        self._model = create_model(sizes.counter_bits)
        self._stream = np.zeros(0, np.uint8)
        self._is_reading = False
        self._buffer = np.zeros(1 + sizes.text_size, np.uint8)
        self._buffer[0], self._model["text_end"] = models.END, 1
        self._text_offsets = np.zeros(sizes.symbol_count, np.int32)

    def add_work(self, work: int) -> None:
        """Count `work` before it is done. Raises `ArchiveError` if that exceeds the budget."""
        self.work += work
        if self.work > self._work_budget:
            cause = "the archive asks for more work than its size allows"
            raise ArchiveError(f"{cause}; it is damaged or made to exhaust memory")

    @contextmanager
    def write_section(self, sections: dict[str, bytes], name: str) -> Iterator[None]:
        """Store what the block codes in `sections[name]`."""
        self._reset_stream(b"", is_reading=False)
        yield
        last_byte = (int(self._model["low"]) >> 24) + 1  # Followed by zeros, this is in the coder's range.
        sections[name] = self._stream[: self._model["position"]].tobytes() + bytes([last_byte])

    @contextmanager
    def read_section(self, section: bytes) -> Iterator[None]:
        """Decode from `section`, all of which the block must consume."""
        self._reset_stream(section, is_reading=True)
        yield
        if self._model["position"] - _WINDOW_SIZE + 1 != len(section):
            raise CorruptArchiveError("a section is not as long as its content")

    def code_choice(
        self, value: int, size: int, field: int, a: int = 0, b: int = 0, c: int = 0, anchor: int = -1
    ) -> int:
        """Code `value` < `size`, given the contexts `a`, `b` and `c`, and any likely nearby `anchor`."""
        if not size:
            raise CorruptArchiveError("it has an index into an empty list")
        self._prepare_step()
        model, family = self._model, NUMBER if anchor < 0 else TERM
        return models.code_choice(
            model, self._stream, value, size, family, field, a, b, c, anchor, _NO_COUNTS
        )

    def code_number(self, value: int, field: int, a: int = 0, b: int = 0) -> int:
        """Code `value` < 2**31 as its bit length, and then the bits after its leading 1."""
        bit_count = self.code_choice(value.bit_length(), 32, field, a, b)
        if bit_count < 2:
            return bit_count
        minimum = 1 << bit_count - 1
        return minimum + self.code_choice(value - minimum, minimum, field + 64 * bit_count, a, b)

    def code_headers(self, text: bytes) -> bytes:
        return self.get_text(self.code_texts([text], _HEADERS_TEXT))

    def code_texts(
        self, texts: Sequence[bytes], kind: int, template: int = 0, related: int = 0, count: int = 1
    ) -> int:
        """Code `count` texts, predicted from those at `template` and `related`. Return their offset."""
        offset = self._stage_texts([] if self._is_reading else texts)
        self._prepare_step(_CAPACITY_PER_BYTE * (sum(map(len, texts)) + len(texts)))
        if not models.code_texts(self._model, self._stream, self._buffer, count, kind, template, related):
            raise CorruptArchiveError(_TEXT_OVERFLOW)
        return offset

    def add_hint(self, text: bytes) -> int:
        """Store `text`, which the reader also knows, as a predictor of later texts. Return its offset."""
        offset = self._stage_texts([text])
        self._model["text_end"] = offset + len(text) + 1
        return offset

    def get_text(self, offset: int) -> bytes:
        length = 64
        while TERMINATOR not in (chunk := self._buffer[offset : offset + length].tobytes()):
            length *= 8
        return chunk.partition(TERMINATOR)[0]

    def code_listed_symbols(self, texts: Sequence[bytes]) -> list[bytes]:
        offset = self.code_texts(texts, _SYMBOL_TEXT, count=self.sizes.listed_count)
        ends = offset + np.flatnonzero(self._buffer[offset : self._model["text_end"]] == models.END)
        self._text_offsets[: len(ends)] = np.concatenate([[offset], ends + 1])[:-1]
        return self._get_texts_after(offset)

    def code_rows(
        self, tables: list[list[ArgumentPosition]], roles: Ids, cells: Ids, texts: Sequence[bytes | None]
    ) -> list[bytes | None]:
        """Code `roles` and `cells` in place, and return the `texts` of the unlisted symbols."""
        sizes, listed_count = self.sizes, self.sizes.listed_count
        offset = self._stage_texts([text for text in texts if text is not None])
        symbols = np.zeros((sizes.symbol_count, models.SYMBOL_FIELDS), np.int32)
        symbols[:, models.START] = self._text_offsets
        symbols[listed_count : listed_count + len(texts), models.START] = [text is not None for text in texts]
        specs = [(i, len(table), self.kinds.get_kind(p)) for table in tables for i, p in enumerate(table)]
        columns = np.zeros((len(specs), models.COLUMN_FIELDS), np.int32)
        columns[:, [models.POSITION, models.WIDTH, models.KIND]] = np.reshape(specs, (-1, 3))
        role_columns = self._code_role_columns(specs, roles)
        columns[role_columns, models.ROLE_INDEX] = np.arange(len(role_columns))
        templates = np.zeros(columns[:, models.KIND].max(initial=0) + 1, np.int32)
        unused = _build_sum_tree(sizes.symbol_count)
        arrays = models.RowArrays(roles, cells, role_columns, columns, symbols, templates, unused)
        text_capacity = _CAPACITY_PER_BYTE * sizes.text_size
        self._prepare_step(text_capacity + _CAPACITY_PER_CELL * (sizes.cell_count + sizes.symbol_count))
        cell_count = models.code_rows(self._model, self._stream, self._buffer, arrays, listed_count)
        if cell_count != sizes.cell_count:
            raise CorruptArchiveError("its rows do not have the sizes that it declares")
        new_texts = iter(self._get_texts_after(offset))
        return [next(new_texts) if start else None for start in symbols[listed_count:, models.START].tolist()]

    def _code_role_columns(self, columns: list[tuple[int, int, int]], roles: Ids) -> Ids:
        """Code which `columns` (position, table width, kind) ever hold the subject of their row."""
        is_role = np.isin(np.arange(len(columns)), roles).tolist()
        role_count = 0
        for column, (position, width, kind) in enumerate(columns):
            role_count = role_count if position else 0
            contexts = min(role_count, 2), 2 * min(position, 2) + (position == width - 1), kind
            is_role[column] = self.code_choice(int(is_role[column]), 2, _IS_ROLE, *contexts)
            role_count += is_role[column]
        return np.flatnonzero(is_role).astype(np.int32)

    def _reset_stream(self, section: bytes, is_reading: bool) -> None:
        model = self._model
        model["is_reading"] = self._is_reading = is_reading
        model["low"], model["high"], model["position"] = 0, 0xFFFFFFFF, _WINDOW_SIZE * is_reading
        model["window"] = int.from_bytes(section[:_WINDOW_SIZE].ljust(_WINDOW_SIZE, b"\0"), "big")
        self._stream = np.frombuffer(bytearray(section), np.uint8)

    def _get_texts_after(self, offset: int) -> list[bytes]:
        return self._buffer[offset : self._model["text_end"]].tobytes().split(TERMINATOR)[:-1]

    def _stage_texts(self, texts: Sequence[bytes]) -> int:
        """Copy `texts` to the buffer at `text_end`, where the kernels read them, and return that offset."""
        joined, offset = TERMINATOR.join([*texts, b""]), int(self._model["text_end"])
        if offset + len(joined) > len(self._buffer):
            raise CorruptArchiveError(_TEXT_OVERFLOW)
        self._buffer[offset : offset + len(joined)] = np.frombuffer(joined, np.uint8)
        return offset

    def _prepare_step(self, capacity: int = 0) -> None:
        """Count the work of one kernel call, and reserve `capacity` bytes for its output."""
        self.add_work(STEP_WORK)
        position = int(self._model["position"])
        if self._is_reading:
            if position >= len(self._stream) + _WINDOW_SIZE:
                raise CorruptArchiveError("a section is truncated")
        elif (required := position + capacity + _SPARE_CAPACITY) > len(self._stream):
            written, self._stream = self._stream[:position], np.zeros(required + position, np.uint8)
            self._stream[: len(written)] = written


def code_bodies(coder: ArchiveCoder, definitions: Sequence[Definition]) -> list[Definition]:
    """Code the section `defs`: `definitions` without their names."""
    bodies: list[Definition] = []
    for index in range(coder.code_number(len(definitions), _CONCEPTS)):
        bodies.append(_BodyCoder(coder, bodies).code_body(_get_item(definitions, index, _EMPTY_DEFINITION)))
        coder.kinds.add_definition(bodies[-1])
    return bodies


def code_names(
    coder: ArchiveCoder, definitions: Sequence[Definition], bodies: Sequence[Definition], texts: list[bytes]
) -> list[Definition]:
    """Code the section `name`, and return `bodies` with their names. `texts` are the listed symbols."""
    named: list[Definition] = []
    slot_coder = _SlotNameCoder(coder, texts)
    offsets: list[int] = []
    for index, body in enumerate(bodies):
        source = _get_item(definitions, index, _EMPTY_DEFINITION)
        template = offsets[body.calls[0].concept] if body.calls else 0
        hint = coder.add_hint(_predict_name(body, named, texts))
        offsets.append(coder.code_texts([pack_text(source.name)], _CONCEPT_TEXT, template, hint))
        slots = slot_coder.code_names(body, [*source.parameters, *source.locals], hint)
        name, arity = unpack_text(coder.get_text(offsets[-1])), len(body.parameters)
        named.append(replace(body, name=name, parameters=slots[:arity], locals=slots[arity:]))
    return named


def code_rules(coder: ArchiveCoder, rules: Sequence[Rule], texts: list[bytes]) -> list[Rule]:
    """Code the section `rule`: `rules` and the names of their variables. `texts` are the listed symbols."""
    coded: list[Rule] = []
    slot_coder = _SlotNameCoder(coder, texts)
    for index in range(coder.code_number(len(rules), _RULES)):
        source = _get_item(rules, index, _EMPTY_RULE)
        rule = _BodyCoder(coder, []).code_rule(source)
        body = Definition("", rule.variables, (), (rule.head, *rule.body))
        coded.append(replace(rule, variables=slot_coder.code_names(body, source.variables, 0)))
    return coded


def get_max_name_size(definitions: Sequence[Definition], rules: Sequence[Rule]) -> int:
    """Return an upper bound on the bytes that `code_names` and `code_rules` add to the text buffer."""
    names = [name for d in definitions for name in (d.name, *d.parameters, *d.locals)]
    names += [name for rule in rules for name in rule.variables]
    return sum(len(pack_text(name)) + _WORD_SIZE + 2 for name in names) + _HINT_SIZE * len(definitions)


def code_table_headers(coder: ArchiveCoder, headers: Sequence[TableHeader]) -> list[TableHeader]:
    """Code the directory of tables that starts the section `rows`."""
    coded = [TableHeader(False, 0, NO_RELATION)]
    for index in range(coder.code_number(len(headers), _TABLES)):
        source, last = _get_item(headers, index, coded[0]), coded[-1]
        flags = 2 * source.is_exception + (source.relation != NO_RELATION)
        is_exception, has_relation = divmod(coder.code_choice(flags, 4, _TABLE_TYPE, last.is_exception), 2)
        minimum = 1 + has_relation  # A table has at least one column.
        length = minimum + coder.code_number(max(source.length - minimum, 0), _LENGTH, last.length, minimum)
        coder.add_work(STEP_WORK * length)
        relation = NO_RELATION
        if has_relation:
            contexts = 0, last.relation, 0, last.relation + 1
            relation = coder.code_choice(source.relation, coder.sizes.listed_count, _RELATION, *contexts)
        coded.append(TableHeader(bool(is_exception), length, relation))
    return coded[1:]


def code_nullary_calls(
    coder: ArchiveCoder, calls: dict[int, Ids], definitions: Sequence[Definition]
) -> dict[int, Ids]:
    """Code the number of `calls` of each concept without parameters."""
    concepts = [concept for concept, definition in enumerate(definitions) if not definition.parameters]
    counts = {concept: coder.code_number(len(calls.get(concept, ())), _NULLARY_CALLS) for concept in concepts}
    coder.add_work(sum(counts.values()))
    return {concept: np.zeros((count, 0), np.int32) for concept, count in counts.items() if count}


class _BodyCoder:
    """Codes one rule, or one body, which may call the `earlier` ones."""

    def __init__(self, coder: ArchiveCoder, earlier: list[Definition]) -> None:
        self._coder, self._kinds, self._earlier = coder, coder.kinds, earlier
        self._arity = self._slot_count = 0
        self._next_parameter = self._next_local = 0
        self._last_type = self._last_slot = 0
        self._last_line: Terms = ()

    def code_body(self, source: Definition) -> Definition:
        coder, concept_count = self._coder, len(self._earlier)
        call_count = coder.code_number(len(source.calls), _CALLS)
        callees: list[int] = []
        for index in range(call_count):
            callee = _get_item(source.calls, index, _EMPTY_CALL).concept
            last = callees[-1] if callees else concept_count
            callees.append(coder.code_choice(callee, concept_count, _CALLEE, min(index, 1), last, 0, last))
        argument_count = sum(len(self._earlier[callee].parameters) for callee in callees)
        statement_count = coder.code_number(len(source.statements), _STATEMENTS, min(call_count, 3))
        exception_count = coder.code_number(len(source.exceptions), _EXCEPTIONS)
        contexts = argument_count, argument_count + statement_count
        self._arity = self._next_local = coder.code_number(len(source.parameters), _PARAMETERS, *contexts)
        local_count = coder.code_number(len(source.locals), _LOCALS, min(call_count, 3))
        self._slot_count = self._arity + local_count
        coder.add_work(STEP_WORK * self._slot_count)
        calls = tuple(
            self._code_call(c, _get_item(source.calls, i, _EMPTY_CALL)) for i, c in enumerate(callees)
        )
        statements = self._code_lines(source.statements, statement_count)
        exceptions = self._code_lines(source.exceptions, exception_count)
        return Definition("", ("",) * self._arity, ("",) * local_count, statements, calls, exceptions)

    def code_rule(self, source: Rule) -> Rule:
        """Code `source` without its names. Its variables are coded as parameters."""
        coder = self._coder
        body_size = coder.code_number(len(source.body), _BODY_SIZE)
        inequality_count = coder.code_number(len(source.inequalities), _INEQUALITIES, body_size)
        self._arity = coder.code_number(len(source.variables), _VARIABLES, body_size)
        self._slot_count = self._next_local = self._arity
        coder.add_work(STEP_WORK * self._slot_count)
        head, *body = self._code_lines([source.head, *source.body], 1 + body_size)
        inequalities = tuple(
            self._code_inequality(_get_item(source.inequalities, i, (0, 0))) for i in range(inequality_count)
        )
        return Rule(head, tuple(body), inequalities, ("",) * self._arity)

    def _code_inequality(self, source: Terms) -> Terms:
        return tuple(self._code_term(term, _CONSTANT, 0, side, 0) for side, term in enumerate(source))

    def _code_call(self, callee: int, source: Call) -> Call:
        terms: list[int] = []
        for index in range(len(self._earlier[callee].parameters)):
            kind = self._kinds.get_kind(self._kinds.slot_positions[callee][index])
            site = (callee << 8) + index
            terms.append(self._code_term(_get_item(source.arguments, index, 0), _CONSTANT, kind, site, 0))
        return Call(callee, tuple(terms))

    def _code_lines(self, source: Sequence[Terms], count: int) -> tuple[Terms, ...]:
        return tuple(self._code_line(_get_item(source, index, ())) for index in range(count))

    def _code_line(self, source: Terms) -> Terms:
        length = 1 + self._coder.code_number(max(len(source) - 1, 0), _LENGTH, len(self._last_line))
        self._coder.add_work(length)
        head = self._kinds.get_relation_index(length)
        terms = [0] * length
        for index in [head, *range(head), *range(head + 1, length)]:
            field = _RELATION if index == head else _CONSTANT
            kind = self._kinds.get_kind(self._kinds.get_position(terms, index))
            above = _get_item(self._last_line, index, 0)
            is_same_relation = index != head and terms[head] == _get_item(self._last_line, head, -1)
            site = -1 - (4 * index + 2 * is_same_relation + (above < 0))
            terms[index] = self._code_term(_get_item(source, index, 0), field, kind, site, above)
        self._last_line = tuple(terms)
        return self._last_line

    def _code_term(self, term: int, field: int, kind: int, site: int, above: int) -> int:
        """Code `term`. `site` identifies its index in a call or line, and `above` is in the previous line."""
        coder = self._coder
        has_parameter, has_local = self._next_parameter < self._arity, self._next_local < self._slot_count
        term_type = _CONSTANT_TERM if term >= 0 else _SEEN_SLOT
        if has_parameter and ~term == self._next_parameter:
            term_type = _NEXT_PARAMETER
        elif has_local and ~term == self._next_local:
            term_type = _NEXT_LOCAL
        state = 8 * self._last_type + 4 * (field == _RELATION) + 2 * has_parameter + has_local
        term_type = self._last_type = coder.code_choice(term_type, 4, _TERM_TYPE, state, site, kind)
        if term_type == _CONSTANT_TERM:
            contexts = kind, above, min(site, 0), max(above, 0)
            return coder.code_choice(term, coder.sizes.listed_count, field, *contexts)
        if term_type == _SEEN_SLOT:
            contexts = site, above, self._last_slot, self._next_parameter
            self._last_slot = coder.code_choice(~term, self._slot_count, _SLOT, *contexts)
        elif term_type == _NEXT_PARAMETER and has_parameter:
            self._last_slot, self._next_parameter = self._next_parameter, self._next_parameter + 1
        elif term_type == _NEXT_LOCAL and has_local:
            self._last_slot, self._next_local = self._next_local, self._next_local + 1
        else:
            raise CorruptArchiveError("a body uses a slot that it does not have")
        return ~self._last_slot


class _SlotNameCoder:
    """Codes a slot's name as a stem and an optional running count of that stem: x1, x2, y."""

    def __init__(self, coder: ArchiveCoder, texts: list[bytes]) -> None:
        self._coder, self._texts = coder, texts
        self._stems: list[bytes] = []
        self._ids: dict[bytes, int] = {}
        self._last_id_by_kind: dict[int, int] = {}
        self._ids_by_concept: list[list[int]] = []

    def code_names(self, body: Definition, source: Sequence[str], hint: int) -> tuple[str, ...]:
        coder, positions = self._coder, self._coder.kinds.find_slot_positions(body)
        inherited: dict[int, int] = {}
        for call in body.calls:
            for term, stem_id in zip(call.arguments, self._ids_by_concept[call.concept], strict=False):
                inherited.setdefault(~term, stem_id)
        counts: Counter[bytes] = Counter()
        names, ids = [], [-1]
        for slot, position in enumerate(positions):
            name = pack_text(_get_item(source, slot, ""))
            stem = name.rstrip(b"0123456789")
            is_numbered = int(name == b"%s%d" % (stem, counts[stem] + 1))
            stem = stem if is_numbered else name
            ids.append(self._code_stem(stem, position, inherited.get(slot, -1), ids[-1], hint))
            stem = self._stems[ids[-1]]
            contexts = min(counts[stem], 1), ids[-1], len(positions) - slot
            is_numbered = coder.code_choice(is_numbered, 2, _IS_NUMBERED, *contexts)
            counts[stem] += 1
            coder.add_work(len(stem))
            names.append(unpack_text(b"%s%d" % (stem, counts[stem]) if is_numbered else stem))
        self._ids_by_concept.append(ids[1:])
        return tuple(names)

    def _code_stem(
        self, stem: bytes, position: ArgumentPosition, inherited: int, previous: int, hint: int
    ) -> int:
        """Code the id of `stem`, and its text if it is new. `inherited` is its id in a callee, or -1."""
        coder, stem_count, kind = self._coder, len(self._stems), self._coder.kinds.get_kind(position)
        stem_id = self._ids.get(stem, stem_count)
        predicted = inherited if inherited >= 0 else self._last_id_by_kind.get(kind, -1)
        stem_type = (
            _PREDICTED_STEM if stem_id == predicted else _NEW_STEM if stem_id == stem_count else _SEEN_STEM
        )
        confidence = (predicted >= 0) + (inherited >= 0)
        stem_type = coder.code_choice(stem_type, 3, _STEM_TYPE, confidence, kind, predicted)
        if stem_type == _NEW_STEM:
            relation = position.relation
            template = coder.add_hint(_get_local_name(self._texts[relation])) if relation >= 0 else 0
            self._stems.append(coder.get_text(coder.code_texts([stem], _SLOT_TEXT, template, hint)))
            stem_id = self._ids[self._stems[-1]] = stem_count
        elif stem_type == _PREDICTED_STEM and predicted >= 0:
            stem_id = predicted
        else:
            stem_id = coder.code_choice(stem_id, stem_count, _STEM, kind, previous, predicted)
        self._last_id_by_kind[kind] = stem_id
        return stem_id


def _predict_name(body: Definition, earlier: Sequence[Definition], texts: list[bytes]) -> bytes:
    """Return the constants and callee names of `body`, joined as in a generated name."""
    lines = [
        b"=".join(_get_local_name(texts[term]) for term in line[:_HINT_SIZE] if term >= 0)
        for line in [*body.statements, *(call.arguments for call in body.calls)][:_HINT_SIZE]
    ]
    callees = [pack_text(earlier[call.concept].name[:_HINT_SIZE]) for call in body.calls[:_HINT_SIZE]]
    return b"+".join(filter(None, [*lines, *callees]))[:_HINT_SIZE]


def _get_local_name(text: bytes) -> bytes:
    """Return the last segment of an IRI. This is part of the format, so it shares no code with naming."""
    return match[0] if (match := _LOCAL_NAME.search(text[-_WORD_SIZE:])) else b""


def _get_item[Item](items: Sequence[Item], index: int, placeholder: Item) -> Item:
    """Return a writer's `items[index]`, or `placeholder` for a reader, whose `items` are empty."""
    return items[index] if index < len(items) else placeholder


def _build_sum_tree(count: int) -> Ids:
    """Return a binary tree of sums in heap order, with the root at 1, whose first `count` leaves are 1."""
    levels = [(np.arange(1 << count.bit_length()) < count).astype(np.int32)]
    while len(levels[-1]) > 1:
        levels.append(levels[-1][::2] + levels[-1][1::2])
    return np.concatenate([levels[-1], *reversed(levels)])
