"""The `ubercrunch` program: its commands, and the mapping from errors to exit statuses."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

import click

import ubercrunch as uc
from ubercrunch.cli import options
from ubercrunch.cli.options import OutputTarget, resolve_starting_point, save_expansion
from ubercrunch.cli.terminal import display_activity, display_progress, pluralize, print_stderr
from ubercrunch.errors import OptionError, UbercrunchError
from ubercrunch.export.registry import EXPORTS
lazy from ubercrunch.cli.rendering import ReportPrinter
lazy from ubercrunch.export.registry import validate_export_path
lazy from ubercrunch.formats.base import ONTOLOGY_FILE_NAME, is_parts_directory
lazy from ubercrunch.parallel import run_concurrently
lazy from ubercrunch.search.monitor import report_compilation

# A shell reports these statuses for a process killed by SIGINT and by SIGPIPE.
_INTERRUPTED_STATUS, _BROKEN_PIPE_STATUS = 130, 141
_GC_THRESHOLD = 200_000
_OUT_OF_MEMORY_MESSAGE = "error: out of memory; this input needs more than the process may use"
_ALLOCATION_FAILURES = ("Cannot allocate memory", "failed to map segment", "cannot map zero-fill pages")


class _ErrorHandlingGroup(click.Group):
    """A command group that reports expected errors as one line and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UbercrunchError as error:
            status, message = 1, f"error: {error}"
        except MemoryError:
            status, message = 1, _OUT_OF_MEMORY_MESSAGE
        except KeyboardInterrupt:
            status, message = _INTERRUPTED_STATUS, "Interrupted."
        except BrokenPipeError:
            status, message = _BROKEN_PIPE_STATUS, ""
        except (ImportError, OSError) as error:
            if not _is_allocation_failure(error):
                raise
            status, message = 1, _OUT_OF_MEMORY_MESSAGE
        # Outside the handlers, the traceback and the memory that its frames held have been released.
        with suppress(OSError, UbercrunchError):
            if message:
                print_stderr(message)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            _flush_or_discard(stream)
        ctx.exit(status)


def _is_allocation_failure(error: BaseException | None) -> bool:
    """Return whether `error`, or one in its context chain, is a system call or import out of memory."""
    while error is not None and not any(text in str(error) for text in _ALLOCATION_FAILURES):
        error = error.__context__
    return error is not None


def _flush_or_discard(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:  # Python flushes again at exit, and would then print this error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@click.group(
    "ubercrunch",
    cls=_ErrorHandlingGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="ubercrunch")
def main() -> None:
    """Find the concepts in relational data by compressing it, losslessly."""
    # A run allocates millions of objects and few reference cycles, so frequent collections only cost time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    # A thread that returns from a kernel should not wait long for the GIL.
    sys.setswitchinterval(0.0005)
    # Nothing here uses BLAS, and starting its threads slows NumPy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@main.command(short_help="Find the concepts and rules in data.")
