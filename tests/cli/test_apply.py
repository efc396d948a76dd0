"""`apply` and `crunch --resume`."""

import json
from pathlib import Path

import pytest

import ubercrunch as uc

ONTOLOGY_TEXT = (
    "@couple ?a ?b {\n  husband ?a ?b\n  wife ?b ?a\n}\n@rivals ?a ?b {\n  hates ?a ?b\n  hates ?b ?a\n}\n"
)


@pytest.fixture(autouse=True)
def ontology_file(corpora_directory):
    Path("known.kb").write_text(ONTOLOGY_TEXT)


def test_apply_writes_and_reports(run):
    report = json.loads(run("apply known.kb families.kb -o out.kb --json").stdout)
    assert [(c["name"], c["instances"]) for c in report["concepts"]] == [("couple", 19)]
    assert report["concepts"][0]["saving"] == pytest.approx(report["saving"])
    assert [(c["name"], c["reason"]) for c in report["unused"]] == [("rivals", "no occurrence")]
    assert uc.read("out.kb") == uc.read("families.kb")


def test_no_match_is_a_normal_result(run):
    report = run("apply known.kb - --measure symbols", stdin="husband a b\nwife b a\n").stdout
    assert report.splitlines()[4:] == [
        "No concept is used.",
        "",
        "Not used:",
        "  @couple: 1 occurrence; using it would cost 6 symbols more than it saves",
        "  @rivals: no occurrence",
    ]


def test_every_classifies_a_single_case(run):
    assert "@couple a b\n" in run("apply known.kb - --every -o -", stdin="husband a b\nwife b a\n").stdout


def test_resume_keeps_a_renamed_concept(run):
    run("crunch families.kb -o old.kb")
    Path("old.kb").write_text(Path("old.kb").read_text().replace("@husband+wife", "@spouses"))
    run("crunch - --resume old.kb -o new.kb", stdin="husband xeno yara\nwife yara xeno\n")
    assert "@spouses xeno yara\n" in Path("new.kb").read_text()
    assert len(uc.read("new.kb")) == len(uc.read("families.kb")) + 2


@pytest.mark.parametrize("command", ["apply {} families.kb", "crunch families.kb --resume {}"])
def test_invalid_input_changes_no_file(run, command):
    Path("broken.kb").write_text("@couple a b\n")
    for name, cause in [
        ("broken.kb", "broken.kb:1:1: the concept @couple is not"),
        ("gone.kb", "cannot be read"),
    ]:
        (message,) = run(f"{command.format(name)} -o out.kb", status=1).stderr.splitlines()
        assert cause in message and not Path("out.kb").exists()
    run(f"{command.format('known.kb')} -o known.kb", status=1)
    assert Path("known.kb").read_text() == ONTOLOGY_TEXT
