"""Exports for RDF tools: OWL classes, SHACL shapes and SPARQL queries."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from itertools import batched
from urllib.parse import quote

import numpy as np
from pyoxigraph import Literal, RdfFormat, parse

from ubercrunch.analysis.naming import make_unique_names
from ubercrunch.analysis.schema import find_specializing_calls
from ubercrunch.core import hierarchy_data
from ubercrunch.core.arrays import Ids, Terms, find_unique, mark_used_ids
from ubercrunch.core.canonical_form import index_lines_by_variable
from ubercrunch.core.document import collect_constants
from ubercrunch.core.expansion import substitute_slots
from ubercrunch.core.hierarchy_data import ROOT
from ubercrunch.errors import OutputError, log_warning
from ubercrunch.export.axioms import RDF_TYPE, AxiomWriter
from ubercrunch.export.formatting import format_rule_numbers, format_short
from ubercrunch.export.view import MissingStatements, OntologyView
from ubercrunch.formats.rdf.syntaxes import IriRelativizer, retry_leniently
lazy from ubercrunch.clustering.attached import CategoryDescriber, Hierarchy, Outline, get_tree_title
lazy from ubercrunch.clustering.datasets.entities import find_entities
lazy from ubercrunch.export.tables import find_numbered_rows

_RDFS_SUBCLASS = "<http://www.w3.org/2000/01/rdf-schema#subClassOf>"
_PREDICATE_SEPARATOR = " ;\n    "
_POSSIBLY_ILL_FORMED = re.compile(r'[][%]|"@')
_INVALID_IN_IDENTIFIER = re.compile(r"[^A-Za-z0-9_À-ÖØ-öø-˿Ͱ-ͽͿ-\u1fff\u3001-\ud7ff]+")
_MAX_UNION_SIZE = 50
"""SPARQL engines recurse along a union, so a longer one is written as a union of unions."""

_OWL_HEADER = """\
@prefix : <{namespace}#> .
@prefix uc: <urn:ubercrunch:vocabulary#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .

<{namespace}> a owl:Ontology .
uc:partOf a owl:ObjectProperty, owl:TransitiveProperty ;
    rdfs:comment "From an instance to the instance whose body calls it." .
uc:hasPart a owl:ObjectProperty ;
    owl:inverseOf uc:partOf .
uc:usedBy a owl:AnnotationProperty ;
    rdfs:comment "From a concept to one that has it as a part." .
uc:tier a owl:AnnotationProperty .
uc:lacks a owl:AnnotationProperty ;
    rdfs:comment "A statement of the instance's concept that does not hold." .

"""
_CATEGORY_VOCABULARY = """\
uc:count a owl:AnnotationProperty ;
    rdfs:comment "How many examples a category has learned." .
uc:typical a owl:AnnotationProperty ;
    rdfs:comment "A value that sets a category apart from its parent. It is probable, and not required." .
uc:attribute a owl:AnnotationProperty .
uc:value a owl:AnnotationProperty .
uc:deviation a owl:AnnotationProperty .
uc:probability a owl:AnnotationProperty .

"""
_SHACL_HEADER = """\
@prefix : <{namespace}#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix sh: <http://www.w3.org/ns/shacl#> .

