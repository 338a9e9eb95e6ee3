"""What the user says of channels: `--map` and `--channel`."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from stream_ad.records import Floats
from stream_ad.settings import setting
from stream_ad.telemetry.channel import Channel
from stream_ad.telemetry.channel_map import Cells, ChannelMap, overrides_for, parse_override, read_map
from stream_ad.telemetry.roles import settled_channels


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

    def _said(self, source: str, names: Sequence[str]) -> list[Cells]:
        mapped = self.channel_map.cells(source, names)
        return [cells | overrides_for(name, self.roles) for name, cells in zip(names, mapped, strict=True)]

    def channels(self, source: str, names: Sequence[str], sample: Floats | None) -> list[Channel]:
        """Guesses, then the map, then `--channel`. `sample` holds the first records, (records, channels)."""
        units = self.stated_units.get(source, {})
        return settled_channels(source, names, sample, self._said(source, names), units)

    def digest(self, source: str, names: Sequence[str]) -> str:
        """Changes with what the map and `--channel` say of these channels, and is empty for nothing."""
        said = {name: cells for name, cells in zip(names, self._said(source, names), strict=True) if cells}
        return hashlib.sha256(msgspec.json.encode(said, order="sorted")).hexdigest()[:16] if said else ""
