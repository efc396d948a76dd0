"""The partitioned search: learn concepts from one partition, then parse all partitions in rounds.

Every round repartitions the lines. An instance that one round splits is usually whole in the next, because
the calls that were found link its parts, and the calls of final concepts are excluded.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core import expansion
from ubercrunch.core.arrays import Ids, Rows, Terms, merge_tables, subtract_rows
from ubercrunch.core.cost import compute_length
from ubercrunch.core.document import Call, collect_constants
from ubercrunch.distributed import partitioning
from ubercrunch.distributed.executor import (
    Blocks,
    Executor,
    Lines,
    ThreadExecutor,
    chain_blocks,
    concatenate_lines,
    encode_calls,
    extract_calls,
    extract_statements,
    list_symbols,
    make_block_indices,
    map_blocks,
    split_by_concepts,
    wrap_blocks,
)
from ubercrunch.distributed.partitioning import Definitions, Partition
from ubercrunch.search import apply, conversion
from ubercrunch.search.config import Effort, SearchConfig, StopReason, Unused, UnusedReason, merge_unused
from ubercrunch.search.conversion import ConceptMapping, canonicalize_definitions, remap_calls
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.refinement import FORCED
from ubercrunch.search.run import finalize_with_external_calls, run_search
from ubercrunch.search.state import SearchState

PARTITION_SIZE = 250_000
"""The default partition size, in triples."""
_MIN_RELATIVE_GAIN = 0.02
"""The fraction of the total saving that a round must contribute for another round to follow."""
_RESTART_MARGIN = 0.005
"""The relative margin by which a search from scratch must win, since all its calls must be found again."""
_PHASE_TIME_FRACTION = 0.25
"""The fraction of the remaining time that the search of one phase may take."""

type ParseMode = Literal["exact", "learned", "profitable", "forced"]
"""The first two are for learned concepts, and "exact" allows no exceptions. The last two are for `apply`,
where a "profitable" concept must save more than its definition costs."""


class LearningPhase(NamedTuple):
    """One search of a sample, followed by up to `round_count` rounds that parse the whole corpus."""

    kind: Literal["initial", "review", "residual"]
    """A review samples calls, which partitioning cannot split. A residual phase samples plain statements."""
    sample_size: float
    """In triples, and at most one partition. A smaller sample leaves more steps to refine its concepts."""
    round_count: int

    @property
    def parse_mode(self) -> ParseMode:
        """The mode of the phase's rounds."""
        return "exact" if self.kind == "initial" else "learned"


_INITIAL = LearningPhase("initial", 20_000, 2)
_REVIEW = LearningPhase("review", math.inf, 4)
_RESIDUAL = LearningPhase("residual", math.inf, 3)
PHASES: dict[Effort, tuple[LearningPhase, ...]] = {
    "fast": (_INITIAL, LearningPhase("review", 125_000, 1)),
    "normal": (_INITIAL, _REVIEW, _RESIDUAL),
    "thorough": (_INITIAL, _REVIEW, _RESIDUAL, _RESIDUAL, _RESIDUAL),
}


class Corpus(NamedTuple):
    """Relation-first statements in blocks. The symbol ids from `first_anonymous` are anonymous."""

    statements: Blocks[Lines]
    """Distributed as by `Executor.shuffle_statements`."""
    first_anonymous: int
    is_complete: bool = True
    """False if statements outside the corpus may use its anonymous symbols."""


class RunProgress(NamedTuple):
    """The counters of a run. The sizes are sums over partitions, so they approximate those of the corpus."""

    phases_started: int = 0
    rounds_left: int = 0
    input_size: float = 0.0
    saving: float = 0.0


class RunState(NamedTuple):
    """The state of a run between two rounds."""

    definitions: Definitions
    lines: Blocks[Lines]
    missing: Blocks[Lines] = wrap_blocks([])
    """Statements that calls produce but their partitions lacked. Their symbols cannot become locals."""
    progress: RunProgress = RunProgress()


def count_partitions(token_count: int, config: SearchConfig) -> int:
    """Return the partition count for `token_count` tokens: 1, or an even number to keep two cores busy."""
    max_tokens = 3 * (config.partition_size or PARTITION_SIZE)
    return 1 if token_count <= max_tokens else 2 * math.ceil(token_count / max_tokens / 2)


