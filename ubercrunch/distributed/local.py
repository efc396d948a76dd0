"""The entry point of every search on one machine: `crunch`, `apply` and `update` all pass through here.

Rules, if any, first choose the statements to store, and concepts are searched among those. Up to
`MAX_UNPARTITIONED_TRIPLES`, the usual case, they go whole to `search.run.run_search`. More go to
`rounds.PartitionedSearch`, which runs the same search on one partition at a time.
"""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from ubercrunch.core.arrays import Rows, count_rows, intersect_rows, merge_tables, subtract_rows
from ubercrunch.core.cost import compute_bits, compute_length
from ubercrunch.core.document import Document, Rule
from ubercrunch.core.expansion import (
    drop_exposed_calls,
    drop_unused_definitions,
    expand,
    expand_lines,
    get_call_slots,
)
from ubercrunch.distributed import rounds
from ubercrunch.distributed.checkpoints import CheckpointStore
from ubercrunch.distributed.executor import (
    ThreadExecutor,
    concatenate_lines,
    encode_calls,
    extract_calls,
    wrap_blocks,
)
from ubercrunch.distributed.rounds import Corpus, PartitionedSearch, RunState
from ubercrunch.search import apply
from ubercrunch.search.config import Progress, SearchConfig, SearchResult, StopReason, Unused
from ubercrunch.search.conversion import canonicalize_definitions, replace_calls_from_used_slots
from ubercrunch.search.monitor import SearchMonitor
from ubercrunch.search.prototypes import is_wide_table
from ubercrunch.search.run import run_search
lazy from ubercrunch.rules import learning

MAX_UNPARTITIONED_TRIPLES = 700_000
"""The largest input that is searched whole, unless `partition_size` is given."""
MAX_UNPARTITIONED_WIDE_TRIPLES = 2_000_000
"""The same limit for a wide table, whose rows partitioning would split."""
MAX_FAST_TRIAL_STATEMENTS = 3000
"""The largest input that `fast` searches both with and without its rules."""
MAX_DOUBLE_SEARCH_STATEMENTS, CLOSE_TRIAL_RATIO = 12_000, 0.85
"""Up to this size, both get the full effort if the savings of their fast searches have this ratio."""
RULE_TIME_FRACTION, TRIAL_TIME_FRACTION = 0.4, 0.3
"""The parts of the remaining time limit for learning rules, and for each trial search."""

_EXECUTOR = ThreadExecutor()


def crunch_document(plain: Document, config: SearchConfig) -> SearchResult:
    """Search for a short description of `plain`, a canonical, relation-first knowledge base."""
    run = _LocalRun(plain, config)
    with run.monitor.activate():
        return run.wrap_result(
            run.crunch_with_rules() if run.learns_rules else run.search_concepts(plain, config)
        )


def apply_definitions(
    ontology: Document, plain: Document, config: SearchConfig, every: bool
) -> tuple[Document, StopReason, tuple[Unused, ...]]:
    """Parse `plain` with `ontology`. Return the result, the stop reason and the unused concepts."""
    run, rules = _LocalRun(plain, config), ontology.rules if plain.statements else ()
    ontology, monitor, start = replace(ontology, rules=()), run.monitor, replace(plain, rules=rules)
    with monitor.activate():
        if rules and not every:
            start = learning.learn_rules(plain, None, config.seed, rules=rules)
        stored = run.select_stored(start)
        corpus = _build_corpus(stored, config)
        if corpus.statements.count > 1:
            search = PartitionedSearch(_EXECUTOR, corpus, config, monitor)
            result = _to_document(search.apply(ontology.definitions, every), corpus, ontology)
            unused = search.unused
        else:
            parser = apply.create_parser(ontology, stored, config, monitor)
            result, unused = apply.apply_definitions(parser, ontology, every)
        result = run.attach_rules(drop_unused_definitions(result), start.rules, None)
        return result, monitor.stop_reason, tuple(unused.values())


def update_document(ontology: Document, added: Rows, plain: Document, config: SearchConfig) -> SearchResult:
    """Search for a short description of `plain`, which is the expansion of `ontology` plus `added`."""
    run = _LocalRun(plain, config)
    monitor, stored, rules = run.monitor, plain, tuple[Rule, ...]()
    with monitor.activate():
        if run.learns_rules or ontology.rules:
            ontology, added, stored, rules = run.update_rules(ontology)
        if _count_partitions(stored, config) == 1:
            result = apply.resume_search(ontology, added, stored, config, monitor)
        elif local_result := apply.resume_search_locally(ontology, added, stored, config, monitor):
            result = local_result
        else:
            corpus = _build_corpus(stored, config)
            learnable = apply.select_learnable_definitions(ontology, stored)
            state = RunState(rounds.reduce_definitions(ontology.definitions, learnable), corpus.statements)
            state = PartitionedSearch(_EXECUTOR, corpus, config, monitor).crunch(state)
            result = _to_document(state, corpus, stored)
        return run.wrap_result(run.attach_rules(result, rules, None))


