"""The command line: arguments in, reports out."""

from ubercrunch.cli.main import main

__all__ = ["main"]
