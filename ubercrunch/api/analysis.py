"""`anomalies` and `analogies`, and the conversion of their results to the user's values."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple, Unpack

import numpy as np

from ubercrunch.analysis.anomalies import rules
from ubercrunch.api.data import Data, ReadingOptions, to_knowledge_base, validate_config
from ubercrunch.api.ontology import Concept, Instance, Ontology, Rule, to_ontology
from ubercrunch.api.pipeline import crunch
from ubercrunch.core.arrays import Ids, Terms, count_rows, merge_tables, subtract_rows
from ubercrunch.core.document import (
    Anonymous,
    Document,
    Parameter,
    Statement,
    SymbolTable,
    canonicalize_document,
    decode_rows,
    get_identity_key,
    get_value,
)
from ubercrunch.core.expansion import ExpansionCache, add_fresh_symbols, expand_lines, remap_symbols
from ubercrunch.core.metadata import Metadata
from ubercrunch.core.orientation import restore_line
from ubercrunch.formats.base import parse_read_options
from ubercrunch.parallel import pause_garbage_collector
from ubercrunch.search.config import Effort, Measure, Progress, SearchConfig, StopReason
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.validation import validate_integer
lazy from ubercrunch.analysis.analogies.mapping import (
    AnalogyDomain,
    ScoredMapping,
    find_best_mappings,
    infer_conjectures,
    list_correspondences,
)
lazy from ubercrunch.analysis.anomalies.roles import find_ranked_violations
lazy from ubercrunch.formats.logic.sexp import list_expressions


class Expectation(NamedTuple):
    """A regularity from a concept or rule: where `given` holds, `expected` held in `held` of `cases`.

    Attributes
    ----------
    concept : Concept or None
        None if the expectation comes from `rule`.
    role : str or None
        The slot whose symbols are the cases. If None, the cases are the matches of `given`, or the instances.
    given, expected : tuple of statements
        If `expected` is empty, the concept is expected with no further statements.
    times : int or None
        How often `expected` usually matches, if that number is the regularity.
    held, cases : int
        The number of cases that meet the expectation, and of all cases.
    rule : Rule or None
        The rule over whose variables `given` and `expected` are: its body and head, or a converse.
    """

    concept: Concept | None
    role: str | None
    given: tuple[Statement, ...]
    expected: tuple[Statement, ...]
    times: int | None
    held: int
    cases: int
    rule: Rule | None = None


class Anomaly(NamedTuple):
    """One violation of an expectation. `anomalies` lists them.

    Attributes
    ----------
    kind : str
        The kind of violation: see docs/inquiry.md.
    confidence : float
        A 95% lower bound on the fraction of similar cases that meet the expectation.
    statements : tuple of statements
        What is absent, with `Anonymous("some")` for an absent symbol; or else what is present.
    subject : hashable or None
        The symbol that differs from its peers, if the expectation has a role.
    concept : Concept or None
        None if the expectation comes from a rule.
    instance : Instance
        The instance of `concept` or the rule that the finding is about. It may bind only some slots.
    expectation : Expectation
    """

    kind: rules.AnomalyKind
    confidence: float
    statements: tuple[Statement, ...]
    subject: Hashable | None
    concept: Concept | None
    instance: Instance
    expectation: Expectation


class Anomalies(list[Anomaly]):
    """The result of `anomalies`: a list in decreasing order of confidence.

    Attributes
    ----------
    stopped : {"finished", "time limit", "interrupted"}
        The list is incomplete unless this is "finished".
    """

    stopped: StopReason = "finished"


class Analogy(NamedTuple):
    """A one-to-one mapping from the symbols of a base onto those of a target. `analogies` lists them.

    Attributes
    ----------
    score : float
        1 for each shared statement. Nested expressions add fractions.
    correspondences : list of pairs
        Each base symbol with its image, those in most shared statements first.
    shared : list of pairs of statements
        Each base statement whose image holds, with that image.
    conjectures : list of statements
        Images that do not hold. `Anonymous("like-moon")` is whatever would correspond to `moon`.
    finished : bool
        False if the mapping was still growing when the work budget ran out.
    """

    score: float
    correspondences: list[tuple[Hashable, Hashable]]
    shared: list[tuple[Statement, Statement]]
    conjectures: list[Statement]
    finished: bool


def anomalies(
    data: Data,
    *,
    measure: Measure = "bits",
    effort: Effort = "normal",
    time_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
    **reading: Unpack[ReadingOptions],
) -> Anomalies:
    """Find where an ontology's statements depart from its concepts and rules.

    Parameters
    ----------
    data : Ontology, or anything that `crunch` takes
        Data with neither is crunched first, with `rules=False`, in half of `time_limit`.
    time_limit : float, optional
        Seconds after which, as on Ctrl-C, the findings so far are returned.
    measure, effort, seed, progress, **reading
        As in `crunch`.

    Returns
    -------
    Anomalies

    Examples
    --------
    >>> couples = [(f"a{i}", f"b{i}") for i in range(40)]
    >>> statements = [line for a, b in couples for line in [("husband", a, b), ("wife", b, a)]]
    >>> anomalies(statements[:-1])[0].statements
    (('wife', 'b39', 'a39'),)
    """
    config = validate_config(SearchConfig(measure, effort, seed, time_limit, progress))
    ontology, stop_reason = to_ontology(data, parse_read_options(**reading)), None
    half_limit, expansions = None if time_limit is None else time_limit / 2, None
    if not ontology.document.definitions and not ontology.document.rules:
        ontology = crunch(
            ontology.expand(),
            measure=measure,
            effort=effort,
            time_limit=half_limit,
            seed=seed,
            rules=False,  # Roles are the slots of concepts, which rules would replace.
            progress=progress,
        )
        stop_reason = ontology.stopped
    elif ontology.document.definitions and not ontology.document.calls:
        parsed = ontology.apply(ontology, every=True, time_limit=half_limit, seed=seed, progress=progress)
        stop_reason = parsed.stopped
        if ontology.document.rules:  # `apply` refits rules, but they are to be checked as written.
            expansions = _add_calls(ontology._cache, parsed.document)
        else:
            ontology = parsed
    monitor = SearchMonitor(replace(config, time_limit=half_limit) if stop_reason else config)
    monitor.record_stop_reason(stop_reason or "finished")
    with monitor.activate(), pause_garbage_collector():
        expansions = expansions or ontology._cache
        violations = find_ranked_violations(expansions, monitor)
        result = Anomalies(_decode_violations(violations, ontology, expansions.document.symbols))
    result.stopped = monitor.stop_reason
    return result


def _add_calls(original: ExpansionCache, parsed: Document) -> ExpansionCache:
    """Return `original` with the calls of `parsed`, which has the same expansion, keeping its closure."""

    def list_keys(symbols: SymbolTable) -> list[Hashable]:
        return [get_identity_key(get_value(symbols, symbol)) for symbol in range(len(symbols))]

    document = original.document
    id_by_key = {key: symbol for symbol, key in enumerate(list_keys(document.symbols))}
    ids = np.array([id_by_key.get(key, -1) for key in list_keys(parsed.symbols)], np.int32)
    is_fresh = ids < 0  # These fill the slots that no statement uses.
    symbols = add_fresh_symbols(document.symbols, len(document.symbols) + int(is_fresh.sum()))
    ids[is_fresh] = np.arange(len(document.symbols), len(symbols))
    parsed = remap_symbols(parsed, symbols, ids)
    index_by_name = {definition.name: index for index, definition in enumerate(document.definitions)}
    calls, hidden = (
        {index_by_name[parsed.definitions[index].name]: table for index, table in tables.items()}
        for tables in (parsed.calls, parsed.hidden or {})
    )
    statements = subtract_rows(document.statements, expand_lines(replace(parsed, statements={})))
    document = replace(document, symbols=symbols, statements=statements, calls=calls, hidden=hidden)
    result = ExpansionCache(document, replace(original.plain, symbols=symbols))
    result.closure = original.closure
    return result


def _decode_violations(
    violations: Iterable[rules.Violation], ontology: Ontology, symbols: SymbolTable
) -> Iterator[Anomaly]:
    concepts, metadata = ontology._concepts_by_index, ontology.document.metadata

    @cache
    def decode_symbol(term: int) -> Hashable:
        if term > rules.UNKNOWN:
            return get_value(symbols, term)
        return Anonymous("some" if term == rules.UNKNOWN else f"some{1 + rules.UNKNOWN - term}")

    def decode_term(slot_names: Sequence[str], term: int) -> Hashable:
        return Parameter(slot_names[~term]) if rules.UNKNOWN < term < 0 else decode_symbol(term)

    def decode_lines(lines: Iterable[Terms], decode: Callable[[int], Hashable]) -> tuple[Statement, ...]:
        return tuple([tuple(map(decode, restore_line(line, metadata))) for line in lines])

    rule_by_source = {len(concepts) + rule.number - 1: rule for rule in ontology.rules}
    for regularity, group in groupby(violations, lambda violation: violation.regularity):
        rule, confidence = rule_by_source.get(regularity.source), regularity.confidence
        concept = concepts[regularity.source] if rule is None else None
        slot_names = (
            ontology.document.rules[regularity.source - len(concepts)].variables
            if concept is None
            else concept._slot_names
        )
        expectation = Expectation(
            concept,
            None if regularity.slot is None else slot_names[regularity.slot],
            decode_lines(regularity.given, partial(decode_term, slot_names)),
            decode_lines(regularity.expected, partial(decode_term, slot_names)),
            regularity.multiplicity,
            regularity.support,
            regularity.case_count,
            rule,
        )
        for violation in group:
            bindings = sorted(zip(violation.slots, map(decode_symbol, violation.fillers), strict=True))
            if rule is None:
                concept = concepts[violation.source]
                instance = concept._build_instance([s for s, _ in bindings], [v for _, v in bindings])
            else:
                instance = Instance({slot_names[slot]: value for slot, value in bindings}, {})
            statements = decode_lines(violation.statements, decode_symbol)
            subject = None if violation.subject is None else decode_symbol(violation.subject)
            yield Anomaly(violation.kind, confidence, statements, subject, concept, instance, expectation)


def analogies(
    data: Data,
    target: Data | None = None,
    *,
    top: int = 5,
    effort: Effort = "normal",
    seed: int = 0,
    **reading: Unpack[ReadingOptions],
) -> list[Analogy]:
    """Find the largest structure mappings within `data`, or from `data` onto `target`.

    Unlike concepts, they need not shorten the description.

    Parameters
    ----------
    data, target : anything that `crunch` takes
        The base and the target. Without `target`, both are parts of `data`.
    top : int
        The maximum number of results.
    effort : {"fast", "normal", "thorough"}
        The work budget, which does not depend on the size of the input.
    seed : int
        The seed of the search's random choices.
    **reading
        The options of `read`, for both inputs.

    Returns
    -------
    list of Analogy
        In decreasing order of score.

    Examples
    --------
    >>> sky = [("orbits", "planet", "sun"), ("heavier", "sun", "planet"), ("shines", "sun")]
    >>> atom = [("orbits", "electron", "nucleus"), ("heavier", "nucleus", "electron")]
    >>> analogies(sky, atom)[0].conjectures
    [('shines', 'nucleus')]
    """
    seed = validate_config(SearchConfig(effort=effort, seed=seed)).seed
    top, options = validate_integer("top", top, 0), parse_read_options(**reading)
    documents = [
        to_knowledge_base(source, options).document for source in (data, target) if source is not None
    ]
    # The microtheory in which a .meld file asserts an expression is not part of its structure.
    plains = [
        canonicalize_document(list_expressions(d) if d.metadata.format == "meld" else d) for d in documents
    ]
    if target is not None:
        plains = _share_named_symbols(*plains)
    sides = [
        _AnalogySide(AnalogyDomain(plain), d.metadata) for plain, d in zip(plains, documents, strict=True)
    ]
    mappings = find_best_mappings(sides[0].domain, sides[-1].domain, top, effort, seed)
    with pause_garbage_collector():
        return [_decode_mapping(mapping, sides[0], sides[-1]) for mapping in mappings]


class _AnalogySide(NamedTuple):
    """The base or the target."""

    domain: "AnalogyDomain"  # noqa: UP037 (NamedTuple evaluates annotations, which would import Numba)
    metadata: Metadata

    def decode_tables(self, tables: Iterable[Ids]) -> list[Statement]:
        """Return the rows as statements in source order. `~s` is whatever would correspond to `s`."""
        symbols, statements = self.domain.symbols, list[Statement]()
        for table in tables:
            terms, indices = np.unique(table, return_inverse=True)
            values = [
                get_value(symbols, term) if term >= 0 else Anonymous(f"like-{symbols.values[~term]}")
                for term in terms.tolist()
            ]
            columns = restore_line(range(table.shape[1]), self.metadata)
            statements += decode_rows({len(columns): indices[:, columns].astype(np.int32)}, values)
        return statements


def _decode_mapping(mapping: ScoredMapping, base: _AnalogySide, target: _AnalogySide) -> Analogy:
    conjectures = [infer_conjectures(base.domain, target.domain, mapping)]
    if base is target:
        # Either half could be the base, so the one that gives more conjectures is.
        conjectures.append(infer_conjectures(base.domain, base.domain, mapping.invert()))
        if count_rows(conjectures[1]) > count_rows(conjectures[0]):
            mapping, conjectures = mapping.invert(), conjectures[::-1]
    symbols, pairs = base.domain.symbols, list_correspondences(base.domain, target.domain, mapping)
    base_tables = base.domain.get_tables(mapping.matches[:, 0])
    target_tables = target.domain.get_tables(mapping.matches[:, 1])
    shared = merge_tables(map(np.hstack, zip(base_tables, target_tables, strict=True)))
    base_tables, target_tables = ([np.hsplit(table, 2)[half] for table in shared.values()] for half in (0, 1))
    matches = list(zip(base.decode_tables(base_tables), target.decode_tables(target_tables), strict=True))
    return Analogy(
        mapping.score,
        [(get_value(symbols, source), get_value(symbols, image)) for source, image in pairs.tolist()],
        _sort_by_rows(matches, base_tables),
        [
            s
            for rows in conjectures
            for s in _sort_by_rows(target.decode_tables(rows.values()), rows.values())
        ],
        mapping.is_finished,
    )


def _sort_by_rows[Item](items: list[Item], tables: Iterable[Ids]) -> list[Item]:
    """Sort `items`, one for each row of `tables`, by the row's number of unknowns and then its relation."""
    keys = [np.count_nonzero(table < 0, axis=1) << 32 | table[:, 0] for table in tables]
    return [items[i] for i in np.argsort(np.concatenate(keys), kind="stable").tolist()] if keys else []


def _share_named_symbols(base: Document, target: Document) -> list[Document]:
    """Return both documents over one symbol table, in which they share only their named symbols."""
    left, right = base.symbols, target.symbols
    id_by_key = {get_identity_key(left.values[s]): s for s in np.flatnonzero(~left.is_anonymous).tolist()}
    new_ids = np.arange(len(left), len(left) + len(right), dtype=np.int32)
    for symbol in np.flatnonzero(~right.is_anonymous).tolist():
        new_ids[symbol] = id_by_key.get(get_identity_key(right.values[symbol]), new_ids[symbol])
    symbols = SymbolTable(
        [*left.values, *right.values], np.concatenate([left.is_anonymous, right.is_anonymous])
    )
    statements = {length: new_ids[table] for length, table in target.statements.items()}
    return [replace(base, symbols=symbols), Document(symbols, statements)]
