"""Evaluate the rule exports with SWI-Prolog, clingo and an OTTR expander."""

import json
import subprocess
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import clingo
import igraph
import tarka_rdf
from pyoxigraph import BlankNode, RdfFormat, parse

import ubercrunch as uc
from ubercrunch.export.logic.dialects import ProgramVocabulary

MAX_OCCURRENCES = 5_000
"""A concept with more is not compared: some have billions."""
# Facts may redefine library predicates, so the driver has a module of its own that does not see them.
DRIVER = r"""
:- module(driver, []).
:- set_module(base(system)).
:- use_module(library(http/json)).
:- use_module(library(apply)).
:- use_module(library(lists)).

plain(T, J) :- is_list(T), !, maplist(plain, T, Js), J = ["[]"|Js].
plain(T, J) :- compound(T), !, compound_name_arguments(T, N, As), maplist(plain, [N|As], J).
plain(T, J) :- string(T), !, format(string(J), '"~w"', [T]).
plain(T, J) :- format(string(J), '~w', [T]).
say(T) :- plain(T, J), json_write(current_output, J, [width(0)]), nl.

defined(Module, File, Head) :-
    source_file(Module:Head, File), functor(Head, Name, _), \+ sub_atom(Name, 0, _, _, $).
answer(Head) :- Head =.. Parts, say(Parts).

tabled(File) :-
    set_stream(user_output, encoding(utf8)),
    forall((defined(user, File, H), predicate_property(user:H, tabled), user:H), answer(H)).
stated(Files) :-
    set_stream(user_output, encoding(utf8)),
    forall((member(File, Files), defined(user, File, H), clause(user:H, true), ground(H)), answer(H)).
found(Goal) :-
    set_stream(user_output, encoding(utf8)),
    forall(user:Goal, (Goal =.. [_, Found], answer(Found))).
"""


def run_swipl(files: list[Path], goal: str, strict: bool = True) -> list[tuple]:
    """The answers of a goal of the driver. If `strict`, any warning while loading is an error."""
    driver = files[0].with_name("driver.pl")
    driver.write_text(DRIVER)
    loading = ", ".join(f"system:load_files(user:'{file}', [])" for file in [driver, *files])
    command = ["swipl", "-q", "--on-error=status", "-g", f"{loading}, driver:{goal}", "-t", "halt"]
    process = subprocess.run(
        command, capture_output=True, timeout=600, encoding="utf-8", stdin=subprocess.DEVNULL
    )
    if process.returncode or (strict and process.stderr):
        raise RuntimeError(process.stderr[:2000])
    return [
        _unwrap_statement(_freeze_lists(json.loads(line))[1:]) for line in process.stdout.split("\n")[:-1]
    ]


def derive_prolog_statements(program: Path) -> list[tuple]:
    """Every answer of the data's predicates. A compound is a tuple, and a list starts with `[]`."""
    return run_swipl([program], f"tabled('{program}')")


def derive_asp_statements(program: Path) -> list[tuple]:
    """The one answer set, in the form of `derive_prolog_statements`. Any message of clingo's is an error."""
    messages: list[str] = []
    control = clingo.Control(["0"], logger=lambda _, message: messages.append(message))
    control.load(str(program))
    control.ground([("base", [])])
    with control.solve(yield_=True) as models:
        (atoms,) = [model.symbols(shown=True) for model in models]
    if messages:
        raise RuntimeError(messages[0])
    return [_unwrap_statement((atom.name, *map(_convert_asp_term, atom.arguments))) for atom in atoms]


def derive_ottr_statements(file: Path) -> list[tuple]:
    """The expansion, predicate first, with blank nodes as Skolem terms."""
    triples = parse(tarka_rdf.expand([file], [file], format="ntriples"), RdfFormat.N_TRIPLES)
    terms = {(t.predicate, t.subject, t.object) for t in triples}
    return [
        tuple(("sk", t.value) if isinstance(t, BlankNode) else str(t) for t in triple) for triple in terms
    ]


def skolemize_symbol(value: object) -> object:
    """A symbol as the consumers' answers have it."""
    return ("sk", value.name) if isinstance(value, uc.Anonymous) else value


