import json
from pathlib import Path

import pytest

MUTUAL = "@mutual ?a ?b {\nattracts ?a ?b\nattracts ?b ?a\n}\n@hidden ?a {\nshines ?a\nhotter ?a _:b\n}\n"


@pytest.fixture(autouse=True)
def files(corpora_directory):
    Path("mutual.kb").write_text(MUTUAL)
    name = "<http://example.org/a/rather/long/namespace#{}>".format
    couples = "".join(f"@couple {name(f'h{i}')} {name(f'w{i}')}\n" for i in range(19))
    body = "husband ?h ?w\nwife ?w ?h"
    Path("couples.kb").write_text(f"@couple ?h ?w {{\n{body}\n}}\n{couples}husband {name('al')} {name('bo')}")


def test_find(run):
    assert run("find mutual.kb @mutual solar-atom.kb").stdout.splitlines() == [
        "?a=electron ?b=nucleus",
        "?a=planet ?b=sun",
        "2 occurrences of @mutual",
    ]
    assert run("find couples.kb couple --count").stdout == "19 occurrences of @couple\n"
    assert run("find couples.kb couple --limit 1").stdout == "?h=:h0 ?w=:w0\n1 occurrence of @couple\n"
    assert "A local matches only" in run("find mutual.kb hidden solar-atom.kb").stdout


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_find_as_json(run, limit):
    both = [{"?a": "electron", "?b": "nucleus"}, {"?a": "planet", "?b": "sun"}]
    line = f"find mutual.kb mutual - --json --limit {limit}"
    text = Path("solar-atom.kb").read_text()
    assert json.loads(run(line, text).stdout) == {
        "concept": "mutual",
        "occurrences": both[:limit],
        "count": limit,
    }
    assert json.loads(run(f"{line} --count", text).stdout) == {"concept": "mutual", "count": limit}


def test_analogies(run):
    Path("atom.kb").write_text("orbits e n\nheavier n e")
    [best] = json.loads(run("analogies solar-atom.kb --json").stdout)["analogies"]
    assert best["correspondences"] == [["planet", "electron"], ["sun", "nucleus"]]
    assert best["conjectures"] == ["hotter nucleus electron", "shines nucleus"]
    report = run("analogies atom.kb solar-atom.kb").stdout
    assert "1. Score 2: 2 correspondences" in report and "n  ->  sun" in report and "n  ->  nucleus" in report
    assert run("analogies -", "r a b").stdout == "No analogies.\n"


def test_anomalies(run):
    assert run("anomalies couples.kb").stdout.splitlines() == [
        "1 absent statement",
        "",
        "1. 1 absent statement, confidence 0.764 (19 of 20 cases are as expected)",
        "   Where:    husband ?h ?w (from @couple)",
        "   Expected: wife ?w ?h",
        "   Absent:   wife :bo :al",
        "               in @couple ?h=:al ?w=:bo",
    ]
    assert "1 more broken expectation" in run("anomalies couples.kb --top 0").stdout
    report = json.loads(run("anomalies couples.kb --json").stdout)
    [finding] = report["findings"]
    assert finding["instance"]["?h"] == "<http://example.org/a/rather/long/namespace#al>"
    assert report["expectations"][finding["expectation"]]["expected"] == ["wife ?w ?h"]


def test_anomalies_crunches_a_plain_file(run):
    plain = "".join(f"husband h{i} w{i}\nwife w{i} h{i}\n" for i in range(40))
    assert "Absent:   wife bo al" in run("anomalies - --effort fast", plain + "husband al bo").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("find mutual.kb mutal", "did you mean @mutual?"),
        ("find mutual.kb mutual nowhere.kb --json", "nowhere.kb"),
        ("analogies solar-atom.kb nowhere.kb", "nowhere.kb"),
        ("analogies solar-atom.kb --seed -1", "seed must be"),
        ("anomalies couples.kb --time-limit -1", "time_limit must be"),
    ],
)
def test_invalid_input(run, line, cause):
    result = run(line, status=1)
    assert cause in result.stderr and len(result.stderr.splitlines()) == 1 and not result.stdout


def test_anomalies_reports_that_it_stopped_early(run):
    assert run("anomalies couples.kb --time-limit 0").stdout.startswith("Stopped at the time limit")
    assert json.loads(run("anomalies couples.kb --time-limit 0 --json").stdout)["stopped"] == "time limit"
    assert json.loads(run("anomalies couples.kb --json").stdout)["stopped"] == "finished"