class PartitionedSearch:
    """One run over `corpus`. `on_round` receives the state after each round that was not interrupted."""

    def __init__(
        self,
        executor: Executor,
        corpus: Corpus,
        config: SearchConfig,
        monitor: SearchMonitor,
        on_round: Callable[[RunState], None] | None = None,
    ) -> None:
        self._executor, self._corpus, self._monitor, self._on_round = executor, corpus, monitor, on_round
        self._config = replace(config, progress=None)
        self.unused: dict[int, Unused] = {}
        """After `apply`, the reason for each concept that has no call."""

    def crunch(self, state: RunState) -> RunState:
        """Run the phases and rounds that remain after `state`, and return the finalized result."""
        phases = PHASES[self._config.effort] if self._corpus.statements.count > 1 else (_REVIEW,)
        while not self._monitor.should_stop():
            if state.progress.rounds_left:
                state = self._run_round(state, phases[state.progress.phases_started - 1].parse_mode)
            elif state.progress.phases_started < len(phases):
                state = self._start_phase(state, phases[state.progress.phases_started])
            else:
                break
        called = [index for index, count in sorted(_count_calls(self._executor, state).items()) if count > 1]
        return replace_definitions(self._executor, state, reduce_definitions(state.definitions, called))

    def apply(self, definitions: Definitions, every: bool) -> RunState:
        """Parse the corpus with `definitions`. With `every`, also use the concepts that save nothing."""
        state = RunState(definitions, self._corpus.statements, progress=RunProgress(0, _REVIEW.round_count))
        while state.progress.rounds_left and not self._monitor.should_stop():
            state = self._run_round(state, "forced" if every else "profitable")
        reason: UnusedReason = "covered" if self._monitor.stop_reason == "finished" else "not tried"
        called = set(expansion.find_reachable_concepts(definitions, _count_calls(self._executor, state)))
        self.unused = {
            index: self.unused.get(index, Unused(definition.name, reason))
            for index, definition in enumerate(definitions)
            if index not in called
        }
        return state

    def _start_phase(self, state: RunState, phase: LearningPhase) -> RunState:
        """Learn the concepts of `phase` and run its first round."""
        previous, is_residual = state.definitions, phase.kind == "residual"
        if phase.kind == "initial" and previous:
            return state._replace(progress=RunProgress(1, phase.round_count))
        partitions, excluded = self._repartition(state, range(len(previous)) if is_residual else ())
        learned = self._learn_concepts(partitions, phase, () if is_residual else previous)
        progress = state.progress._replace(phases_started=state.progress.phases_started + 1)
        if not learned:
            return state._replace(progress=progress)
        new_concepts: set[int] = set()
        if is_residual:
            learned = _append_definitions(previous, learned)
        elif previous:
            mapping = _map_definitions(previous, learned)
            new_concepts = set(range(len(learned))) - {index for index, _ in mapping.values()}
            partitions = map_blocks(partial(_migrate_calls, old=previous, mapping=mapping), partitions)
        state = state._replace(definitions=learned, progress=progress._replace(rounds_left=phase.round_count))
        final = find_final_concepts(learned, new_concepts)
        is_review = phase.kind == "review" and bool(previous)
        return self._parse_partitions(state, partitions, excluded, phase.parse_mode, final, is_review)

    def _run_round(self, state: RunState, mode: ParseMode) -> RunState:
        final = find_final_concepts(state.definitions)
        return self._parse_partitions(state, *self._repartition(state, final), mode, final)

    def _repartition(
        self, state: RunState, concepts: Collection[int]
    ) -> tuple[Blocks[Partition], Blocks[Lines]]:
        """Return new partitions of `state.lines` without the calls of `concepts`, and those calls."""
        executor, (_, first_anonymous, is_complete) = self._executor, self._corpus
        lines, excluded = executor.unzip(map_blocks(lambda b: split_by_concepts(b, concepts), state.lines))
        call_sizes = _estimate_call_sizes(state.definitions)
        token_counts = executor.collect(map_blocks(lambda b: _count_expanded_tokens(b, call_sizes), lines))
        partition_count = count_partitions(sum(token_counts), self._config)
        salt = self._config.seed + 16 * state.progress.phases_started + state.progress.rounds_left
        lines = partitioning.partition_lines(executor, lines, partition_count, salt)

        def mark_shared(symbols: Ids, _: int) -> NDArray[np.bool_]:
            _unique, inverse, counts = np.unique(symbols, return_inverse=True, return_counts=True)
            return (counts[inverse] > 1) | (not is_complete)

        def build_partition(block: Lines, symbols: Ids, is_shared: NDArray[np.bool_]) -> Partition:
            return Partition(block, first_anonymous, symbols[is_shared])

        all_lines = chain_blocks(lines, chain_blocks(excluded, state.missing))
        anonymous = executor.persist(map_blocks(partial(list_symbols, minimum=first_anonymous), all_lines))
        is_shared = executor.lookup_keys(anonymous, mark_shared, make_block_indices(partition_count))
        return map_blocks(build_partition, lines, anonymous, is_shared), excluded

    def _learn_concepts(
        self, partitions: Blocks[Partition], phase: LearningPhase, previous: Definitions
    ) -> Definitions:
        """Search a sample of the first partition twice in parallel, and return the better definitions.

        The first search starts from scratch. The second resumes from `previous`, if there are any.
        """
        config = replace(self._config, effort="fast") if phase.kind == "initial" else self._config
        sample = self._executor.persist(
            Blocks(1, lambda _: _sample_partition(partitions.read(0), previous, phase.sample_size))
        )
        monitors = [self._monitor.create_child(_PHASE_TIME_FRACTION, bool(previous or i)) for i in range(2)]

        def search_sample(index: int) -> tuple[Definitions, float, StopReason]:
            ids, document, plain = partitioning.localize_partition(sample.read(0), previous)
            if not plain.statements:
                return (), 0.0, "finished"
            seeded_config, monitor = replace(config, seed=config.seed + index), monitors[index]
            if previous and index:
                result = apply.resume_search(document, {}, plain, seeded_config, monitor)
            else:
                result = run_search(plain, seeded_config, monitor, is_sample=True)
            definitions = partitioning.renumber_constants(
                result.definitions, ids[collect_constants(result.definitions)]
            )
            return definitions, compute_length(result, config.measure), monitor.stop_request

        results = self._executor.collect(Blocks(2, search_sample))
        for *_, stop_reason in results:
            self._monitor.record_stop_reason(stop_reason)
        (restarted, restart_size, _), (other, other_size, _) = results
        return restarted if restart_size * (1 + bool(previous) * _RESTART_MARGIN) < other_size else other

    def _parse_partitions(
        self,
        state: RunState,
        partitions: Blocks[Partition],
        excluded: Blocks[Lines],
        mode: ParseMode,
        final: Collection[int],
        is_review: bool = False,
    ) -> RunState:
        """Parse `partitions`, keeping the calls of the `final` concepts, and return the next state.

        A review has expanded some calls, so with `is_review` the gain is not added to the saving.
        """
        executor, definitions, block_count = self._executor, state.definitions, self._corpus.statements.count
        phases_started, rounds_left, input_size, saving = state.progress
        task = ParseTask(definitions, final, mode, self._config, self._monitor)
        lines, missing, statistics = executor.unzip(map_blocks(task.parse_partition, partitions))
        results: list[ParseStatistics] = executor.collect(statistics)
        for result in results:
            self._monitor.record_stop_reason(result.stop_reason)
        if not input_size:
            input_size = sum(result.size_before for result in results)
            self.unused = merge_unused([result.unused for result in results])
        gain = sum(result.size_before - result.size_after for result in results)
        should_continue = partitions.count > 1 and gain > _MIN_RELATIVE_GAIN * (saving + gain)
        saving += gain * (not is_review)
        state = RunState(
            definitions,
            executor.coalesce_lines(chain_blocks(lines, excluded), block_count),
            executor.coalesce_lines(chain_blocks(missing, state.missing), block_count),
            RunProgress(phases_started, (rounds_left - 1) * should_continue, input_size, saving),
        )
        self._monitor.report_progress("searching", len(definitions), input_size - saving, input_size)
        if self._on_round and self._monitor.stop_reason == "finished":
            self._on_round(state)
        return state


