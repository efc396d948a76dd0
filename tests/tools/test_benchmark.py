"""The benchmark command gives peers the whole corpus, and reports timeouts and failures."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tools.__main__ import SubjectGroup
from tools.peer_formats import Edge, build_hyperedges, format_itr, format_subdue, write_sinc_input
from tools.subjects.peers import format_speedup
from tools.timing import ProcessResult, run_process
from ubercrunch.core.document import Document, SymbolTable
from ubercrunch.core.metadata import Metadata, Orientation
from ubercrunch.core.orientation import restore_source_order


def make_document(*statements: tuple[int, ...], anonymous: tuple[int, ...] = ()) -> Document:
    lengths = {len(statement) for statement in statements}
    rows = {k: np.array([s for s in statements if len(s) == k], np.int32) for k in lengths}
    return Document(SymbolTable(range(20), np.isin(np.arange(20), anonymous)), rows)


ATTRIBUTE = [(0, 1, 8), (0, 2, 8), (0, 3, 9), (0, 4, 9)]


def test_a_relation_gets_a_label_for_each_length() -> None:
    edges = build_hyperedges(make_document((0,), (0, 1), (0, 1, 10)), fold_values=False)
    assert format_itr(edges) == "L0 0\nL1 1\nL2 1 a\n"


def test_relations_may_be_second() -> None:
    first = make_document(*ATTRIBUTE)
    second = restore_source_order(
        replace(first, metadata=Metadata(relation="second", orientation=Orientation(True, True)))
    )
    assert build_hyperedges(second, fold_values=False) == build_hyperedges(first, fold_values=False)


def test_repeated_values_fold_into_labels() -> None:
    assert (
        format_itr(build_hyperedges(make_document(*ATTRIBUTE), fold_values=True))
        == "L0 1\nL0 2\nL1 3\nL1 4\n"
    )


def test_anonymous_values_stay_nodes() -> None:
    edges = build_hyperedges(make_document(*ATTRIBUTE, anonymous=(8,)), fold_values=True)
    assert {len(edge.nodes) for edge in edges} == {2}


def test_subdue_gets_every_arity() -> None:
    edges = [Edge(0, (7,)), Edge(1, (7,)), Edge(2, (7, 8)), Edge(3, (8, 7, 8))]
    vertices, links = "v 1 0\nv 2 -1\nv 3 3\n", "d 1 1 1\nd 1 2 2\nd 3 2 -2\nd 3 1 -3\nd 3 2 -4\n"
    assert format_subdue(edges) == vertices + links


def test_sinc_gets_constants_numbered_from_one(tmp_path: Path) -> None:
    write_sinc_input(make_document((0, 7), (1, 7, 12), (1, 12, 9)), directory := tmp_path / "input")
    assert (directory / "Relations.tsv").read_text() == "r0\t1\t1\nr1\t2\t2\n"
    assert [np.fromfile(directory / f"{i}.rel", "<i4").tolist() for i in range(2)] == [[1], [1, 3, 3, 2]]


@pytest.mark.parametrize(
    ("log_prefix", "exit_code", "expected"), [("", 0, "| 5 | 62 | 7 |"), ("[ERROR]", 1, "sinc failed")]
)
def test_rules_reports_the_log_of_sinc(
    tmp_path: Path, log_prefix: str, exit_code: int, expected: str
) -> None:
    log = f"{log_prefix}\n--- Statistics ---\n# |H| ||H|| |N| |A|\n 5 11 62 7\n"
    (sinc := tmp_path / "sinc").write_text(
        f"#!{sys.executable}\nimport pathlib, sys\n"
        "(directory := pathlib.Path(*sys.argv[4].split(','))).mkdir()\n"
        f"(directory / 'log.meta').write_text({log!r})\n"
    )
    sinc.chmod(0o755)
    (corpus := tmp_path / "pairs.kb").write_text(
        "".join(f"up a{n} b{n}\ndown b{n} a{n}\n" for n in range(40))
    )
    result = CliRunner().invoke(SubjectGroup(), ["rules", str(corpus), "--sinc", str(sinc)])
    assert result.exit_code == exit_code
    assert expected in result.output
    assert "| 1 | 40 | 0 |" in result.output


def test_a_slow_command_times_out() -> None:
    assert run_process([sys.executable, "-c", "import time; time.sleep(60)"], 0.2)[:2] == ("timeout", 0.2)


def test_a_failure_is_not_a_fast_run() -> None:
    assert run_process([sys.executable, "-c", "raise SystemExit(3)"], 60).status == "failed"


def test_peak_memory_is_that_of_the_child() -> None:
    parent_allocation = np.ones(200_000_000, np.uint8)
    result = run_process([sys.executable, "-c", "b'x' * 50_000_000"], 60)
    assert 50_000_000 < result.peak_bytes < parent_allocation.nbytes


def test_speedup_is_bounded_by_a_timeout_and_excludes_a_failure() -> None:
    peers = [ProcessResult("finished", 2, 0), ProcessResult("timeout", 8, 0), ProcessResult("failed", 0.1, 0)]
    assert format_speedup([(peer, ProcessResult("finished", 1, 0)) for peer in peers]) == "≥ 4.00 (2 of 3)"


def test_help_imports_every_subject() -> None:
    result = CliRunner().invoke(SubjectGroup(), ["--help"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "ablation" in result.output
