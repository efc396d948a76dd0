"""Rules in ontology JSON, and what it shares with archives."""

import copy
import json
import random
from importlib.resources import files
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import ubercrunch as uc
from ubercrunch.formats.kb.reader import read_kb
from ubercrunch.formats.kb.writer import write_kb
from ubercrunch.formats.ontology_json import read_ontology_json, write_ontology_json

KEPT_DIRECTORY = Path(__file__).parent / "kept/2"
KEPT_TEXT = (KEPT_DIRECTORY / "rules.json").read_text(encoding="utf-8")
VALIDATOR = Draft202012Validator(
    json.loads(files("ubercrunch.formats.ontology_json").joinpath("schema.json").read_text())
)
CONSTANTS = ["p", "q", "7", "\"'7'\"", "None", '"(1, 2)"', '""', '"a b"', "😀", '":-"', '"?x"', '"\\ud800"']


def format_as_kb(json_text):
    return "".join(write_kb(read_ontology_json(json_text, "test.json").document))


def generate_text(rng):
    """Return a random statement file with rules, typed values and anonymous symbols."""
    lines = ['#: codec "python"'] * rng.randrange(2)
    for _ in range(rng.randint(1, 6)):
        variables = rng.sample(["?x", "?x1", "?é", "?1", "?p"], rng.randint(1, 4))
        body = [rng.choices(CONSTANTS + 3 * variables, k=rng.randint(1, 4)) for _ in range(rng.randint(1, 3))]
        body[0][-1] = variables[0]
        terms = CONSTANTS + 3 * [token for line in body for token in line if token in variables]
        inequalities = [" != ".join(rng.choices(terms, k=2)) for _ in range(rng.randint(0, 2))]
        head = rng.choices(terms, k=rng.randint(1, 4))
        lines.append(" ".join([*head, ":-", ", ".join([*map(" ".join, body), *inequalities])]))
    for _ in range(rng.choice([0, 8])):
        tokens = rng.choices([*CONSTANTS[:4], "_:a", "_:b"], k=rng.randint(1, 4))
        lines.append("! " * (rng.random() < 0.3) + " ".join(tokens))
    return "\n".join(lines)


def test_random_documents_are_valid_and_round_trip():
    for seed in range(40):
        document = read_kb(generate_text(random.Random(seed)), "test.kb").document
        text = "".join(write_ontology_json(document))
        VALIDATOR.validate(json.loads(text))
        assert format_as_kb(text) == "".join(write_kb(document))


def test_version_2_file_is_valid_and_loads():
    """Never write this file again: a change that fails here needs a new format version."""
    VALIDATOR.validate(json.loads(KEPT_TEXT))
    expected = read_kb((KEPT_DIRECTORY / "rules.kb").read_text(encoding="utf-8"), "rules.kb").document
    assert format_as_kb(KEPT_TEXT) == "".join(write_kb(expected))
    statements = set(uc.read(KEPT_DIRECTORY / "rules.json"))
    assert {("married", "bob", "ann"), ("score", "di", 1.5, "7", "only here")} <= statements
    assert ("ancestor", "ann", "flo") not in statements
    assert len(statements) == 23


@pytest.mark.parametrize(("text", "version"), [("p a b\n! p b a", 1), ("p a b\nq ?x :- p ?x ?y", 2)])
def test_only_rules_need_version_2(text, version):
    written = json.loads("".join(write_ontology_json(read_kb(text, "test.kb").document)))
    assert (written["ubercrunch"], "rules" in written) == (version, version == 2)


def test_summary_lists_rules_by_share_of_saving(tmp_path):
    ontology = uc.load(KEPT_DIRECTORY / "rules.kb")
    ontology.export(tmp_path / "out.json")
    VALIDATOR.validate(written := json.loads((tmp_path / "out.json").read_text(encoding="utf-8")))
    expected = [(rule.number, rule.saving) for rule in ontology.rules]
    assert [(rule["number"], rule["saving"]) for rule in written["summary"]["rules"]] == expected
    rules = {rule["number"]: rule for rule in written["summary"]["rules"]}
    assert (len(rules), rules[1]["kind"], rules[2]["derived"], rules[2]["exceptions"]) == (
        6,
        "symmetric",
        5,
        1,
    )
    assert rules[2]["confidence"] == pytest.approx(5 / 6)