class ParseStatistics(NamedTuple):
    """The outcome of parsing one partition. Sizes are in the measure of the search."""

    size_before: float
    size_after: float
    stop_reason: StopReason
    unused: dict[int, Unused]


class ParseTask(NamedTuple):
    """The parameters with which every partition of a round is parsed."""

    definitions: Definitions
    final_concepts: Collection[int]
    mode: ParseMode
    config: SearchConfig
    monitor: SearchMonitor

    def parse_partition(self, partition: Partition) -> tuple[Lines, Lines, ParseStatistics]:
        """Return the new lines of `partition`, the statements that its calls lack, and statistics.

        A missing statement may be in another partition, so exceptions are decided only at the end of the run.
        """
        config, mode, monitor = self.config, self.mode, self.monitor.create_child()
        lines, final_calls = split_by_concepts(partition.lines, self.final_concepts)
        if not lines or monitor.should_stop():
            return partition.lines, {}, ParseStatistics(0.0, 0.0, monitor.stop_request, {})
        ids, document, plain = partitioning.localize_partition(
            partition.restrict(lines, final_calls), self.definitions
        )
        budget = apply.compute_parsing_budget(config.effort, sum(t.size for t in plain.statements.values()))
        is_learned = mode in ("exact", "learned")
        parser = apply.create_parser(document, plain, config, monitor, budget, is_learned)
        if not is_learned and not document.calls:  # Only the first round of `apply` explains unused concepts.
            result, unused = apply.apply_definitions(parser, document, mode == "forced", rounds=1)
        else:
            if mode in ("exact", "forced"):
                parser.parse_exact_matches(FORCED if mode == "forced" else 0.0)
            else:
                parser.parse(1 if mode == "profitable" else apply.MAX_PARSE_ROUNDS)
            result, unused = apply.export_parse(parser.loader, document), {}
        if document.calls:
            before, after = compute_length(document, config.measure), compute_length(result, config.measure)
            if after >= before and mode != "forced":
                return partition.lines, {}, ParseStatistics(before, before, monitor.stop_request, unused)
        else:
            before, after = parser.state.input_size, parser.state.size
        calls = conversion.get_used_slots(result, parser.loader.canonical_definitions)
        calls, statements, missing = (
            {key: ids[table] for key, table in tables.items()}
            for tables in (calls, result.statements, result.exceptions)
        )
        lines = concatenate_lines([final_calls, encode_calls(calls), statements])
        return lines, missing, ParseStatistics(before, after, monitor.stop_request, unused)


