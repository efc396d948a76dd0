import json
import os
from pathlib import Path
from typing import get_args

import pytest

from ubercrunch.api import runs
from ubercrunch.cli import main, terminal
from ubercrunch.search.config import Effort, Measure, Progress, SearchResult


def test_json_report(run):
    report = json.loads(run("crunch families.kb families.kb --json").stdout)
    assert (report["statements"], report["repeats"], report["stopped"]) == (116, 116, "finished")
    assert (report["before"]["symbols"], report["after"]["symbols"], report["tiers"]) == (348, 118, 2)
    saved = report["before"]["bits"] - report["after"]["bits"]
    assert sum(concept["saving"] for concept in report["concepts"]) == pytest.approx(saved)
    assert [(c["instances"], c["covered"]) for c in report["top"]] == [(13, 104), (19, 38)]


def test_pipeline_keeps_the_report_out_of_the_data(run):
    crunched = run("crunch - -o -", Path("families.kb").read_text())
    assert "116 statements" in crunched.stderr
    assert run("expand -", crunched.stdout).stdout == run("expand families.kb").stdout


@pytest.mark.parametrize("text", ["", "# only a comment\n"])
def test_no_statements(run, text):
    assert run("crunch - -o out.kb", text).stdout.endswith("No concepts.\n")
    assert Path("out.kb").read_text() == "#: ubercrunch 1\n"


@pytest.mark.parametrize(
    ("output", "cause"),
    [("./families.kb", "also an input"), ("nowhere/out.kb", "does not exist"), ("out.xyz", "extension")],
)
def test_invalid_output_is_rejected_before_the_search(run, monkeypatch, output, cause):
    monkeypatch.setattr(runs, "crunch_document", lambda *_: pytest.fail("the search ran"))
    assert cause in run(f"crunch families.kb -o {output}", status=1).stderr


def test_invalid_input_gets_one_line_and_no_output(run):
    result = run("crunch - -o out.kb", 'p a\np "b\n', status=1)
    assert result.output == (
        'error: <stdin>:2:3: the quote " is not closed on its line'
        " (this was read as a statement file; --from names another format)\n"
    )
    assert not Path("out.kb").exists()


@pytest.mark.parametrize(
    ("reason", "expected"), [("time limit", "at the time limit"), ("interrupted", "by Ctrl-C")]
)
def test_stopped_search_is_kept_and_explained(run, monkeypatch, reason, expected):
    monkeypatch.setattr(runs, "crunch_document", lambda plain, _: SearchResult(plain, reason))
    report = run("crunch families.kb -o out.kb").stdout
    assert report.startswith(f"Stopped {expected}") and "No concept pays" not in report
    assert Path("out.kb").read_text() == run("expand families.kb").stdout


def test_ctrl_c_while_writing_leaves_no_file(run, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    files = set(os.listdir())
    monkeypatch.setattr(os, "fsync", raise_interrupt)
    assert run("crunch families.kb -o out.kb", status=130).stderr.endswith("Interrupted.\n")
    assert set(os.listdir()) == files


def test_options_reach_search_and_progress_is_logged(run, monkeypatch):
    def fake_search(plain, settings):
        assert (settings.measure, settings.effort, settings.seed, settings.time_limit) == (
            "symbols",
            "fast",
            7,
            2.5,
        )
        settings.progress(Progress("compiling", 0, 0, 0))
        settings.progress(Progress("searching", 1, 1500, 2000))
        return SearchResult(plain, "finished")

    monkeypatch.setattr(runs, "crunch_document", fake_search)
    line = "crunch families.kb --measure symbols --effort fast --seed 7 --time-limit 2.5"
    assert [text.split()[0] for text in run(line).stderr.splitlines()] == ["Compiling"]
    monkeypatch.setattr(terminal, "LOG_INTERVAL_SECONDS", 0)
    assert run(line).stderr.endswith("searching: 1 concept, 1,500 symbols, 25.0% saved\n")


def test_option_choices_match_search_config():
    options = {option.name: option for option in main.commands["crunch"].params}
    assert options["measure"].type.choices == get_args(Measure)
    assert options["effort"].type.choices == get_args(Effort)
