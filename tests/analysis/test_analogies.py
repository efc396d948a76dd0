import doctest
import random
from itertools import count
from pathlib import Path

import pytest

import ubercrunch as uc
from ubercrunch.analysis.analogies import mapping
from ubercrunch.api import analysis

SOLAR_ATOM = Path(__file__).parents[2] / "corpora/solar-atom.kb"

FLOW, PRESSED = ("flow", "tank", "cup", "water"), ("greater", ("pressure", "tank"), ("pressure", "cup"))
WATER = [("greater", ("diameter", "tank"), ("diameter", "cup")), ("cause", PRESSED, FLOW), ("wet", "water")]
HEAT = [("flow", "stove", "pan", "heat"), ("greater", ("temperature", "stove"), ("temperature", "pan"))]


def flatten_expressions(expressions, id_first=True):
    """Nested expressions as statements, each with an anonymous id."""
    ids, lines, numbers = {}, [], count()

    def visit_term(term):
        if isinstance(term, tuple) and term not in ids:
            arguments = list(map(visit_term, term[1:]))
            ids[term] = uc.Anonymous(f"e{next(numbers)}")
            lines.append((term[0], ids[term], *arguments) if id_first else (term[0], *arguments, ids[term]))
        return ids.get(term, term)

    for expression in expressions:
        visit_term(expression)
    return lines


def make_graph(rng, prefix, size, links):
    edges = [(node, rng.randrange(node)) for node in range(1, size)]
    edges += [rng.sample(range(size), 2) for _ in range(links)]
    return sorted({(f"r{rng.randrange(5)}", f"{prefix}{a}", f"{prefix}{b}") for a, b in edges})


def prefix_symbols(lines, prefix):
    return [(relation, *(prefix + symbol for symbol in symbols)) for relation, *symbols in lines]


def assert_sound(result, base, target):
    images = dict(result.correspondences)
    assert len(set(images.values())) == len(images) == len(result.correspondences)
    for source_line, image_line in result.shared:
        assert source_line in base and image_line in target
        assert tuple(images.get(symbol, symbol) for symbol in source_line) == image_line
    assert not set(result.conjectures) & set(target)


@pytest.mark.parametrize("is_second", [False, True])
def test_solar_system_maps_to_atom(is_second):
    def orient_lines(lines):
        return [(line[1], line[0], *line[2:]) if is_second else line for line in lines]

    [best] = uc.analogies(orient_lines(uc.read(SOLAR_ATOM)))
    assert dict(best.correspondences) == {"sun": "nucleus", "planet": "electron"}
    assert best.score == len(best.shared) == 4
    assert best.conjectures == orient_lines([("hotter", "nucleus", "electron"), ("shines", "nucleus")])


def test_two_inputs_give_mappings_in_score_order():
    kb = uc.read(SOLAR_ATOM)
    best, second = uc.analogies([s for s in kb if "sun" in s], [s for s in kb if "nucleus" in s])
    assert (best.score, dict(best.correspondences)["sun"]) == (4, "nucleus")
    assert (second.score, dict(second.correspondences)["sun"]) == (2, "electron")


def test_two_inputs_may_use_the_same_names_in_other_roles():
    [best] = uc.analogies(
        [("r", "a", "b"), ("s", "b", "c"), ("t", 1)], [("r", "b", "a"), ("s", "a", "c"), ("t", 1.0)]
    )
    assert repr(sorted(best.correspondences, key=str)) == "[('a', 'b'), ('b', 'a'), ('c', 'c'), (1, 1.0)]"


def test_conjectures_keep_values_and_skolemize_entities():
    base = [
        ("orbits", "earth", "sun"),
        ("orbits", "moon", "earth"),
        ("colour", "sun", "yellow"),
        ("big", "sun"),
    ]
    best = uc.analogies(base, [("orbits", "electron", "nucleus"), ("big", "nucleus")])[0]
    assert best.conjectures == [
        ("colour", "nucleus", "yellow"),
        ("orbits", uc.Anonymous("like-moon"), "electron"),
    ]


@pytest.mark.parametrize("id_first", [True, False])
@pytest.mark.parametrize("other_function", ["diameter", "width"])
def test_functions_correspond_under_shared_structure(id_first, other_function):
    base = [
        tuple(other_function if s == "diameter" else s for s in line)
        for line in flatten_expressions(WATER, id_first)
    ]
    target = flatten_expressions(HEAT, id_first)
    best, second, *_ = uc.analogies(base, target)
    assert_sound(best, base, target)
    assert dict(best.correspondences).items() >= {"pressure": "temperature", "tank": "stove"}.items()
    assert dict(second.correspondences)[other_function] == "temperature" and second.score < best.score
    assert "cause" in [line[0] for line in best.conjectures]


