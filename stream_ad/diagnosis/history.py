"""From a source's history to each PMU's samples."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from stream_ad.diagnosis.samples import LineSamples, PmuSamples, mean
from stream_ad.features import power
from stream_ad.features.extractor import Extractor
from stream_ad.features.history import KEPT_WINDOWS, SAMPLE
from stream_ad.features.signals import LEAD_ANGLE, LONE_ANGLE, OWN_ANGLE
from stream_ad.features.summary import REFERENCE, START
from stream_ad.records import Floats
from stream_ad.telemetry.channel import Channel


def pmu_samples(
    source: str, extractor: Extractor, windows: int, pmus: Sequence[int] | None = None
) -> list[PmuSamples]:
    """Over the last `windows`, for the PMUs with these numbers, or for all."""
    numbers = extractor.pmus
    wanted = np.unique(numbers).tolist() if pmus is None else pmus
    recent = _Recent(extractor, min(windows, KEPT_WINDOWS))
    return [_Pmu(recent, np.flatnonzero(numbers == it).tolist()).samples(source) for it in wanted]


class _Recent:
    """The last windows on an even clock, with NaN in the gaps."""

    def __init__(self, extractor: Extractor, windows: int) -> None:
        self.extractor, shape, history = extractor, extractor.shape, extractor.history
        self._windows = history.last(windows)
        meta, length = history.meta[self._windows], windows * shape.samples
        times = (
            meta[:, START, None] + (np.arange(shape.samples) + 0.5) * shape.sample_s - shape.step_s / 2
        ).ravel()
        places = length - 1 + np.round((times - times[-1]) / shape.sample_s)
        self._kept = np.flatnonzero((places >= 0) & (places < length))
        self._places = places[self._kept].astype(int)
        self._places -= (first := self._places.min())
        self.times = times[-1] + np.arange(first - length + 1, 1) * shape.sample_s
        self.reference = self._spread(meta[:, REFERENCE : REFERENCE + shape.samples])

    def unknown(self) -> Floats:
        return np.full(len(self.times), np.nan)

    def signal(self, channel: int) -> Floats:
        return self._spread(self.extractor.history.levels[self._windows, SAMPLE:, channel])

    def _spread(self, values: np.ndarray) -> Floats:
        even = self.unknown()
        even[self._places] = values.ravel()[self._kept]
        return even


class _Pmu:
    """Its channels go by their places in `channels`, with -1 for one that it lacks."""

    def __init__(self, recent: _Recent, places: list[int]) -> None:
        self._recent, self._places = recent, places
        self._channels = [recent.extractor.channels[it] for it in places]
        self._forms = recent.extractor.forms[places].tolist()

    def samples(self, source: str) -> PmuSamples:
        channels, shape = self._channels, self._recent.extractor.shape
        voltage = next(iter(power.main_voltages(channels).values()), power.Phasor(-1, -1))
        angle = self._angle(voltage.angle)
        hz = self._signal(next((at for at, it in enumerate(channels) if it.role == "frequency"), -1))
        if np.isnan(hz).all() and len(angle) > 1:
            hz = np.gradient(angle) / (2 * np.pi * shape.sample_s)
        scaled = self._metered_lines() + self._phasor_lines()
        in_mw = any(np.isfinite(scale) for _, scale in scaled)
        first = channels[0]
        return PmuSamples(
            first.pmu or source,
            self._recent.times,
            shape.sample_s,
            self._signal(voltage.magnitude),
            angle,
            hz,
            [line.scaled(scale) if in_mw else line for line, scale in scaled],
            in_mw,
            None if first.latitude is None or first.longitude is None else (first.latitude, first.longitude),
            averaged=shape.per_sample > 1,
        )

    def _signal(self, channel: int) -> Floats:
        return self._recent.unknown() if channel < 0 else self._recent.signal(self._places[channel])

    def _against_lead(self, angle: int) -> Floats:
        if angle >= 0 and self._forms[angle] != OWN_ANGLE:
            return np.zeros(len(self._recent.times))
        return np.asarray(np.radians(self._signal(angle)))

    def _angle(self, angle: int) -> Floats:
        """Against the nominal frequency."""
        lead = self._signal(self._forms.index(LEAD_ANGLE)) if LEAD_ANGLE in self._forms else 0
        known = LEAD_ANGLE in self._forms or LONE_ANGLE in self._forms
        return np.radians(self._recent.reference + lead) + self._against_lead(angle if known else -1)

    def _phasor_lines(self) -> list[tuple[LineSamples, float]]:
        """Each with its factor to megawatts. Three phases make one line; their sequence may stand in."""
        sets = defaultdict[tuple[str, str], list[power.Line]](list)
        for line in power.lines(self._channels):
            current = self._channels[line.current.magnitude]
            sets[(current.phase_set, "") if current.phase else ("", current.name)].append(line)
        found = []
        for lines in sets.values():
            current, voltage = (self._channels[it.magnitude] for it in lines[0])
            lines = lines[:1] if current.phase == "positive" else lines
            amps = np.mean([self._signal(it.current.magnitude) for it in lines], axis=0)
            flow = np.mean([self._flow(it) for it in lines], axis=0)
            scale = power.line_to_mw(
                *power.line_units(voltage, current), mean(self._signal(lines[0].voltage.magnitude))
            )
            found.append((LineSamples(current.name, current.to, flow.real, flow.imag, amps), scale))
        return found

    def _flow(self, line: power.Line) -> np.ndarray:
        lag = self._against_lead(line.voltage.angle) - self._against_lead(line.current.angle)
        return np.asarray(
            self._signal(line.voltage.magnitude) * self._signal(line.current.magnitude) * np.exp(1j * lag)
        )

    def _metered_lines(self) -> list[tuple[LineSamples, float]]:
        """The channels of power. An active and a reactive one pair up by `to`, and then by their order."""
        kinds = defaultdict[tuple[str, str], list[int]](list)
        for at, channel in sorted(enumerate(self._channels), key=lambda it: it[1].name):
            if channel.role == "power" and channel.power in ("active", "reactive"):
                kinds[channel.to, channel.power].append(at)
        found = []
        for to in dict.fromkeys(to for to, _ in kinds):
            for pair in zip_longest(
                kinds.get((to, "active"), []), kinds.get((to, "reactive"), []), fillvalue=-1
            ):
                named = self._channels[pair[0] if pair[0] >= 0 else pair[1]]
                active, reactive = (self._signal(it) * self._unit_ratio(it, named) for it in pair)
                size = np.hypot(active, np.nan_to_num(reactive))
                found.append((LineSamples(named.name, to, active, reactive, size), power.power_to_mw(named)))
        return found

    def _unit_ratio(self, channel: int, other: Channel) -> float:
        return float(
            np.nan_to_num(power.power_to_mw(self._channels[channel]) / power.power_to_mw(other), nan=1)
        )
