import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ubercrunch.core.document import Document, Rule, SymbolTable, list_rule_lines
from ubercrunch.errors import OutputError
from ubercrunch.formats.kb.reader import read_kb
from ubercrunch.formats.kb.writer import write_kb

CANONICAL_TEXT = """\
#: ubercrunch 1
#: scope "lab"

@pair ?a ?b {
  r ?a ?b
  r ?b _:via
}

@all {
  @pair "a b" k
  ! r k k
}

@pair a b
@pair b _:a
@all
lone
says a 'x"y'
says b "\\u2028\\t'\\""
! r a b
"""


def round_trip_text(text):
    return "".join(write_kb(read_kb(text, "test").document))


def make_document(values, anonymous=False):
    row = np.arange(len(values), dtype=np.int32)[None]
    return Document(SymbolTable(values, np.full(len(values), anonymous)), {len(values): row})


def round_trip_values(values):
    document = read_kb("".join(write_kb(make_document(values))).encode().decode(), "test").document
    assert document.metadata.to_headers() == {}
    return [document.symbols.values[symbol] for symbol in document.statements[len(values)][0]]


def test_output_is_independent_of_line_order():
    head, top = CANONICAL_TEXT.rsplit("\n\n", 1)
    lines = top.splitlines()
    for seed in range(5):
        random.Random(seed).shuffle(lines)
        assert round_trip_text("\n".join([head, *lines])) == CANONICAL_TEXT


def test_an_empty_document_has_only_its_version():
    assert round_trip_text("") == "#: ubercrunch 1\n"


def test_table_of_many_chunks_is_written_completely():
    lines = [f"p {n:05}\n" for n in range(70_000)]
    assert round_trip_text("".join(lines)).splitlines(keepends=True)[1:] == lines


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text() | st.text("\"'\\#@?!_: \r\n{a\ufeff\ud800\U000e0001"), min_size=1, unique=True))
def test_any_text_round_trips(values):
    assert round_trip_values(values) == values


def test_typed_values_round_trip_distinctly():
    values = [1, 1.0, True, "1", None, "None", b"\xff", (1, "a b"), "ann"]
    assert repr(round_trip_values(values)) == repr(values)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (make_document([object()]), "could not be read back"),
        (make_document(["\ud83d" + "\ude00"]), "surrogates"),
        (make_document(["a b"], anonymous=True), "without white space"),
        (replace(make_document(["p"]), rules=(Rule((0,), ((0, 0),)),)), "rule 1: a rule needs at least one"),
    ],
)
def test_unwritable_symbol_raises_before_any_output(document, cause):
    with pytest.raises(OutputError, match=cause):
        write_kb(document)


def test_rules_keep_their_order_and_make_version_2():
    rules = 'z ?b :- p ?b ?a, q ?a, ?a != k\na ?x ":-" :- z ?x "!="\n'
    expected = f"#: ubercrunch 2\n\n@c {{\n  q k\n}}\n\n{rules}\n@c\n:- k\n! z k\n"
    assert round_trip_text(f"! z k\n:- k\n{rules}@c {{\nq k\n}}\n@c") == expected
    assert round_trip_text("#: ubercrunch 2\n:- k") == "#: ubercrunch 1\n:- k\n"


def make_random_rule(rng, symbol_count):
    names = tuple(rng.sample(["a", "b", ":-", "!=", "é#'"], rng.randint(1, 3)))
    variables = [~index for index in range(len(names))]
    terms = [*variables * 3, *range(symbol_count)]
    head, *body = (tuple(rng.choices(terms, k=rng.randint(1, 4))) for _ in range(rng.randint(1, 3)))
    inequalities = tuple(tuple(rng.choices(terms, k=2)) for _ in range(rng.randint(0, 2)))
    return Rule(head, (*body, tuple(variables)), inequalities, names)


def decode_rules(document):
    def decode_line(line, rule):
        return [("?", rule.variables[~t]) if t < 0 else repr(document.symbols.values[t]) for t in line]

    return [(len(r.body), [decode_line(line, r) for line in list_rule_lines(r)]) for r in document.rules]


@pytest.mark.parametrize("typed_values", [[], [1, "1", (1, "a")]])
def test_random_rules_round_trip(typed_values):
    values = ["p", ":-", "!=", ",", "a,b", "?a", "_:a", "@c", "#", "{", "", "a :- b", "'\"\n", *typed_values]
    symbols = SymbolTable(values, np.zeros(len(values), np.bool_))
    for seed in range(200):
        rng = random.Random(seed)
        rules = tuple(make_random_rule(rng, len(values)) for _ in range(rng.randint(1, 3)))
        text = "".join(write_kb(document := Document(symbols, {}, rules=rules)))
        assert decode_rules(read_kb(text, "test").document) == decode_rules(document), text
        assert round_trip_text(text) == text
