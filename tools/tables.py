"""Markdown output."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def print_table(header: str, rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` as they are computed, under `header`, whose column names are separated by ` | `."""
    print(f"| {header} |\n|---{'|--:' * header.count(' | ')}|")
    for row in rows:
        print(f"| {' | '.join(map(format_cell, row))} |", flush=True)
    print()


def format_cell(value: object) -> str:
    """Format integers with thousands separators, floats with three decimals, and None as a dash."""
    if isinstance(value, float):
        return f"{value:,.3f}"
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)


def describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory / 2**30:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}"
    )
