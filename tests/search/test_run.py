"""Invariants of a complete search: exact sizes, determinism, stopping and progress."""

import json
import os
import signal
from collections import Counter

import numpy as np
import pytest

import ubercrunch as uc
from ubercrunch import parallel
from ubercrunch.core import cost
from ubercrunch.core.arrays import are_rows_equal
from ubercrunch.core.document import canonicalize_document
from ubercrunch.core.expansion import expand
from ubercrunch.distributed import local
from ubercrunch.search.config import SearchConfig
from ubercrunch.search.conversion import canonicalize_definitions
from ubercrunch.search.local_search import START_SCHEDULES, LocalSearch
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.run import finalize_document
from ubercrunch.search.state import SearchState


@pytest.mark.parametrize("measure", ["bits", "symbols"])
@pytest.mark.parametrize("seed", range(20))
def test_incremental_size_is_exact_and_concepts_are_learnable(seed, measure, make_overlapping_motifs):
    plain = canonicalize_document(uc.read(make_overlapping_motifs(seed)).document)
    config = SearchConfig(measure, seed=seed)
    state = SearchState(plain, measure)
    assert state.size == pytest.approx(cost.compute_length(plain, measure), abs=0.01)
    LocalSearch(state, config, SearchMonitor(config)).improve_state(3e6)
    document = finalize_document(state)
    assert state.size == pytest.approx(cost.compute_length(document, measure), abs=0.01)
    assert are_rows_equal(expand(document).statements, plain.statements)
    call_counts = Counter({index: len(rows) for index, rows in document.calls.items()})
    call_counts.update(call.concept for definition in document.definitions for call in definition.calls)
    assert all(call_counts[index] >= 2 for index in range(len(document.definitions)))
    bodies = [canonical.body for canonical in canonicalize_definitions(document).values()]
    assert len(set(bodies)) == len(document.definitions)
    assert all(body.is_learnable() for body in bodies)


def test_move_is_repeated_after_the_store_grows():
    plain = canonicalize_document(uc.read([(r, i, -i) for r in "pq" for i in range(1, 3000)]).document)
    state, config = SearchState(plain, "symbols"), SearchConfig("symbols")
    state.totals["pool"] = len(state.store.pool) - 1000  # Too little capacity for 2,999 calls.
    LocalSearch(state, config, SearchMonitor(config)).improve_state(3e6)
    assert state.size == cost.count_tokens(finalize_document(state)) == 9 + 3 * 2999


@pytest.mark.parametrize("measure", ["bits", "symbols"])
def test_more_effort_is_never_longer(measure, make_overlapping_motifs):
    results = [
        uc.crunch(make_overlapping_motifs(0), measure=measure, effort=e, rules=False)
        for e in ("fast", "normal", "thorough")
    ]
    sizes = [getattr(ontology.after, measure) for ontology in results]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] < getattr(results[0].before, measure)


@pytest.mark.parametrize("measure", ["bits", "symbols"])
def test_parallel_and_sequential_restarts_give_the_same_result(
    measure, make_overlapping_motifs, monkeypatch, tmp_path
):
    for cpu_count in 1, 3:
        monkeypatch.setattr(parallel, "count_cpus", lambda cpu_count=cpu_count: cpu_count)
        uc.crunch(make_overlapping_motifs(1), measure=measure).save(tmp_path / f"{cpu_count}.kb")
    assert (tmp_path / "1.kb").read_text() == (tmp_path / "3.kb").read_text()


def test_early_stopping_saves_steps_and_keeps_the_saving():
    couples = [(r, f"a{i}", f"b{i}") for r in ("husband", "loves") for i in range(3000)]
    noise = np.random.default_rng(0).integers(200, size=(6000, 3)).tolist()
    plain, config = canonicalize_document(uc.read([*couples, *map(tuple, noise)]).document), SearchConfig()
    early, full = (SearchState(plain, "bits") for _ in range(2))
    for state in early, full:
        LocalSearch(state, config, SearchMonitor(config)).improve_state(
            2e7, START_SCHEDULES["bits"][0], state is early
        )
    assert early.step_count < 0.75 * full.step_count
    assert early.input_size - early.size > 0.99 * (full.input_size - full.size) > 0


def generate_dense_graph():
    rng = np.random.default_rng(0)
    edges = rng.integers(400, size=(15_000, 2)).tolist()
    return [("near", *ends) for a, b in edges for ends in ((a, b), (b, a))]


def test_time_limit_keeps_the_best_result():
    ontology = uc.crunch(generate_dense_graph(), measure="symbols", effort="thorough", time_limit=0.7)
    assert ontology.stopped == "time limit"
    assert ontology.after.symbols < 0.6 * ontology.before.symbols


def test_sigint_keeps_the_best_result():
    def send_sigint(progress):
        if progress.concepts and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))

    sent = []
    ontology = uc.crunch(generate_dense_graph(), measure="symbols", effort="thorough", progress=send_sigint)
    assert ontology.stopped == "interrupted"
    assert ontology.after.symbols < 0.6 * ontology.before.symbols
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_symbols_that_other_files_of_a_scope_may_use_stay_visible(tmp_path):
    lines = [f"p _:a{i} _:b{i}\nq _:b{i} _:a{i}\n" for i in range(30)]
    (tmp_path / "part.kb").write_text('#: scope "shared"\n' + "".join(lines))
    assert [len(concept.parameters) for concept in uc.crunch(tmp_path / "part.kb").concepts] == [2]


def test_a_result_that_is_longer_than_its_input_is_dropped(monkeypatch):
    rng = np.random.default_rng(0)
    noise = [("r", *ends) for ends in rng.integers(40, size=(200, 2)).tolist()]
    by_symbols = uc.crunch(noise, measure="symbols", effort="fast")
    assert by_symbols.after.bits > by_symbols.before.bits
    search = local.crunch_document
    monkeypatch.setattr(
        local, "crunch_document", lambda plain, _: search(plain, SearchConfig("symbols", "fast"))
    )
    assert not uc.crunch(noise).concepts


def test_update_does_not_join_a_statement_whose_relation_is_a_parameter(tmp_path):
    records = [{"k": "v"}, "text", {"k": "v"}, "text", {"k": "v"}, {"m": {}, "n": "w"}, {"k": "v"}]
    path = tmp_path / "records.json"
    path.write_text(json.dumps(records))
    old = uc.crunch(path, measure="symbols")
    updated = old.update(path, measure="symbols")
    assert len(updated.expand()) == 26
    assert updated.after.symbols < 2 * old.after.symbols


@pytest.mark.parametrize("partition_size", [None, 100])
def test_progress_uses_the_baseline_of_the_result(partition_size, monkeypatch):
    monkeypatch.setattr("ubercrunch.search.monitor.REPORT_SECONDS", 0)
    rng = np.random.default_rng(0)
    # With many relations per subject, the code that has relations second is the shorter one.
    statements = [(f"r{r}", f"s{s}") for s in range(6) for r in rng.permutation(60)[:40]]
    statements += [(r, f"a{i}", f"b{i}") for r in ("p", "q") for i in range(40)]
    kb, reports = uc.read(statements, relation="first"), []
    options = {"partition_size": partition_size, "progress": reports.append}
    ontology = uc.crunch(kb, effort="fast", **options)
    assert SearchState(canonicalize_document(kb.document), "bits").input_size > ontology.before.bits + 10
    ontology.apply(kb, **options)
    sizes = [report.input_size for report in reports if report.stage != "compiling"]
    assert sizes and sizes == pytest.approx([ontology.before.bits] * len(sizes))
