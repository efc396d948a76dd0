"""The options that commands share, and the output and checkpoint paths that they resolve to."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, NamedTuple

import click

from ubercrunch.cli.terminal import write_lines
from ubercrunch.errors import OptionError, OutputError
from ubercrunch.formats.registry import FORMATS
lazy from ubercrunch.api.ontology import Ontology, expand_to, get_hierarchies
lazy from ubercrunch.cli.rendering import ReportPrinter
lazy from ubercrunch.formats.base import (
    CHECKPOINT_SUFFIX,
    is_checkpoint,
    parse_read_options,
    remove_checkpoint,
)
lazy from ubercrunch.formats.files import check_output, read_data, serialize_data, serialize_ontology
lazy from ubercrunch.formats.output import STANDARD_STREAM
lazy from ubercrunch.validation import validate_integer

type _Command = Callable[..., None]
type _Decorator = Callable[[_Command], _Command]

WRITABLE_FORMATS = [name for name, entry in FORMATS.items() if entry.get_writer]


def validate_minimum(minimum: int) -> Callable[[click.Context, click.Parameter, int | None], int | None]:
    """Return a Click callback that raises `OptionError` for a value below `minimum`, like the library."""

    def validate_value(_context: click.Context, option: click.Parameter, value: int | None) -> int | None:
        name = f"--{option.name}"
        return None if value is None else min(validate_integer(name, value, minimum), sys.maxsize)

    return validate_value


inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
measure = click.option(
    "--measure",
    type=click.Choice(["bits", "symbols"]),
    default="bits",
    show_default=True,
    help="The description length to minimize: code length in bits, or symbol count.",
)
effort = click.option(
    "--effort",
    type=click.Choice(["fast", "normal", "thorough"]),
    default="normal",
    show_default=True,
    help="The search effort.",
)
time_limit = click.option(
    "--time-limit", type=float, metavar="SECONDS", help="Stop the search, keeping the best result so far."
)
seed = click.option("--seed", type=int, default=0, metavar="N", show_default=True, help="The random seed.")
depth = click.option(
    "--depth",
    callback=validate_minimum(1),
    default=2,
    metavar="N",
    show_default=True,
    help="How many levels of each hierarchy to report.",
)
_full = click.option("--full", is_flag=True, help="Do not abbreviate IRIs or truncate lines and lists.")
_as_json = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")

_READ_OPTIONS = {
    "format": click.option(
        "--from",
        "format",
        type=click.Choice(list(FORMATS)),
        metavar="FORMAT",
        help=f"The input format, if the extension does not determine it: {', '.join(FORMATS)}.",
    ),
    "id": click.option("--id", metavar="COLUMN", help="The column or key that names the rows."),
    "ignore": click.option(
        "--ignore",
        multiple=True,
        metavar="NAME",
        help="Drop a column, a key, a relation, or one argument of it, as in atm:5. Repeatable.",
    ),
    "anonymous": click.option(
        "--anonymous",
        multiple=True,
        metavar="PATTERN",
        help="Make symbols anonymous if they fully match this regular expression. Repeatable.",
    ),
    "separate": click.option("--separate", is_flag=True, help="Make each file an example with its own ids."),
    "header": click.option(
        "--header/--no-header", default=None, help="Whether a table's first row names its columns."
    ),
    "delimiter": click.option("--delimiter", metavar="CHAR", help="The cell delimiter."),
    "base": click.option("--base", metavar="IRI", help="The base for resolving relative IRIs."),
    "facts_only": click.option("--facts-only", is_flag=True, help="Skip rules and directives among facts."),
    "relation": click.option(
        "--relation",
        type=click.Choice(["first", "second"]),
        help="The position of relations in statement files and rows: likes ann bob, or ann likes bob.",
    ),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="The text encoding of the inputs, such as cp1252. Default: UTF-8."
    ),
    "skip_invalid": click.option(
        "--skip-invalid", is_flag=True, help="Skip invalid lines or molecules, and list them."
    ),
    "decimal": click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal separator of numeric columns."
    ),
}


def add_top(noun: str = "concepts and rules to report in full", default: int = 10) -> _Decorator:
    """Return the option `--top`, which limits the number of `noun` in a report."""
    settings: dict[str, Any] = {"default": default, "show_default": True, "callback": validate_minimum(0)}
    return click.option("--top", metavar="N", help=f"How many {noun}.", **settings)


def add_output(help: str, choices: str = "kb, ucz or json", default: str | None = None) -> _Decorator:
    """Return the options `--output` and `--to`. The help lists only the formats in `choices`."""
    # `--to` accepts every writable format, so that the library can explain why one is unsuitable.
    format_help = f"The format of OUT, if its extension does not determine it: {choices}."
    add_format = click.option("--to", type=click.Choice(WRITABLE_FORMATS), metavar="FORMAT", help=format_help)
    add_path = click.option("-o", "--output", metavar="OUT", default=default, help=help)
    return lambda command: add_path(add_format(command))


def add_search_options(command: _Command) -> _Command:
    """Add `--measure`, `--effort`, `--time-limit` and `--seed` to `command`."""
    return measure(effort(time_limit(seed(command))))


def add_report_options(command: _Command) -> _Command:
    """Add `--full` and `--json`, which `command` receives as a `printer`."""

    @wraps(command)
    def run_command(full: bool, as_json: bool, **values: Any) -> None:
        stream = sys.stderr if values.get("output") == STANDARD_STREAM else sys.stdout
        command(printer=ReportPrinter(stream, as_json, full), **values)

    return _full(_as_json(run_command))


def add_scale_options(command: _Command) -> _Command:
    """Add the options for large inputs. `command` receives those for Dask, if any, as `dask_options`."""

    @click.option(
        "--scheduler", "client", metavar="ADDRESS", help="Run on this Dask cluster; OUT is a directory."
    )
    @click.option("--workers", type=int, metavar="N", help="Start N Dask workers on this machine.")
    @click.option(
        "--partition-size",
        type=int,
        metavar="N",
        help="Search about N statements at a time. By default 250,000, for inputs above 700,000.",
    )
    @wraps(command)
    def run_command(client: str | None, workers: int | None, **values: Any) -> None:
        is_local = client is None and workers is None
        command(dask_options={} if is_local else {"client": client, "workers": workers}, **values)

    return run_command


def add_read_options(command: _Command) -> _Command:
    """Add the options of `uc.read`, which `command` receives as `read_options`."""

    @wraps(command)
    def run_command(**values: Any) -> None:
        read_options = {name: values.pop(name) for name in _READ_OPTIONS}
        command(read_options=read_options, **values)

    for option in reversed(_READ_OPTIONS.values()):
        run_command = option(run_command)
    return run_command


class OutputTarget(NamedTuple):
    """The values of `--output` and `--to` for an ontology. If `path` is None, nothing is saved."""

    path: str | None
    format: str | None

    def require_directory(self) -> str:
        """Return `path` as the output directory of Dask workers, or raise `OptionError`."""
        if self.path is None or self.format not in (None, "kb"):
            raise OptionError("workers write a directory of .kb files; give -o DIRECTORY, and no --to")
        return self.path

    def validate(self, inputs: Sequence[str], has_hierarchies: bool = False) -> None:
        """Raise before `inputs` are read if `save` would reject the path or the format."""
        if self.path is not None:
            check_output(self.path, inputs, self.format, has_hierarchies)

    def validate_inherited_hierarchies(self, source: object) -> None:
        """Raise before a search if `source` has hierarchies that the format cannot store."""
        if get_hierarchies(source):
            self.validate((), has_hierarchies=True)

    def save(self, ontology: Ontology) -> None:
        """Write `ontology`, escaped if the output is a terminal."""
        if self.path is not None and _is_terminal_output(self.path, self.format):
            _print_escaped(serialize_ontology(ontology.document, self.path, self.format))
        elif self.path is not None:
            ontology.save(self.path, self.format)


def save_expansion(inputs: Sequence[str], read_options: dict[str, Any], output: str, to: str | None) -> None:
    """Write the expansion of `inputs` to `output` in the format `to`, escaped if that is a terminal."""
    if _is_terminal_output(output, to):
        document = read_data(inputs, parse_read_options(**read_options)).document
        _print_escaped(serialize_data(document, output, to))
    else:
        expand_to(output, *inputs, to=to, **read_options)


def _is_terminal_output(output: str, format: str | None) -> bool:
    """Return whether `output` is a terminal. Raises `OutputError` if so and `format` is binary."""
    is_terminal = output == STANDARD_STREAM and sys.stdout is not None and sys.stdout.isatty()
    if is_terminal and format and FORMATS[format].medium == "bytes" and FORMATS[format].supports_concepts:
        raise OutputError(f"a terminal cannot show {format}; give -o FILE, or redirect the output")
    return is_terminal


def _print_escaped(chunks: Iterator[bytes]) -> None:
    """Print `chunks` line by line, since symbols may contain control characters."""
    pending = b""
    for chunk in chunks:
        lines, newline, pending = (pending + chunk).rpartition(b"\n")
        write_lines(map(str.expandtabs, (lines + newline).decode().splitlines()), sys.stdout)
    write_lines(map(str.expandtabs, pending.decode().splitlines()), sys.stdout)


class StartingPoint(NamedTuple):
    """The `ontology` that `crunch` extends, or the `checkpoint` that it writes and perhaps resumes from."""

    ontology: str | None = None
    checkpoint: str | None = None
    resume: bool = False

    def discard_checkpoint(self) -> None:
        """Remove the checkpoint. Call this only after the result is written."""
        if self.checkpoint is not None:
            remove_checkpoint(self.checkpoint)


def resolve_starting_point(resume: str | None, output: str | None) -> StartingPoint:
    """Resolve `resume`: an ontology, a checkpoint, or the `output` that a killed run did not write."""
    if resume is not None:
        is_unwritten = resume == output or not os.path.lexists(resume)
        candidates = [resume, _get_checkpoint_path(resume)] if is_unwritten else [resume]
        checkpoint = next(filter(is_checkpoint, candidates), None)
        return StartingPoint(resume) if checkpoint is None else StartingPoint(None, checkpoint, resume=True)
    if output is None or output == STANDARD_STREAM or os.path.realpath(output).startswith("/dev/"):
        return StartingPoint()
    return StartingPoint(checkpoint=_get_checkpoint_path(output))


def _get_checkpoint_path(output: str) -> str:
    return output.rstrip("/") + CHECKPOINT_SUFFIX