"""
_SPARQL_HEADER = """\
# A query for each concept. Each block from SELECT to its closing brace also runs by itself.
SELECT * WHERE {
"""


def write_owl(view: OntologyView) -> Iterator[str]:
    """Return Turtle with a class for each concept, a property for each slot and an individual per instance.

    Only the axioms for rules mention the data's classes and properties. The data satisfies them, so a
    reasoner infers no new statement from them.
    """
    writer = _OwlWriter(view)
    classes = map(writer.format_class, view.summary.ranking)
    axioms, omissions = writer.format_rules()
    individuals, hierarchies = writer.format_individuals(), writer.format_hierarchies()
    text = "".join([*axioms, "\n" * bool(axioms), *classes, *individuals, *hierarchies, *writer.labels])
    if omissions:
        log_warning(f"the owl export leaves out {format_rule_numbers(list(omissions))}; its comments say why")
    comments = [f"# Rule {number} has no axiom: {cause}.\n" for number, cause in omissions.items()]
    return iter([_OWL_HEADER.format(namespace=make_namespace(text)), *comments, _relativize_iris(view, text)])


class _OwlWriter:
    """Names a class `:name`, a property `:name.slot` and an individual `:name-7`. No name has `.` or `-`."""

    def __init__(self, view: OntologyView) -> None:
        self._view = view
        self._definitions = definitions = view.document.definitions
        self._base_calls = find_specializing_calls(definitions)
        self._classes = [f":{name}" for name in _make_identifiers(d.name for d in definitions)]
        self._properties = [
            [f"{name}.{slot}" for slot in _make_identifiers(view.summary.get_slot_names(concept))]
            for concept, name in enumerate(self._classes)
        ]
        self._individuals: dict[int, list[str]] = {}
        self._members = {each.name: self._find_members(each.name) for each in view.document.hierarchies}
        self._terms = np.empty(len(view.symbol_texts), object)
        self._is_literal = np.zeros(len(view.symbol_texts), np.bool_)
        self.labels: list[str] = []
        """An `rdfs:label` triple for each symbol with a generated IRI."""
        self._is_rdf = self._assign_terms()

    def format_rules(self) -> tuple[list[str], dict[int, str]]:
        """Return the axioms for the rules, and by rule number the cause of each omission."""
        return AxiomWriter(self._view, self._terms.tolist(), self._is_rdf).format_rules()

    def format_class(self, concept: int) -> str:
        """Return the class of `concept` and the properties of its slots."""
        view, name, properties = self._view, self._classes[concept], self._properties[concept]
        definition, slot_names = self._definitions[concept], view.summary.get_slot_names(concept)
        comment = "\n".join([self._format_line(line, slot_names) for line in view.expansion_lines[concept]])
        axioms = [
            f"{name} a owl:Class",
            f"rdfs:label {_format_literal(definition.name)}",
            f"rdfs:comment {_format_literal(comment)}",
            f"uc:tier {view.cache.tiers[concept]}",
        ]
        superproperties: list[list[str]] = [[] for _ in properties]
        for base, arguments in self._base_calls[concept]:
            axioms.append(f"rdfs:subClassOf {self._classes[base]}")
            for base_property, term in zip(self._properties[base], arguments, strict=False):
                if term < 0:
                    superproperties[~term].append(f"rdfs:subPropertyOf {base_property}")
                else:
                    axioms.append(_format_restriction(base_property, f"owl:hasValue {self._terms[term]}"))
        part_calls = (call for call in definition.calls if call not in self._base_calls[concept])
        parts = dict.fromkeys(self._classes[call.concept] for call in part_calls)
        axioms += [_format_restriction("uc:hasPart", f"owl:someValuesFrom {part}") for part in parts]
        blocks = [axioms, *([f"{part} uc:usedBy {name}"] for part in parts)]

        instances = view.cache.instances[concept]
        type_by_literal_count = {len(instances): "owl:DatatypeProperty", 0: "owl:ObjectProperty"}
        for slot, literal_count in enumerate(self._is_literal[instances].sum(axis=0).tolist()):
            declaration = f"{properties[slot]} a {type_by_literal_count.get(literal_count, 'rdf:Property')}"
            label = f"rdfs:label {_format_literal(slot_names[slot])}"
            blocks.append([declaration, label, f"rdfs:domain {name}", *superproperties[slot]])
        return _format_blocks(blocks) + "\n"

    def format_individuals(self) -> Iterator[str]:
        """Yield the individuals of each concept. A specialization shares its individuals with its base."""
        missing = self._view.find_missing_statements()
        # By concept, the callers' individuals for each call in a body, in the order of `cache.instances`.
        callers: list[list[tuple[list[str], bool]]] = [[] for _ in self._definitions]
        for concept, name in reversed(list(enumerate(self._classes))):
            call_count = len(self._view.document.calls.get(concept, ()))
            individuals = self._individuals[concept] = [f"{name}-{row + 1}" for row in range(call_count)]
            heads = [f"{individual} a {name}" for individual in individuals]
            for parents, is_specialization in callers[concept]:
                if is_specialization:
                    individuals += parents
                    heads += [f"{parent} a {name}" for parent in parents]
                    continue
                for parent in parents:
                    individuals.append(part := f"{name}-{len(individuals) + 1}")
                    heads.append(f"{part} a {name}{_PREDICATE_SEPARATOR}uc:partOf {parent}")
            for call in self._definitions[concept].calls:
                callers[call.concept].append((individuals, call in self._base_calls[concept]))
            yield self._format_property_values(concept, heads, missing[concept])

    def format_hierarchies(self) -> Iterator[str]:
        """Yield the categories: `:category-records-7`, or `:category-of-name-7` under a concept."""
        if not self._members:
            return
        yield _CATEGORY_VOCABULARY
        concepts = {f"@{definition.name}": concept for concept, definition in enumerate(self._definitions)}
        for hierarchy in self._view.get_hierarchies():
            if (concept := concepts.get(hierarchy.name)) is not None:
                name, individuals = self._classes[concept], self._individuals[concept]
                yield from _format_categories(hierarchy, f":category-of-{name[1:]}", name, individuals)
                continue
            terms = self._terms[self._members[hierarchy.name]].tolist()
            yield from _format_categories(hierarchy, f":category-{hierarchy.name}", None, terms)
            if hierarchy.name == hierarchy_data.RECORDS:
                for term, label in zip(terms, hierarchy.member_names, strict=False):
                    if term.startswith("_:"):
                        yield f"{term} rdfs:label {_format_literal(str(label))} .\n"

    def _find_members(self, hierarchy_name: str) -> Ids:
        """Return the symbols of the records or entities. A concept's instances are individuals already."""
        plain = self._view.cache.plain
        if hierarchy_name == hierarchy_data.ENTITIES:
            return find_entities(plain)
        rows = find_numbered_rows(plain) if hierarchy_name == hierarchy_data.RECORDS else []
        return np.array([symbol for _, symbol in rows], np.int32)

    def _assign_terms(self) -> bool:
        """Keep RDF terms unchanged, and give every other named symbol an IRI with its text as the label.

        Returns whether the data is RDF.
        """
        view = self._view
        constants = [t for calls in self._base_calls for call in calls for t in call.arguments if t >= 0]
        tables = [np.array(constants, np.int32), *view.cache.instances, *self._members.values()]
        tables.append(collect_constants((), view.document.rules))
        is_rdf = _find_rdf_error(view, tables) is None
        is_anonymous = view.document.symbols.is_anonymous.tolist()
        for symbol in np.flatnonzero(mark_used_ids(tables, len(is_anonymous))).tolist():
            text = view.symbol_texts[symbol]
            if is_anonymous[symbol]:
                self._terms[symbol] = f"_:b{symbol}"
            elif is_rdf and is_portable(text):
                self._terms[symbol], self._is_literal[symbol] = text, text[0] == '"'
            else:
                label = _format_literal(text)
                self._terms[symbol] = term = f"<urn:ubercrunch:symbol:{quote(text, safe='')}>"
                self.labels.append(f"{term} rdfs:label {label} .\n")
        return is_rdf

    def _format_property_values(self, concept: int, heads: list[str], missing: MissingStatements) -> str:
        """Return each instance's triples, after its subject and type in `heads`."""
        instances = self._view.cache.instances[concept]
        cells = np.empty((len(instances), 2 + 2 * instances.shape[1]), object)
        cells[:, 0], cells[:, -1] = heads, " .\n"
        cells[:, 1:-1:2] = [f"{_PREDICATE_SEPARATOR}{name} " for name in self._properties[concept]]
        cells[:, 2::2] = self._terms[instances]
        for row, lines in missing.items():
            literals = ", ".join([_format_literal(self._format_line(line)) for line in lines])
            cells[row, -1] = f"{_PREDICATE_SEPARATOR}uc:lacks {literals} .\n"
        return "".join(cells.ravel().tolist())

    def _format_line(self, terms: Terms, slot_names: Sequence[str] = ()) -> str:
        texts, is_anonymous = self._view.symbol_texts, self._view.document.symbols.is_anonymous
        return " ".join(
            [f"?{slot_names[~t]}" if t < 0 else f"_:b{t}" if is_anonymous[t] else texts[t] for t in terms]
        )


def _format_categories(
    hierarchy: Hierarchy, stem: str, root_superclass: str | None, members: Sequence[str]
) -> Iterator[str]:
    """Yield a class `stem-id` for each category of several examples, then the class of each member."""
    for view in hierarchy.trees:
        tree = view.root.tree
        prefix = stem + f"-depth{view.depth}" * bool(view.depth)
        prefix += f"-set{view.contrast_set + 1}" * bool(view.contrast_set)
        ids = [c for c in tree.list_categories().tolist() if c == ROOT or tree.get_count(c) > 1]
        describe = CategoryDescriber(hierarchy, view, format_short)
        for category in (replace(view.root, id=id) for id in ids):
            features = describe(category)
            description = ", ".join(f["text"] for f in features) or get_tree_title(hierarchy, view)
            label = _format_literal(f"{hierarchy.name} C{category.id}: {description}")
            axioms = [f"{prefix}-{category.id} a owl:Class", f"rdfs:label {label}"]
            if (parent := tree.get_parent(category.id)) != hierarchy_data.NONE:
                axioms.append(f"rdfs:subClassOf {prefix}-{parent}")
            elif root_superclass and not view.depth:
                axioms.append(f"rdfs:subClassOf {root_superclass}")
            yield _format_blocks([[*axioms, f"uc:count {category.count}", *map(_format_feature, features)]])
        if not view.depth:
            indices = tree.find_nearest_ancestors(ids, hierarchy.get_leaves(view.contrast_set)).tolist()
            pairs = zip(members, indices, strict=False)
            yield "".join([f"{term} a {prefix}-{ids[index]} .\n" for term, index in pairs if term[0] != '"'])


def _format_feature(feature: Outline) -> str:
    value, deviation = feature["value"], feature["deviation"]
    text = _format_literal(str(value)) if deviation is None else f"{value:.9e} ; uc:deviation {deviation:.9e}"
    attribute, probability = _format_literal(feature["attribute"]), feature["probability"]
    return f"uc:typical [ uc:attribute {attribute} ; uc:value {text} ; uc:probability {probability:.4f} ]"


def _format_restriction(property_name: str, condition: str) -> str:
    return f"rdfs:subClassOf [ a owl:Restriction ; owl:onProperty {property_name} ; {condition} ]"


def write_shacl(view: OntologyView) -> Iterator[str]:
    """Return a shape for each concept that describes one subject, and a comment on each other concept."""
    require_rdf(view, "SHACL")
    names = _make_identifiers(definition.name for definition in view.document.definitions)
    writer, missing = _ShaclWriter(view), view.find_missing_statements()
    shapes, omissions = [], []
    for concept in view.summary.ranking:
        try:
            shapes.append(writer.format_shapes(concept, names[concept], missing[concept]))
        except _NoShapeError as error:
            omissions.append(f"{names[concept]} has no shape: {error}")
    if not shapes:
        raise OutputError(f"no concept describes one subject; {[*omissions, _get_no_concepts_hint(view)][0]}")
    require_rdf(view, "SHACL", [np.array(sorted(writer.target_symbols), np.int32)])
    text = _relativize_iris(view, "".join(shapes))
    comments = [f"# {omission}.\n" for omission in omissions]
    return iter([_SHACL_HEADER.format(namespace=make_namespace(text)), text, *comments])


def _get_no_concepts_hint(view: OntologyView) -> str:
    if view.document.rules:
        return "the ontology has only rules: export prolog, asp or owl, or crunch with --no-rules"
    return "crunch the data first"


class _NoShapeError(Exception):
    """A concept has no SHACL shape. The message is written to the export."""


class _ShaclWriter:
    def __init__(self, view: OntologyView) -> None:
        self._view = view
        self._texts = view.symbol_texts
        self._triples = view.cache.plain.statements.get(3, np.zeros((0, 3), np.int32))
        self.target_symbols: set[int] = set()
        """The named symbols that are focus nodes of the shapes written so far."""

    def format_shapes(self, concept: int, name: str, missing: MissingStatements) -> str:
        """Return the shapes of `concept`. They target only exact instances, so the data conforms."""
        view, texts = self._view, self._texts
        expansion = view.expansion_lines[concept]
        lines = [line for line in expansion if all(t < 0 or is_portable(texts[t]) for t in line)]
        subject = _find_subject(expansion, has_portable_line=bool(lines))
        instances = np.delete(view.cache.instances[concept], list(missing), axis=0)
        nodes = set(instances[:, ~subject].tolist())
        is_anonymous = view.document.symbols.is_anonymous
        named_nodes = [node for node in sorted(nodes) if not is_anonymous[node] and is_portable(texts[node])]
        self.target_symbols.update(named_nodes)
        named_nodes = [node for node in named_nodes if not self._is_relative(texts[node])]

        absolute = [line for line in lines if not any(t >= 0 and self._is_relative(texts[t]) for t in line)]
        targets, selected = self._find_target(lines, subject, nodes, is_relative=False)
        targets += [f"sh:targetNode {texts[node]}" for node in named_nodes]
        label = f"rdfs:label {_format_literal(view.document.definitions[concept].name)}"
        constraints = self._format_constraints(absolute, subject, instances)
        blocks = [[f":{name} a sh:NodeShape", label, *constraints, *targets]]
        # If the data is loaded with another base, a relative target selects nothing, so nothing fails.
        targets, selected_by_relative = self._find_target(lines, subject, nodes, is_relative=True)
        if targets:
            constraints = self._format_constraints(lines, subject, instances)
            head = [f":{name}-relative a sh:NodeShape", f"rdfs:seeAlso :{name}"]
            blocks.append([*head, *constraints, *targets])
        unchecked_count = len(nodes.difference(named_nodes, selected, selected_by_relative))
        comment = f"# {unchecked_count:,} subjects cannot be named as targets, and are not checked.\n"
        return comment * bool(unchecked_count) + _format_blocks(blocks) + "\n"

    def _is_relative(self, text: str) -> bool:
        return _relativize_iris(self._view, text) != text

    def _format_constraints(self, lines: list[Terms], subject: int, instances: Ids) -> list[str]:
        texts, terms_by_path, constraints = self._texts, defaultdict(list), []
        for predicate, source, target in lines:
            if source == subject:
                terms_by_path[texts[predicate]].append(target)
            else:
                terms_by_path[f"[ sh:inversePath {texts[predicate]} ]"].append(source)
        for path, terms in terms_by_path.items():
            conditions = [f"sh:hasValue {texts[term]}" for term in terms if term >= 0]
            if min(terms) < 0:
                conditions.append(f"sh:minCount {_count_min_distinct(terms, instances)}")
            constraints += [f"sh:property [ sh:path {path} ; {condition} ]" for condition in conditions]
        return constraints

    def _find_target(
        self, lines: list[Terms], subject: int, nodes: set[int], is_relative: bool
    ) -> tuple[list[str], set[int]]:
        """Return the class or predicate target, if any, that selects the largest subset of `nodes`, and that.

        Such a target also selects blank nodes and new data. Its IRI is relative if `is_relative`.
        """
        texts, candidates = self._texts, []
        for predicate, source, target in lines:
            if source != subject:
                continue
            if texts[predicate] == RDF_TYPE and target >= 0 and target not in self._superclasses:
                candidates.append((self._class_members[target], True, [f"sh:targetClass {texts[target]}"]))
            candidates.append((self._subjects[predicate], False, [f"sh:targetSubjectsOf {texts[predicate]}"]))
        valid = [c for c in candidates if c[0] and c[0] <= nodes and self._is_relative(*c[2]) == is_relative]
        selected, _, targets = max(valid, key=lambda c: (len(c[0]), c[1]), default=(set(), False, []))
        return targets, selected

    @cached_property
    def _subjects(self) -> dict[int, set[int]]:
        return _group_pairs(self._triples[:, :2])

    @cached_property
    def _class_members(self) -> dict[int, set[int]]:
        return _group_pairs(self._select_triples(RDF_TYPE)[:, [2, 1]])

    @cached_property
    def _superclasses(self) -> set[int]:
        """These cannot be targets, because a class target also selects the members of subclasses."""
        return set(self._select_triples(_RDFS_SUBCLASS)[:, 2].tolist())

    def _select_triples(self, predicate_iri: str) -> Ids:
        predicates = [p for p in find_unique(self._triples[:, 0]).tolist() if self._texts[p] == predicate_iri]
        return self._triples[np.isin(self._triples[:, 0], predicates)]


def _find_subject(lines: list[Terms], has_portable_line: bool) -> int:
    """Return the slot term that occurs in all `lines`, and most often as the subject."""
    if any(len(line) == 4 for line in lines):
        raise _NoShapeError("it speaks of named graphs")
    if any(line[0] < 0 for line in lines):
        raise _NoShapeError("it leaves a predicate open")
    if not has_portable_line:
        raise _NoShapeError("each of its statements has a term that validators reject")
    for slot, _ in Counter(line[1] for line in lines if line[1] < 0).most_common():
        if all(slot in line for line in lines):
            return slot
    raise _NoShapeError("its statements are not all about one subject")


def _group_pairs(pairs: Ids) -> dict[int, set[int]]:
    groups = defaultdict(set)
    for key, member in zip(*pairs.T.tolist(), strict=True):
        groups[key].add(member)
    return groups


def _count_min_distinct(terms: list[int], instances: Ids) -> int:
    """Return the least number of distinct symbols that any of `instances` has for `terms`."""
    if len(terms) == 1:
        return 1
    values = np.sort(substitute_slots(np.array(terms, np.int32), instances), axis=1)
    return 1 + int((values[:, 1:] != values[:, :-1]).sum(axis=1).min(initial=len(terms) - 1))


def write_sparql(view: OntologyView) -> Iterator[str]:
    """Return one query: the union of a subquery for each concept, in order of decreasing saving."""
    require_rdf(view, "SPARQL")
    if not (queries := [_format_query(view, concept) for concept in view.summary.ranking]):
        raise OutputError(f"there are no concepts to write queries for; {_get_no_concepts_hint(view)}")
    while len(queries) > _MAX_UNION_SIZE:
        queries = list(map(_format_union, batched(queries, _MAX_UNION_SIZE, strict=False)))
    # Some engines decode \u escapes before they parse, even after a backslash.
    text = re.sub(r"(\\\\)([uU]?)", lambda m: m[1] + (m[2] and f"\\U{ord(m[2]):08X}"), _format_union(queries))
    return iter([_SPARQL_HEADER, _relativize_iris(view, text), "}\n"])


def _format_union(patterns: Iterable[str]) -> str:
    return "{\n" + "} UNION {\n".join(patterns) + "}\n"


def _format_query(view: OntologyView, concept: int) -> str:
    definition, texts = view.document.definitions[concept], view.symbol_texts
    slot_names = _make_identifiers(view.summary.get_slot_names(concept), reserved=["concept"])
    variables = [f"?{name}" for name in slot_names]
    lines = _sort_for_join(view.expansion_lines[concept])
    # A term that an engine's parser would reject becomes a variable, and is matched by its text.
    constants = dict.fromkeys(term for line in lines for term in line if term >= 0)
    ill_formed = [term for term in constants if not is_well_formed(texts[term])]
    term_names = _make_identifiers(["term"] * len(ill_formed), reserved=slot_names)
    tokens = {term: texts[term] for term in constants} | {~slot: v for slot, v in enumerate(variables)}
    tokens |= {term: f"?{name}" for term, name in zip(ill_formed, term_names, strict=True)}
    body = []
    for line in lines:
        predicate, subject, value, *graph = (tokens[term] for term in line)
        triple = f"{subject} {'a' if predicate == RDF_TYPE else predicate} {value} ."
        body.append(f"GRAPH {graph[0]} {{ {triple} }}" if graph else triple)
    body += [f"FILTER ({_format_equality(tokens[term], texts[term])})" for term in ill_formed]
    projected: list[str] = []
    for slot in sorted({~term for line in lines for term in line if term < 0}):
        if slot >= len(definition.parameters):
            is_distinct = f" && {variables[slot]} NOT IN ({', '.join(projected)})" if projected else ""
            body.append(f"FILTER (isBlank({variables[slot]}){is_distinct})")
        projected.append(variables[slot])
    columns = " ".join([f"({_format_literal(definition.name)} AS ?concept)", *projected])
    return "\n    ".join([f"  SELECT {columns} WHERE {{", *body]) + "\n  }\n"


def _format_equality(variable: str, term: str) -> str:
    """Return a condition that `variable` equals `term`, with ill-formed parts of `term` as strings."""
    if term.startswith("<<"):
        parts = zip(("SUBJECT", "PREDICATE", "OBJECT"), term[4:-4].split(" ", 2), strict=True)
        return " && ".join(_format_equality(f"{accessor}({variable})", part) for accessor, part in parts)
    if is_well_formed(term):
        return f"sameTerm({variable}, {term})"
    if term.startswith("<"):
        return f'isIRI({variable}) && STR({variable}) = "{term[1:-1]}"'
    text, _, suffix = term.rpartition('"')
    if suffix.startswith("@"):
        return f'STR({variable}) = {text}" && LCASE(LANG({variable})) = "{suffix[1:].partition("--")[0]}"'
    return f'STR({variable}) = {text}" && {_format_equality(f"DATATYPE({variable})", suffix[2:])}'


def _sort_for_join(lines: list[Terms]) -> list[Terms]:
    """Sort `lines` breadth-first by shared slots, for engines that join patterns in the written order."""
    lines = sorted(lines, key=lambda line: sum(term < 0 for term in line))
    line_indices = index_lines_by_variable(lines)
    visit_order: dict[int, int] = {}
    for start in (term for line in lines for term in line if term < 0):
        queue = [start]
        for slot in queue:
            if slot not in visit_order:
                visit_order[slot] = len(visit_order)
                queue += [term for index in line_indices[slot] for term in lines[index] if term < 0]
    return sorted(lines, key=lambda line: max([visit_order.get(term, -1) for term in line]))


def require_rdf(view: OntologyView, export_name: str, extra_symbols: Iterable[Ids] = ()) -> None:
    """Raise `OutputError` unless the concepts, the first statements and `extra_symbols` are valid RDF."""
    if cause := _find_rdf_error(view, extra_symbols):
        raise OutputError(f"{export_name} is for RDF data, but {cause}; OWL (.ttl) takes any data")


def _find_rdf_error(view: OntologyView, extra_symbols: Iterable[Ids]) -> str | None:
    texts = view.symbol_texts
    tables = [table[:, 1:] for table in view.cache.tagged_expansions]
    tables += [table[:1] for table in view.cache.plain.statements.values()]
    if lengths := {table.shape[1] for table in tables} - {3, 4}:
        return f"it has statements of {min(lengths)} symbols, which are neither triples nor quads"
    is_used = mark_used_ids((table[table >= 0] for table in [*tables, *extra_symbols]), len(texts))
    named = [texts[s] for s in np.flatnonzero(is_used & ~view.document.symbols.is_anonymous).tolist()]
    if not _are_canonical_terms(named):
        invalid = next(text for text in named if not _are_canonical_terms([text]))
        return f"the symbol {invalid!r:.100} is neither an IRI nor a literal in N-Triples syntax"
    for table in tables:
        for symbol in find_unique(table[:, :1] if table.shape[1] == 3 else table[:, ::3]).tolist():
            if symbol >= 0 and texts[symbol].startswith(('"', "<<")):
                return f"{texts[symbol]!r:.100} is a predicate or a graph name, which must be an IRI"
    return None


def _are_canonical_terms(texts: list[str]) -> bool:
    """Return whether all `texts` round-trip through N-Triples, and none is a blank node."""
    triples = [f"<s:> <p:> {text}" for text in texts]
    source, syntax = " .\n".join([*triples, ""]), RdfFormat.N_TRIPLES
    try:
        parsed = retry_leniently(lambda lax: [*map(str, parse(source, syntax, lenient=lax))], source, syntax)
    except SyntaxError, ValueError:
        return False
    return parsed == triples and not any(text.startswith("_:") for text in texts)


def is_well_formed(term: str) -> bool:
    """Return whether strict parsers accept `term`. They reject `<http://e/a[0]>` and `"x"@zh-classical`."""
    if not _POSSIBLY_ILL_FORMED.search(term):
        return True
    with suppress(SyntaxError):
        return bool([*parse(f"<s:> <p:> {term} .", RdfFormat.N_TRIPLES)])
    return False


def is_portable(term: str) -> bool:
    """Return whether `term` is well-formed RDF 1.1: no triple term, and no string with a direction."""
    is_rdf_1_2 = term.startswith("<<") or (term.endswith(("--ltr", "--rtl")) and term[0] == '"')
    return not is_rdf_1_2 and is_well_formed(term)


def make_namespace(text: str) -> str:
    """Return the namespace of generated IRIs. It hashes the export's `text`, so exports do not collide."""
    return f"urn:ubercrunch:{sha256(text.encode()).hexdigest()[:16]}"


def _make_identifiers(names: Iterable[str], reserved: Sequence[str] = ()) -> list[str]:
    """Return `names` as unique identifiers that are valid as SPARQL variables and as local names."""
    identifiers = [_INVALID_IN_IDENTIFIER.sub("_", name) or "_" for name in names]
    are_unique = len({*identifiers, *reserved}) == len(identifiers) + len(reserved)
    return identifiers if are_unique else make_unique_names(identifiers, reserved)


def _format_literal(text: str) -> str:
    try:
        return str(Literal(text))
    except ValueError:
        raise OutputError(f"cannot write {text!a} in RDF: it is not valid Unicode") from None


def _format_blocks(blocks: list[list[str]]) -> str:
    """Return Turtle for `blocks`, each a triple followed by more predicate-object pairs of its subject."""
    return "".join([f"{_PREDICATE_SEPARATOR.join(block)} .\n" for block in blocks])


def _relativize_iris(view: OntologyView, text: str) -> str:
    """Restore the source's relative IRIs in `text`, for a file in the directory of the inputs."""
    return IriRelativizer().convert_turtle(text) if view.document.metadata.relative_paths else text
