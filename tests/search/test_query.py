"""Queries for the occurrences of a pattern."""

import random
from collections import Counter
from itertools import combinations, islice, permutations, product
from math import comb

import pytest

import ubercrunch as uc
from ubercrunch.core.canonical_form import canonicalize_body
from ubercrunch.core.document import canonicalize_document
from ubercrunch.search import query
from ubercrunch.search.query import find_disjoint_occurrences
from ubercrunch.search.state import SearchState

TRIANGLE = "@c ?a ?b ?c {\n" + "".join(f"e ?{a} ?{b}\n" for a, b in permutations("abc", 2)) + "}\n"


def make_clique(size):
    return [("e", f"v{a}", f"v{b}") for a, b in permutations(range(size), 2)]


def parse_statements(text):
    words = [line.split() for line in text.split(";")]
    return [tuple(uc.Anonymous(w[2:]) if w.startswith("_:") else w for w in line) for line in words]


def find_arguments(concept, data=None):
    return sorted(tuple(o.arguments.values()) for o in concept.occurrences(data and parse_statements(data)))


def substitute_terms(body, values):
    return {tuple(values.get(term, term) for term in line) for line in body}


def enumerate_match_classes(body, slots, data):
    """Return the orbits of the assignments to `slots` under the symmetries of `body`."""
    renamings = [dict(zip(slots, order, strict=True)) for order in permutations(slots)]
    symmetries = [
        r for r in renamings if substitute_terms(body, r) == body and all(a[0] == b[0] for a, b in r.items())
    ]
    uses = Counter(symbol for line in data for symbol in line)
    body_uses = Counter(term for line in body for term in line)
    classes = set()
    for symbols in product(uses, repeat=len(slots)):
        values = dict(zip(slots, symbols, strict=True))
        instantiated = substitute_terms(body, values)
        are_private = all(
            isinstance(values[s], uc.Anonymous) and uses[values[s]] == body_uses[s]
            for s in slots
            if s[0] == "_"
        )
        if len(instantiated) == len(body) and instantiated <= data and are_private:
            classes.add(frozenset(tuple(values[symmetry[slot]] for slot in slots) for symmetry in symmetries))
    return classes


def generate_case(rng):
    slots = [rng.choice(["?", "?", "?", "_:"]) + name for name in "wxyz"[: rng.randint(1, 4)]]
    body = {
        (rng.choice(["r", "r", "r", "s", slots[0]]), *rng.choices([*slots, *slots, "a"], k=rng.randint(0, 2)))
        for _ in range(rng.randint(1, 3))
    }
    for _ in range(rng.randint(0, 2)):
        body |= substitute_terms(body, dict(zip(slots, rng.sample(slots, len(slots)), strict=True)))
    slots = [slot for slot in slots if any(slot in line for line in body)]
    data = {
        (rng.choice("rrs"), *rng.choices("abr", k=rng.choice([0, 1, 2, 2])))
        for _ in range(rng.randint(3, 25))
    }
    planted = {s: uc.Anonymous(s[2:]) if s[0] == "_" else rng.choice("abr") for s in slots}
    return body, slots, data | substitute_terms(body, planted)


def test_against_brute_force(load_text, monkeypatch):
    # Tiny batches make the matcher resume in the middle of an anchor.
    monkeypatch.setattr(query, "_BATCH_WORDS", 20)
    monkeypatch.setattr(query, "_BATCH_ANCHORS", 3)
    rng, sizes = random.Random(0), Counter()
    for _ in range(400):
        body, slots, data = generate_case(rng)
        parameters = " ".join(slot for slot in slots if slot[0] == "?")
        text = f"@c {parameters} {{\n" + "".join(" ".join(line) + "\n" for line in sorted(body)) + "}\n"
        classes = enumerate_match_classes(body, slots, data)
        class_of = {member: members for members in classes for member in members}
        actual = [
            o.arguments | o.locals for o in load_text(text).concept("c").occurrences(sorted(data, key=repr))
        ]
        actual_classes = Counter(class_of.get(tuple(values[slot[-1]] for slot in slots)) for values in actual)
        assert actual_classes == Counter(classes), (text, data)
        sizes.update(map(len, classes))
    assert sizes[1] > 300 and sizes[2] > 50 and sizes[6] > 0