@options.inputs
@options.add_output("Where to write the ontology. Without it, only report.")
@options.add_read_options
@options.add_search_options
@click.option("--no-rules", is_flag=True, help="Learn only concepts, and no Horn rules.")
@click.option("--discretize", is_flag=True, help="Turn numeric columns into intervals first. This is lossy.")
@click.option(
    "--resume",
    metavar="OLD",
    help="Add the statements to this ontology, keeping its names, or continue from this checkpoint.",
)
@options.add_scale_options
@options.add_top()
@options.add_report_options
def crunch(
    inputs: tuple[str, ...],
    output: str | None,
    to: str | None,
    read_options: dict[str, Any],
    dask_options: dict[str, Any],
    no_rules: bool,
    discretize: bool,
    resume: str | None,
    top: int,
    printer: ReportPrinter,
    **settings: Any,
) -> None:
    """Find the concepts and rules in files and directories of data, and rewrite the statements with them.

    The result is verified to expand to the input. Ctrl-C keeps the best result so far.
    A long run writes OUT.checkpoint, for --resume after a kill. `-` is standard input or output.
    """
    target, start = OutputTarget(output, to), resolve_starting_point(resume, output)
    settings["rules"] = not no_rules
    crunch_options: dict[str, Any] = {
        "discretize": discretize,
        "checkpoint": start.checkpoint,
        "resume": start.resume,
    }
    if dask_options:
        directory = target.require_directory()
        if start.ontology is not None:
            raise OptionError(f"on a cluster, --resume takes a checkpoint, and {resume} is not one")
        settings |= crunch_options | dask_options | read_options
        with display_progress(settings["measure"]) as progress:
            sharded = uc.crunch(inputs, output=directory, progress=progress, **settings)
        start.discard_checkpoint()
        printer.print_sharded(sharded, top, rules_skipped=not no_rules and sharded.measure == "bits")
        return
    target.validate(inputs if start.ontology is None else [start.ontology, *inputs])
    with display_progress(settings["measure"]) as progress:
        if start.ontology is None:
            settings |= crunch_options
            ontology = _crunch_files(inputs, read_options, target, progress=progress, **settings)
        else:
            ontology = uc.load(start.ontology)
            if discretize and ontology.cuts is None:
                raise OptionError(f"{resume} was not discretized; crunch all its data with --discretize")
            target.validate_inherited_hierarchies(ontology)
            ontology = ontology.update(inputs, progress=progress, **settings, **read_options)
    # Ranking the concepts is most of the report's work, so it overlaps with saving.
    run_concurrently(lambda: target.save(ontology), lambda: ontology.concepts, len(ontology.expand()))
    if output is not None:
        start.discard_checkpoint()
    printer.print_ontology(ontology, top)


def _crunch_files(
    inputs: tuple[str, ...], read_options: dict[str, Any], target: OutputTarget, **settings: Any
) -> uc.Ontology:
    # A separate frame releases the knowledge base before the result is saved.
    kb = uc.read(*inputs, **read_options)
    target.validate_inherited_hierarchies(kb)
    ontology: uc.Ontology = uc.crunch(kb, **settings)
    return ontology


@main.command(short_help="Turn an ontology back into data.")
@options.inputs
@options.add_output("Where to write. By default, standard output.", ", ".join(options.WRITABLE_FORMATS), "-")
@options.add_read_options
def expand(inputs: tuple[str, ...], output: str, to: str | None, read_options: dict[str, Any]) -> None:
    """Write the expansion of INPUT, in the format of OUT or else in that of its source.

    `-` is standard input or output, and an OUT that ends with / is a directory.
    """
    save_expansion(inputs, read_options, output, to)


@main.command(short_help="Report an ontology, or one of its concepts or rules.")
@click.argument("file")
@click.argument("name", metavar="[CONCEPT|RULE]", required=False)
@options.add_read_options
@options.measure
@options.add_top()
@options.depth
@options.add_report_options
def show(file: str, name: str | None, top: int, depth: int, printer: ReportPrinter, **settings: Any) -> None:
    """Report the ontology in FILE, or one CONCEPT with its body, full expansion and every instance.

    RULE is a rule's number, which lists its exceptions and derived statements.
    Hierarchies follow, if `cluster` has added any.
    """
    ontology = uc.load(file, measure=settings["measure"], **settings["read_options"])
    if name is None:
        printer.print_ontology(ontology, top, depth)
    elif (rule := _find_rule(ontology, name)) is not None:
        printer.print_rule(ontology, rule)
    else:
        printer.print_concept(ontology, name, depth)


def _find_rule(ontology: uc.Ontology, name: str) -> uc.Rule | None:
    """Return the rule whose number is `name`, or None if `name` should be looked up as a concept."""
    if not (name.isdecimal() and ontology.rules) or any(c.name == name for c in ontology.concepts):
        return None
    for rule in ontology.rules:
        if str(rule.number) == name:
            return rule
    raise OptionError(f"there is no rule {name}; the ontology has {pluralize(len(ontology.rules), 'rule')}")


