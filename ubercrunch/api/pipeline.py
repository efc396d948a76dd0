"""The entry points that learn from data: `crunch`, `cluster` and `predict`."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack, overload

from ubercrunch.api.data import (
    CrunchOptions,
    DaskClient,
    Data,
    ReadingOptions,
    apply_cuts,
    is_distributed_run,
    to_knowledge_base,
    validate_config,
)
from ubercrunch.api.ontology import (
    Ontology,
    ShardedOntology,
    inherit_hierarchies,
    load,
    run_on_cluster,
    to_ontology,
    wrap_run_result,
)
from ubercrunch.core.hierarchy_data import AttachedHierarchy, Utility
from ubercrunch.errors import InputError, OptionError
from ubercrunch.formats.base import parse_read_options
from ubercrunch.formats.output import FilePath
from ubercrunch.parallel import pause_garbage_collector
from ubercrunch.search.config import Effort, Measure, Progress, SearchConfig
lazy from ubercrunch.analysis.columns import locate_number_errors
lazy from ubercrunch.api.runs import run_crunch
lazy from ubercrunch.clustering.attached import fit_hierarchies, limit_time, validate_cluster_options
lazy from ubercrunch.clustering.datasets.entities import format_source
lazy from ubercrunch.clustering.datasets.records import COMPONENT_PREFIX, has_records
lazy from ubercrunch.clustering.prediction import Prediction, UnknownAttributeError


@overload
def crunch(data: Data, *, output: FilePath, **options: Unpack[CrunchOptions]) -> ShardedOntology: ...
@overload
def crunch(data: Data, *, output: None = None, **options: Unpack[CrunchOptions]) -> Ontology: ...
def crunch(
    data: Data,
    *,
    measure: Measure = "bits",
    effort: Effort = "normal",
    time_limit: float | None = None,
    seed: int = 0,
    rules: bool = True,
    discretize: bool = False,
    progress: Callable[[Progress], None] | None = None,
    partition_size: int | None = None,
    checkpoint: FilePath | None = None,
    resume: bool = False,
    client: DaskClient | None = None,
    workers: int | None = None,
    output: FilePath | None = None,
    **reading: Unpack[ReadingOptions],
) -> Ontology | ShardedOntology:
    """Find the concepts that shorten a knowledge base, and rewrite it with them.

    The method is that of Marc Pickett's Übercruncher: find analogies, score them by description length,
    rewrite, and repeat, so that concepts come to call concepts. A run that finishes depends only on the
    statements and the options.

    Parameters
    ----------
    data : paths, tuples, dicts, data frame, graphs, KnowledgeBase or Ontology
        The input. An ontology is expanded and crunched again.
    measure : {"bits", "symbols"}
        The description length to minimize.
    effort : {"fast", "normal", "thorough"}
        How much to search.
    time_limit : float, optional
        Seconds of search after which, as on Ctrl-C, the best result so far is returned.
    seed : int
        The seed of the search's random choices.
    rules : bool
        Whether to learn Horn rules as well as concepts. The symbols measure learns none.
    discretize : bool
        Whether numbers first become intervals, which is lossy: see `ubercrunch.discretize`.
    progress : callable, optional
        Called with a `Progress` during the search, possibly from another thread.
    partition_size : int, optional
        The number of statements in each partition of a large input: see docs/partitions.md.
    checkpoint : str or path-like, optional
        A directory in which a long run saves its progress.
    resume : bool
        Whether to continue from `checkpoint`.
    client : Dask client, Dask cluster or scheduler address, optional
        Where to run. `data` may then be a list of shards: see docs/dask.md.
    workers : int, optional
        The number of local Dask workers to start, in place of `client`.
    output : str or path-like, optional
        The directory to which the workers write. Without it, their result is loaded.
    **reading
        The options of `read`.

    Returns
    -------
    Ontology, or ShardedOntology if `output` is given
        It is verified to expand to `data`. Its `stopped` says whether the search ended early.

    Examples
    --------
    >>> couples = [(f"a{i}", f"b{i}") for i in range(40)]
    >>> ontology = crunch([line for a, b in couples for line in [("husband", a, b), ("wife", b, a)]])
    >>> ontology.concepts
    (<Concept @husband+wife ?husband ?wife>,)
    """
    config = SearchConfig(
        measure, effort, seed, time_limit, progress, partition_size, checkpoint, resume, rules
    )
    config, options = validate_config(config), parse_read_options(**reading)
    if is_distributed_run(client, workers, output):
        if discretize:
            raise OptionError("a cluster cannot discretize numbers; do that on one machine first")
        return run_on_cluster(data, options, config, client, workers, output)
    kb = to_knowledge_base(data, options)
    if discretize and kb.cuts is None:
        kb = apply_cuts(kb, None)
    run = run_crunch(kb.document, config)
    ontology = wrap_run_result(run, config, kb.repeats, kb.files)
    return inherit_hierarchies(ontology, data, kb, time_limit=run.remaining_seconds)


def cluster(
    data: Data,
    *,
    label: str | None = None,
    nominal: str | Iterable[str] = (),
    numeric: str | Iterable[str] = (),
    concept: str | Iterable[str] | None = None,
    utility: Utility | None = None,
    acuity: float | None = None,
    contrast_sets: int = 1,
    measure: Measure = "bits",
    effort: Effort = "normal",
    time_limit: float | None = None,
    seed: int = 0,
    **reading: Unpack[ReadingOptions],
) -> Ontology:
    """Fit hierarchies of categories to `data`, in place of any that it has.

    Records get one hierarchy, and other data gets one of its entities. Each concept gets one of its
    instances. Statements that are not records and have no concepts or rules are crunched first.
    docs/clustering.md describes the options.

    Parameters
    ----------
    data : anything that `crunch` takes
    label : str, optional
        The attribute that is the class to predict.
    nominal, numeric : str or iterable of str
        The attributes whose type is not to be inferred.
    concept : str or iterable of str, optional
        The concepts that get a hierarchy.
    utility : str, optional
        The category utility that scores a partition.
    acuity : float, optional
        The minimum standard deviation of a numeric attribute.
    contrast_sets : int
        The number of trees in each hierarchy.
    measure, effort, seed, **reading
        As in `crunch`.
    time_limit : float, optional
        Seconds for crunching and fitting together.

    Returns
    -------
    Ontology
        Its `hierarchies` are the result, and its `stopped` says whether fitting ended early.

    Examples
    --------
    >>> pets = cluster([{"coat": "fur", "legs": 4}, {"coat": "feathers", "legs": 2}] * 3)
    >>> [hierarchy.name for hierarchy in pets.hierarchies]
    ['records']
    """
    seed = validate_config(SearchConfig(measure, effort, seed, time_limit)).seed
    # These keys are saved with each hierarchy.
    options: dict[str, Any] = {
        "label": label,
        "nominal": _list_names(nominal),
        "numeric": _list_names(numeric),
        "concepts": None,
        "utility": utility,
        "acuity": acuity,
        "contrast_sets": contrast_sets,
        "seed": seed,
    }
    options = validate_cluster_options(options)
    if conflicts := {*options["nominal"]} & {*options["numeric"]}:
        raise OptionError(f"{min(conflicts)} cannot be both nominal and numeric")
    ontology = to_ontology(data, parse_read_options(**reading))
    if not len(ontology.expand()):
        raise InputError("there is nothing to cluster: the input is empty")
    if not ontology.concepts and has_records(ontology.document):
        options["concepts"] = []  # Crunching the table later then adds no hierarchies.
    elif not ontology.concepts and not ontology.document.rules:
        start_time, search_limit = time.monotonic(), None if time_limit is None else time_limit / 2
        ontology = crunch(
            ontology.expand(), measure=measure, effort=effort, time_limit=search_limit, seed=seed, rules=False
        )
        if time_limit is not None:
            time_limit -= min(time.monotonic() - start_time, time_limit / 2)
    if concept is not None:
        options["concepts"] = [f"@{ontology.concept(name).name}" for name in _list_names(concept)]
    with locate_number_errors(ontology.expand().files), limit_time(time_limit) as monitor:
        hierarchies = fit_hierarchies(ontology._dataset_builder, options, ontology._concept_names, monitor)
    if not hierarchies:
        raise InputError("there is nothing to cluster: no statement has an argument")
    _check_attributes(
        [*options["nominal"], *options["numeric"], *([] if label is None else [label])], hierarchies
    )
    return ontology._replace_hierarchies(hierarchies, monitor.stop_reason)


def _check_attributes(names: Iterable[str], hierarchies: Sequence[AttachedHierarchy]) -> None:
    """Raise `UnknownAttributeError` for one of `names` that no hierarchy has."""
    valid_names = [
        name.removeprefix(COMPONENT_PREFIX) for hierarchy in hierarchies for name in hierarchy.kinds
    ]
    specs = (spec for hierarchy in hierarchies for specs in hierarchy.traits.values() for spec in specs)
    valid_names += [format_source(spec[1:4]) for spec in specs]
    for name in names:
        if name not in valid_names:
            raise UnknownAttributeError(name, valid_names)


def _list_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@pause_garbage_collector()
def predict(
    ontology: Ontology | FilePath, data: Data, target: str, **reading: Unpack[ReadingOptions]
) -> list[Prediction]:
    """Predict an attribute of each record or entity of `data` with an ontology's hierarchies.

    Parameters
    ----------
    ontology : Ontology, str or path-like
        A result of `cluster`, or its file.
    data : anything that `crunch` takes
        Its own values of `target` are hidden from the hierarchies.
    target : str
        The attribute to predict.
    **reading
        The options of `read`.

    Returns
    -------
    list of Prediction

    Examples
    --------
    >>> pets = cluster([{"coat": "fur", "legs": 4}, {"coat": "feathers", "legs": 2}] * 3)
    >>> predict(pets, [{"legs": 2}], "coat")[0].value
    'feathers'
    """
    return (ontology if isinstance(ontology, Ontology) else load(ontology)).predict(data, target, **reading)