def _sample_partition(partition: Partition, definitions: Definitions, triple_count: float) -> Partition:
    """Return about `triple_count` triples of `partition`, cut along weak links."""
    token_count = _count_expanded_tokens(partition.lines, _estimate_call_sizes(definitions))
    if (part_count := round(token_count / 3 / triple_count)) <= 1:
        return partition
    threads = ThreadExecutor()
    sample, *others = threads.collect(
        partitioning.partition_lines(threads, wrap_blocks([partition.lines]), part_count, 0)
    )
    return partition.restrict(sample, concatenate_lines(others))


def _estimate_call_sizes(definitions: Definitions) -> Ids:
    """Return the approximate token count of the expansion of each of `definitions`."""
    body_sizes = (sum(map(len, definition.statements)) for definition in definitions)
    return np.array(expansion.sum_over_tiers(definitions, body_sizes, 1 << 30), np.int32)


def _count_expanded_tokens(lines: Lines, call_sizes: Ids) -> int:
    columns = [(length, table[:, 0]) for length, table in lines.items()]
    return sum(int(k * (heads >= 0).sum() + call_sizes[~heads[heads < 0]].sum()) for k, heads in columns)


def _count_calls(executor: Executor, state: RunState) -> Counter[int]:
    """Return the number of top-level calls of each concept."""
    counts = map_blocks(lambda b: {c: len(rows) for c, rows in extract_calls(b).items()}, state.lines)
    return sum(map(Counter, executor.collect(counts)), Counter[int]())


def find_final_concepts(definitions: Definitions, new_concepts: Collection[int] = ()) -> set[int]:
    """Return the concepts whose calls no other concept could improve on.

    No larger concept has all their statements, under any bindings, and none of `new_concepts` has any.
    """
    # A shape is a statement with every variable replaced by -1.
    shape_counts = {
        index: Counter(tuple(max(term, -1) for term in line) for line in canonical.body.statements)
        for index, canonical in canonicalize_definitions(partitioning.wrap_definitions(definitions)).items()
    }
    all_shapes = {shape for shapes in shape_counts.values() for shape in shapes}
    masks: dict[int, set[tuple[bool, ...]]] = defaultdict(set)
    for shape in all_shapes:
        masks[len(shape)].add(tuple(term < 0 for term in shape))
    match_counts: dict[Terms, Counter[int]] = defaultdict(Counter)
    for index, shapes in shape_counts.items():
        for shape, count in shapes.items():
            generalizations = {
                tuple(-1 if is_variable else term for term, is_variable in zip(shape, mask, strict=True))
                for mask in masks[len(shape)]
            }
            for generalization in all_shapes & generalizations:
                match_counts[generalization][index] += count
    new_shapes = {shape for index in new_concepts for shape in shape_counts[index]}

    def is_subsumed(shapes: Counter[Terms]) -> bool:
        return any(
            shapes.total() < shape_counts[other].total()
            and all(match_counts[shape][other] >= count for shape, count in shapes.items())
            for other in min((match_counts[shape] for shape in shapes), key=len, default=())
        )

    return {
        i for i, shapes in shape_counts.items() if new_shapes.isdisjoint(shapes) and not is_subsumed(shapes)
    }


