import json
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import ubercrunch as uc

sys.path.insert(0, str(Path(__file__).parents[3]))
from tools.oracles.rules import (
    are_isomorphic,
    canonicalize_occurrences,
    compare_with_find,
    derive_asp_statements,
    derive_ottr_statements,
    derive_prolog_statements,
    run_swipl,
    skolemize_symbol,
)

needs_swipl = pytest.mark.skipif(
    not shutil.which("swipl") and os.environ.get("CI") != "true", reason="SWI-Prolog is not installed"
)
SEEDS = int(os.environ.get("RULE_SEEDS", 3))  # Raise it for a longer search.

SPECIAL_SYMBOLS = [
    *["it's", 'say "hi"', "a\nb", "a\\b", "\t\r\x01", "<b>&", "=1+1", ":-", ",", "|", "[]", "{}", "%*", "."],
    *["length", "atom", "call", "halt", "not", "dynamic", "table", "end_of_file", "term_expansion", "name"],
    *["X", "_", "007", "7", "-0", "1.0", "1.00", "-1.5", "99999999999", "new-york", "é😀", "", "a b", "1..3"],
    *["exception", "kb_holds", "member", "c0", "occurrence", "$x", "part", "#show"],
]
RDF_OBJECTS = [
    '"a\\"\\n\\\\ é) .\\u0001"@en',
    '"007"^^<http://www.w3.org/2001/XMLSchema#integer>',
    '""',
    '"none"',
    "<http://www.w3.org/1999/02/22-rdf-syntax-ns#nil>",
]

HOUSEHOLDS = """
name ann "Ann Lee"
@couple ?a ?b {
  married ?a ?b
  married ?b ?a
}
@household ?a ?b ?child {
  @couple ?a ?b
  parent ?a ?child
  parent ?b ?child
  home ?a _:house
  home ?b _:house
}
@couple gus hal
@household ann bob cy
@household di ed flo
! parent ed flo
"""


