"""What PMUs measure of an event or an oscillation, and what the desk makes of it.

Powers are in MW and Mvar where `in_mw` is set, else in the product of the input's units.
"""

from typing import Literal

from msgspec import Struct

Position = tuple[float, float]  # latitude and longitude, in degrees


class LineStep(Struct, frozen=True, array_like=True):
    """What an event did to the flow that leaves a PMU on one line."""

    name: str
    to: str
    before: float  # active power
    active: float  # the steps, just after the onset
    reactive: float
    opened: bool  # its current is gone


class Ringing(Struct, frozen=True, array_like=True):
    """A few of a PMU's signals after an onset, each on the scale of its own noise."""

    step_s: float
    swings: list[list[int]]


class EventReading(Struct, frozen=True, kw_only=True, array_like=True, tag="event"):
    """One PMU's view of an event. A figure is None where the PMU lacks the channels for it."""

    pmu: str
    position: Position | None = None
    onset: float
    angle_jump_deg: float | None = None
    voltage_step: float | None = None  # as a share of the voltage, like the next
    voltage_dip: float | None = None  # how far it went at first, beyond both the old level and the new
    step_s: float
    moves: list[float]  # of the voltage phasor, as a share of its length, in the samples from the onset
    sudden: bool = False  # something made a step, and did not merely begin to swing
    before_hz: float | None = None
    wander_hz: float = 0.0  # how far the frequency ranged in the seconds before
    course_hz: list[float] = []  # the mean of each whole second of the clock, from the first after the onset
    lines: list[LineStep] = []
    in_mw: bool = False
    ringing: Ringing | None = None

    @property
    def shock(self) -> float:
        return max(self.moves[:2])


class LineSwing(Struct, frozen=True, array_like=True):
    """An oscillation's amplitudes on one line."""

    name: str
    to: str
    active: float
    reactive: float
    energy: float | None  # the dissipating energy that leaves the PMU on it: power times radians a second
    drive: float = 0.0  # in the same unit: the reactive power that leaves in step with the voltage's swing


class ModeReading(Struct, frozen=True, kw_only=True, array_like=True, tag="mode"):
    """One PMU's view of an oscillation."""

    pmu: str
    position: Position | None = None
    frequency_hz: float
    time: float  # the middle of the stretch that was measured
    span_s: float
    damping: float | None = None
    amplitude_mhz: float | None = None
    phase_deg: float | None = None  # of the frequency's swing, at `time`
    voltage: float | None = None  # its amplitude, as a share of the voltage
    clarity: float = 0.0  # the best amplitude over its own standard error
    lines: list[LineSwing] = []
    in_mw: bool = False


Reading = EventReading | ModeReading


class Place(Struct, frozen=True, omit_defaults=True):
    """A PMU, or the far end of a measured line."""

    name: str
    score: float  # the evidence that the origin is here, where the first place has 1
    through: list[str] = []  # for a far end without a PMU: the PMUs whose lines lead to it
    position: Position | None = None
    amplitude_mhz: float | None = None
    phase_deg: float | None = None  # against the PMU that swings most
    mw: float | None = None  # the largest step or amplitude on one of its lines
    mvar: float | None = None


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    """The grounds for an item's `location`."""

    ranked_by: Literal["energy", "amplitude", "shock"]
    places: list[Place]
    islands: list[list[str]] = []  # the groups of PMUs that parted, the largest first
    ring_down_hz: float | None = None
    harmonics_hz: list[float] = []
