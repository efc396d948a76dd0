"""Matching of rule bodies, and the closure of statements under rules, evaluated semi-naively."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ubercrunch.core import kernels
from ubercrunch.core.arrays import Ids, Indices, Rows, Terms, merge_tables
from ubercrunch.core.document import Rule, list_rule_lines, map_rule_terms
from ubercrunch.core.kernels import DECIDED, EXCEPTED, HOLDS, NONE, Array
from ubercrunch.errors import CLOSURE_LIMIT, EXPANSION_RATIO_LIMIT, JOIN_STEP_LIMIT, InputError

_MIN_SPARE_TOKENS = 1 << 17


class RowIndex:
    """The rows of some tables, numbered in order and indexed for joins."""

    def __init__(
        self,
        tables: Sequence[Ids],
        rules: Sequence[Rule],
        states: Sequence[int] | None = None,
        spare_token_count: int = 0,
    ) -> None:
        """Index `tables`, whose rows have `states`, for `rules` and any rules with constant relations."""
        sizes = list(map(len, tables))
        lengths = np.repeat(np.array([table.shape[1] for table in tables], np.int32), sizes)
        tokens, rows = np.zeros(lengths.sum(), kernels.TOKEN), np.zeros(len(lengths) + 1, kernels.ROW)
        tokens["symbol"] = np.concatenate([np.zeros(0, np.int32), *tables], axis=None)
        rows["start"][1:], rows["rule"] = np.cumsum(lengths), NONE
        rows["state"][:-1] = HOLDS if states is None else np.repeat(states, sizes)
        keys_relation = all(atom[0] >= 0 for rule in rules for atom in rule.body)
        state = np.array([(len(lengths), len(lengths), keys_relation, 0, 0, 0, len(lengths))], kernels.STATE)
        slot_count = max([4 * int(lengths.max(initial=1)), *(sum(map(len, rule.body)) for rule in rules)])
        self.arrays = kernels.JoinIndex(tokens, rows, rows, rows, np.zeros(slot_count, kernels.SLOT), state)
        self.state = state[0]
        self.reserve_tokens(spare_token_count)

    def __len__(self) -> int:
        return int(self.state["row_count"])

    @property
    def token_count(self) -> int:
        """The number of symbols in all rows."""
        return int(self.arrays.rows["start"][len(self)])

    def reserve_tokens(self, count: int) -> None:
        """Reallocate with capacity for `count` more tokens, and rebuild the hash chains."""
        old = self.arrays
        tokens = np.zeros(self.token_count + count, kernels.TOKEN)
        rows = np.zeros(len(self) + 1 + count // 2, kernels.ROW)
        tokens[: self.token_count], rows[: len(self) + 1] = (
            old.tokens[: self.token_count],
            old.rows[: len(self) + 1],
        )
        token_buckets = np.zeros(1 << (len(tokens) // 3).bit_length(), kernels.BUCKET)
        token_buckets["first"] = NONE
        row_buckets = np.full(1 << len(rows).bit_length(), NONE, np.int32)
        self.arrays = kernels.JoinIndex(tokens, rows, token_buckets, row_buckets, old.slots, old.state)
        kernels.link_rows(self.arrays)

    def get_symbols(self, rows: Ids | Indices, position: int) -> Ids:
        """Return the symbol at `position` of each of `rows`."""
        return self.arrays.tokens["symbol"][self.arrays.rows["start"][rows] + position]

    def get_statement(self, row: int) -> Terms:
        """Return the symbols of `row`."""
        start, end = self.arrays.rows["start"][row : row + 2]
        return tuple(self.arrays.tokens["symbol"][start:end].tolist())

    def get_statements(self, rows: Ids | Indices) -> Rows:
        """Return `rows` as a set of statements."""
        starts = self.arrays.rows["start"][rows]
        lengths = self.arrays.rows["start"][rows + 1] - starts
        return merge_tables(
            self.arrays.tokens["symbol"][starts[lengths == length, None] + np.arange(length)]
            for length in np.flatnonzero(np.bincount(lengths))
        )

    def find_row(self, statement: Terms) -> int | None:
        """Return the row of `statement`, or None if it has none."""
        row = kernels.find_row(self.arrays, encode_rules([Rule(statement, ())])[0])
        return None if row == NONE else int(row)

    def find_matches(self, rule: Rule, buffer: Ids, max_steps: int) -> tuple[Ids, bool]:
        """Return matches of `rule` as a view of the flat `buffer`, and whether those are all.

        A match is its head's row and its body's rows. A head without a row is a negative hash, and
        may have further matches than those returned.
        """
        width = 1 + len(rule.body)
        matches = buffer[: len(buffer) // width * width].reshape(-1, width)
        self.state["rule"], self.state["match_count"], self.state["steps_left"] = 0, 0, max_steps
        status = kernels.apply_rules(self.arrays, *encode_rules([rule]), matches)
        return matches[: self.state["match_count"]], status == kernels.FINISHED


class Closure:
    """The least set that contains `statements` and is closed under `rules`, in the order of docs/format.md.

    `exceptions` are never derived. Those that are also among `produced` exceptions, because a call
    produced them, are no rule's candidates. Raises `InputError` if the closure exceeds a limit.
    """

    def __init__(self, rules: Sequence[Rule], statements: Rows, exceptions: Rows, produced: Rows) -> None:
        self.rules, self._stored = rules, statements
        groups = {HOLDS: statements, EXCEPTED: exceptions, DECIDED: produced}
        tables = [table for rows in groups.values() for table in rows.values()]
        token_count = sum(table.size for table in tables)
        max_tokens = token_count + max(CLOSURE_LIMIT, EXPANSION_RATIO_LIMIT * token_count)
        states = [state for state, rows in groups.items() for _ in rows]
        self.index = index = RowIndex(tables, rules, states, max(token_count, _MIN_SPARE_TOKENS))
        self._given_count = len(index)
        index.state["steps_left"] = JOIN_STEP_LIMIT + 100 * token_count
        atoms, records = encode_rules(rules)
        while status := kernels.apply_rules(index.arrays, atoms, records, np.zeros((0, 0), np.int32)):
            spare_count = min(3 * len(index.arrays.tokens), max_tokens - index.token_count)
            if status == kernels.OUT_OF_STEPS or spare_count < max(_MIN_SPARE_TOKENS, atoms.shape[1]):
                number = int(index.state["rule"])
                limit = (
                    f"{max_tokens - token_count:,} symbols"
                    if status == kernels.FULL
                    else f"{JOIN_STEP_LIMIT:,} join steps"
                )
                raise InputError(
                    f"rule {number + 1} would expand past the limit of {limit}", *rules[number].location
                )
            index.reserve_tokens(spare_count)
        self._row_rules = index.arrays.rows["rule"][: len(index)]
        derived, given = self._row_rules[self._given_count :], self._row_rules[: self._given_count]
        self.derived_counts: list[int] = np.bincount(derived, minlength=len(rules)).tolist()
        self.exception_counts: list[int] = np.bincount(given[given != NONE], minlength=len(rules)).tolist()

    @cached_property
    def statements(self) -> Rows:
        """All statements that hold."""
        return merge_tables([*self._stored.values(), *self.derived.values()])

    @cached_property
    def derived(self) -> Rows:
        """The statements that the rules add."""
        return self.index.get_statements(np.arange(self._given_count, len(self.index)))

    @cached_property
    def rule_exceptions(self) -> Rows:
        """The exceptions that are candidates of a rule."""
        return self.index.get_statements(np.flatnonzero(self._row_rules[: self._given_count] != NONE))

    def get_derived(self, rule: int) -> Rows:
        """Return the statements that the rule with index `rule` derives."""
        rows = np.flatnonzero(self._row_rules[self._given_count :] == rule)
        return self.index.get_statements(rows + self._given_count)

    def get_exceptions(self, rule: int) -> Rows:
        """Return the exceptions among the candidates of the rule with index `rule`."""
        return self.index.get_statements(np.flatnonzero(self._row_rules[: self._given_count] == rule))

    def find_derivation(self, statement: Terms) -> tuple[int, list[Terms]] | None:
        """Return the index of the rule that derived `statement` and its premises, or None if none did.

        Each premise was known before `statement`, so following premises ends at stored statements.
        """
        index, row = self.index, self.index.find_row(statement)
        if row is None or row < self._given_count:
            return None
        rule = self.rules[self._row_rules[row]]
        values = dict(zip(rule.head, statement, strict=True))
        bound_rule = map_rule_terms(rule, lambda term: values.get(term, term))
        index.state["visible_count"] = row
        matches, _ = index.find_matches(bound_rule, np.zeros(1 + len(rule.body), np.int32), JOIN_STEP_LIMIT)
        index.state["visible_count"] = len(index)
        return int(self._row_rules[row]), list(map(index.get_statement, matches[0, 1:].tolist()))


def encode_rules(rules: Sequence[Rule]) -> tuple[Ids, Array]:
    """Return the atoms of `rules`, and their `kernels.RULE` records.

    An atom is a row of its length and its terms. A head's row ends in the rule's number of variables,
    and a body atom's in whether one of `rules` may derive its relation.
    """
    rule_lines = list(map(list_rule_lines, rules))
    width = 2 + max(len(line) for lines in rule_lines for line in lines)
    atoms, records = (
        np.zeros((sum(map(len, rule_lines)), width), np.int32),
        np.zeros(len(rules), kernels.RULE),
    )
    head, derived_relations = 0, {rule.head[0] for rule in rules}
    derives_any_relation = min(derived_relations) < 0
    for index, (rule, lines) in enumerate(zip(rules, rule_lines, strict=True)):
        records[index] = head, len(rule.body), len(rule.inequalities), 0
        for offset, line in enumerate(lines):
            atoms[head + offset, : 1 + len(line)] = len(line), *line
            atoms[head + offset, -1] = derives_any_relation or line[0] < 0 or line[0] in derived_relations
        atoms[head, -1] = max(0, -min(map(min, lines)))
        head += len(lines)
    return atoms, records
