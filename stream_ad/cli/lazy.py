"""A command group that imports a subcommand only when it is asked for."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import click

from stream_ad.cli.options import make_configurable


class LazyGroup(click.Group):
    def __init__(self, *args: Any, targets: Mapping[str, str], **kwargs: Any) -> None:
        """`targets` maps each subcommand's name to its `module:attribute`."""
        super().__init__(*args, **kwargs)
        self.targets = targets

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.targets)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return make_configurable(resolve_name(self.targets[cmd_name])) if cmd_name in self.targets else None
