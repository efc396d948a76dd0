"""SWI-Prolog and clingo read the data writers' and exports' output as intended. Cases run in batches."""

# ruff: noqa: SIM905

import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import clingo
import pytest

import ubercrunch as uc
from ubercrunch.core.document import iter_statements
from ubercrunch.formats.registry import FORMATS
from ubercrunch.formats.symbols import intern_statements

sys.path.insert(0, str(Path(__file__).parents[3]))
from tools.oracles.rules import compare_with_find, derive_asp_statements, derive_prolog_statements, run_swipl

needs_swipl = pytest.mark.skipif(
    not shutil.which("swipl") and os.environ.get("CI") != "true", reason="SWI-Prolog is not installed"
)
CASE_COUNT = 100 * int(os.environ.get("RULE_SEEDS", 3))

# Prints a line for each file: its clauses, or null after a syntax error.
DRIVER = r"""
:- use_module(library(http/json)).
to_json(T, J) :- compound(T), !, compound_name_arguments(T, N, As), maplist(to_json, [N|As], J).
to_json(T, _{type: Type, text: Text}) :-
    once((member(Type, [number, string, atom, nonvar]), call(Type, T))),
    format(string(String), '~w', [T]), string_codes(String, Text).
read_clauses(Stream, Module, Clauses) :-
    read_term(Stream, T, [module(Module)]),
    (   T == end_of_file -> Clauses = []
    ;   numbervars(T, 0, _), (T = (:- op(P, Type, Name)) -> op(P, Type, Module:Name) ; true),
        to_json(T, J), Clauses = [J|Rest], read_clauses(Stream, Module, Rest)
    ).
load_clauses(File, Clauses) :-
    load_files(File:File, [encoding(utf8)]),
    findall(J, (source_file(File:Head, File), clause(File:Head, true), to_json(Head, J)), Clauses).
get_clauses(load, File, Clauses) :- load_clauses(File, Clauses).
get_clauses(read, File, Clauses) :-
    setup_call_cleanup(open(File, read, S, [encoding(utf8)]), read_clauses(S, File, Clauses), close(S)).
main(Mode, Directory, Count) :-
    forall(between(1, Count, Index), (
        format(atom(File), '~w/~d.pl', [Directory, Index]),
        catch(get_clauses(Mode, File, Clauses), _, Clauses = null),
        json_write_dict(current_output, Clauses, [width(0)]), nl)).
"""


def run_driver(directory, goal):
    (directory / "driver.pl").write_text(DRIVER)
    command = ["swipl", "-q", "-g", goal, "-t", "halt", str(directory / "driver.pl")]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120, check=True)
    return result.stdout.decode().split("\n")[:-1]


def convert_term(term):
    """Convert the driver's JSON to tuples. An atom is its text, and a number `("number", text)`."""
    if isinstance(term, dict):
        text = "".join(map(chr, term["text"]))
        return text if term["type"] == "atom" else (term["type"], text)
    return None if term is None else tuple(map(convert_term, term))


def parse_with_swipl(directory, texts, mode="read"):
    for index, text in enumerate(texts, 1):
        (directory / f"{index}.pl").write_bytes(text.encode())
    lines = run_driver(directory, f"main({mode}, '{directory}', {len(texts)})")
    return [convert_term(json.loads(line)) for line in lines]


def solve_with_clingo(text):
    """Return the set of answer sets of `text` with their costs, or None if clingo rejects it."""
    control = clingo.Control(["0", "--opt-mode=enum"], logger=lambda *_: None)
    try:
        control.add("base", [], text)
        control.ground([("base", [])])
    except RuntimeError:
        return None
    with control.solve(yield_=True) as models:
        return {(frozenset(model.symbols(shown=True)), tuple(model.cost)) for model in models}


def read_text(format, text):
    return FORMATS[format].get_reader()(text, "in").document


def write_text(format, document):
    return "".join(FORMATS[format].get_writer()(document))


def generate_term(rng, leaves, templates, depth):
    if not depth or rng.random() < 0.35:
        return rng.choice(leaves)
    template = rng.choice(templates)
    return template % tuple(
        generate_term(rng, leaves, templates, depth - 1) for _ in range(template.count("%s"))
    )


