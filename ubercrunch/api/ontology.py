"""`Ontology`, its concepts and rules, and its construction from a file, a run or a cluster's output."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache, cached_property, partial
from itertools import chain, compress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack, overload

import numpy as np

from ubercrunch.analysis.savings import OntologySummary
from ubercrunch.analysis.schema import RuleKind, classify_rule
from ubercrunch.api.data import (
    ApplyOptions,
    DaskClient,
    Data,
    ExportOptions,
    ReadingOptions,
    apply_cuts,
    inherit_number_formats,
    is_distributed_run,
    list_input_paths,
    materialize_data,
    restore_read_options,
    to_knowledge_base,
    validate_config,
)
from ubercrunch.api.graphs import ConceptGraph, Subgraph
from ubercrunch.api.knowledge_base import Expandable, KnowledgeBase, read_statements
from ubercrunch.core.arrays import Ids, Rows, Terms, count_rows, merge_tables, subtract_rows
from ubercrunch.core.cost import Size
from ubercrunch.core.document import (
    Anonymous,
    Document,
    Parameter,
    Statement,
    collect_constants,
    get_identity_key,
    get_value,
)
from ubercrunch.core.expansion import (
    ExpansionCache,
    assign_hidden_symbols,
    compute_closure,
    drop_unused_definitions,
    expand,
)
from ubercrunch.core.hierarchy_data import ENTITIES, RECORDS, AttachedHierarchy
from ubercrunch.core.orientation import orient_document, restore_line
from ubercrunch.errors import OptionError, OutputError, UbercrunchError, log_dropped_hierarchies
from ubercrunch.formats.base import ReadOptions, StoredOptions, parse_read_options
from ubercrunch.formats.files import check_data_output, read_data, read_documents, write_data, write_document
from ubercrunch.formats.input import continue_numbering
from ubercrunch.formats.kb.tokenizer import format_rule, format_token
from ubercrunch.formats.merge import restore_file_labels
from ubercrunch.formats.output import STANDARD_STREAM, FilePath, create_directory_atomically
from ubercrunch.parallel import pause_garbage_collector
from ubercrunch.search.config import Effort, Measure, Progress, SearchConfig, StopReason, Unused
from ubercrunch.validation import validate_choice, validate_integer
lazy from ubercrunch.analysis.columns import locate_number_errors
lazy from ubercrunch.analysis.provenance import ProvenanceIndex
lazy from ubercrunch.api.runs import RunResult, align_definitions, find_occurrences, run_apply, run_update
lazy from ubercrunch.api.sharded import ShardedJob, run_sharded
lazy from ubercrunch.clustering.attached import Hierarchy, limit_time, update_hierarchies
lazy from ubercrunch.clustering.datasets.entities import DatasetBuilder
lazy from ubercrunch.clustering.datasets.records import RecordTable
lazy from ubercrunch.clustering.prediction import (
    Prediction,
    predict_entities,
    predict_records,
    replace_values,
)
lazy from ubercrunch.export.html.page import render_concept_html, render_ontology_html
lazy from ubercrunch.export.registry import write_export
lazy from ubercrunch.export.view import OntologyView


class UnknownConceptError(UbercrunchError, LookupError):
    """The ontology has no concept or hierarchy with the given name."""


class UnknownStatementError(UbercrunchError, LookupError):
    """The statement does not hold in the ontology."""


class Ontology(Expandable):
    """Concepts and rules, and a knowledge base rewritten with them. `crunch` and `load` create one.

    Attributes
    ----------
    measure : {"bits", "symbols"}
        The unit of savings.
    stopped : {"finished", "time limit", "interrupted"} or None
        Why the search ended. None if the ontology was loaded.
    unused : tuple of Unused, or None
        In a result of `apply`, the concepts that were omitted and why.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> ontology = uc.crunch([s for i in range(40) for s in [("husband", i, -i), ("wife", -i, i)]])
    >>> ontology
    <Ontology of 1 concepts for 80 statements>
    >>> ontology.after.symbols < ontology.before.symbols
    True
    """

    def __init__(
        self,
        summary: OntologySummary,
        expansion: KnowledgeBase,
        measure: Measure,
        stopped: StopReason | None = None,
        unused: tuple[Unused, ...] | None = None,
    ) -> None:
        self.document = summary.cache.document
        """The definitions and lines as arrays of symbol ids, relation-first."""
        self.measure = measure
        self.stopped = stopped
        self.unused = unused
        self._summary = summary
        self._cache = summary.cache
        self._expansion = expansion
        self._concepts_by_index = [Concept(self, index) for index in range(len(self.document.definitions))]
        self._rules_by_index = [Rule(self, index) for index in range(len(self.document.rules))]

    @cached_property
    def concepts(self) -> tuple[Concept, ...]:
        """All concepts, in decreasing order of their share of the saving."""
        return tuple(self._concepts_by_index[index] for index in self._summary.ranking)

    @cached_property
    def rules(self) -> tuple[Rule, ...]:
        """All rules, in decreasing order of their share of the saving."""
        return tuple(self._rules_by_index[index] for index in self._summary.rule_ranking)

    @cached_property
    def hierarchies(self) -> tuple[Hierarchy, ...]:
        """The hierarchies that `cluster` added: that of the records or entities, then those of concepts."""
        file = os.fspath(self._expansion.files[0]) if self._expansion.files else None
        with suppress(ValueError):  # There is no relative path to another Windows drive.
            file = file and os.path.relpath(file)
        return tuple(Hierarchy(saved, self._dataset_builder, file) for saved in self.document.hierarchies)

    @property
    def before(self) -> Size:
        """The size of the plain knowledge base."""
        return self._summary.before

    @property
    def after(self) -> Size:
        """The size of the ontology: definitions, rules, calls, exceptions and leftover statements."""
        return self._summary.after

    @property
    def saving(self) -> float:
        """`before` minus `after`, in units of `measure`."""
        return self._summary.saving

    @property
    def tiers(self) -> int:
        """The highest tier of any concept, or 0."""
        return max(self._cache.tiers, default=0)

    @property
    def exception_count(self) -> int:
        """The number of exceptions: at the top level, which has those of the rules, and in bodies."""
        return count_rows(self.document.exceptions) + sum(
            len(d.exceptions) for d in self.document.definitions
        )

    @property
    def leftover_count(self) -> int:
        """The number of statements that stay plain at the top level."""
        return count_rows(self.document.statements)

    @property
    def cuts(self) -> dict[str, tuple[float, ...]] | None:
        """The cut points of each discretized column, which also apply to new data. Otherwise None."""
        return self._expansion.cuts

    def concept(self, name: str) -> Concept:
        """Return the concept called `name`, with or without its `@`. Raises a `LookupError` if absent."""
        concept_by_name, bare_name = self._concept_by_name, name.removeprefix("@")
        if concept := concept_by_name.get(bare_name) or concept_by_name.get(name):
            return concept
        similar_names = [other for other in concept_by_name if bare_name.lower() in other.lower()]
        similar_names = similar_names or get_close_matches(bare_name, concept_by_name)
        hint = f"; did you mean {' or '.join(f'@{n}' for n in similar_names[:3])}?" if similar_names else ""
        raise UnknownConceptError(f"there is no concept @{bare_name}{hint}")

    def hierarchy(self, name: str) -> Hierarchy:
        """Return the hierarchy `records` or `entities`, or a concept's. Raises a `LookupError` if absent."""
        hierarchy_by_name = {hierarchy.name: hierarchy for hierarchy in self.hierarchies}
        if name not in hierarchy_by_name and name not in (RECORDS, ENTITIES):
            name = f"@{self.concept(name).name}"
        if name not in hierarchy_by_name:
            raise UnknownConceptError(f"there is no hierarchy of {name}")
        return hierarchy_by_name[name]

    def without_hierarchies(self) -> Ontology:
        """Return a copy with only the concepts, rules and statements, which a `.kb` file can hold."""
        return self._replace_hierarchies(())

    def expand(self) -> KnowledgeBase:
        """Return the plain statements that the ontology stands for."""
        return self._expansion

    def explain(self, statement: Statement) -> Explanation:
        """Return why `statement` holds: as a plain line, through a call, or by a rule.

        Parameters
        ----------
        statement : tuple
            A statement of `expand()`.

        Returns
        -------
        Explanation
            If there are several, a plain line comes before a call, and a call before a rule.

        Raises
        ------
        LookupError
            If `statement` does not hold.

        Examples
        --------
        >>> import ubercrunch as uc
        >>> ontology = uc.crunch([("likes", "ann", "bob")])
        >>> ontology.explain(("likes", "ann", "bob")).kind
        'plain'
        """
        terms, index = self._encode_statement(statement), self._provenance_index
        statement = tuple(statement)
        if index.is_exception(terms):
            raise UnknownStatementError(f"the statement {statement!r:.200} does not hold: it is an exception")
        if index.is_plain(terms):
            return Explanation(statement, "plain")
        if call := index.find_call(terms):
            concept, slots = (
                self._concepts_by_index[call[0]],
                self._cache.instances[call[0]][call[1]].tolist(),
            )
            instance = concept._build_instance(range(len(slots)), map(self._decode_symbol, slots))
            return Explanation(statement, "call", concept, instance)
        if self.document.rules and (explanation := self._explain_derived(terms)):
            return explanation
        raise UnknownStatementError(f"the statement {statement!r:.200} does not hold")

    @overload
    def apply(self, data: Data, *, output: FilePath, **options: Unpack[ApplyOptions]) -> ShardedOntology: ...
    @overload
    def apply(self, data: Data, *, output: None = None, **options: Unpack[ApplyOptions]) -> Ontology: ...
    def apply(
        self,
        data: Data,
        *,
        measure: Measure | None = None,
        every: bool = False,
        time_limit: float | None = None,
        seed: int = 0,
        progress: Callable[[Progress], None] | None = None,
        partition_size: int | None = None,
        client: DaskClient | None = None,
        workers: int | None = None,
        output: FilePath | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Ontology | ShardedOntology:
        """Describe other data with these concepts and rules, and learn none: top-down parsing.

        Hierarchies do not learn either. The new data is classified into them.

        Parameters
        ----------
        data : anything that `crunch` takes
            It is read with the options that this ontology's data was read with.
        measure : {"bits", "symbols"}, optional
            By default, this ontology's.
        every : bool
            Whether all exact occurrences become calls, largest concepts first, even if that saves nothing.
        time_limit, seed, progress, partition_size, client, workers, output, **reading
            As in `crunch`.

        Returns
        -------
        Ontology, or ShardedOntology if `output` is given
            It has the concepts and rules that shorten `data`. Its `unused` says why a concept is missing.

        Examples
        --------
        >>> import ubercrunch as uc
        >>> ontology = uc.crunch([s for i in range(40) for s in [("husband", i, -i), ("wife", -i, i)]])
        >>> ontology.apply([("husband", "al", "bo"), ("wife", "bo", "al")], every=True).leftover_count
        0
        """
        config = SearchConfig(measure or self.measure, "normal", seed, time_limit, progress, partition_size)
        config, options = validate_config(config), parse_read_options(**reading)
        ontology = _redact_ontology(self, options)
        if is_distributed_run(client, workers, output):
            return run_on_cluster(data, options, config, client, workers, output, ontology, every)
        kb = ontology._read_new_data(data, options)
        run = run_apply(ontology.document, kb.document, config, every)
        result = wrap_run_result(run, config, kb.repeats, [*kb.files, *self._expansion.files])
        result = result._replace_hierarchies(ontology.document.hierarchies)
        for hierarchy in result.document.hierarchies:
            result._dataset_builder.validate_numbers(hierarchy)
        return result

    def update(
        self,
        data: Data,
        *,
        measure: Measure | None = None,
        effort: Effort = "normal",
        rules: bool = True,
        time_limit: float | None = None,
        seed: int = 0,
        progress: Callable[[Progress], None] | None = None,
        partition_size: int | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> Ontology:
        """Learn an ontology of these statements and `data` together. This ontology does not change.

        The new statements are parsed with the existing concepts and rules, and the search continues.
        Hierarchies learn the new records and instances, or are refitted if old ones have changed.

        Parameters
        ----------
        data : anything that `crunch` takes
            It is read with the options that this ontology's data was read with.
        measure : {"bits", "symbols"}, optional
            By default, this ontology's.
        effort, rules, time_limit, seed, progress, partition_size, **reading
            As in `crunch`.

        Returns
        -------
        Ontology
            A concept whose expansion is unchanged keeps its name and parameters.

        Examples
        --------
        >>> import ubercrunch as uc
        >>> ontology = uc.crunch([s for i in range(40) for s in [("husband", i, -i), ("wife", -i, i)]])
        >>> len(ontology.update([("husband", "al", "bo"), ("wife", "bo", "al")]).expand())
        82
        """
        config = SearchConfig(
            measure or self.measure, effort, seed, time_limit, progress, partition_size, rules=rules
        )
        config, options = validate_config(config), parse_read_options(**reading)
        ontology = _redact_ontology(self, options)
        old, new = ontology.expand(), ontology._read_new_data(data, options, is_added=True)
        plain = continue_numbering(old.document, new.document)
        run = run_update(ontology.document, old.document, plain, config)
        added_count = count_rows(run.expansion.statements) - len(old)
        repeats = new.repeats + count_rows(plain.statements) - added_count
        result = wrap_run_result(run, config, repeats, [*new.files, *old.files])
        return inherit_hierarchies(result, ontology, data, new, time_limit=run.remaining_seconds)

    @pause_garbage_collector()
    def predict(self, data: Data, target: str, **reading: Unpack[ReadingOptions]) -> list[Prediction]:
        """Predict the attribute `target` of each record or entity of `data`. See `ubercrunch.predict`."""
        if not self.hierarchies:
            raise UbercrunchError(
                "the ontology has no hierarchies; cluster it first, and save it as .ucz or .json"
            )
        kb = self._read_new_data(data, parse_read_options(**reading))
        with locate_number_errors(kb.files):
            if hierarchy := next((other for other in self.hierarchies if other.name == RECORDS), None):
                return predict_records(hierarchy, RecordTable(kb.document), target)
            predictions = predict_entities(
                self.hierarchies, *align_definitions(kb.document, self.document), target
            )
            # Hierarchies store symbols as text.
            named_values = compress(self.document.symbols.values, ~self.document.symbols.is_anonymous)
            value_by_text = {str(value): value for value in named_values if type(value) is not str}
            return [replace_values(prediction, value_by_text) for prediction in predictions]

    def save(self, path: FilePath, format: str | None = None) -> None:
        """Write the ontology atomically, in a form that `load` reads.

        Parameters
        ----------
        path : str or path-like
            A `.kb`, `.ucz` or `.json` file. `-` is standard output.
        format : str, optional
            The name of a format, which overrides the extension.

        Raises
        ------
        OutputError
            If `path` is an input, a value could not be read back, or a `.kb` file would lose hierarchies.
        """
        write_document(self.document, path, self._expansion.files, format)

    def export(self, path: FilePath, format: str | None = None, **options: Unpack[ExportOptions]) -> None:
        """Write the ontology atomically, for another tool.

        Parameters
        ----------
        path : str or path-like
            The output. `-` is standard output.
        format : str, optional
            The name of an export, which overrides the extension.
        **options
            `concept`, `per` and `count`, as in the command: see docs/export.md.

        Raises
        ------
        OutputError
            If `path` is an input, or the export cannot express this ontology.
        """
        name = options.get("concept")
        index = None if name is None else self.concept(name)._index
        write_export(self._view, path, format, {**options, "concept": index}, self._expansion.files)

    def __repr__(self) -> str:
        concepts = f"{len(self._concepts_by_index):,} concepts"
        rules = f" and {len(self._rules_by_index):,} rules" if self._rules_by_index else ""
        return f"<Ontology of {concepts}{rules} for {len(self._expansion):,} statements>"

    def _repr_html_(self) -> str:
        return render_ontology_html(self._view)

    def _explain_derived(self, terms: Terms) -> Explanation | None:
        """Return the derivation of the relation-first statement `terms`, or None if no rule derives it."""
        if (derivation := self._cache.closure.find_derivation(terms)) is None:
            return None
        rule, premises = (
            self._rules_by_index[derivation[0]],
            tuple(map(self._decode_statement, derivation[1])),
        )
        return Explanation(self._decode_statement(terms), "rule", rule=rule, premises=premises)

    def _encode_statement(self, statement: object) -> Terms:
        """Return the relation-first symbol ids of `statement`, which is the user's input."""
        if not isinstance(statement, tuple | list) or not statement:
            raise OptionError(f"statement must be a tuple of one or more values, got {statement!r:.60}")
        terms = []
        for value in statement:
            try:
                terms.append(self._symbol_by_key[get_identity_key(value)])
            except KeyError, TypeError:
                raise UnknownStatementError(
                    f"the statement {tuple(statement)!r:.200} does not hold: there is no symbol {value!r:.60}"
                ) from None
        return restore_line(terms, self.document.metadata)

    def _decode_statement(self, terms: Sequence[int]) -> Statement:
        return tuple(map(self._decode_symbol, restore_line(terms, self.document.metadata)))

    def _decode_statements(self, rows: Rows) -> list[Statement]:
        return [self._decode_statement(row) for table in rows.values() for row in table.tolist()]

    def _decode_symbol(self, symbol: int) -> Hashable:
        return get_value(self.document.symbols, symbol)

    def _read_new_data(self, data: Data, options: ReadOptions, is_added: bool = False) -> KnowledgeBase:
        """Read `data` as this ontology's data was read, with its numbers in this ontology's intervals."""
        data = materialize_data(data)
        kb = to_knowledge_base(data, restore_read_options(options, self.document.metadata, data, is_added))
        if self.cuts is not None or self.document.hierarchies:
            kb = inherit_number_formats(kb, self._expansion.document)
        return kb if self.cuts is None else apply_cuts(kb, self.cuts)

    def _replace_hierarchies(
        self, hierarchies: Sequence[AttachedHierarchy], stop_reason: StopReason = "finished"
    ) -> Ontology:
        """Return a copy with `hierarchies`, except those of absent concepts. `stop_reason` is their fit's."""
        valid_names = {RECORDS, ENTITIES, *(f"@{name}" for name in self._concept_by_name)}
        log_dropped_hierarchies({hierarchy.name for hierarchy in hierarchies} - valid_names)
        stopped = self.stopped if stop_reason == "finished" else stop_reason
        result = Ontology(self._summary, self._expansion, self.measure, stopped, self.unused)
        result.document = replace(
            self.document, hierarchies=tuple(h for h in hierarchies if h.name in valid_names)
        )
        if "_dataset_builder" in vars(self):
            result._dataset_builder = self._dataset_builder
        return result

    @cached_property
    def _provenance_index(self) -> ProvenanceIndex:
        return ProvenanceIndex(self._cache)

    @cached_property
    def _symbol_by_key(self) -> dict[Hashable, int]:
        symbols = range(len(self.document.symbols))
        return {get_identity_key(self._decode_symbol(symbol)): symbol for symbol in symbols}

    @cached_property
    def _dataset_builder(self) -> DatasetBuilder:
        return DatasetBuilder(self.document.definitions, self._cache)

    @property
    def _view(self) -> OntologyView:
        return OntologyView(self.document, self._summary, lambda: self.hierarchies)

    @property
    def _concept_names(self) -> list[str]:
        return [f"@{concept.name}" for concept in self.concepts]

    @cached_property
    def _concept_by_name(self) -> dict[str, Concept]:
        return {concept.name: concept for concept in self._concepts_by_index}

    @cached_property
    def _callers(self) -> dict[int, list[Concept]]:
        callers = defaultdict(list)
        for concept in self.concepts:
            for callee in {call.concept for call in concept._definition.calls}:
                callers[callee].append(concept)
        return callers


class Instance(NamedTuple):
    """A call of a concept at any depth.

    Attributes
    ----------
    arguments : dict
        The value of each parameter, by name.
    locals : dict
        The value of each local of the full expansion, by name. These are the input's own symbols
        until the ontology is saved.
    """

    arguments: dict[str, Hashable]
    locals: dict[str, Hashable]


class Concept:
    """A named pattern of statements. `Ontology.concepts` lists them.

    In its lines, a parameter is a `Parameter`, a local is an `Anonymous`, and any other value is a constant.

    Examples
    --------
    >>> import ubercrunch as uc
    >>> ontology = uc.crunch([s for i in range(40) for s in [("husband", i, -i), ("wife", -i, i)]])
    >>> couple = ontology.concept("husband+wife")
    >>> [statement[0] for statement in couple.statements], couple.instance_count
    (['husband', 'wife'], 40)
    """

    def __init__(self, ontology: Ontology, index: int) -> None:
        self._ontology = ontology
        self._index = index
        self._definition = ontology.document.definitions[index]

    @property
    def name(self) -> str:
        """The name, without its `@`."""
        return self._definition.name

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters, without their `?`."""
        return self._definition.parameters

    @property
    def statements(self) -> list[Statement]:
        """The plain statements of the body."""
        return list(map(self._decode_line, self._restore_lines(self._definition.statements)))

    @property
    def calls(self) -> list[tuple[Concept, Statement]]:
        """The calls in the body, each as a concept and its arguments."""
        concepts = self._ontology._concepts_by_index
        return [
            (concepts[call.concept], self._decode_line(call.arguments)) for call in self._definition.calls
        ]

    @property
    def exceptions(self) -> list[Statement]:
        """The statements that the body removes from the expansion of its calls."""
        return list(map(self._decode_line, self._restore_lines(self._definition.exceptions)))

    @property
    def tier(self) -> int:
        """1 if it calls no concept, and otherwise one more than the highest tier that it calls."""
        return self._ontology._cache.tiers[self._index]

    @property
    def saving(self) -> float:
        """Its share of `Ontology.saving`. Only top-level calls are credited, so a mere component has none."""
        return self._ontology._summary.savings[self._index]

    @cached_property
    def covered(self) -> int:
        """The number of statements of the knowledge base that its instances stand for."""
        return self._ontology._cache.count_covered_statements(self._index)

    @property
    def instance_count(self) -> int:
        """The number of its instances, at any depth."""
        return len(self._ontology._cache.instances[self._index])

    @property
    def callers(self) -> list[Concept]:
        """The concepts whose bodies call it, in decreasing order of saving."""
        return list(self._ontology._callers.get(self._index, ()))

    @property
    def base(self) -> Concept | None:
        """The concept that this one only repeats or specializes, if any."""
        derivation = self._ontology._summary.derivations.get(self._index)
        return None if derivation is None else self._ontology._concepts_by_index[derivation.base]

    @property
    def kind(self) -> Literal["base", "repeat", "specialisation"]:
        """How it derives from `base`, or "base" if it derives from no concept."""
        derivation = self._ontology._summary.derivations.get(self._index)
        return "base" if derivation is None else derivation.kind

    def expansion(self) -> list[Statement]:
        """Return the plain statements that one call stands for, with every tier expanded."""
        tables = self._ontology._cache.expansions[self._index].values()
        lines = self._restore_lines(row for table in tables for row in table.tolist())
        # Slots sort in the order of their declaration, although their terms decrease.
        lines.sort(key=lambda line: ([~term for term in line if term < 0], line))
        return list(map(self._decode_line, lines))

    def instances(self, limit: int | None = None) -> list[Instance]:
        """Return its calls at any depth, top-level calls first: all of them, or the first `limit`."""
        limit = None if limit is None else validate_integer("limit", limit, 0)
        symbols, table = self._ontology.document.symbols, self._ontology._cache.instances[self._index][:limit]
        slots = range(table.shape[1])
        return [self._build_instance(slots, (get_value(symbols, s) for s in row)) for row in table.tolist()]

    def occurrences(self, data: Data | None = None, **reading: Unpack[ReadingOptions]) -> Iterator[Instance]:
        """Find every match of the concept, whether or not it is a call. Derived statements match too.

        Each line of the expansion matches a distinct statement, and each local an anonymous symbol that
        occurs nowhere else.

        Parameters
        ----------
        data : anything that `crunch` takes, optional
            The statements to search. By default, the ontology's own.
        **reading
            The options of `read`.

        Returns
        -------
        iterator of Instance
            Matches may overlap. Those that differ only by a symmetry of the concept are yielded once.
        """
        ontology, options = self._ontology, parse_read_options(**reading)
        kb = read_statements(ontology, options) if data is None else ontology._read_new_data(data, options)
        symbols, slots, tables = find_occurrences(ontology.document, self._index, kb.document)
        decode = cache(partial(get_value, symbols))
        return (self._build_instance(slots, map(decode, row)) for table in tables for row in table.tolist())

    def subgraphs(self, data: Data | None = None, **reading: Unpack[ReadingOptions]) -> list[Subgraph]:
        """Locate the concept in the user's graphs.

        Parameters
        ----------
        data : graphs, or anything that `crunch` takes, optional
            The graphs in which to find occurrences. By default, the ontology's instances are located.
        **reading
            The options of `read`.

        Returns
        -------
        list of Subgraph

        Raises
        ------
        InputError
            If `data` is not given and the ontology does not hold the ids of the vertices.
        """
        if data is None:
            return self._build_graph().locate_instances(self.instances(), self._ontology.expand())
        kb = self._ontology._read_new_data(data, parse_read_options(**reading))
        return self._build_graph().locate_instances(self.occurrences(kb), kb)

    def to_networkx(self) -> Any:
        """Return the full expansion as a networkx graph, whose nodes are named like an `Instance`'s slots."""
        return self._build_graph().to_networkx({"name": self.name, "parameters": self.parameters})

    def to_smarts(self) -> str:
        """Return the full expansion as SMARTS, if its labels are elements and bonds. This needs RDKit."""
        return self._build_graph().to_smarts()

    def __str__(self) -> str:
        return " ".join([f"@{self.name}", *(f"?{parameter}" for parameter in self.parameters)])

    def __repr__(self) -> str:
        return f"<Concept {self}>"

    def _repr_html_(self) -> str:
        return render_concept_html(self._ontology._view, self._index)

    @property
    def _slot_names(self) -> list[str]:
        return self._ontology._summary.get_slot_names(self._index)

    def _build_instance(self, slots: Iterable[int], values: Iterable[Hashable]) -> Instance:
        instance, names, arity = Instance({}, {}), self._slot_names, len(self.parameters)
        for slot, value in zip(slots, values, strict=True):
            (instance.arguments if slot < arity else instance.locals)[names[slot]] = value
        return instance

    def _build_graph(self) -> ConceptGraph:
        sample_arguments = next((instance.arguments for instance in self.instances(1)), {})
        relation_first = self._restore_lines(self.expansion())
        return ConceptGraph(relation_first, sample_arguments, self._ontology.document.metadata)

    def _restore_lines[Token](self, lines: Iterable[Sequence[Token]]) -> list[tuple[Token, ...]]:
        return [restore_line(line, self._ontology.document.metadata) for line in lines]

    def _decode_line(self, terms: Iterable[int]) -> Statement:
        return tuple(map(self._decode_term, terms))

    def _decode_term(self, term: int) -> Hashable:
        if term >= 0:
            return self._ontology._decode_symbol(term)
        return (Parameter if ~term < len(self.parameters) else Anonymous)(self._slot_names[~term])


class Rule:
    """A Horn rule: its `head` holds wherever its `body` does. `Ontology.rules` lists them.

    In its lines, a variable is a `Parameter`, and any other value is a constant. `str` gives its .kb syntax.

    Examples
    --------
    >>> import pathlib, tempfile, ubercrunch as uc
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "family.kb")
    ...     _ = path.write_text("child ?c ?p :- parent ?p ?c\\nparent ann bob\\nparent bob cy\\n")
    ...     (rule,) = uc.load(path).rules
    >>> rule.kind, sorted(rule.derived)
    ('inverse', [('child', 'bob', 'ann'), ('child', 'cy', 'bob')])
    """

    def __init__(self, ontology: Ontology, index: int) -> None:
        self._ontology = ontology
        self._index = index
        self._rule = ontology.document.rules[index]

    @property
    def number(self) -> int:
        """Its position among the rules of the file, counted from 1."""
        return self._index + 1

    @property
    def head(self) -> Statement:
        """The statement that it derives."""
        return self._decode_line(self._restore_line(self._rule.head))

    @property
    def body(self) -> tuple[Statement, ...]:
        """The statements that must hold."""
        return tuple(self._decode_line(self._restore_line(line)) for line in self._rule.body)

    @property
    def inequalities(self) -> tuple[Statement, ...]:
        """The pairs that must differ."""
        return tuple(map(self._decode_line, self._rule.inequalities))

    @property
    def derived(self) -> list[Statement]:
        """The statements that it adds. One that several rules could derive belongs to only one of them."""
        return self._ontology._decode_statements(self._ontology._cache.closure.get_derived(self._index))

    @property
    def exceptions(self) -> list[Statement]:
        """The statements that it would add, but that do not hold."""
        return self._ontology._decode_statements(self._ontology._cache.closure.get_exceptions(self._index))

    @property
    def derived_count(self) -> int:
        """The length of `derived`."""
        return self._ontology._cache.closure.derived_counts[self._index]

    @property
    def exception_count(self) -> int:
        """The length of `exceptions`."""
        return self._ontology._cache.closure.exception_counts[self._index]

    @property
    def confidence(self) -> float:
        """`derived_count` divided by the sum of it and `exception_count`. 1 if it has no exception."""
        exception_count = self.exception_count
        return self.derived_count / (self.derived_count + exception_count) if exception_count else 1.0

    @property
    def saving(self) -> float:
        """Its share of `Ontology.saving`."""
        return self._ontology._summary.rule_savings[self._index]

    @property
    def kind(self) -> RuleKind | None:
        """One of "inverse", "symmetric", "transitive", "sub-relation" and "chain", or None."""
        return classify_rule(self._rule)

    @cached_property
    def example(self) -> Explanation | None:
        """The explanation of the first of `derived`, or None if that is empty."""
        table = next(iter(self._ontology._cache.closure.get_derived(self._index).values()), None)
        return None if table is None else self._ontology._explain_derived(tuple(table[0].tolist()))

    def __str__(self) -> str:
        head, *body = map(self._restore_line, (self._rule.head, *self._rule.body))
        rule = replace(self._rule, head=head, body=tuple(body))
        return format_rule(rule, lambda symbol: format_token(self._ontology._decode_symbol(symbol)))

    def __repr__(self) -> str:
        return f"<Rule {self}>"

    def _restore_line(self, terms: Terms) -> Terms:
        return restore_line(terms, self._ontology.document.metadata)

    def _decode_line(self, terms: Terms) -> Statement:
        names, decode_symbol = self._rule.variables, self._ontology._decode_symbol
        return tuple(Parameter(names[~term]) if term < 0 else decode_symbol(term) for term in terms)


class Explanation(NamedTuple):
    """Why a statement holds. `Ontology.explain` returns one.

    Attributes
    ----------
    statement : tuple
        The statement.
    kind : {"plain", "call", "rule"}
        Whether it is written as a line, produced by a call, or derived by a rule.
    concept : Concept or None
        If "call", the concept of the top-level call.
    instance : Instance or None
        If "call", the arguments and locals of that call.
    rule : Rule or None
        If "rule", the rule that derives it.
    premises : tuple of statements
        If "rule", the statements that match the body, in its order. Explaining them in turn always ends
        at plain lines and calls, even if the rules are recursive.
    """

    statement: Statement
    kind: Literal["plain", "call", "rule"]
    concept: Concept | None = None
    instance: Instance | None = None
    rule: Rule | None = None
    premises: tuple[Statement, ...] = ()


def load(
    path: FilePath, *more: FilePath, measure: Measure = "bits", **reading: Unpack[ReadingOptions]
) -> Ontology:
    """Read a saved or hand-written ontology.

    Parameters
    ----------
    path, *more : str or path-like
        The inputs. Data in any other format loads as an ontology without concepts or rules.
    measure : {"bits", "symbols"}
        The unit of the result's savings.
    **reading
        The options of `read`.

    Returns
    -------
    Ontology

    Raises
    ------
    InputError
        If an input cannot be read.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "pets.kb")
    ...     _ = path.write_text("@cat ?x {\\n purrs ?x\\n furry ?x\\n}\\n@cat tom\\n")
    ...     sorted(load(path).expand())
    [('furry', 'tom'), ('purrs', 'tom')]
    """
    validate_choice("measure", measure, Measure)
    paths, options = [path, *more], parse_read_options(**reading)
    document, duplicate_count = read_documents(paths, options)
    ontology = build_ontology(document, duplicate_count, paths, measure)
    if not document.hierarchies:
        return ontology
    if not (options.ignore or options.anonymous):
        return ontology._replace_hierarchies(document.hierarchies)
    # Hierarchies store the values of their samples, so they are refitted without the dropped ones.
    ontology.expand()._hierarchies = document.hierarchies
    return inherit_hierarchies(ontology, ontology.expand())


def expand_to(
    output: FilePath,
    path: FilePath,
    *more: FilePath,
    to: str | None = None,
    **reading: Unpack[ReadingOptions],
) -> None:
    """Write the expansion of saved ontologies, as `read(path, *more, **reading).save(output, to)` does.

    An invalid `output` is rejected before reading. The expansion of one file is streamed to statement files,
    rows and most RDF formats, so it need not fit in memory.

    Parameters
    ----------
    output : str or path-like
        A file, a directory, or `-` for standard output.
    path, *more : str or path-like
        The inputs.
    to : str, optional
        The name of the output format, which overrides the extension.
    **reading
        The options of `read`.

    Examples
    --------
    >>> expand_to("families.nt", "families.ucz")  # doctest: +SKIP
    """
    paths = [path, *more]
    check_data_output(output, paths, to)
    write_data(read_data(paths, parse_read_options(**reading)).document, output, paths, to)


def build_ontology(
    document: Document, duplicate_count: int = 0, files: Sequence[FilePath] = (), measure: Measure = "bits"
) -> Ontology:
    """Expand and orient `document`, which was read from `files`, and wrap it without its hierarchies."""
    document = assign_hidden_symbols(replace(document, hierarchies=()))
    plain = expand(document)
    plain = orient_document(replace(plain, symbols=restore_file_labels(plain)))
    document = orient_document(replace(document, symbols=plain.symbols), plain.metadata.orientation)
    summary = OntologySummary(ExpansionCache(document, plain), measure)
    return Ontology(summary, KnowledgeBase(plain, duplicate_count, files), measure)


def wrap_run_result(
    run: RunResult, config: SearchConfig, repeats: int, files: Sequence[FilePath]
) -> Ontology:
    """Return the ontology of `run`, whose input was read from `files` and had `repeats` duplicates."""
    expansion = KnowledgeBase(run.expansion, repeats, files)
    return Ontology(run.summary, expansion, config.measure, run.stop_reason, run.unused)


def to_ontology(data: Data, options: ReadOptions) -> Ontology:
    """Return `data` with the concepts and rules that it has, if any. Files lose their hierarchies."""
    data = materialize_data(data)
    if paths := list_input_paths(data):
        return build_ontology(*read_documents(paths, options), paths)
    kb = to_knowledge_base(data, options)
    if isinstance(data, Ontology) and kb is data.expand():
        return data
    return build_ontology(kb.document, kb.repeats, kb.files)


def get_hierarchies(source: object) -> tuple[AttachedHierarchy, ...]:
    """Return the hierarchies of an ontology, or of the files that a knowledge base was read from."""
    if isinstance(source, Ontology):
        return source.document.hierarchies
    return source._hierarchies if isinstance(source, KnowledgeBase) else ()


def inherit_hierarchies(ontology: Ontology, *sources: object, time_limit: float | None = None) -> Ontology:
    """Return `ontology` with the hierarchies of the first of `sources` that has any, updated to its data.

    Refitting takes at most `time_limit` seconds.
    """
    for source in sources:
        if hierarchies := get_hierarchies(source):
            old_builder = source._dataset_builder if isinstance(source, Ontology) else None
            with limit_time(time_limit) as monitor:
                updated = update_hierarchies(
                    hierarchies, old_builder, ontology._dataset_builder, ontology._concept_names, monitor
                )
            return ontology._replace_hierarchies(tuple(updated), monitor.stop_reason)
    return ontology


def _redact_ontology(ontology: Ontology, options: ReadOptions) -> Ontology:
    """Return `ontology` without what `options.ignore` and `options.anonymous` drop from new data.

    That is removed from its statements and hierarchies, as are the concepts and rules that mention it.
    """
    document, old = ontology.document, ontology.expand()
    ignore = tuple(name for name in options.ignore if name not in (document.metadata.ignored or ()))
    anonymous = tuple(p for p in options.anonymous if p not in (document.metadata.anonymous_patterns or ()))
    if not (ignore or anonymous):
        return ontology
    new = read_statements(
        old, ReadOptions(ignore=ignore, anonymous=anonymous, stored=StoredOptions(ignore, anonymous))
    )
    if new == old:
        return inherit_hierarchies(ontology, ontology)
    dropped_values = set(chain.from_iterable(old)) - set(chain.from_iterable(new))

    def are_kept(constants: Ids) -> bool:
        return dropped_values.isdisjoint(document.symbols.values[symbol] for symbol in constants.tolist())

    rules = tuple(rule for rule in document.rules if are_kept(collect_constants((), [rule])))
    calls = {}  # An empty table of calls for each concept to keep.
    for index, definition in enumerate(document.definitions):
        if are_kept(collect_constants([definition])) and all(c.concept in calls for c in definition.calls):
            calls[index] = np.zeros((0, len(definition.parameters)), np.int32)
    concepts = Document(
        document.symbols, {}, document.definitions, calls, metadata=document.metadata, rules=rules
    )
    concepts, plain = align_definitions(new.document, drop_unused_definitions(concepts))
    redacted = replace(plain, definitions=concepts.definitions, rules=concepts.rules)
    redacted = replace(redacted, exceptions=_find_false_heads(redacted))
    result = build_ontology(redacted, old.repeats, old.files, ontology.measure)
    return result._replace_hierarchies(
        inherit_hierarchies(build_ontology(plain), ontology).document.hierarchies
    )


def _find_false_heads(document: Document) -> Rows:
    """Return the exceptions with which the rules of `document` add nothing to its plain statements."""
    if not document.rules:
        return {}
    # A padded head is longer than any body statement, so the closure takes a single step.
    padding = (len(document.symbols),) * max(len(line) for rule in document.rules for line in rule.body)
    rules = tuple(replace(rule, head=rule.head + padding) for rule in document.rules)
    heads = compute_closure(replace(document, rules=rules)).derived.values()
    return subtract_rows(merge_tables(table[:, : -len(padding)] for table in heads), document.statements)


@dataclass(frozen=True, repr=False)
class ShardedOntology:
    """An ontology that a Dask cluster wrote as `ontology.kb` and parts. `crunch(output=...)` creates one.

    Attributes
    ----------
    folder : pathlib.Path
        The directory that holds it.
    definitions : Ontology
        The concepts without any statement. Its `apply` describes other data with them.
    calls : collections.Counter
        The number of top-level calls of each concept, by name.
    parts, statements, repeats : int
        The numbers of part files, of distinct statements, and of duplicates that reading dropped.
    symbols_before, symbols_after : int
        The sizes of the input and of the ontology, in symbols.
    leftover_count, exception_count : int
        The numbers of plain statements and of exceptions at the top level.
    measure, stopped, unused
        As in `Ontology`.

    Examples
    --------
    >>> ubercrunch.crunch("shards/", workers=4, output="result/").load()  # doctest: +SKIP
    """

    folder: Path
    definitions: Ontology
    calls: Counter[str]
    parts: int
    statements: int
    repeats: int
    symbols_before: int
    symbols_after: int
    leftover_count: int
    exception_count: int
    measure: Measure
    stopped: StopReason
    unused: tuple[Unused, ...] | None = None

    def instance_counts(self) -> Counter[str]:
        """Return the number of calls of each concept at any depth, by name."""
        counts, definitions = Counter(self.calls), self.definitions.document.definitions
        for definition in reversed(definitions):
            for call in definition.calls:
                counts[definitions[call.concept].name] += counts[definition.name]
        return counts

    def load(self) -> Ontology:
        """Return the whole ontology, which must fit in this process's memory."""
        ontology = load(self.folder, measure=self.measure)
        ontology.stopped, ontology.unused = self.stopped, self.unused
        return ontology

    def __repr__(self) -> str:
        concepts = f"{len(self.definitions.document.definitions):,} concepts"
        return f"<ShardedOntology of {concepts} for {self.statements:,} statements in {self.folder}>"


def run_on_cluster(
    data: Data,
    options: ReadOptions,
    config: SearchConfig,
    client: DaskClient | None,
    workers: int | None,
    output: FilePath | None,
    ontology: Ontology | None = None,
    every: bool = False,
) -> Ontology | ShardedOntology:
    """Crunch `data` with Dask, or apply `ontology` to it. Without the directory `output`, load the result."""
    data, input_files = materialize_data(data), list[FilePath]()
    if output is not None and os.fspath(output) == STANDARD_STREAM:
        raise OutputError("workers write a directory, and not standard output")
    if ontology is not None:
        if ontology.document.hierarchies:
            raise OutputError(
                "a result in parts cannot hold hierarchies; apply `without_hierarchies()`, or a .kb"
            )
        if any((ontology.cuts or {}).values()):
            raise OptionError(
                "a cluster cannot discretize numbers, as this ontology needs; apply it on one machine"
            )
        input_files += ontology.expand().files
        if list_input_paths(data):
            options = restore_read_options(options, ontology.document.metadata, data)
        else:
            data, options = ontology._read_new_data(data, options), ReadOptions()
    job = ShardedJob(config, ontology.document if ontology else None, every)
    with tempfile.TemporaryDirectory() as scratch:
        if not (paths := list_input_paths(data)):  # Workers read files, so data in memory becomes one shard.
            kb, paths = to_knowledge_base(data, ReadOptions()), [Path(scratch, "statements.kb")]
            kb.save(paths[0])
            input_files += kb.files
        directory = os.fspath(Path(scratch, "result") if output is None else output)
        with create_directory_atomically(directory, [*paths, *input_files]) as temporary:
            fields = run_sharded(paths, options, job, temporary, client, workers)._asdict()
        fields["definitions"] = build_ontology(fields["definitions"], measure=config.measure)
        result = ShardedOntology(folder=Path(directory), measure=config.measure, **fields)
        return result.load() if output is None else result