@pytest.mark.parametrize("extension", ["json", "ucz"])
def test_relation_second_rules_round_trip(tmp_path, extension):
    rule = "?c child ?p :- ?p parent ?c, ?c != ann"
    (tmp_path / "in.kb").write_text(f"{rule}\nann parent bob\nann parent cy\ndi parent ed\n! cy child ann\n")
    uc.load(tmp_path / "in.kb").save(tmp_path / f"saved.{extension}")
    loaded = uc.load(tmp_path / f"saved.{extension}")
    assert list(map(str, loaded.rules)) == [rule]
    assert {s for s in loaded.expand() if "child" in s} == {("bob", "child", "ann"), ("ed", "child", "di")}


@pytest.mark.parametrize("extension", ["json", "ucz"])
def test_hierarchy_of_derived_statements_round_trips(tmp_path, extension):
    def list_members(ontology):
        [hierarchy] = ontology.hierarchies
        return [sorted(hierarchy.members(category)) for category in hierarchy.root.children]

    lines = [f"coat a{n} {'fur' if n % 2 else 'scales'}\nlegs a{n} n{n % 2 * 4}\n" for n in range(8)]
    (tmp_path / "in.kb").write_text("".join([*lines, "blood ?x warm :- coat ?x fur\n! blood a1 warm\n"]))
    original = uc.cluster(uc.load(tmp_path / "in.kb"))
    original.save(tmp_path / f"saved.{extension}")
    loaded = uc.load(tmp_path / f"saved.{extension}")
    assert list(map(str, loaded.rules)) == ["blood ?x warm :- coat ?x fur"]
    assert loaded.expand() == original.expand()
    assert list_members(loaded) == list_members(original)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"ubercrunch": 2', '"ubercrunch": 1', 'the section "rules" needs "ubercrunch": 2, got 1'),
        ('"ubercrunch": 2', '"ubercrunch": 3', "version 3, and 2 is the newest known; upgrade"),
        ('"inequalities"', '"unequal"', "unknown key 'unequal'"),
        ('[{"variable": "n"}, {"value": "7"}]', '[{"variable": "n"}]', "length >= 2"),
        ('["symmetric", {"variable": "r"}]', "[]", "length >= 1"),
        ('{"variable": "wife"}', '{"parameter": "wife"}', "a term of a rule is a string"),
        ('{"value": "1.5"}', "1.5", "a term of a rule is a string"),
        ('{"value": "1.5"}', '{"value": "len([])"}', "not a Python literal"),
        ('["parent", "cy", "flo"]', '["parent", {"variable": "x"}]', "a symbol is a string"),
    ],
)
def test_error_names_its_line(old, new, cause):
    with pytest.raises(uc.InputError) as raised:
        read_ontology_json(KEPT_TEXT.replace(old, new, 1), "bad.json")
    assert cause in raised.value.cause
    expected_line = KEPT_TEXT[: KEPT_TEXT.index(old)].count("\n") + 1
    assert (raised.value.file, raised.value.line) == ("bad.json", expected_line)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"head": ["p", {"variable": "y"}]}, "the variable ?y is unbound"),
        ({"inequalities": [[{"variable": "y"}, "a"]]}, "the variable ?y is unbound"),
        ({"head": ["p", {"anonymous": "a"}]}, "cannot have the anonymous symbol _:a"),
        ({"head": ["p", {"variable": "a b"}]}, "'?a b' is not a name"),
        ({"body": [["q"]]}, "at least one ?variable"),
        ({"body": []}, 'length >= 1 in "body"'),
    ],
)
def test_invalid_rule_is_rejected(changes, cause):
    rule = {"head": ["p"], "body": [["q", {"variable": "x"}]]}
    text = f'{{"ubercrunch": 2, "rules": [\n{json.dumps(rule)},\n{json.dumps(rule | changes)}]}}'
    with pytest.raises(uc.InputError) as raised:
        read_ontology_json(text, "bad.json")
    assert cause in raised.value.cause
    assert raised.value.line == 3


def test_reader_rejects_every_change_that_the_schema_rejects():
    def list_paths(value, path):
        yield path
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield from list_paths(value[key], (*path, key))

    original, rejected_count = {"ubercrunch": 2, "rules": json.loads(KEPT_TEXT)["rules"][-1:]}, 0
    for *path, last in list(list_paths(original, ()))[1:]:
        for invalid_value in (None, 1, 1.5, "a b", [], {}, [[]]):
            parent = changed = copy.deepcopy(original)
            for key in path:
                parent = parent[key]
            parent[last] = invalid_value
            try:
                read_ontology_json(json.dumps(changed), "changed.json")
            except uc.InputError:
                rejected_count += 1
            else:
                VALIDATOR.validate(changed)
    assert rejected_count > 150