def generate_program(rng, clauses, leaves, templates, separators):
    chosen = rng.choices(clauses, k=rng.randint(1, 6))
    terms = [generate_term(rng, leaves, templates, rng.randint(0, 2)) for _ in chosen]
    parts = (
        clause.replace("TERM", term) + rng.choice(separators)
        for clause, term in zip(chosen, terms, strict=True)
    )
    return "q(0).\n" + "".join(parts)


PROLOG_LEAVES = [
    *r"""a b 'a' 'B' 'it''s' '\x41\' '\101\' '\e\s\0\' '\u00e9' é 'É' Émile X _ 中 हिंदी 'm²' → '→'
    € 😀 '' "" [] '[]' {}
    '{}' 7 '7' 007 -7 1.0 1.00 1e3 1.0Inf 0x1F 0'a 0''' 0'\n 0'\x41\ 0', 0'% 0'" 16'ff 1_000 1r3
    "s" '"s"' "a""b" `abc`
    - '-' + * =.. '=..' '.' .. ',' '|' ; ! \+ '\\+' :- # '#' // '/*' '%' dynamic 'dynamic' mod 'mod' table
    end_of_file _{k:1} point{x:1} 'a).b'""".split(),
    *["0' ", "'a b'", "'a \nb'", '"a \nb"', "'a\\\n  b'", '"a\\c\n  b"', '"a\n%: b\n// c"', "[ ]"],
]
PROLOG_TEMPLATES = [
    *"f(%s) f(%s,%s) 'F'(%s) [%s] [%s,%s] [%s|%s] [%s|(%s)] (%s) (%s,%s) {%s} -%s".split(),
    *"-(%s) '-'(%s,%s) %s-%s [](%s) =..(%s,%s)".split(),
    *"%s-(%s) %s=..%s %s=..(%s) %s:%s %s;%s (%s:-%s) \\+%s %s*%s '.'(%s,%s) '|'(%s,%s)".split(),
    *[
        "- %s",
        "%s - %s",
        "%s mod %s",
        "%s\n// %s",
        "%s %% c\n// %s",
        "dynamic %s",
        "f( %s /* . */ )",
        "%s is %s",
    ],
]
PROLOG_CLAUSES = [
    *["p(TERM).", "q(TERM).", "p(TERM, k)."] * 4,
    *["p(b).", "p(a).", "rains.", "p(X) :- \n  q(TERM), !.", "g --> TERM.", ":- q(TERM).", "m:p(TERM)."],
    *[
        "has-part(TERM).",
        "is-a(TERM, k).",
        "'is-a'(TERM, k).",
        "'#'(TERM).",
        "'//'(TERM, k).",
        "end_of_file.",
    ],
    *[
        ":- dynamic p/1.",
        ":- op(700, xfx, →).\np(a → b).",
        ":- op(200, xfy, #).\np(a\n# b).",
        "r :- D = E.put(a, 1), D.",
    ],
]


def group_clauses(clauses):
    """Sort `clauses` by predicate between consecutive rules and directives, which preserves every answer."""
    keyed, segment = [], 0
    for clause in clauses:
        is_rule = clause[0] in (":-", "-->")
        keyed.append(((segment + is_rule, repr(clause[0]), len(clause)), clause))
        segment += 2 * is_rule
    return [clause for _, clause in sorted(keyed, key=lambda pair: pair[0])]


@needs_swipl
def test_swipl_reads_round_trip_of_source_as_original(tmp_path):
    rng = random.Random(1)
    separators = ["\n", "\n", " ", "\r\n", " % it's\n", "\n/* p(z). */\n"]
    sources = [
        generate_program(rng, PROLOG_CLAUSES, PROLOG_LEAVES, PROLOG_TEMPLATES, separators)
        for _ in range(3 * CASE_COUNT)
    ]
    parsed = zip(sources, parse_with_swipl(tmp_path, sources), strict=True)
    valid = {source: clauses for source, clauses in parsed if clauses is not None}
    outputs = [write_text("prolog", read_text("prolog", source)) for source in valid]
    assert len(valid) > CASE_COUNT
    for (source, expected), actual in zip(valid.items(), parse_with_swipl(tmp_path, outputs), strict=True):
        assert actual is not None, source
        assert set(actual) == set(expected), source
        if any(clause[0] in (":-", "-->") and len(clause) == 3 for clause in expected):
            assert group_clauses(actual) == group_clauses(expected), source


