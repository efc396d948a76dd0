"""The search state: a knowledge base and the calls that describe it, which every move reads and edits."""

import heapq
import math
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.arrays import Ids, Terms
from ubercrunch.core.canonical_form import CanonicalBody, index_lines_by_variable, substitute_variables
from ubercrunch.core.cost import compute_length
from ubercrunch.core.document import Document, SymbolTable
from ubercrunch.search.config import Measure
from ubercrunch.search.kernels import edits, rewriting
from ubercrunch.search.kernels.matching import LOCAL_USES, LOWER_BOUND, UNLIMITED, find_matches
from ubercrunch.search.kernels.store import (
    ANONYMOUS,
    BIT,
    HEAD,
    LOCAL,
    MAX_VARIABLES,
    NAMED,
    NONE,
    PARAMETER,
    PRESENT,
    TOP,
    Array,
    SearchStore,
)

PYTHON_CALL_STEPS = 400
"""The steps charged for one call of a kernel from Python."""
_NO_LINES = np.zeros(0, np.int32)


@dataclass(frozen=True, kw_only=True)
class PartitionSymbols(SymbolTable):
    """The symbols of one partition of a knowledge base."""

    is_shared: NDArray[np.bool_]
    """Marks the anonymous symbols that other partitions use, which therefore cannot become locals."""


class ConceptHandle(NamedTuple):
    """The ids of a concept in a store. In its own block, variable i is the symbol `head + 1 + i`."""

    block: int
    head: int
    table: int
    body: CanonicalBody


class BodyCall(NamedTuple):
    """A call in a body, with a term for each variable of `concept`, its locals included."""

    concept: ConceptHandle
    terms: Terms

    def substitute_variables(self, values: Sequence[int] | dict[int, int]) -> BodyCall:
        """Return the call with the caller's variable i replaced by the term `values[i]`."""
        return BodyCall(self.concept, substitute_variables([self.terms], values)[0])


class Pattern:
    """A conjunctive query. Its atoms (statements, calls or exceptions) are matched in order.

    The first atom is the anchor. `exceptions` holds atom indices. `terms` and `constraints` are the
    encoding that `kernels.matching` describes.
    """

    def __init__(
        self,
        atoms: Sequence[Terms],
        variable_count: int,
        local_variables: Collection[int] = (),
        exceptions: Collection[int] = (),
    ) -> None:
        self.atoms, self.variable_count = tuple(atoms), variable_count
        self.local_variables, self.exceptions = frozenset(local_variables), frozenset(exceptions)
        prefixed = [(-len(atom) if i in exceptions else len(atom), *atom) for i, atom in enumerate(atoms)]
        self.terms = np.fromiter(chain.from_iterable(prefixed), np.int32)
        self.constraints = np.zeros((variable_count, 2), np.int32)
        self.constraints[:, LOWER_BOUND] = NONE
        if local_variables:
            uses = index_lines_by_variable(atoms)
            self.constraints[list(local_variables), LOCAL_USES] = [len(uses[~v]) for v in local_variables]
        # The layout of a match row: block, variables' symbols, atoms' lines, atoms' symmetries.
        self.value_columns = slice(1, 1 + variable_count)
        self.line_columns = slice(1 + variable_count, 1 + variable_count + len(atoms))
        self.row_width = 1 + variable_count + 2 * len(atoms)

    @classmethod
    def from_table(cls, head: int, length: int, position: int = 0, constant: int = NONE) -> Pattern:
        """Return the pattern of any line of a table or, if `position` > 0, of those with `constant` there."""
        variable_count = length - 1 - bool(position)
        atom = [head, *(~variable for variable in range(variable_count))]
        if position:
            atom.insert(position, constant)
        return cls([tuple(atom)], variable_count)

    @classmethod
    def from_terms(cls, terms: Sequence[int], local_uses: Sequence[int]) -> Pattern:
        """Decode a pattern from its `terms` and the LOCAL_USES column of its constraints."""
        atoms, exceptions, offset = list[Terms](), [], 0
        while offset < len(terms):
            if terms[offset] < 0:
                exceptions.append(len(atoms))
            atoms.append(tuple(terms[offset + 1 : offset + 1 + abs(terms[offset])]))
            offset += 1 + abs(terms[offset])
        return cls(atoms, len(local_uses), [v for v, count in enumerate(local_uses) if count], exceptions)

    def reorder_atoms(self, anchor: int, fan_outs: Sequence[Sequence[float]] = ()) -> Pattern:
        """Return the pattern in a greedy join order: atom `anchor`, then always the most selective one.

        `fan_outs[atom][position]` is the expected number of lines once the symbol at `position` is bound.
        """
        atom_indices, order = index_lines_by_variable(self.atoms), dict[int, None]()
        unbound_counts = [sum(term < 0 for term in atom) for atom in self.atoms]
        queue = [(-1.0, 0, anchor), *((math.inf, 0, index) for index in range(len(self.atoms)))]
        while len(order) < len(self.atoms):
            index = heapq.heappop(queue)[-1]
            order[index] = None
            for term in self.atoms[index]:
                for other in atom_indices.pop(term, ()):
                    unbound_counts[other] -= 1
                    fan_out = fan_outs[other][self.atoms[other].index(term)] if fan_outs else 1.0
                    heapq.heappush(queue, (unbound_counts[other] * fan_out, len(order), other))
        exceptions = [rank for rank, index in enumerate(order) if index in self.exceptions]
        return Pattern([self.atoms[i] for i in order], self.variable_count, self.local_variables, exceptions)


