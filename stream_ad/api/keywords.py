"""Settings from keywords, which are named as the flags are."""

import dataclasses
import difflib
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from stream_ad.errors import UserError
from stream_ad.settings import Span

Settings = TypeVar("Settings")


def _fields(settings: type) -> dict[str, dataclasses.Field[Any]]:
    flagged = (field for field in dataclasses.fields(settings) if field.metadata)
    return {(field.metadata["flag"] or field.name).replace("-", "_"): field for field in flagged}


def _converted(keyword: str, value: Any, annotation: Any) -> Any:
    optional = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    wanted = typing.get_args(annotation)[0] if optional else annotation
    if wanted is Span:
        return value if isinstance(value, Span) else Span.parse(str(value))
    if wanted is Path:
        return Path(value)
    if typing.get_origin(wanted) is tuple and isinstance(value, str):
        return (value,)
    try:
        return msgspec.convert(value, wanted, strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"{keyword}={value!r}: {error}") from None


def check_keywords(keywords: Mapping[str, Any], accepted: Sequence[type]) -> None:
    known = [name for settings in accepted for name in _fields(settings)]
    for keyword in keywords.keys() - set(known):
        hint = "".join(f"; did you mean {it!r}?" for it in difflib.get_close_matches(keyword, known, 1))
        raise TypeError(f"no setting is called {keyword!r}{hint}")


def settings_from(keywords: Mapping[str, Any], settings: type[Settings]) -> Settings:
    """Takes the keywords that are its own. None means the default."""
    annotations = typing.get_type_hints(settings)
    return settings(
        **{
            field.name: _converted(keyword, keywords[keyword], annotations[field.name])
            for keyword, field in _fields(settings).items()
            if keywords.get(keyword) is not None
        }
    )