def are_isomorphic(left: list[tuple], right: list[tuple]) -> bool:
    """Whether these are the same statements, as often each, up to renaming the Skolem terms."""
    colour_ids: dict[object, int] = {}
    (one, colours), (other, other_colours) = (
        _build_graph(statements, colour_ids) for statements in (left, right)
    )
    return Counter(colours) == Counter(other_colours) and one.isomorphic_bliss(
        other, color1=colours, color2=other_colours
    )


def canonicalize_occurrences(concept: uc.Concept, rows: list[tuple]) -> Counter:
    """Matches, given as symbols for the used slots, in a form that no symmetry of the concept changes."""
    lines = concept.expansion()
    used = {t for line in lines for t in line if isinstance(t, uc.Parameter | uc.Anonymous)}
    slots = sorted(used, key=lambda slot: concept._slot_names.index(slot.name))
    fillings = (dict(zip(slots, row, strict=True)) for row in rows)
    return Counter(
        frozenset(tuple(map(filling.get, line, line, strict=False)) for line in lines) for filling in fillings
    )


def compare_with_find(
    ontology: uc.Ontology, files: list[Path], are_source_facts: bool
) -> dict[str, int | None]:
    """By concept, how many occurrences the recognisers and `find` agree on, or None if they differ.

    The files are the recognisers and the ontology's statements as facts. In the data's own facts, nested
    terms have no ids, so only the numbers are compared. Concepts past `MAX_OCCURRENCES` are left out.
    """
    names, expected = ProgramVocabulary(ontology._view, "prolog").concepts, {}
    for concept in ontology.concepts:
        occurrences = list(islice(concept.occurrences(), MAX_OCCURRENCES + 1))
        if len(occurrences) <= MAX_OCCURRENCES:
            rows = [
                tuple(map(skolemize_symbol, [*o.arguments.values(), *o.locals.values()])) for o in occurrences
            ]
            expected[names[concept._index]] = concept, rows
    query_file = files[0].with_name("ask.pl")
    query_file.write_text(
        f"asked(Goal) :- lists:member(Name, [{', '.join(expected)}]),\n"
        "    current_predicate(Name/Arity), functor(Goal, Name, Arity), occurrence(Goal).\n"
    )
    actual = defaultdict(list)
    for name, *row in run_swipl([*files, query_file], "found(asked(_))", strict=not are_source_facts):
        actual[name].append(tuple(row))
    return {
        name: len(rows)
        if len(actual[name]) == len(rows)
        and (
            are_source_facts
            or canonicalize_occurrences(concept, actual[name]) == canonicalize_occurrences(concept, rows)
        )
        else None
        for name, (concept, rows) in expected.items()
    }


def _build_graph(statements: list[tuple], colour_ids: dict[object, int]) -> tuple[igraph.Graph, list[int]]:
    kinds: list[object] = []
    vertices: dict[object, int] = {}
    edges = []
    for statement in statements:
        hub = len(kinds)
        unnamed = {i: t for i, t in enumerate(statement) if type(t) is tuple and t[0] == "sk"}
        kinds.append(tuple(None if i in unnamed else t for i, t in enumerate(statement)))
        for position, term in unnamed.items():
            if term not in vertices:
                vertices[term] = len(kinds)
                kinds.append(None)
            edges += [(hub, len(kinds)), (len(kinds), vertices[term])]
            kinds.append(position)
    return igraph.Graph(len(kinds), edges), [colour_ids.setdefault(kind, len(colour_ids)) for kind in kinds]


def _freeze_lists(value: object) -> object:
    return tuple(map(_freeze_lists, value)) if isinstance(value, list) else value


def _unwrap_statement(statement: tuple) -> tuple:
    return statement[1:] if statement[0] == "kb_holds" else statement


def _convert_asp_term(symbol: clingo.Symbol) -> object:
    if symbol.type == clingo.SymbolType.Function:
        return (
            (symbol.name or "[]", *map(_convert_asp_term, symbol.arguments))
            if symbol.arguments
            else symbol.name
        )
    return symbol.string if symbol.type == clingo.SymbolType.String else str(symbol)