SYMBOL_PARTS = [
    *"aabAZ_0017.-+'\"\\|;,()[]{}#%/*:!$` \n\r\t\x00\x7f\x85\xa0\u2028\ufefféÉ²ǅ中→😀\u0301",
    *["e5", "0x", "0'", "1r", "1.0", "Inf", "e+999", "not", "[]", "=..", "dynamic", "length", "9" * 12],
]


def generate_statements(rng):
    def generate_symbol():
        text = "".join(rng.choices(SYMBOL_PARTS, k=rng.choice([0, 1, 1, 2, 2, 3])))
        return rng.choice(["%s", "%s", "%s", '"%s"', "'%s'"]) % text

    relation = generate_symbol() if rng.random() < 0.3 else "p"
    return {
        (relation, *(generate_symbol() for _ in range(rng.randint(0, 2)))) for _ in range(rng.randint(1, 2))
    }


def write_accepted(format, cases):
    """Return the output for each of `cases` that the writer does not refuse."""
    outputs = {}
    for statements in cases:
        with suppress(uc.OutputError):
            outputs[frozenset(statements)] = write_text(format, intern_statements(statements).document)
    return outputs


def get_symbol(term):
    """Return the symbol that a constant from SWI-Prolog stands for."""
    if isinstance(term, str):
        return term
    kind, text = term
    if kind == "string":
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
    return repr(float(text)) if kind == "number" and "." in text else text


def check_loaded_facts(directory, outputs):
    for expected, clauses in zip(outputs, parse_with_swipl(directory, outputs.values(), "load"), strict=True):
        actual = [
            (clause,) if isinstance(clause, str) else tuple(map(get_symbol, clause)) for clause in clauses
        ]
        assert sorted(actual) == sorted(expected)


@needs_swipl
def test_swipl_loads_arbitrary_symbols_unchanged(tmp_path):
    rng = random.Random(2)
    cases = [generate_statements(rng) for _ in range(CASE_COUNT)]
    cases.append({("p", text) for code in range(0x80, 0x600) for text in (chr(code), f"a{chr(code)}")})
    cases.append({("p", text) for text in ["7", "007", "'7'", '"7"', "7.0", "7.00", "0x7", "1e-07", "1e+16"]})
    outputs = write_accepted("prolog", cases)
    assert len(outputs) > CASE_COUNT / 2
    check_loaded_facts(tmp_path, outputs)
    for statements, text in outputs.items():
        document = read_text("prolog", text)
        assert set(iter_statements(document)) == statements
        assert write_text("prolog", document) == text


@needs_swipl
def test_built_in_predicates_are_loaded_as_facts_or_refused(tmp_path):
    goal = (
        "forall((member(M, [system, user]), current_predicate(M:N/A)), format('~w ~w~n', [N, A])),"
        "forall((current_op(_, _, N), between(0, 2, A)), format('~w ~w~n', [N, A]))"
    )
    predicates = [line.rsplit(" ", 1) for line in run_driver(tmp_path, goal)]
    accepted = write_accepted("prolog", [{(name, *["a"] * int(arity))} for name, arity in predicates])
    assert frozenset({("table", "a")}) in accepted
    assert frozenset({("length", "a", "a")}) not in accepted
    check_loaded_facts(tmp_path, write_accepted("prolog", [frozenset().union(*accepted)]))


def test_clingo_reads_arbitrary_symbols_unchanged():
    rng = random.Random(3)
    outputs = write_accepted("datalog", [generate_statements(rng) for _ in range(5 * CASE_COUNT)])
    assert len(outputs) > CASE_COUNT / 5
    for statements, text in outputs.items():
        ((atoms, _),) = solve_with_clingo(text)
        assert {(atom.name, *map(str, atom.arguments)) for atom in atoms} == statements


