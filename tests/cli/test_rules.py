"""Rules in the commands and their reports."""

import json
from collections import Counter
from pathlib import Path

import pytest

import ubercrunch as uc

ONTOLOGY = """
@pair ?a ?b {
  likes ?a ?b
  knows ?a ?b
}
child ?c ?p :- parent ?p ?c
sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b
parent ann bob
parent ann cy
parent ann di
@pair ann eve
@pair bob eve
! sibling di cy
! knows bob eve
"""
SIBLING_RULE = "sibling ?a ?b :- parent ?p ?a, parent ?p ?b, ?a != ?b"


def list_headlines(report):
    return [line.split(":")[0] for line in report.splitlines() if line[:1].isdigit() and ". " in line]


def test_report_counts_and_describes_rules(run):
    report = run("show -", ONTOLOGY).stdout
    assert (
        "1 concept in 1 tier, 2 rules deriving 8 statements, 2 exceptions, 3 statements left plain\n"
        in report
    )
    assert ". Rule 1 (inverse): " in report
    assert "   derives 3 statements, 0 exceptions, confidence 1.000" in report
    assert "   child ?c ?p :- parent ?p ?c\n   Example: child bob ann, from parent ann bob\n" in report
    assert "   derives 5 statements, 1 exception, confidence 0.833" in report
    assert f"   {SIBLING_RULE}\n" in report


def test_rules_and_concepts_form_one_list_by_saving(run):
    lines = ["@pair ?a ?b {", "likes ?a ?b", "knows ?a ?b", "}", "b ?y ?x :- a ?x ?y", "d ?x ?y :- c ?x ?y"]
    for prefix, count in [("a", 20), ("@pair", 60), ("c", 200)]:
        lines += [f"{prefix} x{index} y{index}" for index in range(count)]
    text = "\n".join(lines)
    expected_headlines = ["1. Rule 2 (sub-relation)", "2. @pair", "3. Rule 1 (inverse)"]
    assert list_headlines(run("show -", text).stdout) == expected_headlines
    report = run("show - --top 1", text).stdout
    assert list_headlines(report) == expected_headlines[:1]
    assert "Other concepts:\n  @pair: " in report
    assert "Other rules:\n  Rule 1 (inverse): derives 20 statements" in report
    assert report.endswith("\n    b ?y ?x :- a ?x ?y\n")


def test_json_lists_rules(run):
    report = json.loads(run("show - --json", ONTOLOGY).stdout)
    [rule] = [rule for rule in report["rules"] if rule["number"] == 2]
    assert (rule["text"], rule["kind"], rule["derived"], rule["exceptions"]) == (SIBLING_RULE, None, 5, 1)
    assert rule["confidence"] == pytest.approx(5 / 6)
    assert rule["example"] == {"statement": "sibling bob cy", "premises": ["parent ann bob", "parent ann cy"]}
    assert [concept["name"] for concept in report["top"]] == ["pair"]
    assert sum(e["saving"] for e in report["rules"] + report["concepts"]) == pytest.approx(report["saving"])


def test_show_one_rule(run):
    text, statistics, *lines = run("show - 2", ONTOLOGY).stdout.splitlines()
    assert text == SIBLING_RULE
    assert statistics.startswith("Rule 2: derives 5 statements, 1 exception, confidence 0.833")
    assert lines[:6] == [
        "Example: sibling bob cy, from parent ann bob; parent ann cy",
        "",
        "Exceptions:",
        "  ! sibling di cy",
        "",
        "Derived:",
    ]
    expected = [f"sibling {pair}" for pair in ["bob cy", "bob di", "cy bob", "cy di", "di bob"]]
    assert sorted(map(str.strip, lines[6:])) == expected
    report = json.loads(run("show - 2 --json", ONTOLOGY).stdout)
    assert (sorted(report["derived_statements"]), report["exception_statements"]) == (
        expected,
        ["sibling di cy"],
    )


def test_show_rejects_unknown_rule_number(run):
    assert (
        run("show - 3", ONTOLOGY, status=1).stderr == "error: there is no rule 3; the ontology has 2 rules\n"
    )


