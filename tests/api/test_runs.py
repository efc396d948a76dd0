"""`Ontology.apply` and `Ontology.update`."""

import random
from collections import Counter
from pathlib import Path

import pytest

import ubercrunch as uc
from ubercrunch.search import apply
from ubercrunch.search.conversion import canonicalize_definitions

CORPORA = Path(__file__).parents[2] / "corpora"
COUPLE = "@couple ?him ?her {\n husband ?him ?her\n wife ?her ?him\n}\n"


@pytest.fixture
def save_as_text(tmp_path):
    def save(ontology):
        ontology.save(tmp_path / "saved.kb")
        assert uc.read(tmp_path / "saved.kb") == ontology.expand()
        return (tmp_path / "saved.kb").read_text()

    return save


@pytest.fixture(params=["global", "local"])
def search_scope(request, monkeypatch):
    """Run a test with a global search, and with the local search of large inputs."""
    if request.param == "local":
        monkeypatch.setattr(apply, "MIN_INCREMENTAL_STATEMENTS", 0)
        monkeypatch.setattr(apply, "MAX_NEIGHBORHOOD_FRACTION", 1)
        monkeypatch.setattr(
            apply.IncrementalSearch, "search_globally", lambda _: pytest.fail("searched globally")
        )


def make_couples(*span):
    return [
        line for i in range(*span) for line in [("husband", f"h{i}", f"w{i}"), ("wife", f"w{i}", f"h{i}")]
    ]


def make_homes(count, house):
    return [line for i in range(count) for line in [("owns", f"p{i}", house(i)), ("house", house(i))]]


def count_instances(ontology):
    return {concept.name: concept.instance_count for concept in ontology.concepts}


def assert_invariants(ontology):
    document = ontology.document
    uses = Counter(call.concept for definition in document.definitions for call in definition.calls)
    uses.update({index: len(table) for index, table in document.calls.items()})
    bodies = [definition.body for definition in canonicalize_definitions(document).values()]
    assert len(set(bodies)) == len(document.definitions)
    for index, (definition, body) in enumerate(zip(document.definitions, bodies, strict=True)):
        assert uses[index] >= 2 and body.is_learnable()
        assert body.parameter_count == len(definition.parameters)


def make_random_definitions(rng):
    """Return anything that the format allows: disconnected bodies,
    unused slots, exceptions, relations as parameters."""
    text, arities = "", []
    for number in range(rng.randint(1, 5)):
        parameters = [f"?{name}" for name in "zyxw"[: rng.randint(0, 4)]]
        terms = [*parameters, *parameters, "k", *rng.choice([[], [], ["_:l"], ["_:l", "_:m"]])]

        def make_statement(terms=terms, parameters=parameters):
            relation = rng.choice([*"pqrpqr", *parameters[:1]])
            return " ".join([relation, *rng.choices(terms, k=rng.randint(1, 2))])

        body = [make_statement() for _ in range(rng.randint(0, 4))]
        for inner in rng.choices(range(number), k=rng.randint(0, 2)) if number else ():
            body.append(" ".join([f"@c{inner}", *rng.choices(terms, k=arities[inner])]))
        body += [f"! {make_statement()}" for _ in range(rng.choice([0, 0, 1, 4]))]
        text += "\n".join([" ".join([f"@c{number}", *parameters, "{"]), *body, "}\n"])
        arities.append(len(parameters))
    return text, arities