def test_overlapping_occurrences_come_once_for_each_symmetry(load_text):
    triangles = [
        set(o.arguments.values()) for o in load_text(TRIANGLE).concept("c").occurrences(make_clique(6))
    ]
    assert sorted(map(sorted, triangles)) == [list(c) for c in combinations([f"v{i}" for i in range(6)], 3)]


def test_symmetry_group_too_large_to_enumerate(load_text):
    leaves = [f"?x{i}" for i in range(11)]
    star = load_text(f"@star ?hub {' '.join(leaves)} {{\n" + "".join(f"e ?hub {x}\n" for x in leaves) + "}\n")
    data = [("e", "hub", leaf) for leaf in range(13)]
    assert len(list(star.concept("star").occurrences(data))) == comb(13, 11)


def test_streams_are_lazy_and_independent(load_text):
    path = load_text(
        "@c ?a ?b ?c ?d ?e ?f {\n"
        + "".join(f"e ?{a} ?{b}\n" for a, b in ["ab", "bc", "cd", "de", "ef"])
        + "}"
    )
    kb = uc.read(make_clique(60))  # Has about 40 billion paths.
    first, second = path.concept("c").occurrences(kb), path.concept("c").occurrences(kb)
    pairs = list(islice(zip(first, second, strict=True), 20_000))
    assert all(a == b for a, b in pairs)
    assert len({tuple(a.arguments.values()) for a, _ in pairs}) == 20_000


def test_one_symbol_may_fill_several_parameters(load_text):
    concept = load_text("@c ?a ?b {\nlikes ?a ?b\nknows ?b ?a\n}").concept("c")
    assert find_arguments(concept, "likes x x; knows x x; likes x y") == [("x", "x")]


def test_exceptions_are_not_matched(load_text):
    text = "@both ?a ?b {\nr ?a ?b\ns ?a ?b\n}\n@c ?a ?b ?unused {\n@both ?a ?b\n! s ?a ?b\n}"
    assert find_arguments(load_text(text).concept("c"), "r 1 2; r 3 4; s 3 4") == [("1", "2"), ("3", "4")]


def test_locals_of_called_concepts(load_text):
    ontology = load_text("@home ?a {\nlives ?a _:h\nhouse _:h\n}\n@c ?a {\n@home ?a\nperson ?a\n}")
    data = "person a; lives a _:1; house _:1; person b; lives b _:2; house _:2; red _:2"
    assert list(ontology.concept("c").occurrences(parse_statements(data))) == [
        ({"a": "a"}, {"h": uc.Anonymous("1")})
    ]


@pytest.mark.parametrize("body", ["likes ?a ?b\nlikes ?b ?a", "?a likes ?b\n?b likes ?a"])
@pytest.mark.parametrize("data", ["likes x y; likes y x; likes y z", "x likes y; y likes x; y likes z"])
def test_relations_first_or_second(load_text, body, data):
    assert find_arguments(load_text(f"@c ?a ?b {{\n{body}\n}}").concept("c"), data) == [("x", "y")]


def test_the_ontologys_own_statements_by_default(load_text):
    ontology = load_text("@c ?a ?b ?c {\nr ?a ?b\nr ?b ?c\n}\n@c 1 2 3\nr 3 4")
    assert find_arguments(ontology.concept("c")) == [("1", "2", "3"), ("2", "3", "4")]


def test_concept_without_matches(load_text):
    ontology = load_text("@c ?a {\nr ?a unheard-of\n}\n@void ?a {\nr ?a\n! r ?a\n}")
    assert find_arguments(ontology.concept("c"), "r 1 2") == find_arguments(ontology.concept("c")) == []
    with pytest.raises(uc.InputError, match="@void stands for no statement"):
        ontology.concept("void").occurrences()


def test_budget_truncates_the_matches():
    plain = canonicalize_document(
        uc.read([("likes", sign * i, -sign * i) for i in range(1, 2001) for sign in (1, -1)]).document
    )
    likes = plain.symbols.values.index("likes")
    body = canonicalize_body([(likes, ~0, ~1), (likes, ~1, ~0)], {0, 1}, [0, 1])[0]
    all_rows = find_disjoint_occurrences(SearchState(plain, "bits"), body)
    limited_rows = find_disjoint_occurrences(SearchState(plain, "bits"), body, budget=1000)
    assert len(all_rows) == 2000
    assert 0 < len(limited_rows) < 500
    assert limited_rows.tolist() == all_rows[: len(limited_rows)].tolist()
