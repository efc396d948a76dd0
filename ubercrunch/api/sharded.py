"""`crunch` and `apply` on a Dask cluster, from input shards to a directory of parts."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ubercrunch.api.runs import align_definitions
from ubercrunch.core.arrays import count_rows
from ubercrunch.core.document import Document
from ubercrunch.distributed.checkpoints import CheckpointStore
from ubercrunch.distributed.dask_executor import DaskExecutor, check_shared_directory, connect_client
from ubercrunch.distributed.executor import Blocks, Executor, map_blocks
from ubercrunch.distributed.partitioning import extract_definitions, renumber_constants, wrap_definitions
from ubercrunch.distributed.rounds import (
    PartitionedSearch,
    RunState,
    add_residual_lines,
    drop_uncalled_concepts,
)
from ubercrunch.distributed.shards import (
    ShardChunk,
    ShardReader,
    has_typed_values,
    name_definitions,
    write_parts,
)
from ubercrunch.errors import log_warning
from ubercrunch.formats.base import ReadOptions
from ubercrunch.formats.output import FilePath
from ubercrunch.formats.symbols import CODEC
from ubercrunch.search.config import SearchConfig, StopReason, Unused
from ubercrunch.search.monitor import SearchMonitor


class ShardedJob(NamedTuple):
    """The work of a run: apply the relation-first `ontology`, or learn concepts if it is None."""

    config: SearchConfig
    ontology: Document | None = None
    every: bool = False


class ShardedResult(NamedTuple):
    """The fields of a `ShardedOntology` that a run computes. `definitions` is in source order."""

    definitions: Document
    calls: Counter[str]
    parts: int
    statements: int
    repeats: int
    symbols_before: int
    symbols_after: int
    leftover_count: int
    exception_count: int
    stopped: StopReason
    unused: tuple[Unused, ...] | None


def run_sharded(
    paths: Sequence[FilePath],
    options: ReadOptions,
    job: ShardedJob,
    directory: Path,
    client: Any,
    workers: int | None,
) -> ShardedResult:
    """Run `job` over the shards at `paths`, and write the result to the existing, empty `directory`."""
    with connect_client(client, workers) as connection:
        check_shared_directory(connection, directory)
        (scratch_directory := directory / ".scratch").mkdir()
        result = _run_job(DaskExecutor(connection, scratch_directory), paths, options, job, directory)
        shutil.rmtree(scratch_directory)
    return result


def _run_job(
    executor: Executor, paths: Sequence[FilePath], options: ReadOptions, job: ShardedJob, directory: Path
) -> ShardedResult:
    config, reader = job.config, ShardReader(executor, paths, options, job.config)
    statistics = reader.statistics
    _log_omitted_rules(job)
    ontology = (
        _align_to_shards(executor, reader.chunks, job.ontology) if job.ontology else wrap_definitions(())
    )
    corpus, dictionary, constant_ids = reader.build_corpus(ontology.symbols)
    del reader  # Deletes the files of its chunks.
    metadata = replace(statistics.metadata, orientation=statistics.orientation)
    monitor, unused = SearchMonitor(config), None
    with monitor.activate():
        if job.ontology:
            search = PartitionedSearch(executor, corpus, config, monitor)
            state = search.apply(renumber_constants(ontology.definitions, constant_ids), job.every)
            state, unused = drop_uncalled_concepts(executor, state), tuple(search.unused.values())
        else:
            checkpoints = CheckpointStore(executor, corpus, config)
            search = PartitionedSearch(executor, corpus, config, monitor, checkpoints.save)
            state = search.crunch(checkpoints.restore() or RunState((), corpus.statements))
            state = name_definitions(executor, state, dictionary, metadata)
    if statistics.has_typed_values or has_typed_values(ontology.symbols):
        metadata = replace(metadata, codec=CODEC)
    parts = add_residual_lines(executor, corpus, state)
    summary = write_parts(executor, parts, state.definitions, dictionary, directory, metadata)
    sizes = map_blocks(lambda rows: (count_rows(rows), sum(t.size for t in rows.values())), corpus.statements)
    statement_count, token_count = map(sum, zip(*executor.collect(sizes), strict=True))
    return ShardedResult(
        definitions=replace(summary.definitions, metadata=statistics.metadata),
        calls=Counter({state.definitions[index].name: count for index, count in summary.call_counts.items()}),
        parts=parts.count,
        statements=statement_count,
        repeats=statistics.statement_count + statistics.duplicate_count - statement_count,
        symbols_before=token_count,
        symbols_after=summary.token_count,
        leftover_count=summary.leftover_count,
        exception_count=summary.exception_count,
        stopped=monitor.stop_reason,
        unused=unused,
    )


def _log_omitted_rules(job: ShardedJob) -> None:
    """Log that `job` runs without the rules that one machine would use: a closure would span all parts."""
    if job.ontology is None:
        if job.config.rules and job.config.measure == "bits":
            log_warning("a Dask run learns concepts but no rules; crunch on one machine to learn rules")
    elif rule_count := len(job.ontology.rules):
        log_warning(
            f"a Dask run applies only concepts, and left out the ontology's {rule_count:,} "
            f"rule{'s' * (rule_count > 1)}; apply it on one machine to keep rules"
        )


def _align_to_shards(executor: Executor, chunks: Blocks[ShardChunk], ontology: Document) -> Document:
    """Return the definitions of `ontology`, aligned with the largest of `chunks`."""
    definitions = extract_definitions(ontology)
    sizes = executor.collect(map_blocks(lambda chunk: count_rows(chunk.plain.statements), chunks))
    largest = Blocks(1, lambda _: chunks.read(sizes.index(max(sizes))).plain)
    aligned = map_blocks(lambda plain: extract_definitions(align_definitions(plain, definitions)[0]), largest)
    return executor.collect(aligned)[0]