def make_random_calls(rng, arities, count):
    symbols = ["p", "k", *(f"e{i}" for i in range(count)), *(f"_:a{i}" for i in range(count))]
    called = rng.choices(range(len(arities)), k=count)
    lines = [" ".join([f"@c{c}", *rng.choices(symbols, k=arities[c])]) for c in called]
    lines += [f"{rng.choice(['', '! '])}p {' '.join(rng.choices(symbols, k=2))}" for _ in range(count // 4)]
    return "\n".join(lines) + "\n"


def test_apply_keeps_definitions_as_written(load_text, save_as_text):
    family = "@family ?kid ?mum ?dad {\n  @couple ?dad ?mum\n  father ?dad ?kid\n  mother ?mum ?kid\n}\n"
    kids = [line for i in range(20) for line in [("father", f"h{i}", f"k{i}"), ("mother", f"w{i}", f"k{i}")]]
    result = load_text(COUPLE + family + "@couple old older\n").apply(
        [*make_couples(50), *kids, ("odd", "one")]
    )
    assert count_instances(result) == {"family": 20, "couple": 50}
    assert (result.leftover_count, result.unused) == (1, ())
    assert all(concept.saving > 0 for concept in result.concepts)
    assert sum(concept.saving for concept in result.concepts) == pytest.approx(result.saving)
    text = save_as_text(result)
    assert family in text and "@family k7 w7 h7\n" in text and "older" not in text


def test_apply_learns_nothing(load_text):
    result = load_text(COUPLE).apply(make_homes(40, "h{}".format))
    assert (result.concepts, result.saving, result.leftover_count) == ((), 0, 80)
    assert result.unused == (uc.Unused("couple", "no occurrence"),)


def test_apply_to_nothing_and_of_nothing(load_text):
    assert load_text(COUPLE).apply([]).unused == (uc.Unused("couple", "no occurrence"),)
    assert load_text("").apply(make_couples(3)).leftover_count == 6


def test_the_cost_of_an_unused_concept_is_exact(load_text):
    ontology = load_text(COUPLE)
    (unused,) = ontology.apply(make_couples(2), measure="symbols").unused
    # The definition has 9 symbols, and each call saves 3.
    assert unused == uc.Unused("couple", "too costly", 2, 3.0)
    forced = ontology.apply(make_couples(2), every=True)
    assert count_instances(forced) == {"couple": 2}
    assert forced.after.symbols - forced.before.symbols == 3


def test_an_occurrence_that_takes_much_backtracking(load_text):
    ring = "@ring ?0 ?1 ?2 ?3 ?4 ?5 {\n" + "".join(f" to ?{i} ?{(i + 1) % 6}\n" for i in range(6)) + "}\n"
    dead_ends = [("to", f"n{i}", f"leaf{i}.{j}") for i in range(6) for j in range(400)]
    data = [*dead_ends, *(("to", f"n{i}", f"n{(i + 1) % 6}") for i in range(6))]
    data += [("to", f"n{i}", f"twig{i}.{j}") for i in range(6) for j in range(400)]
    (unused,) = load_text(ring).apply(data).unused
    assert (unused.reason, unused.occurrences) == ("too costly", 1)


def test_other_reasons(load_text):
    duplicate = "@pair ?a ?b {\n wife ?a ?b\n husband ?b ?a\n}\n"
    half = "@wed ?a ?b {\n wife ?a ?b\n}\n"
    home = "@home ?p {\n owns ?p _:h\n house _:h\n}\n"
    result = load_text(COUPLE + duplicate + half + home).apply(
        [*make_couples(30), *make_homes(5, "h{}".format)]
    )
    pair, wed, home = result.unused
    assert pair == uc.Unused("pair", "duplicate", 30, same_as="couple")
    assert wed == uc.Unused("wed", "covered", 30)
    assert home == uc.Unused("home", "locals exposed", 5)


def test_a_stopped_apply_claims_nothing(load_text):
    result = load_text(COUPLE).apply(make_couples(30), time_limit=0)
    assert (result.stopped, result.unused) == ("time limit", (uc.Unused("couple", "not tried"),))


def test_locals_hide_only_private_symbols(load_text):
    data = [*make_homes(30, lambda i: uc.Anonymous(f"h{i}")), ("burnt", uc.Anonymous("h3"))]
    result = load_text("@home ?p {\n owns ?p _:h\n house _:h\n}\n").apply(data)
    assert (count_instances(result), result.leftover_count) == ({"home": 29}, 3)
    assert uc.Instance({"p": "p4"}, {"h": uc.Anonymous("h4")}) in result.concept("home").instances()


def test_a_concept_that_is_not_contiguous(load_text):
    data = [(relation, f"{relation}{i}", "x", "y") for relation in "ab" for i in range(12)]
    result = load_text("@both ?a ?b {\n a ?a x y\n b ?b x y\n}\n").apply(data, measure="symbols")
    assert (count_instances(result), result.leftover_count) == ({"both": 12}, 0)


def test_a_relation_as_parameter(load_text):
    data = [(f"r{i}", *pair) for i in range(20) for pair in [(f"a{i}", f"b{i}"), (f"b{i}", f"a{i}")]]
    result = load_text("@mutual ?r ?a ?b {\n ?r ?a ?b\n ?r ?b ?a\n}\n").apply(data, measure="symbols")
    assert (count_instances(result), result.leftover_count) == ({"mutual": 20}, 0)


def test_exceptions_in_a_body_and_near_instances(load_text):
    traits = ["beak", "wings", "feathers", "eggs", "tail", "legs", "flies"]
    bird = "@bird ?x {\n" + "".join(f" {trait} ?x\n" for trait in traits) + "}\n"
    penguin = "@penguin ?x {\n @bird ?x\n swims ?x\n ! flies ?x\n}\n"
    data = [(trait, f"b{i}") for i in range(20) for trait in traits if (trait, i) != ("tail", 3)]
    data += [(trait, f"p{i}") for i in range(10) for trait in [*traits[:-1], "swims"]]
    result = load_text(bird + penguin).apply(data, measure="symbols")
    assert count_instances(result) == {"bird": 30, "penguin": 10}
    assert (result.exception_count, result.leftover_count) == (2, 0)


@pytest.mark.parametrize(
    "definition", [COUPLE, "@couple ?him ?her {\n ?him husband ?her\n ?her wife ?him\n}\n"]
)
@pytest.mark.parametrize("is_second", [False, True])
def test_relations_first_or_second(load_text, definition, is_second):
    data = [(a, r, b) if is_second else (r, a, b) for r, a, b in make_couples(30)]
    result = load_text(definition).apply(data)
    assert set(result.expand()) == set(data) and result.leftover_count == 0
    assert uc.Instance({"him": "h1", "her": "w1"}, {}) in result.concept("couple").instances()


def test_constants_keep_their_types():
    def make_rows(value, *span):
        return [(name, f"x{i}", value) for i in range(*span) for name in "abcd"]

    ontology = uc.crunch(make_rows(1, 20), measure="symbols")
    result = ontology.apply([*make_rows(1, 20, 30), *make_rows(True, 30, 40), *make_rows("1", 40, 50)])
    assert result.leftover_count == 80


@pytest.mark.parametrize("name", ["families.kb", "molecules.kb"])
def test_applying_to_its_own_data_saves_as_much(name):
    ontology = uc.crunch(CORPORA / name)
    assert ontology.apply(CORPORA / name).saving >= 0.95 * ontology.saving


@pytest.mark.parametrize("seed", range(40))
def test_apply_any_ontology(seed, load_text, save_as_text):
    rng = random.Random(seed)
    definitions, arities = make_random_definitions(rng)
    data = list(load_text(definitions + make_random_calls(rng, arities, 30)).expand())
    ontology, options = (
        load_text(definitions),
        {"measure": rng.choice(["bits", "symbols"]), "every": seed % 3 == 0},
    )
    result = ontology.apply(data, **options)
    assert set(result.expand()) == set(data)
    assert sorted(c.name for c in (*result.concepts, *result.unused)) == sorted(count_instances(ontology))
    assert all(concept.cost >= 0 for concept in result.unused if not options["every"])
    assert save_as_text(result) == save_as_text(ontology.apply(rng.sample(data, len(data)), **options))


def format_couple_calls(count):
    return COUPLE + "".join(f"@couple h{i} w{i}\n" for i in range(count))


def test_update_keeps_names_and_parameter_order(load_text, save_as_text, search_scope):
    old = load_text(format_couple_calls(60).replace("?him ?her {", "?her ?him {"))
    wed = [line for i in range(5) for line in [("husband", f"m{i}", f"f{i}"), ("wife", f"f{i}", f"m{i}")]]
    new = old.update([*wed, *wed[:1], ("husband", "w1", "h1")])
    assert [str(concept) for concept in new.concepts] == ["@couple ?her ?him"]
    assert (count_instances(new), new.expand().repeats) == ({"couple": 65}, 2)
    assert "@couple f3 m3\n" in save_as_text(new) and "@couple h9 w9\n" in save_as_text(new)
    assert count_instances(old) == {"couple": 60}


def test_update_learns_from_the_rest(load_text, search_scope):
    old = load_text(format_couple_calls(300).replace("couple", "house+owns"))
    new = old.update(make_homes(80, "house{}".format))
    assert new.leftover_count == 0
    assert sorted(count_instances(new).values()) == [80, 300] and count_instances(new)["house+owns"] == 300
    assert_invariants(new)


def test_update_completes_old_statements(load_text, search_scope):
    old = load_text(format_couple_calls(60) + "! wife w5 h5\nhusband h70 w70\n")
    new = old.update([("wife", "w5", "h5"), ("wife", "w70", "h70")])
    assert (count_instances(new), new.exception_count, new.leftover_count) == ({"couple": 61}, 0, 0)


def test_update_keeps_locals_and_anonymous_symbols_apart(load_text, search_scope):
    text = "@home ?p {\n owns ?p _:place\n house _:place\n}\nburnt _:h0\n"
    old = load_text(text + "".join(f"@home q{i}\n" for i in range(60)))
    new = old.update(make_homes(5, lambda i: uc.Anonymous(f"h{i}")))
    assert (count_instances(new), new.leftover_count) == ({"home": 65}, 1)
    assert ("house", uc.Anonymous("place")) in new.concept("home").statements


def test_a_scope_shares_anonymous_symbols(load_text):
    old, new = (load_text(f'#: scope "s"\n{line}\n') for line in ("p _:a", "q _:a"))
    assert set(old.update(new).expand()) == {("p", uc.Anonymous("a")), ("q", uc.Anonymous("a"))}


def test_update_with_relations_second(load_text, search_scope):
    old = load_text(
        format_couple_calls(60).replace("husband ?him", "?him husband").replace("wife ?her", "?her wife")
    )
    new = old.update([(a, r, b) for r, a, b in make_couples(60, 70)])
    assert (count_instances(new), new.leftover_count) == ({"couple": 70}, 0)


def test_update_rejects_a_lossy_result(load_text, monkeypatch):
    monkeypatch.setattr(apply, "resume_search", lambda old, *_: old)
    with pytest.raises(uc.UbercrunchError, match="does not expand to the input"):
        load_text(format_couple_calls(9)).update(make_couples(9, 11))


@pytest.mark.parametrize("min_statements", [0, apply.MIN_INCREMENTAL_STATEMENTS])
@pytest.mark.parametrize("seed", range(16))
def test_update_any_ontology(seed, min_statements, load_text, save_as_text, monkeypatch, tmp_path):
    monkeypatch.setattr(apply, "MIN_INCREMENTAL_STATEMENTS", min_statements)
    monkeypatch.setattr(apply, "MAX_NEIGHBORHOOD_FRACTION", 1)
    rng = random.Random(seed)
    definitions, arities = make_random_definitions(rng)
    lines = make_random_calls(rng, arities, 120).splitlines(keepends=True)
    (tmp_path / "new.kb").write_text(definitions + make_random_calls(rng, arities, 8))
    options = {"measure": rng.choice(["bits", "symbols"]), "effort": "fast"}
    result = load_text(definitions + "".join(lines)).update(tmp_path / "new.kb", **options)
    assert result.expand() == uc.read(tmp_path / "ontology.kb", tmp_path / "new.kb")
    assert_invariants(result)
    shuffled = load_text(definitions + "".join(rng.sample(lines, len(lines))))
    assert save_as_text(result) == save_as_text(shuffled.update(tmp_path / "new.kb", **options))


def test_a_matcher_that_gave_up_does_not_deny_an_occurrence(load_text):
    ring = "@ring" + "".join(f" ?{i}" for i in range(9)) + " {\n"
    ring += "".join(f" to ?{i} ?{(i + 1) % 9}\n" for i in range(9)) + "}\n"
    sides = [(f"a{i}", f"b{j}") for i in range(12) for j in range(12)]
    bipartite = [("to", *pair) for a, b in sides for pair in ((a, b), (b, a))]
    assert load_text(ring).apply(bipartite).unused == (uc.Unused("ring", "gave up"),)
    assert load_text(ring).apply([("to", "a", "b"), ("to", "b", "a")]).unused[0].reason == "no occurrence"