class _LocalRun:
    """The stages of one run on `plain`, which share a time limit and report progress against its size."""

    def __init__(self, plain: Document, config: SearchConfig) -> None:
        self.plain, self.config = plain, config
        self.learns_rules = config.rules and config.measure == "bits" and learning.can_learn_rules(plain)
        self.monitor = SearchMonitor(replace(config, progress=config.progress and self._report_progress))
        self._get_input_size = self._get_start_size = cache(partial(compute_length, plain, config.measure))

    def crunch_with_rules(self) -> Document:
        """Learn rules, search the statements that they leave for concepts, and refine the rules."""
        plain, config = self.plain, self.config
        is_whole = _count_partitions(plain, config) == 1
        late_effort = config.effort if is_whole and config.effort != "fast" else None
        if config.resume:
            # A checkpoint holds a search of `plain`, or of the statements that the same rules leave again.
            checkpoints = CheckpointStore(_EXECUTOR, _build_corpus(plain, config), config)
            is_plain = checkpoints.matches_saved_run()
            start = plain if is_plain else learning.learn_rules(plain, config.effort, config.seed)
            return self._complete_description(start, config, late_effort)
        start = self._learn_rules(config.effort)
        if start.rules and self.monitor.stop_reason != "finished":
            config = replace(config, checkpoint=None)  # No later run could reproduce these rules.
        is_small = count_rows(plain.statements) <= MAX_FAST_TRIAL_STATEMENTS
        if start.rules and is_whole and (late_effort or is_small):
            return self._compare_descriptions(start, config, late_effort)
        return self._complete_description(start, config, late_effort)

    def _compare_descriptions(
        self, start: Document, config: SearchConfig, late_effort: str | None
    ) -> Document:
        """Return the better of a description that has the rules of `start` and one that starts without."""
        plain, count = self.plain, count_rows(self.plain.statements)
        # Rules can break up concepts that would save more, so a fast search tries it with and without them.
        trial_config = replace(config, effort="fast", checkpoint=None)
        results = [
            self._complete_description(d, trial_config, None, TRIAL_TIME_FRACTION) for d in (start, plain)
        ]
        best = learning.choose_description(results, plain)
        if config.effort == "fast" or self.monitor.should_stop():
            return best
        starts = [start, plain] if best is results[0] else [plain, start]
        worst_saving, best_saving = sorted(self._get_input_size() - compute_bits(d) for d in results)
        results = [self._complete_description(starts[0], config, late_effort)]
        if count <= MAX_DOUBLE_SEARCH_STATEMENTS and worst_saving > CLOSE_TRIAL_RATIO * best_saving:
            results.append(
                self._complete_description(starts[1], replace(config, checkpoint=None), late_effort)
            )
        return learning.choose_description([*results, best], plain)

    def search_concepts(self, plain: Document, config: SearchConfig, time_fraction: float = 1.0) -> Document:
        """Return a short description of `plain` by concepts alone."""
        monitor = (
            self.monitor if time_fraction == 1 else self.monitor.create_child(time_fraction, is_quiet=False)
        )
        corpus = _build_corpus(plain, config)
        checkpoints = CheckpointStore(_EXECUTOR, corpus, config)

        def save_checkpoint(best: Document) -> None:
            checkpoints.save(RunState(best.definitions, wrap_blocks([encode_calls(get_call_slots(best))])))

        restored = checkpoints.restore()
        if corpus.statements.count > 1:
            search = PartitionedSearch(_EXECUTOR, corpus, config, monitor, checkpoints.save)
            result = _to_document(search.crunch(restored or RunState((), corpus.statements)), corpus, plain)
        elif restored:
            result = apply.resume_search(_to_document(restored, corpus, plain), {}, plain, config, monitor)
        else:
            result = run_search(plain, config, monitor, save_checkpoint)
        self.monitor.record_stop_reason(monitor.stop_reason)
        return result

    def update_rules(self, ontology: Document) -> tuple[Document, Rows, Document, tuple[Rule, ...]]:
        """Refit the rules of `ontology` to `plain`, keeping its calls.

        Return `ontology` without rules, the stored statements that it lacks, all of them, and the rules.
        """
        covered, _ = learning.split_called_statements(ontology, self.plain)
        effort = "normal" if self.config.effort == "thorough" else "fast"
        start = self._learn_rules(effort, ontology.rules, covered) if self.learns_rules else self.plain
        statements = merge_tables([*covered.values(), *start.statements.values()])
        old = replace(ontology, statements=subtract_rows(statements, covered), exceptions={}, rules=())
        old = drop_exposed_calls(old) or old  # A statement that is no longer derived may mention a local.
        exceptions = intersect_rows(ontology.exceptions, expand_lines(replace(old, statements={})))
        old = replace(old, statements=intersect_rows(ontology.statements, statements), exceptions=exceptions)
        added = subtract_rows(statements, expand(old).statements)
        return old, added, replace(self.plain, statements=statements), start.rules

    def select_stored(self, start: Document) -> Document:
        """Return the plain statements of `start`, whose search the progress reports then describe."""
        get_size = cache(partial(compute_length, start, self.config.measure))
        self._get_start_size = self._get_input_size if start.statements is self.plain.statements else get_size
        return replace(start, exceptions={}, rules=())

    def attach_rules(self, document: Document, rules: tuple[Rule, ...], effort: str | None) -> Document:
        """Return `document` with those of `rules` that pay beside its calls, and more if `effort` is set."""
        if not rules and (not effort or self.monitor.should_stop()):
            return document
        document = replace(document, rules=rules, metadata=self.plain.metadata)
        plain = replace(self.plain, symbols=document.symbols)
        return learning.refine_rules(document, plain, effort, self.config.seed, self.monitor.should_stop)

    def wrap_result(self, document: Document) -> SearchResult:
        return SearchResult(document, self.monitor.stop_reason, self.monitor.get_remaining_seconds())

    def _learn_rules(
        self, effort: str, rules: tuple[Rule, ...] = (), covered: Rows | None = None
    ) -> Document:
        monitor = self.monitor.create_child(RULE_TIME_FRACTION)
        start = learning.learn_rules(
            self.plain, effort, self.config.seed, monitor.should_stop, rules, covered
        )
        self.monitor.record_stop_reason(monitor.stop_reason)
        return start

    def _complete_description(
        self, start: Document, config: SearchConfig, late_effort: str | None, time_fraction: float = 1.0
    ) -> Document:
        """Return the rules of `start` together with concepts for its statements."""
        concepts = self.search_concepts(self.select_stored(start), config, time_fraction)
        document = self.attach_rules(replace(concepts, symbols=self.plain.symbols), start.rules, late_effort)
        return (
            learning.absorb_rules(document, self.plain, config.seed)
            if document.rules and document.calls
            else document
        )

    def _report_progress(self, progress: Progress) -> None:
        """Scale the `progress` of a sample, of partitions or of the stored statements to the whole input."""
        if progress.input_size:
            size = progress.size * (self._get_start_size() / progress.input_size)
            progress = progress._replace(size=size, input_size=self._get_input_size())
        if self.config.progress:
            self.config.progress(progress)