def _append_definitions(first: Definitions, second: Definitions) -> Definitions:
    shifted_calls = (tuple(Call(len(first) + c.concept, c.arguments) for c in d.calls) for d in second)
    return (*first, *(replace(d, calls=calls) for d, calls in zip(second, shifted_calls, strict=True)))


def _map_definitions(old: Definitions, new: Definitions) -> ConceptMapping:
    """Map each of `old` to the one of `new` that has the same canonical form, if there is one."""
    return conversion.map_concepts(
        *(canonicalize_definitions(partitioning.wrap_definitions(d)) for d in (old, new))
    )


def _migrate_calls(partition: Partition, old: Definitions, mapping: ConceptMapping) -> Partition:
    """Translate the calls in `partition` by `mapping`, and expand those of the unmapped concepts of `old`."""
    calls = extract_calls(partition.lines)
    unmapped = expansion.replace_calls(
        partitioning.wrap_definitions(old), {c: calls[c] for c in calls.keys() - mapping}
    )
    statements, expanded = extract_statements(partition.lines), expansion.expand(unmapped).statements
    lines = concatenate_lines([statements, expanded, encode_calls(remap_calls(calls, mapping))])
    return partition._replace(lines=lines)


def reduce_definitions(definitions: Definitions, called: Collection[int]) -> Definitions:
    """Return the `called` concepts of `definitions` and the callees that they share, without duplicates."""
    constants = collect_constants(definitions)
    document = partitioning.build_definitions_document(definitions, range(len(constants)))
    canonical = canonicalize_definitions(document)
    loader = conversion.DefinitionLoader(SearchState(document, "symbols"), document.definitions, canonical)
    reduced = finalize_with_external_calls(loader, called).definitions
    return partitioning.renumber_constants(reduced, constants[collect_constants(reduced)])


def replace_definitions(executor: Executor, state: RunState, definitions: Definitions) -> RunState:
    """Return a state of only the calls of `state` that have an equivalent concept in `definitions`."""
    mapping = _map_definitions(state.definitions, definitions)
    lines = map_blocks(lambda block: encode_calls(remap_calls(extract_calls(block), mapping)), state.lines)
    return RunState(definitions, executor.persist(lines))


def drop_uncalled_concepts(executor: Executor, state: RunState) -> RunState:
    """Return a state of only the calls of `state` and the definitions that they reach."""
    calls = dict.fromkeys(_count_calls(executor, state), np.zeros(0, np.int32))
    reduced = expansion.drop_unused_definitions(
        replace(partitioning.wrap_definitions(state.definitions), calls=calls)
    )
    new_indices = dict(zip(calls, reduced.calls, strict=True))

    def renumber_calls(lines: Lines) -> Lines:
        return encode_calls({new_indices[concept]: rows for concept, rows in extract_calls(lines).items()})

    return RunState(reduced.definitions, executor.persist(map_blocks(renumber_calls, state.lines)))


class ResultPart(NamedTuple):
    """One block of the top-level lines of a result. A call lists only the slots that its concept uses."""

    calls: dict[int, Ids]
    statements: Rows
    exceptions: Rows


def add_residual_lines(executor: Executor, corpus: Corpus, state: RunState) -> Blocks[ResultPart]:
    """Return the calls of `state`, with the statements and exceptions that make them expand to `corpus`."""
    definitions, first_anonymous = state.definitions, corpus.first_anonymous

    def expand_calls(lines: Lines) -> Rows:
        calls = Partition(encode_calls(extract_calls(lines)), first_anonymous, np.zeros(0, np.int32))
        ids, _, plain = partitioning.localize_partition(calls, definitions)
        return {length: ids[table] for length, table in plain.statements.items()}

    def build_part(lines: Lines, expected: Rows, actual: Rows) -> ResultPart:
        exceptions = merge_tables(subtract_rows(actual, expected).values())
        return ResultPart(extract_calls(lines), subtract_rows(expected, actual), exceptions)

    expanded = executor.shuffle_statements(map_blocks(expand_calls, state.lines), corpus.statements.count)
    return executor.persist(map_blocks(build_part, state.lines, corpus.statements, expanded))
