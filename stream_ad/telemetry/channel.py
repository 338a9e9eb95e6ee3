"""What is known of one channel."""

from typing import Literal

from msgspec import Struct

Role = Literal[
    "frequency", "rocof", "magnitude", "angle", "real", "imaginary", "power", "status", "identifier", "other"
]
Quantity = Literal["voltage", "current", ""]
Phase = Literal["", "a", "b", "c", "positive", "negative", "zero"]
Power = Literal["", "active", "reactive", "apparent"]

PHASOR_PARTS: tuple[Role, ...] = ("magnitude", "angle", "real", "imaginary")
# The roles that say nothing of the grid.
NOT_ELECTRICAL: tuple[Role, ...] = ("status", "identifier", "other")


class Channel(Struct, frozen=True):
    """Snapshots hold these, so a new field needs a default."""

    name: str
    role: Role
    quantity: Quantity = ""
    pmu: str = ""
    unit: str = ""
    phasor: str = ""  # equal for the parts of one phasor within a PMU
    phase: Phase = ""  # VAB counts as phase a, in a set of its own
    phase_set: str = ""  # equal for the phases and sequence phasors of one voltage or current
    power: Power = ""
    to: str = ""  # of a current: the PMU or bus that it is counted as flowing towards
    nominal: float | None = None  # this and the limits are in the channel's own unit
    low: float | None = None
    high: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    area: str = ""
