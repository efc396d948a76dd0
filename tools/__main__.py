"""Reproduce the figures in docs/."""

import importlib
import pkgutil

import click

from tools import subjects


class SubjectGroup(click.Group):
    """Imports only the selected subject, so that other subjects' dependencies add no time or memory."""

    def list_commands(self, context: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(subjects.__path__)]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(context):
            return None
        return importlib.import_module(f"{subjects.__name__}.{name}").cli


if __name__ == "__main__":
    SubjectGroup(help=__doc__)()
