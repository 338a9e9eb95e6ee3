"""What the user says of channels: `--map` and `--channel`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from stream_ad.records import Floats
from stream_ad.settings import setting
from stream_ad.telemetry.channel import Channel
from stream_ad.telemetry.channel_map import (
    ORIGIN_MARK,
    Cells,
    ChannelMap,
    overrides_for,
    parse_override,
    read_map,
)
from stream_ad.telemetry.roles import completed, described_channels


@dataclass(frozen=True)
class RoleSettings:
    roles: tuple[str, ...] = setting(
        (),
        "Override channel roles, such as 'ch3=frequency' or 'T1_*=@north'. Repeatable.",
        flag="channel",
        metavar="PATTERN=ROLE[@PMU]",
    )
    map: Path | None = setting(
        None, "Roles, PMUs, units and limits; start from `inspect --draft-map`.", metavar="FILE.csv"
    )
    # By source and channel. Records carry no units, so `read_files` leaves here those that its files state.
    stated_units: dict[str, Mapping[str, str]] = field(
        default_factory=dict, compare=False, repr=False, kw_only=True
    )

    def __post_init__(self) -> None:
        for override in self.roles:
            parse_override(override)
        _ = self.channel_map  # a fault in the map is reported before any work

    @cached_property
    def channel_map(self) -> ChannelMap:
        return read_map(Path(self.map)) if self.map else ChannelMap()

    def _origins(self, source: str, names: Sequence[str]) -> dict[str, dict[int, str]]:
        """The channels' places and own names, by the source that sent them."""
        is_joint = (
            all(ORIGIN_MARK in name for name in names)
            and all(
                self.channel_map.rows_of(origin)
                for origin in {name.partition(ORIGIN_MARK)[0] for name in names}
            )
            and not {row.channel for row in self.channel_map.rows_of(source)} & set(names)
        )
        origins: dict[str, dict[int, str]] = {}
        for at, name in enumerate(names):
            origin, _, own = name.partition(ORIGIN_MARK) if is_joint else (source, "", name)
            origins.setdefault(origin, {})[at] = own
        return origins

    def _said(self, source: str, names: Sequence[str]) -> list[Cells]:
        said: dict[int, Cells] = {}
        for origin, own in self._origins(source, names).items():
            for at, cells in zip(own, self.channel_map.cells(origin, list(own.values())), strict=True):
                said[at] = cells | overrides_for(own[at], self.roles)
        return [said[at] for at in range(len(names))]

    def channels(self, source: str, names: Sequence[str], sample: Floats | None) -> list[Channel]:
        """Guesses, then the map, then `--channel`. `sample` holds the first records, (records, channels)."""
        said, found = self._said(source, names), dict[int, Channel]()
        for origin, own in self._origins(source, names).items():
            columns, units = (
                None if sample is None else sample[:, list(own)],
                self.stated_units.get(origin, {}),
            )
            channels = described_channels(
                origin, list(own.values()), columns, [said[at] for at in own], units
            )
            found |= {at: replace(it, name=names[at]) for at, it in zip(own, channels, strict=True)}
        return completed([found[at] for at in range(len(names))], said)

    def digest(self, source: str, names: Sequence[str]) -> str:
        """Changes with what the map and `--channel` say of these channels, and is empty for nothing."""
        said = {name: cells for name, cells in zip(names, self._said(source, names), strict=True) if cells}
        return hashlib.sha256(msgspec.json.encode(said, order="sorted")).hexdigest()[:16] if said else ""
