import copy
import json
from importlib.resources import files
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

import ubercrunch as uc
from ubercrunch.cli import main

FIXTURE_DIRECTORY = Path(__file__).parent / "kept/1"
SCHEMA = json.loads(files("ubercrunch.formats.ontology_json").joinpath("schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def format_as_kb(ontology):
    ontology.export("as.kb")
    return Path("as.kb").read_text(encoding="utf-8")


def read_fixture():
    return json.loads((FIXTURE_DIRECTORY / "everything.json").read_text(encoding="utf-8"))


def test_version_1_file_is_valid_and_loads():
    Draft202012Validator.check_schema(SCHEMA)
    VALIDATOR.validate(read_fixture())
    ontology = uc.load(FIXTURE_DIRECTORY / "everything.json")
    assert format_as_kb(ontology) == format_as_kb(uc.load(FIXTURE_DIRECTORY / "everything.kb"))
    assert {("age", "ann", 7), ("age", "bob", "7"), ("knows", "ann", "=1+1")} <= set(ontology.expand())
    assert len(ontology.expand()) == 12


def test_random_ontologies_are_valid_and_round_trip(random_ontologies):
    for ontology in random_ontologies(40):
        ontology.export("out.json")
        written = json.loads(Path("out.json").read_text(encoding="utf-8"))
        VALIDATOR.validate(written)
        assert [(c["name"], c["instances"], c["saving"]) for c in written["summary"]["concepts"]] == [
            (c.name, c.instance_count, c.saving) for c in ontology.concepts
        ]
        again = uc.load("out.json")
        assert format_as_kb(again) == format_as_kb(ontology)
        assert again.expand() == ontology.expand()


def test_an_archive_is_renamed_by_hand():
    original = uc.load(FIXTURE_DIRECTORY / "everything.kb")
    original.export("a.ucz")
    Path("renamed.kb").write_text(
        format_as_kb(uc.load("a.ucz")).replace("@home", "@household"), encoding="utf-8"
    )
    uc.load("renamed.kb").export("b.ucz")
    assert {concept.name for concept in uc.load("b.ucz").concepts} == {"both", "household"}
    assert uc.read("b.ucz") == original.expand()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_reformatted_file_is_the_same_ontology(encoding):
    text = json.dumps(read_fixture(), sort_keys=True, indent="\t").replace("\n", "\r\n")
    Path("sorted.json").write_bytes(text.encode(encoding))
    assert format_as_kb(uc.load("sorted.json")) == format_as_kb(uc.load(FIXTURE_DIRECTORY / "everything.kb"))


def test_only_the_top_level_key_makes_an_ontology():
    for data in [{"tool": "ubercrunch"}, {"tool": {"ubercrunch": 1}}, [{"ubercrunch": 1}]]:
        Path("data.json").write_text(json.dumps(data))
        assert uc.to_records(uc.read("data.json")) == (data if isinstance(data, list) else [data])
    Path("data.json").write_text('{"ubercrunch": "0.1"}')
    with pytest.raises(uc.InputError, match="give --from json"):
        uc.read("data.json")
    assert uc.to_records(uc.read("data.json", format="json")) == [{"ubercrunch": "0.1"}]


@pytest.mark.parametrize("command", [["show"], ["expand"], ["anomalies"], ["export", "-o-", "--to=dot"]])
def test_commands_read_it_from_a_file_and_a_pipe(command):
    expected = CliRunner().invoke(main, [*command, str(FIXTURE_DIRECTORY / "everything.kb")])
    for name in (str(FIXTURE_DIRECTORY / "everything.json"), "-"):
        result = CliRunner().invoke(main, [*command, name], input=json.dumps(read_fixture()))
        assert (result.exit_code, result.stdout) == (0, expected.stdout)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"ubercrunch": 1', '"ubercrunch": 3', "upgrade ubercrunch"),
        ('"headers"', '"header"', "unknown key 'header'"),
        ('"name": "home",\n', '"name": "a home",\n', "is not a name"),
        ('["r", "a", "b"]', '["r", "a", "a"]', "?a is listed twice"),
        (
            '{"concept": "both", "arguments": ["m',
            '{"concept": "home", "arguments": ["m',
            "not defined before",
        ),
        ('["ann", "bob"]', '["ann"]', "@home takes 2 arguments, but is given 1"),
        ('["ann", "bob"]', '["ann", {"parameter": "a"}]', "not a parameter of the top level"),
        ('["rooms", {"anonymous"', '["rooms", {"parameter"', "'house' is not a parameter of this concept"),
        ('{"value": "7"}', "7", "a symbol is a string"),
        ('{"value": "7"}', '{"value": "len([])"}', "not a Python literal"),
        ('["knows", "=1+1", "ann"]', "[]", "length >= 1"),
        ('["knows", "=1+1", "ann"]', '["knows" "ann"]', "not JSON"),
    ],
)
def test_error_names_its_line(old, new, cause):
    text = (FIXTURE_DIRECTORY / "everything.json").read_text(encoding="utf-8")
    Path("bad.json").write_text(text.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(uc.InputError) as caught:
        uc.load("bad.json")
    assert cause in caught.value.cause
    assert (caught.value.file, caught.value.line) == ("bad.json", text[: text.index(old)].count("\n") + 1)


def test_the_reader_rejects_every_change_that_the_schema_does():
    def list_paths(value, path):
        yield path
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield from list_paths(value[key], (*path, key))

    whole, refused = read_fixture(), 0
    del whole["summary"]
    for *path, last in list(list_paths(whole, ()))[1:]:
        for invalid_value in (None, 1.5, "a b", [], {}, [[]]):
            parent = changed = copy.deepcopy(whole)
            for key in path:
                parent = parent[key]
            parent[last] = invalid_value
            Path("changed.json").write_text(json.dumps(changed))
            try:
                uc.read("changed.json")
            except uc.InputError:
                refused += 1
            else:
                VALIDATOR.validate(changed)
    assert refused > 400


def test_exponential_concepts_are_rejected_before_expansion():
    concepts = [{"name": "c0", "statements": [["p", {"anonymous": "x"}]]}]
    concepts += [
        {"name": f"c{n + 1}", "calls": [{"concept": f"c{n}", "arguments": []}] * 2} for n in range(60)
    ]
    Path("large.json").write_text(json.dumps({"ubercrunch": 1, "concepts": concepts}))
    with pytest.raises(uc.InputError, match="past the limit"):
        uc.load("large.json")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "out.xyz"], "no export has the extension .xyz; give --to"),
        (["-o", "in.json"], "it is also an input"),
        (["-o", "out.dot", "--per", "row"], "--per is for features"),
        (["-o", "out.csv", "--concept", "hom"], "did you mean @home"),
        (["-o", "out.csv", "--to", "features", "--per", "row"], "not a table"),
    ],
)
def test_a_rejected_export_writes_nothing(arguments, cause):
    Path("in.json").write_text(text := json.dumps(read_fixture()))
    result = CliRunner().invoke(main, ["export", "in.json", *arguments])
    assert result.exit_code == 1 and cause in result.stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"in.json": text}