ASP_LEAVES = (
    r"""a b a' b1'' _c n 0 1 2 -1 0x1F "s" "" "a\"b\\" "%*" "a.[" "é" #inf #sup #infimum ()""".split()
)
ASP_TEMPLATES = [
    *"f(%s) f(%s,%s) f(%s;%s) f'(%s) (%s) (%s,) (%s,%s) (%s;%s) -%s -(%s) ~%s |%s| |(%s)|".split(),
    *["%s+%s", "%s-%s"],
    *["%s*(%s)", "%s/%s", "%s\\%s", "%s&%s", "%s?%s", "%s^%s", "1..%s", "%s..(2)", "%s %%* ) *%% + %s"],
]
ASP_CLAUSES = [
    *["p(TERM).", "q(TERM).", "p(TERM, k)."] * 4,
    *[
        "rains.",
        "-r(TERM).",
        "{ s(TERM) } 1.",
        "a; b.",
        "t(X) :- p(X), not q(X).",
        ":- r(TERM).",
        "#show p/1.",
    ],
    *[":~ p(X). [1@1,X]", ':~ q(X).\n  [2,"]",TERM]', "#minimize { 1,X : q(X) }.", "#external e. [true]"],
    *[
        "#heuristic a. [1,sign]",
        "#const n = 2.",
        "#program other.",
        "#program base.",
        "u :- .",
        "v:-.",
        "w'(TERM).",
    ],
]


def test_clingo_solves_round_trip_of_source_as_original():
    rng = random.Random(4)
    separators = ["\n", "\n", " ", "", "\r\n", " % it's\n", "%* a %* b *% p(9). *%", "%* a % *% p(8).\n*%\n"]
    valid_count = 0
    for _ in range(2 * CASE_COUNT):
        source = generate_program(rng, ASP_CLAUSES, ASP_LEAVES, ASP_TEMPLATES, separators)
        if (expected := solve_with_clingo(source)) is not None:
            valid_count += 1
            assert solve_with_clingo(write_text("datalog", read_text("datalog", source))) == expected, source
    assert valid_count > CASE_COUNT


@needs_swipl
@pytest.mark.parametrize("name", ["o.kb", "o.ucz", "o.json"])
@pytest.mark.parametrize("rules", [False, True])
def test_program_gives_same_answers_after_crunch(rules, name, tmp_path):
    rng = random.Random(5)
    numbers = rng.sample(range(40), 40)
    source = "".join(f"owns(p{n}, d{n}).\nfeeds(p{n}, d{n}).\n" for n in numbers)
    source += "size(9).\nsize(N) :- owns(_, d3), N = 5.\nsize(1).\nsize(9).\n"
    (tmp_path / "in.pl").write_text(source)
    ontology = uc.crunch(uc.read(tmp_path / "in.pl"), effort="fast", rules=rules)
    assert ontology.rules if rules else ontology.concepts
    ontology.save(tmp_path / name)
    uc.load(tmp_path / name).expand().save(tmp_path / "out.pl")
    goal = f"consult('{tmp_path}/out.pl'), forall((size(X) ; owns(X, _) ; feeds(_, X)), writeln(X))"
    assert run_driver(tmp_path, goal) == ["9", "5", "1", "9", *(f"{s}{n}" for s in "pd" for n in numbers)]


def crunch_terms(source_path, terms, preamble=""):
    """Crunch facts that hold each of `terms` in a repeated pattern, so that concepts cover nested terms."""
    patterns = ["p(k{index}, {term}).", "q(k{index}, f({term}, g(k{index})))."]
    facts = [
        pattern.format(index=index, term=term) for pattern in patterns for index, term in enumerate(terms)
    ]
    source_path.write_bytes((preamble + "\n".join(facts)).encode())
    ontology = uc.crunch(uc.read(source_path), effort="fast", measure="symbols")
    assert ontology.concepts
    return ontology


def export_ontology(ontology, path, format=None):
    ontology.export(path, format)
    return path


def filter_data_terms(format, terms):
    """Return those of `terms` that the reader turns into statements rather than program text."""
    return [
        t for t in terms if all(s[0] != ":-" for s in iter_statements(read_text(format, f"q(0). p({t}, k).")))
    ]


