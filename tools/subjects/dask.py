"""Compare compression and memory on a local Dask cluster with those of a single process."""

import resource
import sys
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import click
from distributed import Client, LocalCluster

import ubercrunch as uc
from tools.corpora import PATH_ARGUMENTS, create_scratch_directory
from tools.tables import print_table
from tools.timing import format_cost, run_crunch

SHARD_COUNT = 8


def write_shards(corpus: Path, directory: Path) -> None:
    """Distribute the lines of `corpus` round-robin over shards of one scope in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack, corpus.open("rb") as lines:
        shards = [
            stack.enter_context(open(directory / f"{number}.kb", "wb")) for number in range(SHARD_COUNT)
        ]
        for shard in shards:
            shard.write(b'#: scope "corpus"\n')
        for line, shard in zip(lines, cycle(shards)):
            shard.write(line)


def get_peak_megabytes() -> float:
    """Return this process's peak memory since exec, which excludes its parent's."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@click.command(help=__doc__)
@PATH_ARGUMENTS
@click.option("--effort", default="normal")
@click.option("--partition-size")
@click.option("--workers", "worker_count", default=2)
def cli(paths: list[Path], effort: str, partition_size: str | None, worker_count: int) -> None:
    def measure_corpus(path: Path) -> list:
        local, local_report = run_crunch(path, "--effort", effort, "--no-rules")  # As on Dask.
        options = ["--effort", effort, *(["--partition-size", partition_size] if partition_size else [])]
        with (
            create_scratch_directory() as directory,
            LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                memory_limit=0,
            ) as cluster,
        ):
            write_shards(path, shards := directory / "shards")
            driver, report = run_crunch(
                shards, *options, "--scheduler", cluster.scheduler_address, "-o", directory / "result"
            )
            with Client(cluster) as client:
                worker_megabytes = max(client.run(get_peak_megabytes).values())
            ontology = uc.load(directory / "result")
            if ontology.before.symbols != local_report["before"]["symbols"]:
                sys.exit(f"the distributed result of {path} expands to a different symbol count")
            return [
                path.stem,
                report["statements"],
                report["parts"],
                ontology.saving / local_report["saving"],
                format_cost(driver),
                format_cost(local),
                round(worker_megabytes),
            ]

    print_table(
        "Corpus | Statements | Parts | Saving / single process's | Driver | Single process | Worker, MB",
        map(measure_corpus, paths),
    )
