"""What ANDES has simulated for one grid, and how it is kept on disk.

A phasor vector holds every bus's voltage and then every line end's current, in per unit. It is taken in a
frame that turns with the machines' centre of inertia, so that differences from the case's own state add up.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_ad.records import Floats

Phasors = NDArray[np.complex64]
Type = Literal[
    "tap", "capacitor", "reactor", "load-step", "cycling-load", "plant-ramp",
    "line-trip", "fault", "fault-trip", "generation-loss", "load-loss", "islanding", "forced",
]  # fmt: skip

RATE_HZ = 30
ROUTINE: tuple[Type, ...] = ("tap", "capacitor", "reactor", "load-step", "cycling-load", "plant-ramp")
REAL: tuple[Type, ...] = ("line-trip", "fault", "fault-trip", "generation-loss", "load-loss")
TRANSMISSION_KV = 100.0
_INDEX = "index.json"


class LineEnd(Struct, frozen=True):
    """Its current flows from `bus` towards `to`. Buses and lines go by their positions in the case."""

    line: int
    bus: int
    to: int
    transformer: bool = False


class Network(Struct, frozen=True):
    name: str
    nominal_hz: float
    base_mva: float
    load_mw: float
    buses: list[str]
    kv: list[float]
    ends: list[LineEnd]


class Cause(Struct, frozen=True):
    """What was done to the grid."""

    type: Type
    bus: int
    line: int | None = None
    mw: float = 0.0  # switched, lost, or carried by the line
    mvar: float = 0.0
    ratio: float = 0.0  # a tap's step
    cycles: int = 0  # until a fault is cleared
    island: tuple[int, ...] = ()  # the buses that part from the rest

    @property
    def opens_line(self) -> bool:
        return self.type in ("line-trip", "fault-trip", "islanding")


@dataclass(frozen=True)
class Response:
    """The difference from the undisturbed grid. Its last record holds from then on."""

    cause: Cause
    phasors: Phasors  # (phasors, records)
    hz: Floats  # (records,) at the centre of inertia


@dataclass(frozen=True)
class Library:
    network: Network
    levels: Phasors  # (phasors, 3): steady states at the day's lowest load, half way, and at the case's own
    ambient: Phasors  # (phasors, records): the difference that random changes of load make
    ambient_hz: Floats
    responses: list[Response]

    def of(self, *types: Type) -> list[Response]:
        return [response for response in self.responses if response.cause.type in types]

    def save(self, folder: Path) -> None:
        """The index comes last, so that a folder which has one is whole."""
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "levels.npy", self.levels)
        np.save(folder / "ambient.npy", self.ambient)
        np.save(folder / "ambient_hz.npy", self.ambient_hz)
        np.save(folder / "responses.npy", [it.phasors for it in self.responses])
        np.save(folder / "responses_hz.npy", [it.hz for it in self.responses])
        (folder / _INDEX).write_bytes(
            msgspec.json.encode([self.network, [it.cause for it in self.responses]])
        )

    @classmethod
    def read(cls, folder: Path) -> "Library | None":
        if not (folder / _INDEX).exists():
            return None
        network, causes = msgspec.json.decode(
            (folder / _INDEX).read_bytes(), type=tuple[Network, list[Cause]]
        )
        levels, ambient, ambient_hz, phasors, hz = (
            np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
            for name in ("levels", "ambient", "ambient_hz", "responses", "responses_hz")
        )
        return cls(network, levels, ambient, ambient_hz, list(map(Response, causes, phasors, hz)))