@main.command(short_help="Describe new statements with known concepts and rules.")
@click.argument("path", metavar="ONTOLOGY")
@options.inputs
@options.add_output("Where to write the result. Without it, only report.")
@options.add_read_options
@options.measure
@click.option("--every", is_flag=True, help="Call concepts wherever they occur, even if that saves nothing.")
@options.time_limit
@options.seed
@options.add_scale_options
@options.add_top()
@options.add_report_options
def apply(
    path: str,
    inputs: tuple[str, ...],
    output: str | None,
    to: str | None,
    read_options: dict[str, Any],
    dask_options: dict[str, Any],
    top: int,
    printer: ReportPrinter,
    **settings: Any,
) -> None:
    """Describe the statements in INPUT with the concepts and rules of ONTOLOGY, learning none.

    Reports what each saves, and why other concepts are not used. `-` is standard input or output.
    """
    target = OutputTarget(output, to)
    settings |= dask_options | read_options
    if dask_options:
        directory = target.require_directory()
        with display_progress(settings["measure"]) as progress:
            ontology = uc.load(os.path.join(path, ONTOLOGY_FILE_NAME) if is_parts_directory(path) else path)
            sharded = ontology.apply(inputs, output=directory, progress=progress, **settings)
        printer.print_sharded(sharded, top)
        return
    target.validate([path, *inputs])
    with display_progress(settings["measure"]) as progress:
        ontology = uc.load(path)
        target.validate_inherited_hierarchies(ontology)
        result = ontology.apply(inputs, progress=progress, **settings)
    target.save(result)
    printer.print_ontology(result, top, unused_rule_count=len(ontology.document.rules) - len(result.rules))


@main.command(short_help="List every occurrence of a concept, overlapping ones too.")
@click.argument("path", metavar="ONTOLOGY")
@click.argument("name", metavar="CONCEPT")
@click.argument("inputs", metavar="[INPUT...]", nargs=-1)
@click.option(
    "--limit", type=int, callback=options.validate_minimum(0), metavar="N", help="Stop after N occurrences."
)
@click.option("--count", "count_only", is_flag=True, help="Print only the number of occurrences.")
@options.add_read_options
@options.add_report_options
def find(
    path: str,
    name: str,
    inputs: tuple[str, ...],
    limit: int | None,
    count_only: bool,
    read_options: dict[str, Any],
    printer: ReportPrinter,
) -> None:
    """List the matches of a CONCEPT of a learned or hand-written ONTOLOGY, once for each symmetry.

    Searches INPUT, or else the expansion of ONTOLOGY, derived statements included. `-` is standard input.
    """
    concept = uc.load(path, **({} if inputs else read_options)).concept(name)
    occurrences = concept.occurrences(inputs, **read_options) if inputs else concept.occurrences()
    with display_progress("bits") as progress, report_compilation(progress):
        printer.print_occurrences(concept, islice(occurrences, limit), count_only)


@main.command(short_help="Rank where the data departs from its concepts.")
@options.inputs
@options.add_top("violated expectations of each kind to list. JSON has them all")
@options.add_read_options
@options.add_search_options
@options.add_report_options
def anomalies(
    inputs: tuple[str, ...], read_options: dict[str, Any], top: int, printer: ReportPrinter, **settings: Any
) -> None:
    """Rank the absent statements, absent parts, surplus statements and rare variants in INPUT.

    Data without concepts is crunched first. `-` is standard input.
    """
    with display_progress(settings["measure"]) as progress:
        ontology = uc.load(*inputs, **read_options)
        findings = uc.anomalies(ontology, progress=progress, **settings)
    printer.print_anomalies(ontology, findings, top)


@main.command(short_help="List the largest structure mappings, with their conjectures.")
@options.inputs
@options.add_top("analogies to list", 5)
@options.add_read_options
@options.effort
@options.seed
@options.add_report_options
def analogies(
    inputs: tuple[str, ...], read_options: dict[str, Any], printer: ReportPrinter, **settings: Any
) -> None:
    """Find which symbols correspond to which, whether or not a concept for them would save anything.

    Given two files, maps the first onto the second. Any other number is read as one knowledge base.
    """
    sources = [uc.read(*paths, **read_options) for paths in (zip(inputs) if len(inputs) == 2 else [inputs])]
    with display_progress("bits") as progress, report_compilation(progress):
        mappings = uc.analogies(*sources, **settings)
    printer.print_analogies(mappings, *sources)


