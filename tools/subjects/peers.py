"""Compare time, memory and compression with ITR, SUBDUE and xz.

A `marks.json` beside a corpus may give baseline sizes under its name: `input_bits`, `greedy_bits`,
`greedy_symbols` and `itr_symbols`. The exit code is 1 if a run of ubercrunch does not finish.
"""

import itertools
import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import click

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, Corpus, create_scratch_directory, find_corpora
from tools.peer_formats import Edge, build_hyperedges, format_itr, format_subdue
from tools.tables import describe_hardware, print_table
from tools.timing import UBERCRUNCH, ProcessResult, format_cost, run_process

# The table only speeds up queries, and run lengths only shrink the dictionary of names.
ITR_OPTIONS = ("--format", "hyperedge", "--overwrite", "--no-table", "--no-rle")
# Its default, and a low one that is about twice as fast and on some corpora writes fewer bytes.
ITR_MAX_RANKS = (128, 4)
# Iterate until nothing is left to find, and save time by dropping extensions that do not gain.
SUBDUE_OPTIONS = ("-iterations", "0", "-prune", "-nsubs", "1", "-output", "1")
XZ_OPTIONS = ("-9e", "--keep", "--force")


class PeerRun(NamedTuple):
    """The result of one peer on one corpus, with the encoding used and the size of its output."""

    result: ProcessResult
    encoding: str
    output_size: str


def run_itr(executable: str, max_rank: int, source: Path, timeout: float) -> PeerRun:
    """Time ITR's `cgraph-cli` on its faster encoding of `source`, with rules of at most `max_rank` nodes."""
    graph, archive = source.with_suffix(".hyperedges"), source.with_suffix(".itr")

    def run_encoding(edges: list[Edge], seconds: float) -> tuple[ProcessResult, str]:
        graph.write_text(format_itr(edges))
        result = run_process([executable, *ITR_OPTIONS, "--max-rank", str(max_rank), graph, archive], seconds)
        return result, _format_size(archive, result, "bytes without names")

    return _run_fastest_encoding(run_encoding, source, timeout)


def run_subdue(executable: str, source: Path, timeout: float) -> PeerRun:
    """Time SUBDUE on its faster encoding of `source`."""
    graph, patterns = source.with_suffix(".graph"), source.with_suffix(".patterns")

    def run_encoding(edges: list[Edge], seconds: float) -> tuple[ProcessResult, str]:
        graph.write_text(format_subdue(edges))
        patterns.write_text("")
        result = run_process([executable, *SUBDUE_OPTIONS, "-out", patterns, graph], seconds)
        # It appends a pattern after each iteration, so a run that timed out has some to count too.
        return result, f"{patterns.read_text().splitlines().count('S'):,} patterns"

    return _run_fastest_encoding(run_encoding, source, timeout)


def run_xz(executable: str, source: Path, timeout: float) -> PeerRun:
    """Time xz on `source` as it is written."""
    result = run_process([executable, *XZ_OPTIONS, source], timeout)
    return PeerRun(result, "text", _format_size(source.with_name(f"{source.name}.xz"), result, "bytes"))


def _format_size(archive: Path, result: ProcessResult, unit: str) -> str:
    return f"{archive.stat().st_size:,} {unit}" if result.status == "finished" else ""


def _run_fastest_encoding(
    run_encoding: Callable[[list[Edge], float], tuple[ProcessResult, str]], source: Path, timeout: float
) -> PeerRun:
    """Try each encoding for no longer than the best so far took, and keep the best."""
    runs = []
    for encoding, edges in _encode_corpus(source):
        result, output_size = run_encoding(edges, timeout)
        runs.append(PeerRun(result, encoding, output_size))
        if result.status == "finished":
            timeout = result.seconds
    statuses = ("finished", "timeout", "failed")
    return min(runs, key=lambda run: (statuses.index(run.result.status), run.result.seconds))


def _encode_corpus(source: Path) -> Iterator[tuple[str, list[Edge]]]:
    document = uc.read(source).document
    plain, folded = (build_hyperedges(document, fold_values=fold) for fold in (False, True))
    yield "values as nodes", plain
    if folded != plain:
        yield "values in labels", folded


def _write_small_corpus(directory: Path) -> Path:
    """Write 20 households of five statements: enough structure for the whole search to run."""
    household = (
        "married a{0} b{0}\nmarried b{0} a{0}\nparent a{0} _:c{0}\nparent b{0} _:c{0}\nage _:c{0} young\n"
    )
    path = directory / "households.kb"
    path.write_text("".join(household.format(number) for number in range(20)))
    return path


def build_crunch_command(source: Path, *options: str) -> list[str | Path]:
    return [*UBERCRUNCH, "crunch", source, "-o", source.with_suffix(".crunched.kb"), "--json", *options]