class SearchState:
    """A description of the knowledge base `plain`, edited in place, with its exact length in `measure`.

    It starts without concepts. Edits are made inside `try_move`. A *call row* is a block followed by a symbol
    for each variable of the concept. `flat` means among all statements, and not only the written lines.
    """

    def __init__(self, plain: Document, measure: Measure) -> None:
        self.plain, self.measure = plain, measure
        self.concept_by_head: dict[int, ConceptHandle] = {}
        self._concept_by_body: dict[CanonicalBody, ConceptHandle] = {}
        self._python_steps = 0
        tables, symbols = list(plain.statements.values()), plain.symbols
        token_count = sum(table.size for table in tables)
        self.store = SearchStore(sum(map(len, tables)), token_count)
        self.totals = self.store.totals[0]
        self.store.reserve_capacity(3 * token_count // 2 + len(symbols) + 8 * MAX_VARIABLES)
        # A symbol that other partitions or files may use gets kind PARAMETER, which cannot become a local.
        has_scope = plain.metadata.scope is not None
        is_shared = symbols.is_shared if isinstance(symbols, PartitionSymbols) else has_scope
        self._add_symbols(np.where(symbols.is_anonymous, np.where(is_shared, PARAMETER, ANONYMOUS), NAMED))
        # The head of all lines whose relation is a slot. Its kind excludes them from seeds and joins.
        self.totals["slot_symbol"] = self._add_symbols([PARAMETER])
        self.totals["draft_head"] = self._add_symbols([HEAD] + [PARAMETER] * MAX_VARIABLES)
        self.totals["blocks"], self.totals["use_bits"] = 2, measure == "bits"
        self.totals["bits"] = BIT + self.store.log_factorial[symbols.is_anonymous.sum()]
        self.store.blocks["last_call"][:2] = NONE
        for table in tables:
            self.store.reserve_capacity(2 * table.size + 2 * len(table))
            edits.add_statements(self.store, TOP, np.insert(table, 0, table.shape[1], axis=1).ravel())
        self.input_size = self.size

    def __copy__(self) -> SearchState:
        """Return an independent copy, with a store of its own."""
        clone = object.__new__(SearchState)
        clone.__dict__ = {name: copy(value) for name, value in self.__dict__.items()}
        clone.totals = clone.store.totals[0]
        return clone

    @property
    def size(self) -> float:
        """The description length, in `measure`."""
        return edits.get_size(self.store) / BIT

    @cached_property
    def baseline_size(self) -> float:
        """The input's size as reported: in bits, `input_size` or that with relations second if smaller."""
        return compute_length(self.plain, self.measure)

    @property
    def step_count(self) -> int:
        """The steps spent so far: the deterministic clock in which all budgets are given."""
        return int(self.totals["steps"]) + self._python_steps

    def add_steps(self, count: int) -> None:
        """Charge `count` steps for work done in Python."""
        self._python_steps += count

    def try_move(self, move: Callable[[], object], tolerance: float = 0.0) -> bool:
        """Call `move`, and keep its edits if the size grows by less than `tolerance`. Returns whether it did.

        If the store runs out of capacity, it is grown and `move` is called again.
        """
        size_limit = self.size + min(tolerance, edits.VIOLATION_COST / BIT / 2)
        while True:
            self.add_steps(2 * PYTHON_CALL_STEPS)
            move()
            if self.size < size_limit:
                self.totals["undo_log"] = 0
                return True
            edits.roll_back(self.store, 0)
            if not self.grow_capacity():
                return False

    def grow_capacity(self) -> bool:
        """Reallocate the store if the last edit ran out of capacity. Returns whether it had."""
        required, self.totals["required_capacity"] = int(self.totals["required_capacity"]), 0
        if required:
            used_tokens, used_pool = int(self.totals["tokens"]), int(self.totals["pool"])
            free_tokens = len(self.store.tokens) - used_tokens
            self.store.reserve_capacity(2 * required + max(used_tokens, used_pool, free_tokens))
        return bool(required)

    def register_concept(self, body: CanonicalBody) -> ConceptHandle:
        """Return the concept with `body`, adding it undefined if it is new. Not allowed inside `try_move`."""
        self.add_steps(10 * PYTHON_CALL_STEPS + 300 * len(body.statements))
        if body not in self._concept_by_body:
            concept = self._add_concept(body)
            self._concept_by_body[body] = self.concept_by_head[concept.head] = concept
        return self._concept_by_body[body]

    def define_concept(self, concept: ConceptHandle, body_calls: Iterable[BodyCall] = ()) -> None:
        """Write the definition of `concept` with `body_calls`, unless it is defined already."""
        if not self.is_defined(concept):
            edits.define_concept(self.store, concept.block)
            for callee, terms in body_calls:
                symbols = [term if term >= 0 else concept.head - term for term in terms]
                self.force_calls(callee, np.array([[concept.block, *symbols]], np.int32))

    def insert_calls(
        self,
        concept: ConceptHandle,
        rows: Ids,
        replaced: Ids | None = None,
        require_saving: bool = False,
        budget: int = sys.maxsize,
    ) -> None:
        """Add a call of `concept` per row, and remove the calls in `replaced` or else redundant ones."""
        self.add_steps(PYTHON_CALL_STEPS)
        lines = np.zeros((len(rows), 0), np.int32) if replaced is None else np.ascontiguousarray(replaced)
        rows = np.ascontiguousarray(rows)
        rewriting.insert_calls(self.store, concept.block, rows, lines, require_saving, budget)

    def force_calls(self, concept: ConceptHandle, rows: Ids) -> None:
        """Add a call of `concept` per row, even if redundant, and leave other calls as they are."""
        self.insert_calls(concept, rows, np.full((len(rows), 1), NONE, np.int32))

    def review_calls(self, calls: Ids) -> None:
        """Drop, unfold or permute each of `calls` where that shortens the description."""
        rewriting.review_calls(self.store, calls)

    def inline_concept(self, concept: ConceptHandle, require_saving: bool = True) -> None:
        """Replace the calls of `concept` by its body. With `require_saving`, unless the size grows."""
        if self.is_defined(concept):
            rewriting.inline_concept(self.store, concept.block, require_saving)

    def list_concepts(self) -> list[ConceptHandle]:
        """Return the defined concepts, oldest first."""
        is_defined = self.store.blocks["defined"][: self.totals["blocks"]].tolist()
        return [concept for concept in self._concept_by_body.values() if is_defined[concept.block]]

    def count_concepts(self) -> int:
        """Return the number of defined concepts."""
        return int(np.count_nonzero(self.store.blocks["defined"][: self.totals["blocks"]]))

    def is_defined(self, concept: ConceptHandle) -> bool:
        """Return whether the definition of `concept` is part of the description."""
        return bool(self.store.blocks[concept.block]["defined"])

    def count_calls(self, concept: ConceptHandle) -> int:
        """Return the number of calls of `concept`, in any block."""
        return int(self.store.columns[concept.table]["uses"])

    def list_calls(self, concept: ConceptHandle) -> Ids:
        """Return the line ids of the calls of `concept`, in any block."""
        return self._list_lines(concept.table, concept.head, False)

    def get_call_rows(
        self, concept: ConceptHandle, calls: Ids | None = None, symmetries: Ids | None = None
    ) -> Ids:
        """Return the call rows of `calls` (by default, all of `concept`), read under `symmetries`."""
        calls = self.list_calls(concept) if calls is None else np.ascontiguousarray(calls)
        symmetries = np.zeros(len(calls), np.int32) if symmetries is None else symmetries.copy()
        rows = np.empty((len(calls), 1 + concept.body.variable_count), np.int32)
        rewriting.read_calls(self.store, calls, symmetries, rows)
        return rows

    def list_body_calls(self, concept: ConceptHandle) -> list[BodyCall]:
        """Return the calls in the body of `concept`."""
        calls = []
        for line in self.store.lines[self.list_body_call_lines(concept)]:
            callee = self.concept_by_head[self.store.columns[line["table"]]["head"]]
            symbols = self.store.pool[line["data"] : line["data"] + callee.body.variable_count].tolist()
            calls.append(BodyCall(callee, self.symbols_to_terms(concept, symbols)))
        return calls

    def list_body_call_lines(self, concept: ConceptHandle) -> Ids:
        """Return the line ids of the calls in the body of `concept`."""
        calls, line_id = [], self.store.blocks[concept.block]["last_call"]
        while line_id != NONE:
            line = self.store.lines[line_id]
            if line["written"]:
                calls.append(line_id)
            line_id = line["chain"]
        return np.array(calls, np.int32)

    def get_covered_lines(self, concept: ConceptHandle, calls: Ids) -> Ids:
        """Return for each of `calls` the line id of each statement of `concept.body`."""
        offsets = self.store.lines["data"][calls] + concept.body.variable_count
        self.add_steps(PYTHON_CALL_STEPS + len(calls) * len(concept.body.statements))
        return self.store.pool[offsets[:, None] + np.arange(len(concept.body.statements))]

    def symbols_to_terms(self, concept: ConceptHandle, symbols: Iterable[int]) -> Terms:
        """Return `symbols` of the block of `concept`, with its variable i as the term `~i`."""
        return tuple([symbol if symbol < concept.head else concept.head - symbol for symbol in symbols])

    def find_anchors(self, pattern: Pattern, flat: bool = False, limit: int = sys.maxsize) -> Ids:
        """Return up to `limit` candidate lines for the first atom of `pattern`, the written ones first."""
        if pattern.atoms[0][0] < 0:
            return self._list_statements(len(pattern.atoms[0]))[:limit]
        _, column, symbol = self._find_rarest_constant(pattern.atoms[0], 0 in pattern.exceptions, flat)
        return self._list_lines(column, symbol, flat, limit)

    def count_candidates(self, atom: Terms, flat: bool = False) -> int:
        """Return an upper bound on the number of lines that match `atom`."""
        return int(self.totals["lines"] if atom[0] < 0 else self._find_rarest_constant(atom, False, flat)[0])

    def estimate_fan_outs(self, atom: Terms) -> list[float]:
        """Return for each position of `atom` the expected number of statements with a given symbol there."""
        table = edits.find_table(self.store, atom[0], len(atom)) if atom[0] >= 0 else NONE
        if not 0 <= table < len(self._fan_outs):
            return [float(self.totals["lines"])] * len(atom)
        fan_outs = self._fan_outs[table : table + len(atom)]
        return np.minimum(fan_outs, self.count_candidates(atom, True)).tolist()

    def match_pattern(
        self,
        pattern: Pattern,
        anchors: Ids | None = None,
        max_missing: int = NONE,
        max_per_anchor: int = 1,
        steps: int = 0,
        budget: int = UNLIMITED,
    ) -> Ids:
        """Return rows of disjoint matches among the written lines, from `anchors` (by default, all).

        If `max_missing` is given, the matches are flat, and may overlap and lack that many atoms.
        The anchors share `steps` extra steps of backtracking. Matching stops after `budget` steps.
        """
        anchors = np.sort(self.find_anchors(pattern)) if anchors is None else anchors
        self.add_steps(PYTHON_CALL_STEPS + 20 * len(pattern.atoms))
        out = np.empty((len(anchors) * max_per_anchor, pattern.row_width), np.int32)
        step_limit = (64 + 8 * len(pattern.atoms)) * max_per_anchor + 128 + steps // max(1, len(anchors))
        options = max_missing != NONE, max_missing, (max_per_anchor, step_limit, budget), False
        return out[: find_matches(self.store, pattern.terms, pattern.constraints, anchors, out, *options)]

    @cached_property
    def _fan_outs(self) -> Array:
        cells = self.store.cells[: self.totals["cells"]]
        columns, sizes = np.maximum(cells["column"], 0), cells["size"].astype(float)
        return np.bincount(columns, sizes**2) / np.maximum(np.bincount(columns, sizes), 1)

    def _find_rarest_constant(self, atom: Terms, is_exception: bool, flat: bool) -> tuple[int, int, int]:
        """Return the line count, column and symbol of the constant of `atom` with the fewest lines."""
        table = edits.find_table(self.store, atom[0], len(atom))
        if table == NONE:
            return 0, NONE, NONE
        table += len(atom) * is_exception
        self.add_steps(PYTHON_CALL_STEPS // 2)
        # A call of a symmetric concept may hold the constant in another column.
        concept = self.concept_by_head.get(atom[0])
        terms = atom[:1] if concept and len(concept.body.symmetries) > 1 else atom
        return min(
            (edits.list_lines(self.store, column, term, flat, _NO_LINES), column, term)
            for column, term in enumerate(terms, table)
            if term >= 0
        )

    def _list_statements(self, length: int) -> Ids:
        """Return the statements with `length` tokens in any block, those of rare relations first."""
        lines = self.store.lines[: self.totals["lines"]]
        self.add_steps(PYTHON_CALL_STEPS + len(lines))
        lengths = self.store.columns["length"][lines["table"]]
        line_ids = np.flatnonzero((lines["kind"] == PRESENT) & (lengths == length))
        tables = lines["table"][line_ids]
        return line_ids[np.argsort(np.bincount(tables)[tables], kind="stable")].astype(np.int32)

    def _list_lines(self, column: int, symbol: int, flat: bool, limit: int = sys.maxsize) -> Ids:
        out = np.empty(min(limit, edits.list_lines(self.store, column, symbol, flat, _NO_LINES)), np.int32)
        edits.list_lines(self.store, column, symbol, flat, out)
        self.add_steps(PYTHON_CALL_STEPS + len(out))
        return out

    def _add_concept(self, body: CanonicalBody) -> ConceptHandle:
        terms = np.fromiter(chain.from_iterable((len(line), *line) for line in body.statements), np.int32)
        data = np.concatenate([terms, np.array(body.symmetries, np.int32).ravel()])
        self.store.reserve_capacity(2 * (len(data) + body.variable_count + 2))
        slot_kinds = [PARAMETER] * body.parameter_count + [LOCAL] * len(body.local_variables)
        head = self._add_symbols([HEAD, *slot_kinds])
        block_id, offset = int(self.totals["blocks"]), int(self.totals["pool"])
        self.totals["blocks"] += 1
        self.totals["pool"] += len(data)
        self.store.pool[offset : offset + len(data)] = data
        block = self.store.blocks[block_id]
        block["last_call"], block["first_symbol"] = NONE, head + 1
        block["parameters"], block["variables"] = body.parameter_count, body.variable_count
        block["first_statement"], block["statements"] = self.totals["lines"], len(body.statements)
        block["terms"], block["symmetries"] = offset, offset + len(terms)
        block["symmetry_count"] = len(body.symmetries)
        edits.add_statements(self.store, block_id, terms)
        return ConceptHandle(block_id, head, int(block["table"]), body)

    def _add_symbols(self, kinds: Sequence[int] | Array) -> int:
        first_id = int(self.totals["symbols"])
        symbols = self.store.symbols[first_id : first_id + len(kinds)]
        symbols["kind"], symbols["first_cell"] = kinds, NONE
        self.totals["symbols"] += len(kinds)
        return first_id
