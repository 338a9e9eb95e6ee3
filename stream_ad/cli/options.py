"""Flags from settings dataclasses, and the order flag, `STREAM_AD_*` variable, TOML file."""

import dataclasses
import functools
import tomllib
import types
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from stream_ad.errors import UserError

Handler = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
files_argument = click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
model_option = click.option(
    "--model", type=click.Path(path_type=Path), help="A bundle from `train`. [default: learn from baselines]"
)


def output_option(metavar: str) -> Callable[[Handler], Handler]:
    path = click.Path(path_type=Path)
    return click.option(
        "-o", "--output", required=True, type=path, metavar=metavar, help="The file to write."
    )


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse before the work, not after it."""
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"{path} cannot be written: name a file in a folder that exists")
    if path.exists() and any(it.exists() and path.samefile(it) for it in inputs):
        raise UserError(f"{path} is also an input: write to another file")


def _option(
    field: dataclasses.Field[Any], annotation: Any, name: str, optional: bool
) -> Callable[[Handler], Handler]:
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        annotation = typing.get_args(annotation)[0]
    details: dict[str, Any] = {"help": field.metadata["help"]}
    if field.default is dataclasses.MISSING:
        details["required"] = not optional
    else:
        details |= {"default": field.default, "show_default": bool(field.default)}
    flag = "--" + (field.metadata["flag"] or field.name.replace("_", "-"))
    if annotation is bool:
        details["is_flag"] = True
        flag += f"/--no-{flag[2:]}" if field.default else ""
    elif typing.get_origin(annotation) is tuple:
        details |= {"multiple": True, "type": typing.get_args(annotation)[0]}
    elif typing.get_origin(annotation) is typing.Literal:
        details["type"] = click.Choice(typing.get_args(annotation))
    elif hasattr(annotation, "parse"):
        details["type"] = lambda value: (
            value if isinstance(value, annotation) else annotation.parse(str(value))
        )
    else:
        details["type"] = click.Path(path_type=Path) if annotation is Path else annotation
    return click.option(flag, name, **details | field.metadata["option"])


def settings_option(argument: str, settings: type, optional: bool = False) -> Callable[[Handler], Handler]:
    """Give a command a flag for each `setting` of a dataclass, and pass it the instance as `argument`.

    If `optional`, its required flags may be left out, and the command is then passed None.
    """
    fields = {f"{argument}_{field.name}": field for field in dataclasses.fields(settings) if field.metadata}
    annotations = typing.get_type_hints(settings)

    def decorate(handler: Handler) -> Handler:
        @functools.wraps(handler)
        def collect(*args: Any, **given: Any) -> Any:
            values = {field.name: given.pop(name) for name, field in fields.items()}
            absent = any(
                it.default is dataclasses.MISSING and values[it.name] is None for it in fields.values()
            )
            instance = None if absent else settings(**values)
            return handler(*args, **given, **{argument: instance})

        decorated: Handler = collect
        for name, field in reversed(fields.items()):
            decorated = _option(field, annotations[field.name], name, optional)(decorated)
        return decorated

    return decorate


def option_keys(command: click.Command) -> dict[str, click.Option]:
    """A command's options by their long flag, spelled as in a TOML file."""
    return {
        max(option.opts, key=len).lstrip("-").replace("-", "_"): option
        for option in command.params
        if isinstance(option, click.Option)
    }


def _keys_below(context: click.Context, command: click.Command) -> set[str]:
    keys = set(option_keys(command))
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if child := command.get_command(context, name):
                keys |= _keys_below(context, child)
    return keys


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error
    values = {key.replace("-", "_"): value for key, value in table.items()}
    options = option_keys(context.command)
    # One file serves every command, so only a key that no command knows is a mistake.
    if foreign := set(values) - set(options):
        root = context.find_root()
        if unknown := foreign - _keys_below(root, root.command):
            raise UserError(f"{path}: no setting is called {min(unknown)!r}; keys are the long flags' names")
    context.default_map = {str(options[key].name): values[key] for key in values.keys() & options.keys()}


def make_configurable(command: click.Command) -> click.Command:
    """Let every option of a command come from the environment or from `--config`."""
    if not isinstance(command, click.Group) and "config" not in option_keys(command):
        command.params.append(
            click.Option(
                ["--config"],
                type=click.Path(path_type=Path),
                help="TOML file of settings, keyed by flag name.",
                is_eager=True,
                expose_value=False,
                callback=_load_config,
            )
        )
        for key, option in option_keys(command).items():
            option.envvar = f"STREAM_AD_{key.upper()}"
    return command