@needs_swipl
def test_exports_derive_facts_of_prolog_source(tmp_path):
    rng = random.Random(6)
    terms = [generate_term(rng, PROLOG_LEAVES, PROLOG_TEMPLATES, 2) for _ in range(CASE_COUNT)]
    parsed = parse_with_swipl(tmp_path, [f"p({term}, k)." for term in terms])
    # SWI-Prolog expands the functor '.' as a dict access when it loads a clause.
    valid = [t for t, c in zip(terms, parsed, strict=True) if c and len(c[0]) == 3 and "'.'(" not in t]
    terms = [*filter_data_terms("prolog", valid), "a likes b", "a ~> b", "1 #= 2"]
    preamble = (
        ":- encoding(utf8).\n:- use_module(library(clpfd), [op(_, _, #=)]).\n"
        ":- op(700, xfx, (likes)),\n  op(200, xfy, [~>]).\n"
    )
    source = tmp_path / "source.pl"
    ontology = crunch_terms(source, terms, preamble)
    expected = Counter(run_swipl([source], f"stated(['{source}'])", strict=False))
    derived = derive_prolog_statements(export_ontology(ontology, tmp_path / "o.pl"))
    assert Counter(statement for statement in derived if statement[0] != ":-") == expected
    recognisers = export_ontology(ontology, tmp_path / "r.pl", "recognisers")
    run_swipl([recognisers], "found(occurrence(_))")
    ontology = crunch_terms(source, [term for term in terms[:-3] if r"\0" not in term])
    atoms = derive_asp_statements(export_ontology(ontology, tmp_path / "o.lp"))
    assert len(atoms) == 2 * sum(r"\0" not in term for term in terms[:-3])


@needs_swipl
def test_recognisers_match_find_on_arbitrary_constants(tmp_path):
    rng = random.Random(9)
    parsed = parse_with_swipl(tmp_path, [f"p({leaf})." for leaf in PROLOG_LEAVES])
    # One spelling of each constant, since Prolog cannot tell 1.0 from 1.00.
    leaf_by_clauses = {clauses: leaf for leaf, clauses in zip(PROLOG_LEAVES, parsed, strict=True) if clauses}
    leaves = filter_data_terms("prolog", leaf_by_clauses.values())
    terms = [
        generate_term(rng, leaves, ["f(%s)", "'F'(%s,%s)", "[%s]", "[%s,%s]"], 2) for _ in range(CASE_COUNT)
    ]
    ontology = crunch_terms(tmp_path / "source.pl", terms, ":- encoding(utf8).\n")
    files = [export_ontology(ontology, tmp_path / "r.pl", "recognisers"), tmp_path / "source.pl"]
    occurrence_counts = compare_with_find(ontology, files, True)
    assert None not in occurrence_counts.values() and any(occurrence_counts.values())


@needs_swipl
def test_exports_derive_facts_of_clingo_source(tmp_path):
    rng = random.Random(7)
    terms = [generate_term(rng, ASP_LEAVES, ASP_TEMPLATES, 2) for _ in range(CASE_COUNT)]
    terms = filter_data_terms("datalog", [term for term in terms if solve_with_clingo(f"p({term}).")])
    ontology = crunch_terms(tmp_path / "source.lp", terms)
    assert len(derive_prolog_statements(export_ontology(ontology, tmp_path / "o.pl"))) == 2 * len(terms)
    assert len(derive_asp_statements(export_ontology(ontology, tmp_path / "o.lp"))) == 2 * len(terms)
    # The export does not evaluate expressions, so only terms without operators equal those of the source.
    terms = [generate_term(rng, ASP_LEAVES, ["f(%s)", "f(%s,%s)", "(%s)", "(%s,%s)"], 2) for _ in range(100)]
    ontology = crunch_terms(tmp_path / "source.lp", filter_data_terms("datalog", terms))
    actual = solve_with_clingo(export_ontology(ontology, tmp_path / "o.lp").read_text(encoding="utf-8"))
    assert actual == solve_with_clingo((tmp_path / "source.lp").read_text(encoding="utf-8"))


@needs_swipl
def test_exports_derive_arbitrary_symbols(tmp_path):
    rng = random.Random(8)
    statements = {s for _ in range(CASE_COUNT) for s in generate_statements(rng) if "\0" not in "".join(s)}
    statements |= {("copy", *statement[1:]) for statement in statements}
    ontology = uc.crunch(uc.read(sorted(statements), relation="first"), effort="fast", measure="symbols")
    for name, derive in [("o.pl", derive_prolog_statements), ("o.lp", derive_asp_statements)]:
        assert sorted(derive(export_ontology(ontology, tmp_path / name))) == sorted(statements)