@main.command(short_help="Fit hierarchies of categories to rows, records or instances.")
@options.inputs
@options.add_output("The .ucz or .json for the ontology. Without it, only report.", "ucz or json")
@options.add_read_options
@click.option("--label", metavar="ATTRIBUTE", help="The attribute to predict, which gets more weight.")
@click.option("--nominal", multiple=True, metavar="ATTRIBUTE", help="Its values are labels. Repeatable.")
@click.option("--numeric", multiple=True, metavar="ATTRIBUTE", help="Its values are quantities. Repeatable.")
@click.option("--concept", multiple=True, metavar="NAME", help="Only this concept's instances. Repeatable.")
@click.option(
    "--utility", type=click.Choice(["classic", "information"]), help="The category utility variant."
)
@click.option(
    "--acuity", type=float, metavar="FRACTION", help="The minimum deviation, relative to a number's scale."
)
@click.option(
    "--contrast-sets", type=int, default=1, metavar="N", help="Up to N overlapping trees of a table (TWILIX)."
)
@options.add_search_options
@options.depth
@options.add_top("hierarchies to report in full", 4)
@options.add_report_options
def cluster(
    inputs: tuple[str, ...],
    output: str | None,
    to: str | None,
    read_options: dict[str, Any],
    concept: tuple[str, ...],
    depth: int,
    top: int,
    printer: ReportPrinter,
    **settings: Any,
) -> None:
    """Cluster the rows of a table, nested records, or the instances of a crunched file into categories.

    Other data is crunched first. `-` is standard input or output.
    """
    target = OutputTarget(output, to)
    target.validate(inputs, has_hierarchies=True)
    with display_activity("clustering") as progress, report_compilation(progress):
        ontology = uc.cluster(inputs, concept=concept or None, **settings, **read_options)
    target.save(ontology)
    printer.print_hierarchies(ontology, top, depth)


@main.command(short_help="Predict an attribute of new data with an ontology's hierarchies.")
@click.argument("path", metavar="ONTOLOGY")
@options.inputs
@click.option("--target", required=True, metavar="ATTRIBUTE", help="The column, key or relation to predict.")
@options.add_read_options
@options.add_report_options
def predict(
    path: str, inputs: tuple[str, ...], target: str, read_options: dict[str, Any], printer: ReportPrinter
) -> None:
    """Predict an attribute for each record or entity of INPUT, with an ONTOLOGY from `cluster`.

    Where INPUT has the value, it is hidden and then compared. `-` is standard input.
    """
    ontology = uc.load(path)
    with display_activity("predicting") as progress, report_compilation(progress):
        predictions = ontology.predict(inputs, target, **read_options)
    printer.print_predictions(ontology, predictions, target)


@main.command(short_help="Write an ontology for other tools, or as a web page.")
@click.argument("file")
@click.option("-o", "--output", metavar="OUT", required=True, help="Where to write. `-` is standard output.")
@click.option(
    "--to",
    type=click.Choice(list(EXPORTS)),
    metavar="FORMAT",
    help=f"The export format, if the extension of OUT does not determine it: {', '.join(EXPORTS)}.",
)
@click.option("--concept", metavar="NAME", help="For csv: the table of this concept alone.")
@click.option(
    "--per",
    type=click.Choice(["entity", "row", "graph"]),
    help="For features: the unit of one line. By default, the rows or graphs of data that has them.",
)
@click.option(
    "--count",
    type=click.Choice(["occurrences", "instances"]),
    help="For features: every match, which is the default, or only the calls at any depth.",
)
@click.option("--no-hierarchies", is_flag=True, help="Omit the hierarchies, which a .kb file cannot store.")
@options.measure
@options.add_read_options
def export(
    file: str,
    output: str,
    to: str | None,
    no_hierarchies: bool,
    read_options: dict[str, Any],
    **settings: Any,
) -> None:
    """Write the ontology in FILE as rules, templates, queries, tables, a graph or a web page.

    To get the data back instead, use `expand`.
    """
    validate_export_path(output, to, [file])
    ontology = uc.load(file, measure=settings.pop("measure"), **read_options)
    (ontology.without_hierarchies() if no_hierarchies else ontology).export(output, to, **settings)