@pytest.fixture
def save_input(tmp_path):
    def save(text, name="in.kb"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def export_to_file(tmp_path):
    def export(ontology, name, format=None):
        ontology.export(tmp_path / name, format)
        return tmp_path / name

    return export


def list_statements(ontology, is_second=False):
    rows = [tuple(map(skolemize_symbol, statement)) for statement in ontology.expand()]
    return [(*row[1:2], row[0], *row[2:]) for row in rows] if is_second else rows


def make_random_ontology(rng, generate_line, generate_argument, concepts, is_second=False):
    """Several small ontologies in one file, over so few symbols that lines and exceptions collide."""
    text, calls = [f'#: relation "{"second" if is_second else "first"}"'], []

    def generate_block(slots, callees, max_lines):
        stated = [generate_line(slots) for _ in range(rng.randint(0, max_lines))]
        made = []
        for name, parameters, lines in (
            rng.choices(callees, k=rng.randint(0, max_lines - 1)) if callees else ()
        ):
            arguments = {parameter: generate_argument(parameter, slots) for parameter in parameters}
            text.append(" ".join([name, *arguments.values()]))
            made += [[arguments.get(t, t) for t in terms] for terms in lines if "_:u" not in terms]
        excepted = rng.sample(made, min(len(made), rng.randint(0, max_lines // 2))) + [
            generate_line(slots)
        ] * rng.randint(0, 1)
        for mark, lines in [("", stated), ("! ", excepted)]:
            text.extend(mark + " ".join([*t[1:2], t[0], *t[2:]] if is_second else t) for t in lines)
        return stated + made

    for index in range(concepts):
        parameters = rng.sample(["?x", "?y", "?r", "?X"], rng.randint(0, 4))
        text.append(" ".join([f"@c{index}", *parameters, "{"]))
        lines = generate_block(parameters * 2 + rng.choice([[], ["_:u"]]), calls[index // 4 * 4 :], 3)
        text.append("}")
        calls.append((f"@c{index}", parameters, lines))
    for index in range(concepts):
        generate_block(["_:top"], calls[index : index + 1], 4)
    return "\n".join(text)


def make_general_ontology(seed, concepts=24):
    rng = random.Random(seed)
    relations, entities = ([json.dumps(s) for s in rng.sample(SPECIAL_SYMBOLS, k)] for k in (8, 6))

    def generate_line(slots):
        relation = rng.choice(slots if slots and rng.random() < 0.15 else [*relations, "p", "p"])
        return [relation, *rng.choices(entities + slots * 3, k=rng.choice([0, 1, 2, 2, 3]))]

    def generate_argument(_, slots):
        return rng.choice(entities + relations[:2] + slots * 2)

    return make_random_ontology(rng, generate_line, generate_argument, concepts, is_second=seed % 2)


@pytest.mark.parametrize("seed", range(SEEDS * 3))
def test_clingo_derives_the_statements_of_random_ontologies(seed, save_input, export_to_file):
    ontology = uc.load(save_input(make_general_ontology(seed)))
    assert are_isomorphic(
        derive_asp_statements(export_to_file(ontology, "o.lp")), list_statements(ontology, seed % 2)
    )


@needs_swipl
@pytest.mark.parametrize("seed", range(SEEDS))
def test_prolog_derives_the_statements_of_random_ontologies(seed, save_input, export_to_file):
    ontology = uc.load(save_input(make_general_ontology(seed, 60)))
    assert are_isomorphic(
        derive_prolog_statements(export_to_file(ontology, "o.pl")), list_statements(ontology, seed % 2)
    )


def test_comparison_distinguishes_skolem_terms():
    one, two = ("sk", "1"), ("sk", "2")
    assert are_isomorphic([("p", one), ("q", one)], [("p", two), ("q", two)])
    assert not are_isomorphic([("p", one), ("q", one)], [("p", one), ("q", two)])


def test_programs_have_the_expected_text(save_input, export_to_file):
    ontology = uc.load(save_input(HOUSEHOLDS))
    lines = export_to_file(ontology, "o.pl").read_text().splitlines()
    assert {
        "married(B, A) :- couple(A, B).",
        "couple(A, B) :- household(_, A, B, _).",
        "parent(B, Child) :- household(_, _, B, Child), \\+ exception(parent(B, Child)).",
        "home(A, sk(house, Call)) :- household(Call, A, _, _).",
        "household(1, ann, bob, cy).",
        "exception(parent(ed, flo)).",
        "name(ann, 'Ann Lee').",
    } <= set(lines)
    assert 'name(ann, "Ann Lee").' in export_to_file(ontology, "o.lp").read_text()


def list_built_in_predicates():
    goal = (
        "forall((member(M, [system, user]), current_predicate(M:N/A)), format('~w ~w~n', [N, A])),"
        "forall(current_op(_, _, N), format('~w 0~n~w 1~n~w 2~n', [N, N, N]))"
    )
    listed = subprocess.run(
        ["swipl", "-g", goal, "-t", "halt"], capture_output=True, text=True, check=True, timeout=60
    )
    return [line.rsplit(" ", 1) for line in listed.stdout.splitlines() if line[:1] != "$"]


@needs_swipl
def test_relations_may_be_named_like_any_built_in_predicate(save_input, export_to_file):
    lines = [" ".join([json.dumps(name), *["?x"] * int(arity)]) for name, arity in list_built_in_predicates()]
    assert len(lines) > 500
    ontology = uc.load(save_input('#: relation "first"\n@all ?x {\n' + "\n".join(lines) + "\n}\n@all a"))
    assert are_isomorphic(
        derive_prolog_statements(export_to_file(ontology, "o.pl")), list_statements(ontology)
    )


@needs_swipl
def test_python_values_stay_distinct(export_to_file):
    ontology = uc.crunch([("p", 1), ("p", "1"), ("p", 1.0), ("p", None), ("p", (1, 2))], effort="fast")
    for found in (
        derive_prolog_statements(export_to_file(ontology, "o.pl")),
        derive_asp_statements(export_to_file(ontology, "o.lp")),
    ):
        assert sorted(value for _, value in found) == ["'1'", "(1, 2)", "1", "1.0", "None"]


NESTED = """
#: format "prolog"
#: relation "first"
@pair ?t ?a ?b {
  "pair()" ?t ?a ?b
}
@ring ?m ?a ?b {
  ring ?m _:list
  "(list)" _:list ?a _:pair
  @pair _:pair ?a ?b
}
@tagged ?f ?a {
  tag _:t
  ?f _:t ?a
}
@edge ?a ?b {
  edge _:e
  "(operators)" _:e ?a - ?b
}
@ring m1 a "\\"text\\""
@ring m2 1.5 _:shared
"f()" _:shared "Ann Lee"
@tagged "g()" a
@tagged "h()" b
@edge a b
@weight ?m ?w {
  weight ?m ?w
}
@weight m1 1.0
@weight m1 1.00
! weight m1 1.0
"""
NESTED_FACTS = """
ring(m1, [a, pair(a, "text")]). ring(m2, [1.5, pair(1.5, f('Ann Lee'))]).
tag(g(a)). tag(h(b)). edge(a-b). weight(m1, 1.00).
"""


@needs_swipl
def test_nested_terms_round_trip(save_input, export_to_file):
    program, facts = export_to_file(uc.load(save_input(NESTED)), "o.pl"), save_input(NESTED_FACTS, "facts.pl")
    assert Counter(derive_prolog_statements(program)) == Counter(run_swipl([facts], f"stated(['{facts}'])"))
    assert "ring(M, [A, pair(A, B)]) :- ring_2(M, A, B)." in program.read_text()


@needs_swipl
def test_learned_concepts_derive_the_prolog_facts(save_input, export_to_file):
    facts = [":- op(700, xfx, likes).", ":- discontiguous step/2, path/2, says/2."]
    for i in range(30):
        facts += [
            f"step(s{i}, move(b{i}, at(p{i % 7}, -{i}.5), [x{i}|y])).",
            f"path(s{i}, [{', '.join(f'n{i}_{j}' for j in range(20))}]).",
            f"says(s{i}, (b{i} likes {{'B {i}'}}, \"s\")).",
        ]
    source = save_input("\n".join(facts), "facts.pl")
    ontology = uc.crunch(uc.read(source), effort="fast", measure="symbols")
    derived = [s for s in derive_prolog_statements(export_to_file(ontology, "o.pl")) if s[0] != ":-"]
    assert ontology.concepts
    assert Counter(derived) == Counter(run_swipl([source], f"stated(['{source}'])"))


@needs_swipl
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_prolog_terms_round_trip_and_are_recognized(seed, save_input, export_to_file):
    rng = random.Random(seed)

    def generate_term(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(["{0}", "{0}", "{1}", "'it''s'", '"s"', "-1.5", "[]", "'7'", "7", "table"])
        inner = ", ".join(generate_term(depth - 1) for _ in range(rng.randint(1, 2)))
        return rng.choice(["f(%s)", "'G h'(%s)", "[%s]"]) % inner

    shapes = [f"p{i}({{0}}, {generate_term(3)})." for i in range(4)]
    facts = {s.format(f"a{i}", f"b{i % 9}") for i in range(25) for s in shapes if rng.random() < 0.95}
    source = save_input("\n".join(sorted(facts)), "facts.pl")
    ontology = uc.crunch(uc.read(source), effort="fast", measure="symbols")
    derived = derive_prolog_statements(export_to_file(ontology, "o.pl"))
    assert Counter(derived) == Counter(run_swipl([source], f"stated(['{source}'])"))
    agreed = compare_with_find(
        ontology, [export_to_file(ontology, "r.pl", "recognisers"), source], True
    ).values()
    assert None not in agreed and any(agreed)


@needs_swipl
def test_datalog_expressions_are_not_evaluated(save_input, export_to_file):
    ontology = uc.load(save_input("p(1..3).", "facts.lp"))
    expected = [("p", ("term", "(operators)", ("[]", "1", "..", "3")))]
    assert derive_prolog_statements(export_to_file(ontology, "o.pl")) == expected
    assert derive_asp_statements(export_to_file(ontology, "o.lp")) == expected


def test_learned_concepts_derive_the_clingo_facts(save_input, export_to_file):
    facts = "".join(
        f'on(b{i}, at(({i}, -1), "x\\"{i}")). generate_block(b{i}, f(g(b{i}))).\n' for i in range(30)
    )
    source = save_input(facts, "facts.lp")
    ontology = uc.crunch(uc.read(source), effort="fast", measure="symbols")
    program = export_to_file(ontology, "o.lp")
    assert ontology.concepts
    assert Counter(derive_asp_statements(program)) == Counter(derive_asp_statements(source))
    assert '"x\\"7"' in program.read_text()


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ('p "a\\u0000b"', "o.lp", "NUL"),
        ("p " + "a " * 1100, "o.pl", "SWI-Prolog allows 1,024"),
        ("likes ann bob", "o.stottr", "is for RDF data"),
        ("<a:p> <a:s> <a:o> <a:g>", "o.stottr", "named graphs"),
        ("<a:p> <a:s> <http://ns.ottr.xyz/0.4/none>", "o.stottr", "drops every instance"),
        ('<a:p> "\\"s\\"" <a:o>', "o.stottr", "cannot be a subject"),
        ("_:p <a:s> <a:o>", "o.stottr", "cannot be a predicate"),
    ],
)
def test_unsupported_input_is_rejected(text, name, cause, save_input, export_to_file, tmp_path):
    with pytest.raises(uc.OutputError, match=cause):
        export_to_file(uc.load(save_input(f'#: relation "first"\n{text}')), name)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("seed", range(SEEDS * 3))
def test_ottr_expands_to_the_graph(seed, save_input, export_to_file):
    rng = random.Random(seed)
    iris = ["<http://a.org/s>", "<http://a.org/1.>", "<http://b.org/é#x>"]
    predicates = ["<http://a.org/p>", "<urn:q>"]

    def generate_node(slots):
        return rng.choice(iris + [slot for slot in slots if slot != "?r"])

    def generate_predicate(slots):
        return rng.choice(predicates + [slot for slot in slots if slot == "?r"])

    def generate_line(slots):
        return [
            generate_predicate(slots),
            generate_node(slots),
            rng.choice([generate_node(slots), json.dumps(rng.choice(RDF_OBJECTS))]),
        ]

    text = make_random_ontology(
        rng,
        generate_line,
        lambda p, slots: (generate_predicate if p == "?r" else generate_node)(slots),
        8,
        seed % 2,
    )
    ontology = uc.load(save_input('#: prefixes {"a": "http://a.org/", "ottr": "urn:"}\n' + text))
    assert are_isomorphic(
        derive_ottr_statements(export_to_file(ontology, "o.stottr")), list_statements(ontology, seed % 2)
    )


def test_ottr_keeps_the_parts_of_a_call_with_an_exception(save_input, export_to_file):
    text = HOUSEHOLDS.replace('name ann "Ann Lee"', '#: prefixes {"a": "a:"}')
    for word in ["married", "parent", "home", "gus", "hal", "ann", "bob", "cy", "di", "ed", "flo"]:
        text = text.replace(f" {word}", f" <a:{word}>")
    written = export_to_file(uc.load(save_input(text)), "o.stottr").read_text()
    assert "uc:Household [ ottr:IRI ?a, ottr:IRI ?b, ?child ] :: {\n    uc:Couple(?a, ?b)," in written
    assert "uc:Household(a:ann, a:bob, a:cy) ." in written
    assert "uc:Couple(a:di, a:ed) ." in written
    assert "uc:Statement(a:di, a:parent, a:flo) ." in written


FAMILY_RULES = """
#: relation "first"
ancestor ?elder ?x :- parent ?elder ?x
ancestor ?elder ?x :- ancestor ?elder ?y, parent ?y ?x
sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b
adult ?a :- parent ?a ?child, ?a != ann
?r ?b ?a :- symmetric ?r, ?r ?a ?b
symmetric married
married ann al
parent ann bob
parent ann cy
parent bob di
parent di ed
! ancestor ann di
"""
LANGUAGES = [
    pytest.param("o.pl", derive_prolog_statements, marks=needs_swipl, id="prolog"),
    pytest.param("o.lp", derive_asp_statements, id="asp"),
]


def make_rule_ontology(seed, case_count):
    """Return `case_count` cases in one file, each with its own relations, and some rules that span them."""
    rng = random.Random(seed)
    names = [*SPECIAL_SYMBOLS, "statement", "derived", "sk_"]
    entities = [json.dumps(symbol) for symbol in rng.sample(names, 3)]
    pool = [json.dumps(symbol) for symbol in names] + [f"p{index}" for index in range(3 * case_count)]
    rng.shuffle(pool)
    lines = [f'#: relation "{"second" if seed % 2 else "first"}"']

    def format_line(terms):
        return " ".join([*terms[1:2], terms[0], *terms[2:]] if seed % 2 else terms)

    def add_case(case, arities):
        def generate_terms(arguments):
            relation = rng.choice(list(arities))
            return [relation, *rng.choices(arguments, k=arities[relation])]

        body = [generate_terms(["?x", "_:u", entities[0]]) for _ in range(2)]
        body += [[rng.choice(["_:u", "?x"]), "?x", "_:u"], [f"kind{case}", "_:u"]] * (rng.random() < 0.3)
        lines.extend([f"@c{case} ?x {{", *map(format_line, body), "}"])
        lines.extend(f"@c{case} {entity}" for entity in rng.sample(entities, 2))
        lines.extend(format_line(generate_terms([*entities, "_:top"])) for _ in range(9))
        lines.extend("! " + format_line(generate_terms(entities)) for _ in range(rng.choice([0, 3, 6])))
        lines.append(format_line([f"kind{case}", rng.choice(list(arities))]))
        for _ in range(5):
            terms = ["?a", "?b", "?A"] * 3 + entities[:1]
            body = [generate_terms(terms) for _ in range(rng.randint(1, 3))] if case else []
            relations = list(arities)
            if not case or rng.random() < 0.3:
                body += [[f"kind{case}", "?r"], ["?r", *rng.choices(terms, k=2)]][: rng.randint(1, 2)]
                relations += ["?r"] * 3
            if not (variables := [term for line in body for term in line if term[0] == "?"]):
                continue
            operands = variables * 3 + entities[:2]
            head = [rng.choice(relations), *generate_terms(operands)[1:]]
            tests = [f"{rng.choice(variables)} != {rng.choice(operands)}"] * (rng.random() < 0.35)
            lines.append(f"{format_line(head)} :- {', '.join([*map(format_line, body), *tests])}")

    for case in range(case_count):
        add_case(case, {pool.pop(): arity for arity in (2, 2, rng.choice([0, 1, 1, 3]))})
    return "\n".join(lines)


@pytest.mark.parametrize(("name", "derive_statements"), LANGUAGES)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_programs_derive_the_closure_of_random_rules(
    seed, name, derive_statements, save_input, export_to_file
):
    text = make_rule_ontology(seed, 30)
    # Random exceptions seldom meet a rule, so some of the derived statements become exceptions too.
    stored = set(uc.load(save_input(re.sub(r"(?m)^.*\?[abAr]\b.*$", "", text))).expand())
    derived = [
        s for s in uc.load(save_input(text)).expand() if s not in stored and set(map(type, s)) == {str}
    ]
    text += "".join(f"\n! {' '.join(map(json.dumps, statement))}" for statement in sorted(derived)[::6])
    ontology = uc.load(save_input(text))
    closure = ontology._view.cache.closure
    assert sum(closure.derived_counts) > 30 and sum(closure.exception_counts) > 3
    assert are_isomorphic(
        derive_statements(export_to_file(ontology, name)), list_statements(ontology, seed % 2)
    )


def test_rules_have_the_expected_text(save_input, export_to_file):
    ontology = uc.load(save_input(re.sub(r"(?m)^\?r.*", "", FAMILY_RULES)))
    assert {
        "ancestor(Elder, X) :- ancestor(Elder, Y), parent(Y, X), \\+ exception(ancestor(Elder, X)).",
        "sibling(A, B) :- parent(P, A), parent(P, B), A \\== B.",
        "adult(A) :- parent(A, _), A \\== ann.",
    } <= set(export_to_file(ontology, "o.pl").read_text().splitlines())
    ontology = uc.load(save_input(FAMILY_RULES))
    assert {
        "derived(R, B, A) :- symmetric(R), statement(R, A, B).",
        "statement(married, X1, X2) :- married(X1, X2).",
        "married(X1, X2) :- derived(married, X1, X2).",
    } <= set(export_to_file(ontology, "o.pl").read_text().splitlines())
    asp_text = export_to_file(ontology, "o.lp").read_text()
    assert "sibling(A, B) :- parent(P, A), parent(P, B), A != B." in asp_text


@needs_swipl
def test_prolog_starts_a_join_at_the_bound_argument(save_input, export_to_file):
    lines = [
        '#: relation "first"',
        "uncle ?u ?x :- brother ?u ?p, parent ?p ?x",
        "nephew ?x ?u :- male ?x, uncle ?u ?x",
        *(f"brother u{i} p{i}\nparent p{i} c{i}\nmale c{i}" for i in range(3_000)),
    ]
    ontology = uc.load(save_input("\n".join(lines)))
    program = export_to_file(ontology, "o.pl")
    assert "(   var(U), nonvar(X)\n    ->  parent(P, X), brother(U, P)\n" in program.read_text()
    assert sorted(derive_prolog_statements(program)) == sorted(list_statements(ontology))
    assert "var(" not in export_to_file(ontology, "o.lp").read_text()


@pytest.mark.parametrize(("name", "derive_statements"), LANGUAGES)
def test_exception_derives_nothing_in_a_left_recursion(name, derive_statements, save_input, export_to_file):
    statements = derive_statements(export_to_file(uc.load(save_input(FAMILY_RULES)), name))
    descendants = [row[2] for row in statements if row[:2] == ("ancestor", "ann")]
    assert sorted(descendants) == ["bob", "cy"]
    assert {("ancestor", "bob", "ed"), ("married", "al", "ann")} <= set(statements)


@pytest.mark.parametrize(("name", "derive_statements"), LANGUAGES)
def test_rules_without_statements_derive_nothing(name, derive_statements, save_input, export_to_file):
    ontology = uc.load(save_input('#: relation "first"\np ?x :- member ?x ?y\n?r ?x :- ?r ?x ?x'))
    assert derive_statements(export_to_file(ontology, name)) == []


@needs_swipl
def test_rules_may_use_any_built_in_predicate_or_operator(save_input, export_to_file):
    lines = ['#: relation "first"', "seed a"]
    for index, (name, arity) in enumerate(list_built_in_predicates()):
        goal = " ".join([json.dumps(name), *["?x"] * int(arity)])
        lines += [f"{goal} :- seed ?x"] * (index % 5 > 0)
        lines.append(f"found ?x {index} :- seed ?x, {goal}, ?x != {json.dumps(name)}")
    ontology = uc.load(save_input("\n".join(lines)))
    assert are_isomorphic(
        derive_prolog_statements(export_to_file(ontology, "o.pl")), list_statements(ontology)
    )


@needs_swipl
def test_rules_about_nested_or_aliased_terms_are_written_as_facts(save_input, export_to_file, caplog):
    rules = """
        wraps ?t ?a :- tag ?t, "g()" ?t ?a
        wrapped ?t :- wraps ?t ?a
        weight m2 1.0
        same ?a ?b :- weight ?a ?w, weight ?b ?w, ?a != ?b
        ringed ?m ?list :- ring ?m ?list
    """
    program = export_to_file(uc.load(save_input(NESTED + rules)), "o.pl")
    derived = """
        wraps(g(a), a). wrapped(g(a)). weight(m2, 1.0).
        ringed(m1, [a, pair(a, "text")]). ringed(m2, [1.5, pair(1.5, f('Ann Lee'))]).
    """
    facts = save_input(":- discontiguous weight/2.\n" + NESTED_FACTS + derived, "facts.pl")
    assert Counter(derive_prolog_statements(program)) == Counter(run_swipl([facts], f"stated(['{facts}'])"))
    assert "wrapped(T) :- wraps(T, _)." in program.read_text()
    assert "% Rule 1 is written as the facts that it derives" in program.read_text()
    assert "instead of rules 1, 3;" in caplog.text


def test_aliased_rule_about_locals_is_rejected(save_input, export_to_file):
    text = '#: format "prolog"\n#: relation "first"\n@c ?w {\nweight _:u ?w\n}\n@c 1.0\n@c 1.00\n'
    with pytest.raises(uc.OutputError, match="cannot write rule 1 as a clause"):
        export_to_file(uc.load(save_input(text + "heavy ?x :- weight ?x 1.0")), "o.pl")


def test_ottr_has_the_derived_triples_about_locals(save_input, export_to_file, caplog):
    text = """#: relation "first"
        @home ?a {
          <a:lives> ?a _:house
          <a:kind> _:house <a:house>
        }
        @resident ?a {
          @home ?a
          <a:kind> ?a <a:person>
        }
        <a:owner> ?h ?a :- <a:lives> ?a ?h, <a:rich> ?a <a:yes>
        @resident <a:ann>
        @resident <a:bob>
        <a:rich> <a:ann> <a:yes>
    """
    ontology = uc.load(save_input(text))
    path = export_to_file(ontology, "o.stottr")
    assert are_isomorphic(derive_ottr_statements(path), list_statements(ontology))
    assert "uc:Resident(<a:bob>) ." in path.read_text()
    assert "the ottr export has the derived statements instead of the rule" in caplog.text


def run_recognizers(ontology, data, export_to_file, goal="occurrence(_)"):
    files = [export_to_file(ontology, "r.pl", "recognisers"), export_to_file(uc.load(data), "facts.pl")]
    return run_swipl(files, f"found({goal})")


@needs_swipl
@pytest.mark.parametrize("seed", range(SEEDS))
def test_recognizers_agree_with_find(seed, save_input, export_to_file):
    rng = random.Random(seed)
    relations = [json.dumps(relation) for relation in rng.sample(SPECIAL_SYMBOLS, 2)]
    entities = [json.dumps(symbol) for symbol in rng.sample(SPECIAL_SYMBOLS, 3)]

    def generate_line(slots):
        relation = rng.choice(["?r", *relations * 3] if "?r" in slots else relations)
        return [relation, *rng.choices(entities[:1] + slots, k=rng.choice([1, 2, 2]))]

    text = make_random_ontology(rng, generate_line, lambda _, slots: rng.choice(entities + slots), 12)
    rings = "@c12 ?x ?y ?z {\nR ?x ?y\nR ?y ?z\nR ?z ?x\n}\n"
    rings += "@c13 ?x ?y ?z {\nR ?x ?y\nR ?x ?z\nR _:a _:b\nR _:b _:a\n}"
    ontology = uc.load(save_input(f"{text}\n{rings.replace('R', relations[0])}"))
    new = [generate_line([*entities, f"_:n{rng.randrange(15)}"]) for _ in range(40)]
    new += [[relations[0], "_:a", "_:b"], [relations[0], "_:b", "_:a"], ["unknown", "_:n1"]]
    data = save_input("\n".join(['#: relation "first"', *map(" ".join, new)]), "new.kb")
    found, total = run_recognizers(ontology, data, export_to_file), 0
    for concept in ontology.concepts:
        if concept.expansion():
            expected = [(*o.arguments.values(), *o.locals.values()) for o in concept.occurrences(data)]
            rows = [row[1:] for row in found if row[0] in (concept.name, f"{concept.name}_2")]
            assert canonicalize_occurrences(concept, rows) == canonicalize_occurrences(
                concept, [tuple(map(skolemize_symbol, row)) for row in expected]
            )
            total += len(expected)
    assert total == len(found) > 0


@needs_swipl
def test_a_recognizer_holds_in_every_order_and_an_occurrence_in_one(save_input, export_to_file):
    ontology, data = (
        uc.load(save_input(HOUSEHOLDS)),
        save_input("married x y\nmarried y x\nmarried z z", "new.kb"),
    )
    orders = [("couple", "x", "y"), ("couple", "y", "x")]
    assert run_recognizers(ontology, data, export_to_file) in (orders[:1], orders[1:])
    assert sorted(run_recognizers(ontology, data, export_to_file, "call(couple(_, _))")) == orders


@needs_swipl
def test_recognizers_look_inside_the_terms_of_prolog_facts(save_input, export_to_file):
    rules = export_to_file(uc.load(save_input(NESTED)), "r.pl", "recognisers")
    facts = save_input(
        "ring(k, [b, pair(b, c)]). ring(l, [b, pair(c, c)]). ring(m, [d, pair(d, e)]).\n"
        "tag(g(z)). other(pair(d, e)).",
        "facts.pl",
    )
    pair = ("pair", "b", "c")
    found = run_swipl([rules, facts], "found(occurrence(_))")
    assert [row for row in found if row[0] == "ring_2"] == [
        ("ring_2", "k", "b", "c", ("[]", "b", pair), pair)
    ]
    assert sorted(row[2:] for row in found if row[0] == "pair_2") == [("b", "c"), ("c", "c"), ("d", "e")]
    assert ("tagged", "g()", "z", ("g", "z")) in found
    assert "% @edge\n% No rule: it matches how a term is written" in rules.read_text()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_ottr_expands_arbitrary_terms_unchanged(seed, save_input, export_to_file):
    rng = random.Random(seed)
    iri_parts = [*"aZ_0.-/#:é%?=~(),;'😀", "none", "%20"]
    literal_parts = [
        *"a '#<>@^.,()é😀\t\u2028",
        '\\"',
        "\\\\",
        "\\n",
        "\\r",
        "\\u0001",
        "/***",
        "***/",
        "none",
    ]
    suffixes = ["", "@en", "@en-gb", "^^<http://a.org/t>", "^^<http://www.w3.org/2001/XMLSchema#integer>"]

    def generate_iri():
        local_name = "".join(rng.choices(iri_parts, k=rng.randint(0, 3))).replace("%", "%25")
        return f"<{rng.choice(['http://a.org/', 'http://b.org/', 'urn:c:'])}{local_name.replace('#', '%23')}>"

    lines = ["@prefix a: <http://a.org/> . @prefix none: <http://b.org/> . @prefix true: <urn:c:> ."]
    for index in range(80):
        literal = f'"{"".join(rng.choices(literal_parts, k=rng.randint(0, 3)))}"{rng.choice(suffixes)}'
        lines.append(
            f"{generate_iri()} a:p _:n-{index}.x . _:n-{index}.x a:q {literal}; a:r {generate_iri()} ."
        )
        lines.append(f"{generate_iri()} {generate_iri()} {literal} .")
    ontology = uc.crunch(uc.read(save_input("\n".join(lines), "in.ttl")), effort="fast", measure="symbols")
    assert ontology.concepts
    assert are_isomorphic(
        derive_ottr_statements(export_to_file(ontology, "o.stottr")), list_statements(ontology)
    )


@needs_swipl
def test_list_tail_as_call_argument_loads(save_input, export_to_file):
    text = '#: format "prolog"\n#: relation "first"\n@wrap ?x {\np _:l\n"(list)" _:l ?x\n}\n'
    ontology = uc.load(save_input(text + '@wrap _:e\n"(operators)" _:e a | b'))
    assert derive_prolog_statements(export_to_file(ontology, "o.pl")) == [("p", ("[|]", "a", "b"))]