def measure_start_up(directory: Path, timeout: float) -> dict[str, ProcessResult]:
    """Time `--help`, and `crunch` on 100 statements with a cold and a warm kernel cache."""
    command = build_crunch_command(_write_small_corpus(directory))
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(directory / "cache")}
    results = {"100 statements with an empty cache": run_process(command, timeout, environment)}
    for name, arguments in {
        "`--help`": [*UBERCRUNCH, "--help"],
        "100 statements once compiled": command,
    }.items():
        runs = [run_process(arguments, timeout, environment) for _ in range(5)]
        results[f"{name}, median of 5"] = sorted(runs, key=lambda run: run.seconds)[2]
    return results


def format_mean(ratios: list[float], corpus_count: int) -> str:
    """Format the geometric mean of `ratios`, with their count if it is below `corpus_count`."""
    mean = geometric_mean(ratios) if min(ratios) > 0 else 0
    return f"{mean:.2f}" + (f" ({len(ratios)} of {corpus_count})" if len(ratios) < corpus_count else "")


def format_speedup(pairs: list[tuple[ProcessResult, ProcessResult]]) -> str | None:
    """Format the mean of peer time / ubercrunch time. Failed peers are excluded; timeouts give a bound."""
    ratios = [peer.seconds / crunch.seconds for peer, crunch in pairs if peer.status != "failed"]
    if not ratios or any(crunch.status != "finished" for _, crunch in pairs):
        return None
    return "≥ " * any(peer.status == "timeout" for peer, _ in pairs) + format_mean(ratios, len(pairs))


def tabulate_sizes(corpora: list[Corpus], results: list[ProcessResult], measure: str) -> Iterator[list]:
    """Yield the sizes and baseline ratio of each finished run, then the mean and minimum ratio."""
    scores = []
    for corpus, result in zip(corpora, results, strict=True):
        if result.status == "finished":
            report = json.loads(result.output)
            before, after = report["before"][measure], report["after"][measure]
            if (score := corpus.score(measure, after)) is not None:
                scores.append(score)
            yield [
                corpus.name,
                report["statements"],
                len(report["concepts"]),
                len(report["rules"]),
                round(after),
                round(before - after),
                score,
            ]
    if scores:
        yield ["Geometric mean", *[""] * 5, format_mean(scores, len(corpora))]
        yield ["Minimum", *[""] * 5, min(scores)]


def resolve_executable(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise click.BadParameter(f"{name} is not an executable")


@click.command(help=__doc__)
@PATH_ARGUMENTS
@click.option("--measure", type=click.Choice(["bits", "symbols"]), default="bits")
@click.option("--effort", "efforts", multiple=True, default=["fast", "normal"])
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=300.0, help="Seconds per process."
)
@click.option("--start-up/--no-start-up", default=True)
@click.option("--itr", type=resolve_executable, metavar="EXECUTABLE")
@click.option("--subdue", type=resolve_executable, metavar="EXECUTABLE")
@click.option("--xz", type=resolve_executable, metavar="EXECUTABLE")
def cli(paths, measure, efforts, timeout, start_up, itr, subdue, xz) -> None:
    corpora = find_corpora(paths)
    peers = {f"ITR, rank {rank}": partial(run_itr, itr, rank) for rank in ITR_MAX_RANKS if itr}
    peers |= {
        name: partial(run, path)
        for name, run, path in [("SUBDUE", run_subdue, subdue), ("xz", run_xz, xz)]
        if path
    }
    results, outputs = defaultdict(list), []
    with create_scratch_directory() as directory:

        def run_effort(source: Path, effort: str) -> ProcessResult:
            return run_process(
                build_crunch_command(source, "--measure", measure, "--effort", effort), timeout
            )

        start_up_results = measure_start_up(directory, timeout) if start_up else {}
        for effort in efforts:  # Fill the kernel cache before timing.
            run_effort(_write_small_corpus(directory), effort)
        for corpus in corpora:
            source = corpus.write_plain_file(directory)
            for effort in efforts:
                results[effort].append(run_effort(source, effort))
            for name, run_peer in peers.items():
                run = run_peer(source, timeout)
                results[name].append(run.result)
                outputs.append([corpus.name, name, run.encoding, run.output_size])
    print(f"Hardware: {describe_hardware()}.\n")
    print_table(
        " | ".join(["Corpus", *results]),
        (
            [corpus.name, *map(format_cost, row)]
            for corpus, *row in zip(corpora, *results.values(), strict=True)
        ),
    )
    if peers:
        print_table(
            " | ".join(["Peer time / ubercrunch time", *efforts]),
            (
                [
                    peer,
                    *(
                        format_speedup(list(zip(results[peer], results[effort], strict=True)))
                        for effort in efforts
                    ),
                ]
                for peer in peers
            ),
        )
        print_table("Corpus | Peer | Encoding | Output", outputs)
    for effort in efforts:
        print_table(
            f"`{effort}` | Statements | Concepts | Rules | Size, {measure} | Saving | Ratio to mark",
            tabulate_sizes(corpora, results[effort], measure),
        )
    if start_up:
        print_table("Start-up | Cost", ([name, format_cost(run)] for name, run in start_up_results.items()))
    crunch_results = itertools.chain(start_up_results.values(), *(results[effort] for effort in efforts))
    sys.exit(any(result.status != "finished" for result in crunch_results))
