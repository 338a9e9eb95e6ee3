"""A grid's PMU data of any length: its day, its ambient motion, the given operations, and noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from replay.simulator.andes.library import RATE_HZ, Library, Phasors, Type
from replay.simulator.andes.operations import STEP_RECORDS, Operation
from replay.simulator.andes.pmus import Pmus
from replay.simulator.grid import DAY_S, Noise
from stream_ad.records import Floats, Frame

PEAK_HOUR = 18.0
_BLOCK = 30 * RATE_HZ  # records that are composed at a time; the ambient run is cut into pieces of two blocks
_WANDER_HZ = (0.010, 0.020)  # the standard deviation of a large interconnection's frequency
_WANDER_MEMORIES_S = (90, 2)
_AGC_S = 180.0  # secondary control takes some minutes to bring the frequency back
_SIZED_S = 3


@dataclass(frozen=True)
class Truth:
    """What an operation was, and the most that it did at any PMU, without noise."""

    type: Type
    routine: bool
    time: float  # on the frames' clock
    ramp_s: float
    place: str
    mw: float
    mvar: float
    share: float  # `mw` over the grid's load
    pmu: str  # where the voltage step is largest
    voltage_step: float  # as a share of the voltage, from 0.1 to 0.5 s after the onset
    voltage_extreme: float  # within 3 s
    angle_jump_deg: float  # 0.1 s after the onset
    flow_step_mw: float  # on a measured line, from 0.1 to 0.5 s
    hz_in_1s: float  # at the centre of inertia
    hz_in_3s: float


class Scenario:
    """The same arguments give the same values, whichever way they are asked for."""

    def __init__(
        self,
        library: Library,
        operations: Sequence[Operation] = (),
        seed: int = 0,
        pmus: int | Sequence[int] = 16,  # how many, or the line ends that they measure
        all_lines: bool = False,
        hour: float = PEAK_HOUR,  # of the day, at the start; the responses are exact at the peak
        start: float = 0.0,
    ) -> None:
        self.library, self.operations = library, sorted(operations, key=lambda it: it.time_s)
        self.pmus = Pmus(library, seed, pmus, all_lines)
        self.seed, self._hour, self._start = seed, hour, start

    def frames(self, seconds: float, concentrator: bool = False) -> Iterator[Frame]:
        """Half a minute at a time: a frame for each PMU, or one concentrator's."""
        random = np.random.default_rng([self.seed, 2])
        records, measure = round(seconds * RATE_HZ), self.pmus.measuring(random)
        for first, (phasors, hz) in zip(range(0, records, _BLOCK), self._blocks(random), strict=False):
            times = self._start + np.arange(first, min(first + _BLOCK, records)) / RATE_HZ
            yield from self.pmus.frames(times, measure(phasors, hz)[:, : len(times)], concentrator)

    def truths(self) -> list[Truth]:
        return [self._truth(operation) for operation in self.operations]

    def _blocks(self, random: np.random.Generator) -> Iterator[tuple[Phasors, Floats]]:
        """The true phasors (phasors, records), and the frequency's offset."""
        wander = Noise([np.exp(-1 / (RATE_HZ * it)) for it in _WANDER_MEMORIES_S], 1, random)
        wander_hz, kept, control = random.uniform(*_WANDER_HZ), np.exp(-1 / (RATE_HZ * _AGC_S)), np.zeros(1)
        levels = self.library.levels[self.pmus.rows]
        for block, (ambient, (changes, live)) in enumerate(
            zip(self._ambient(random), self._changes(), strict=True)
        ):
            phasors = levels @ self._level_weights(block * _BLOCK) + ambient[:-1] + changes[:-1]
            hz, control = lfilter([1, -1], [1, -kept], changes[-1].real, zi=control)
            yield phasors * live, hz + ambient[-1].real + wander(_BLOCK)[:, 0] * wander_hz

    def _level_weights(self, first: int) -> Phasors:
        """Of the three steady states, through which a parabola goes."""
        days = (self._hour - PEAK_HOUR) / 24 + (first + np.arange(_BLOCK)) / RATE_HZ / DAY_S
        # From -1 at 4 in the morning, over a shoulder at noon, to 1 at the peak.
        load = np.cos(2 * np.pi * days + 0.5 * (1 - np.cos(2 * np.pi * days)) / 2)
        return np.array([load * (load - 1) / 2, 1 - load**2, load * (load + 1) / 2], np.complex64)

    def _ambient(self, random: np.random.Generator) -> Iterator[Phasors]:
        """Random pieces of the ambient run, of either sign, faded into each other at a constant variance."""
        run = self._measured(self.library.ambient, self.library.ambient_hz)
        window = np.sin(np.pi * (np.arange(2 * _BLOCK) + 0.5) / (2 * _BLOCK)).astype(np.float32)

        def piece() -> Phasors:
            first = random.integers(run.shape[1] - len(window) + 1)
            return run[:, first : first + len(window)] * (window if random.integers(2) else -window)

        old = piece()
        while True:
            new = piece()
            yield old[:, _BLOCK:] + new[:, :_BLOCK]
            old = new

    def _changes(self) -> Iterator[tuple[Phasors, Phasors]]:
        """The sum of the operations so far, and which phasors are not those of an open line."""
        waiting, running = list(reversed(self.operations)), list[tuple[int, Phasors]]()
        held = np.zeros((len(self.pmus.rows) + 1, 1), np.complex64)
        opened, first = np.full((len(self.pmus.rows), 1), math.inf), 0
        while True:
            records = first + np.arange(_BLOCK)
            while waiting and (onset := round(waiting[-1].time_s * RATE_HZ)) <= records[-1]:
                operation = waiting.pop()
                running.append((onset, self._course(operation)))
                if (cause := operation.response.cause).opens_line:
                    cycles = cause.cycles / self.library.network.nominal_hz
                    opened[self.pmus.rows_of(cause.line)] = onset + cycles * RATE_HZ + 1
            changes = np.repeat(held, _BLOCK, axis=1)
            for onset, course in running:
                skipped = max(onset - first, 0)
                changes[:, skipped:] += course.take(records[skipped:] - onset, axis=1, mode="clip")
            first += _BLOCK
            held += sum(course[:, -1:] for onset, course in running if onset + course.shape[1] <= first)
            running = [(onset, course) for onset, course in running if onset + course.shape[1] > first]
            yield changes, (records < opened).astype(np.complex64)

    def _measured(self, phasors: Phasors, hz: Floats) -> Phasors:
        """The PMUs' phasors, with the frequency as one more row."""
        return np.vstack([phasors[self.pmus.rows], hz], dtype=np.complex64)

    def _course(self, operation: Operation) -> Phasors:
        course = self._measured(operation.response.phasors, operation.response.hz) * operation.scale
        if ramp := round(operation.ramp_s * RATE_HZ):
            sums = np.pad(course, ((0, 0), (0, ramp)), "edge").cumsum(axis=1, dtype=complex)
            course = (sums - np.pad(sums, ((0, 0), (ramp, 0)))[:, :-ramp]) / ramp
        return course.astype(np.complex64)

    def _truth(self, operation: Operation) -> Truth:
        network, cause, pmus = self.library.network, operation.response.cause, self.pmus
        course = self._course(operation)[:, : _SIZED_S * RATE_HZ]
        before, hz = self.library.levels[pmus.rows, -1:], course[-1].real
        after = before + course[:-1]
        volts = after[: len(pmus.names)] / before[: len(pmus.names)]
        steps = abs((abs(volts[:, STEP_RECORDS]) - 1).mean(axis=1))
        jumps = np.angle(volts[:, STEP_RECORDS.start], deg=True)
        turned = hz[: STEP_RECORDS.start + 1].sum() * 360 / RATE_HZ
        flows = pmus.flows_mw(after[:, STEP_RECORDS]).mean(axis=1) - pmus.flows_mw(before)[:, 0]
        far = [] if cause.line is None else [network.ends[cause.line].to]
        return Truth(
            operation.type,
            operation.routine,
            self._start + round(operation.time_s * RATE_HZ) / RATE_HZ,
            operation.ramp_s,
            "-".join(network.buses[bus] for bus in (cause.bus, *far)),
            abs(operation.scale) * cause.mw,
            abs(operation.scale) * cause.mvar,
            abs(operation.scale) * cause.mw / network.load_mw,
            pmus.names[steps.argmax()],
            float(steps.max()),
            float(abs(abs(volts) - 1).max()),
            float(abs(jumps + turned).max()),
            float(abs(flows).max()),
            float(abs(hz[:RATE_HZ]).max()),
            float(abs(hz).max()),
        )