def test_functions_do_not_correspond_without_shared_structure():
    [best] = uc.analogies(
        flatten_expressions([FLOW, ("pressure", "tank")]),
        flatten_expressions([HEAT[0], ("temperature", "stove")]),
    )
    assert [source_line[0] for source_line, _ in best.shared] == ["flow"]


def test_a_statement_is_not_shared_unless_its_expressions_are():
    base = flatten_expressions([("cause", ("near", "a", "b"), ("pulls", "a", "b"))])
    [best] = uc.analogies(base, flatten_expressions([("cause", ("charged", "x"), ("pulls", "x", "y"))]))
    assert [source_line[0] for source_line, _ in best.shared] == ["pulls"]


@pytest.mark.parametrize("seed", range(3))
def test_incomplete_copies_are_found_in_noise(seed):
    rng = random.Random(seed)
    graph = make_graph(rng, "n", 60, 120)
    halves = [[line for line in prefix_symbols(graph, side) if rng.random() > 0.05] for side in "xy"]
    lines = [*halves[0], *halves[1], *make_graph(rng, "noise", 3000, 1000)]
    best = uc.analogies(lines, effort="fast")[0]
    assert_sound(best, set(lines), set(lines))
    assert sum(a[1:] == b[1:] for a, b in best.correspondences) >= 58
    rng.shuffle(lines)
    assert uc.analogies(lines, effort="fast")[0] == best


@pytest.mark.parametrize("seed", range(6))
def test_mappings_are_sound_with_hubs_and_repeated_arguments(seed):
    rng = random.Random(seed)
    entities = [f"n{number}" for number in range(40)] + ["hub"] * 25

    def make_lines():
        return {(rng.choice("pq"), *rng.choices(entities, k=rng.randint(1, 4))) for _ in range(900)}

    base = make_lines()
    for target in [None, make_lines(), set(prefix_symbols(base, "twin"))]:
        result = uc.analogies(base, target, effort="fast")
        assert [a.score for a in result] == sorted((len(a.shared) for a in result), reverse=True)
        for analogy in result:
            assert_sound(analogy, base, target or base)
    assert len(result[0].shared) == len(base)


def test_search_stops_early_on_a_small_input():
    stars = [("has", f"centre{i}", f"ray{i}-{j}") for i in range(100) for j in range(8)]
    assert uc.analogies(stars)[0].score == 8
    domain, budget = mapping.AnalogyDomain(uc.read(stars).document), 2_000_000
    pool = mapping.SeedPool(domain, domain, mapping.select_seeds(domain, domain, 0), budget)
    pool.run_trials(10)
    pool.extend_unfinished_trials()
    assert 0 < pool.step_count < budget // 10


def test_a_shared_constant_is_neither_a_correspondence_nor_a_link():
    lines = [line for v in "ab" for line in [("type", v, "Box"), ("has", v, v * 2), ("type", v * 2, "Dial")]]
    best = uc.analogies(lines)[0]
    assert (len(best.correspondences), best.score) == (2, 3)


def test_step_budget_truncates_a_large_mapping(monkeypatch):
    monkeypatch.setitem(mapping._STEP_BUDGETS, "fast", 20_000)
    chain = [("next", f"a{i}", f"a{i + 1}") for i in range(20_000)]
    hub = [("in", f"a{i}", "hub") for i in range(20_000)]
    best = uc.analogies(chain + hub, prefix_symbols(chain + hub, "b"), effort="fast")[0]
    assert not best.finished and 100 < len(best.shared) < 20_000


@pytest.mark.parametrize("lines", [[], [("alone",)], [("r", "a", "b")], [("r", "a", "b"), ("r", "c", "d")]])
def test_no_analogy(lines):
    assert uc.analogies(lines) == uc.analogies(lines, [("other", "x")]) == uc.analogies([], lines) == []


@pytest.mark.parametrize("option", [{"top": -1}, {"effort": "huge"}, {"seed": -1}])
def test_invalid_options_are_rejected(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        uc.analogies([], **option)


def test_docstring():
    failed, attempted = doctest.testmod(analysis)
    assert attempted and not failed


def test_derived_statements_are_mapped(load_text):
    base = load_text("attracts ?b ?a :- orbits ?a ?b\norbits planet sun\nheavier sun planet")
    target = [("orbits", "electron", "nucleus"), ("heavier", "nucleus", "electron")]
    assert uc.analogies(base, target)[0].conjectures == [("attracts", "nucleus", "electron")]
