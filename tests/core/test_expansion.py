import random
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch.core import expansion
from ubercrunch.core.document import Call, Definition, Document, SymbolTable
from ubercrunch.core.expansion import assign_hidden_symbols, expand
from ubercrunch.errors import InputError
from ubercrunch.formats.kb.reader import read_kb
from ubercrunch.formats.kb.writer import write_kb


def read(text):
    return read_kb(text.replace(";", "\n"), "test").document


def expand_text(text):
    return sorted("".join(write_kb(expand(read(text)))).splitlines()[1:])


@pytest.mark.parametrize(
    ("text", "statements"),
    [
        ("", []),
        ("p a; p b; ! p a", ["p b"]),
        ("@c ?r ?x {; ?r ?x k; }; @c p a; @c q b", ["p a k", "q b k"]),
        ("@c ?x ?y {; p ?x; p ?y; }; @c a b; @c b c; p a; ! p c", ["p a", "p b"]),
        ("@c ?x ?y {; p ?x; ! p ?y; }; @c a a; @c b c", ["p b"]),
        ("@c ?x ?y {; p ?x; ! p ?y; }; @c a b; @c b a", ["p a", "p b"]),
        ("@c ?x {; p ?x; q ?x; }; @d ?x {; @c ?x; ! p ?x; }; @d a; @d b; @c b", ["p b", "q a", "q b"]),
        ("@c {; p _:x; }; @c; @c", ["p _:n1", "p _:n2"]),
        ("@c {; p _:x; }; @c; q _:x _:n1", ["p _:nn1", "q _:x _:n1"]),
        ("@c {; }; @c", []),
    ],
)
def test_meaning(text, statements):
    assert expand_text(text) == statements


def test_locals_become_the_remembered_symbols():
    document = read("@c ?x {; p ?x _:u; }; @d {; q _:v; @c _:v; @c k; }; @d; all _:a _:b _:c")
    hidden = np.array([[document.symbols.values.index(name) for name in "cab"]], np.int32)
    lines = "".join(write_kb(expand(replace(document, hidden={1: hidden})))).splitlines()
    assert sorted(lines[1:]) == ["all _:a _:b _:c", "p _:c _:a", "p k _:b", "q _:c"]


def random_blocks(rng):
    """Definitions as (first line, body), then the top level, over so few symbols that lines collide."""
    arities = []

    def make_block(terms):
        lines = [" ".join(rng.choices(terms, k=rng.randint(1, 2))) for _ in range(rng.randint(0, 5))]
        lines = [rng.choice(["", "", "! "]) + line for line in lines]
        for callee in rng.choices(range(len(arities)), k=rng.randint(0, 3)) if arities else []:
            lines.append(" ".join([f"@c{callee}", *rng.choices(terms, k=arities[callee])]))
        return lines

    definitions = []
    for index in range(4):
        parameters = ["?x", "?y"][: rng.randint(0, 2)]
        body = make_block(["a", "b", *parameters * 2, *rng.choice([[], ["_:u", "_:v"]])])
        definitions.append((" ".join([f"@c{index}", *parameters, "{"]), body))
        arities.append(len(parameters))
    return definitions, make_block(["a", "b", "_:u"])


def as_text(definitions, top):
    return "\n".join([*(line for first, body in definitions for line in [first, *body, "}"]), *top])


def expand_reference(document):
    """The format's rules followed to the letter, one call at a time."""

    def expand_call(concept, arguments, hidden):
        definition = document.definitions[concept]
        slots = [*arguments, *(next(hidden) for _ in definition.locals)]

        def substitute_terms(terms):
            return tuple(slots[~term] if term < 0 else term for term in terms)

        found = set(map(substitute_terms, definition.statements))
        for call in definition.calls:
            found |= expand_call(call.concept, substitute_terms(call.arguments), hidden)
        return found - set(map(substitute_terms, definition.exceptions))

    found = as_set(document.statements)
    for concept, table in document.calls.items():
        for arguments, hidden in zip(table.tolist(), document.hidden[concept].tolist(), strict=True):
            found |= expand_call(concept, arguments, iter(hidden))
    return found - as_set(document.exceptions)


def as_set(rows):
    return {tuple(row) for table in rows.values() for row in table.tolist()}


def test_random_ontologies_mean_what_the_rules_say():
    for seed in range(300):
        document = assign_hidden_symbols(read(as_text(*random_blocks(random.Random(seed)))))
        assert as_set(expand(document).statements) == expand_reference(document), seed


def test_fresh_names_do_not_depend_on_line_order():
    for seed in range(100):
        rng = random.Random(seed)
        definitions, top = random_blocks(rng)
        before = expand_text(as_text(definitions, top))
        for lines in [top, *(body for _, body in definitions)]:
            rng.shuffle(lines)
        assert expand_text(as_text(definitions, top)) == before, seed


def make_nested_definitions(tiers, calls_per_tier):
    names = map("c{}".format, count())
    definitions = [Definition(next(names), ("x",), (), ((0, ~0),))]
    for below in range(tiers - 1):
        definitions.append(Definition(next(names), ("x",), (), (), (Call(below, (~0,)),) * calls_per_tier))
    symbols = SymbolTable(["p", "a"], np.zeros(2, bool))
    return Document(symbols, {}, tuple(definitions), {tiers - 1: np.array([[1]], np.int32)})


def test_depth_is_no_obstacle():
    assert as_set(expand(make_nested_definitions(5000, 1)).statements) == {(0, 1)}


def test_a_huge_expansion_is_refused_before_it_starts():
    with pytest.raises(InputError, match="past the limit of 100,000,000 symbols"):
        expand(make_nested_definitions(200, 2))


@pytest.mark.parametrize("name", ["chain.kb", "chain.json", "chain.ucz"])
def test_a_large_input_does_not_outgrow_the_limit_by_being_crunched(name, tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "EXPANSION_LIMIT", 10_000)
    kb = uc.read([("next", f"n{i}", f"n{i + 1}") for i in range(5000)])
    ontology = uc.crunch(kb, effort="fast")
    sizes = expansion.count_expansion_tokens(ontology.document.definitions)
    assert sum(sizes[concept] * len(table) for concept, table in ontology.document.calls.items()) > 10_000
    ontology.save(tmp_path / name)
    assert uc.load(tmp_path / name).expand() == kb


def test_many_calls_may_expand_only_in_proportion(monkeypatch):
    monkeypatch.setattr(expansion, "EXPANSION_LIMIT", 10_000)
    many = replace(make_nested_definitions(8, 2), calls={7: np.ones((1000, 1), np.int32)})
    with pytest.raises(InputError, match="the calls would expand past the limit of 60,000 symbols"):
        expand(many)