def test_concept_name_takes_precedence_over_rule_number(run):
    assert run("show - 1", ONTOLOGY.replace("@pair", "@1")).stdout.startswith("@1 ?a ?b {")


def test_rule_without_candidates_has_no_confidence_or_example(run):
    report = run("show -", "b ?x :- a ?x\nc d\n").stdout
    assert "derives 0 statements, 0 exceptions" in report
    assert "confidence" not in report and "Example" not in report


def test_rule_symbols_are_escaped_and_abbreviated(run):
    text = '<http://example.org/b> ?x "\\u001b[2J" :- a ?x\na "\\u009bred"\n'
    for command in ("show -", "show - 1", "show - --top 0"):
        report = run(command, text).stdout
        assert ":b ?x" in report and report.replace("\n", "").isprintable()
        assert "<http://example.org/b> ?x" in run(f"{command} --full", text).stdout


def test_find_matches_derived_statements(run):
    concept = "@mutual ?a ?b {\n sibling ?a ?b\n sibling ?b ?a\n}\n"
    assert run("find - mutual --count", concept + ONTOLOGY).stdout == "2 occurrences of @mutual\n"


def test_anomalies_name_the_rule(run):
    lines = [f"parent p{index} c{index}" for index in range(40)]
    text = "\n".join(["child ?c ?p :- parent ?p ?c", *lines, "! child c7 p7"])
    report = run("anomalies -", text).stdout
    assert "(from rule 1)" in report and "Absent:   child c7 p7" in report
    [expectation] = json.loads(run("anomalies - --json", text).stdout)["expectations"]
    assert (expectation["concept"], expectation["rule"]) == (None, 1)


def test_crunch_and_apply_report_learned_rules(run):
    report = run("crunch kin.pl -o kin.kb --top 1").stdout
    assert "No concept" not in report and "1. Rule " in report
    assert "more rules; --top N shows more." in report
    report = run("apply kin.kb kin.pl").stdout
    assert "No concept" not in report and "no concepts" not in report and "1. Rule " in report


@pytest.mark.parametrize("options", ["", "--resume old.kb"])
def test_no_rules_writes_version_1(run, options):
    Path("old.kb").write_text("parent zed yan\n")
    assert json.loads(run(f"crunch kin.pl {options} --json").stdout)["rules"]
    assert json.loads(run(f"crunch kin.pl {options} --no-rules -o new.kb --json").stdout)["rules"] == []
    assert Path("new.kb").read_text().startswith("#: ubercrunch 1\n")


def test_rule_is_reported_in_source_order(run):
    text = "?c child ?p :- ?p parent ?c\nann parent bob\n"
    lines = run("show - 1 --relation second", text).stdout.splitlines()
    assert lines[0] == "?c child ?p :- ?p parent ?c"
    assert lines[1].startswith("Rule 1 (inverse): ")
    assert lines[2:] == ["Example: bob child ann, from ann parent bob", "", "Derived:", "  bob child ann"]


def test_apply_counts_unused_rules(run):
    ontology = "child ?c ?p :- parent ?p ?c\n"
    assert run("apply - families.kb", ontology).stdout.endswith(
        "No concept or rule is used.\n\nNot used:\n  1 rule\n"
    )
    assert json.loads(run("apply - families.kb --json", ontology).stdout)["unused_rules"] == 1


@pytest.mark.parametrize(("options", "is_expected"), [("", True), ("--no-rules", False)])
def test_dask_report_says_that_no_rules_were_learned(run, monkeypatch, options, is_expected):
    definitions = uc.load("families.kb")
    result = uc.ShardedOntology(Path("out"), definitions, Counter(), 1, 1, 0, 2, 2, 1, 0, "bits", "finished")
    monkeypatch.setattr(uc, "crunch", lambda *_, **__: result)
    command = f"crunch kin.pl --workers 1 -o out {options}"
    assert ("No rules were learned" in run(command).stdout) is is_expected
    assert json.loads(run(f"{command} --json").stdout)["rules_skipped"] is is_expected