def _count_partitions(plain: Document, config: SearchConfig) -> int:
    token_count = sum(table.size for table in plain.statements.values())
    is_small = token_count <= 3 * MAX_UNPARTITIONED_TRIPLES or (
        token_count <= 3 * MAX_UNPARTITIONED_WIDE_TRIPLES and is_wide_table(plain)
    )
    return 1 if is_small and not config.partition_size else rounds.count_partitions(token_count, config)


def _build_corpus(plain: Document, config: SearchConfig) -> Corpus:
    """Return the statements of `plain` in one block for each partition."""
    count, blocks = _count_partitions(plain, config), wrap_blocks([plain.statements])
    if count > 1:
        slices = [{k: np.array_split(t, count)[i] for k, t in plain.statements.items()} for i in range(count)]
        blocks = _EXECUTOR.persist(_EXECUTOR.shuffle_statements(wrap_blocks(slices), count))
    return Corpus(blocks, int(np.count_nonzero(~plain.symbols.is_anonymous)), plain.metadata.scope is None)


def _to_document(state: RunState, corpus: Corpus, template: Document) -> Document:
    """Return `state` as a lossless description of `corpus`, with the symbols and metadata of `template`."""
    parts = _EXECUTOR.collect(rounds.add_residual_lines(_EXECUTOR, corpus, state))
    document = replace(template, definitions=state.definitions)
    calls = extract_calls(concatenate_lines(encode_calls(part.calls) for part in parts))
    return replace(
        replace_calls_from_used_slots(document, canonicalize_definitions(document), calls),
        statements=merge_tables(table for part in parts for table in part.statements.values()),
        exceptions=merge_tables(table for part in parts for table in part.exceptions.values()),
    )
