"""Oscillations: one condition for each mode of a source, or for a swing with no clear frequency."""

import math

import numpy as np

from stream_ad.detect.leading import rank
from stream_ad.detect.series import wording
from stream_ad.detect.series.tracking import YOUNG, Look, Monitor, Tracked
from stream_ad.detect.series.waves import Search, Wave, find_wave, has_lasted, in_samples, near_known
from stream_ad.diagnosis.history import pmu_samples
from stream_ad.diagnosis.modes import LEAST_CYCLES, read_modes
from stream_ad.features import spectrum
from stream_ad.features.acceptance import FormerBaseline, accept_levels
from stream_ad.features.events import OPEN
from stream_ad.features.extractor import NEVER, Extractor
from stream_ad.features.history import KEPT_WINDOWS
from stream_ad.features.kinds import JOIN_Z, RELEASE_Z, TONE
from stream_ad.features.limits import WORSE
from stream_ad.features.summary import END, START
from stream_ad.features.swings import LEAST_LEGS, ROUGH_WINDOWS
from stream_ad.records import Floats

# Tuned on the public recordings and the ANDES grids:
_YOUNG_LOOK, _OLD_LOOK = spectrum.EVERY_WINDOWS, 16  # windows between looks, in its first minute and later
_RINGING_WINDOWS = 60  # after an event's onset, in which a wave may be its ring-down
_GONE_WINDOWS, _GONE_LEGS_S = 8, 90.0  # without a mode, and without a slow swing, before it closes
_SURPRISING_NOISES = 7  # a slow swing's leg, over the channel's own movement
# A slow wave that is no surprise must make up two thirds of the variance, and last.
_COHERENT_EXCESS, _LASTING_S = 2.9, 90.0
_LEAD_IN_LEGS = 48  # windows before a slow swing's first leg that may hold more of it
_FAINT_SIZE = 0.2  # below this a wave may be the ring-down of an event that was too far away to show
_NEW_HZ = 0.015
_READ_WINDOWS, _READ_CYCLES = 60, 2 * LEAST_CYCLES  # for the diagnosis, whichever is longer
_READ_AFTER = (16, 40, 80)  # windows after its first alert, while its readings still improve
_CLEAR = 8.0  # times the spectrum beside it; an ambient mode reaches 5 on the ANDES grids
_FADING = 0.8  # of its largest size

_BIN_CYCLES = np.arange(1, spectrum.BINS + 1) / spectrum.LENGTH


class Mode(Tracked, kw_only=True):
    wave: Wave | None = None
    slow: bool = False  # found by its turning points
    present: int = 0  # the last window in which it was
    size: float = 0.0  # its largest amplitude so far, over a strong one
    former: FormerBaseline | None = None
    fading: bool = False
    read_at: list[int] = []  # the windows at which it is still to be read for the diagnosis


def _slow_amplitudes(extractor: Extractor, least_legs: int) -> Floats:
    swings = extractor.grid.swings
    return np.where(swings["legs"] >= least_legs, swings["leg_size"] / 2, 0.0)


def _rough_amplitudes(extractor: Extractor, least_windows: int) -> Floats:
    """White noise changes by 1.4 of its spread from record to record, and that is a sinusoid's amplitude."""
    return np.where(
        extractor.grid.swings["rough_windows"] >= least_windows, extractor.baselines["roughness"], 0.0
    )


def _amplitudes(extractor: Extractor, mode: Mode) -> Floats:
    """Of a mode in each channel that shows it now, else 0."""
    if mode.slow:
        return _slow_amplitudes(extractor, LEAST_LEGS - 1)
    if mode.wave is None:
        return _rough_amplitudes(extractor, 1)
    centre = round(in_samples(mode.wave.frequency_hz, extractor.shape.sample_s) * spectrum.LENGTH) - 1
    bins, spectra = slice(max(centre - 1, 0), max(centre, 0) + 2), extractor.spectra
    amplitudes = np.sqrt(spectra["power"][:, bins].max(axis=1).astype(np.float64))
    is_tone = (spectra["evidence"][:, bins].max(axis=1) >= RELEASE_Z) & (spectra["tone_z"] >= RELEASE_Z)
    is_strong = (extractor.grid.swings["narrow_size"] >= 0.5) & (
        amplitudes >= extractor.strong_amplitudes() / 2
    )
    return np.where((is_tone | is_strong) & ~extractor.unknown, amplitudes, 0.0)


def _strength(extractor: Extractor, known_hz: list[float]) -> Floats:
    """How clearly each channel's spectrum shows a wave that is not known yet, on the scale of a z."""
    spectra, wanted = extractor.spectra, ~near_known(_BIN_CYCLES, known_hz, extractor.shape.sample_s)
    tone_z = np.minimum(extractor.z[:, TONE], spectra["evidence"][:, wanted].max(axis=1, initial=0.0))
    narrow = extractor.grid.swings["narrow_size"] * wanted[spectra["power"].argmax(axis=1)]
    return np.where(extractor.unknown, 0.0, np.maximum(tone_z, np.where(narrow >= 1, JOIN_Z * narrow, 0.0)))


def _read(look: Look, mode: Mode, frequency_hz: float) -> float:
    """Read a mode for the diagnosis, while it is young or grows. Returns its frequency, made more exact."""
    extractor, old = look.extractor, mode.episode
    retuned = abs(frequency_hz - (old.frequency_hz or 0)) > _NEW_HZ
    if not (retuned or (not mode.fading and (mode.read_at or 1 + mode.size >= WORSE * old.severity))):
        return old.frequency_hz or frequency_hz
    mode.read_at = [window for window in mode.read_at if window > extractor.window]
    cycles_windows = math.ceil(_READ_CYCLES / frequency_hz / extractor.shape.window_s)
    windows = min(extractor.window - mode.onset + 1, max(_READ_WINDOWS, cycles_windows))
    readings = read_modes(pmu_samples(look.source, extractor, windows), frequency_hz)
    mode.revise(readings=readings)
    exact_hz = round(readings[0].frequency_hz, 3) if readings else frequency_hz
    return exact_hz if abs(exact_hz - frequency_hz) < _NEW_HZ else frequency_hz


def _is_left_of_a_ring_down(look: Look, wave: Wave) -> bool:
    """A ring-down piles up evidence, which a mode's ambient swell can then tip over."""
    extractor = look.extractor
    pmu = int(extractor.pmus[wave.channel])
    event = extractor.grid.events[OPEN, pmu]
    age = extractor.window - int(event["onset"])
    is_strong = wave.amplitude >= extractor.strong_amplitudes()[wave.channel]
    if is_strong or event["severity"] < 1 or age > KEPT_WINDOWS:
        return False
    readings = read_modes(
        pmu_samples(look.source, extractor, min(age, _READ_WINDOWS // 2), [pmu]), wave.frequency_hz
    )
    return all(reading.clarity < _CLEAR for reading in readings)


class Oscillations(Monitor):
    open: list[Mode] = []
    aside: list[Mode] = []
    next_look: int = 0
    suspected: int = 0  # the window from which the spectra have shown something unexplained
    looked: int = 0
    first_heard: Wave | None = None

    @property
    def due(self) -> int:
        return self.next_look if self.open or self.accepted() else NEVER

    def inspect(self, look: Look) -> None:
        extractor, window = look.extractor, look.extractor.window
        if window - self.looked > _OLD_LOOK:
            self.suspected, self.first_heard = window, None
        for mode in [*self.open, *self.accepted()]:
            self._follow(mode, look)
        found = extractor.has_spectra and self._find_tone(look)
        if not (found or self.open or self.accepted()):
            self._find_swing(look)
        young = window - max([self.suspected, *(mode.onset for mode in self.open)]) < 2 * _RINGING_WINDOWS
        wait = _OLD_LOOK if not young else _YOUNG_LOOK if extractor.has_spectra or self.open else 1
        self.looked, self.next_look = window, window + wait - window % wait
        extractor.normal.paused = bool(self.open) and not extractor.fitted

    def _known_hz(self) -> list[float]:
        return [mode.wave.frequency_hz for mode in (*self.open, *self.accepted()) if mode.wave]

    def _jolt(self, extractor: Extractor, channel: int) -> int | None:
        """The onset of an event whose ring-down the channel may show."""
        events = extractor.grid.events[OPEN]
        recent = (events["onset"] > 0) & (extractor.window - events["onset"] <= _RINGING_WINDOWS)
        events = events[
            recent & ((events["severity"] >= 1) | (np.arange(len(events)) == extractor.pmus[channel]))
        ]
        if not (len(events) and extractor.has_spectra):
            return None
        return int(events["onset"][np.argmax(events["severity"])])

    def _find_tone(self, look: Look) -> bool:
        extractor, window = look.extractor, look.extractor.window
        strength = _strength(extractor, self._known_hz())
        lead = int(np.argmax(strength))
        if strength[lead] < extractor.open_z:
            return False
        jolt = self._jolt(extractor, lead)
        age = window - jolt if jolt else window - self.suspected + extractor.spectrum_windows // 2
        wave = find_wave(
            extractor, Search(strength, age, bool(jolt), self._known_hz(), growing=not (jolt or self.open))
        )
        if wave is None:
            return False
        faint = wave.amplitude < _FAINT_SIZE * extractor.strong_amplitudes()[wave.channel]
        if (jolt or (faint and not wave.steady) or self.open) and not (
            lasted := has_lasted(wave, self.first_heard, extractor.shape.window_s)
        ):
            self.first_heard = wave if lasted is None else self.first_heard
            return False
        if _is_left_of_a_ring_down(look, wave):
            return False
        self.first_heard = None
        unclear = next((mode for mode in self.open if mode.wave is None), None)
        if unclear:
            unclear.wave, unclear.slow = wave, False
            self.send(unclear, look)
        else:
            self._begin(look, window - (age if jolt else min(age, YOUNG // 2)), wave, slow=False)
        return True

    def _find_swing(self, look: Look) -> None:
        """What no spectrum shows: a slow swing of the voltage, or a channel that has turned noisy."""
        extractor, window = look.extractor, look.extractor.window
        slow = _slow_amplitudes(extractor, LEAST_LEGS)
        if slow.any():
            lead = int(np.argmax(slow / extractor.strong_amplitudes()))
            lasted_s = float(extractor.history.newest[END] - extractor.grid.swings["start"][lead])
            surprising = 2 * slow[lead] >= _SURPRISING_NOISES * extractor.grid.trends["noise"][lead]
            surprising &= not extractor.has_spectra  # where records come fast, it may be a ring-down
            wave = self._slow_wave(extractor, slow) if surprising or lasted_s >= _LASTING_S else None
            if surprising or (wave and wave.excess >= _COHERENT_EXCESS):
                self._begin(
                    look, window - int(max(0.0, lasted_s) / extractor.shape.window_s), wave, slow=True
                )
        elif _rough_amplitudes(extractor, ROUGH_WINDOWS).any():
            self._begin(look, window - ROUGH_WINDOWS, None, slow=False)

    def _slow_wave(self, extractor: Extractor, amplitudes: Floats) -> Wave | None:
        strength = np.where(amplitudes > 0, JOIN_Z + amplitudes / extractor.strong_amplitudes(), 0.0)
        return find_wave(extractor, Search(strength, 2 * _LEAD_IN_LEGS, jolted=False))

    def _begin(self, look: Look, onset: int, wave: Wave | None, slow: bool) -> None:
        extractor, history = look.extractor, look.extractor.history
        onset = max(onset, 1, extractor.window - KEPT_WINDOWS + 1)
        start = float(history.meta[history.end - 1 - (extractor.window - onset), START])
        episode = look.new_episode(
            "oscillation", start, f"oscillation {len(self.open)}", cause="oscillation", condition=True
        )
        mode = Mode(
            episode=episode, channels=[wave.channel] if wave else [], onset=onset, wave=wave, slow=slow
        )
        mode.read_at = [extractor.window + after for after in _READ_AFTER]
        self._measure(mode, look)
        self.open.append(mode)
        self.send(mode, look)
        if not extractor.fitted:
            extractor.forget_normal(
                extractor.window - onset + extractor.spectrum_windows * extractor.has_spectra + 1
            )

    def _measure(self, mode: Mode, look: Look) -> float:
        """Returns its present size, which is 0 if it is gone."""
        extractor, strong = look.extractor, look.extractor.strong_amplitudes()
        amplitudes = _amplitudes(extractor, mode)
        if mode.wave and mode.wave.window == extractor.window:
            amplitudes[mode.wave.channel] = max(amplitudes[mode.wave.channel], mode.wave.amplitude)
        if not amplitudes.any():
            return 0.0
        # A channel with no strong amplitude of its own says least.
        sizes = np.where(np.isfinite(strong), amplitudes / strong, 1e-9 * (amplitudes > 0))
        mode.present = extractor.window
        mode.revise(end=float(extractor.history.newest[END]))
        if sizes.max() > mode.size and not mode.aside_for:
            mode.size, mode.channels = float(sizes.max()), rank(sizes)
            lead = mode.channels[0]
            level = float(np.nan_to_num(extractor.grid.trends["recent"][lead]))
            mode.revise(measured=wording.measured(extractor, lead, level, level + amplitudes[lead]))
        return float(sizes.max())

    def _follow(self, mode: Mode, look: Look) -> None:
        extractor, old = look.extractor, mode.episode
        size = self._measure(mode, look)
        mode.fading = size < _FADING * mode.size
        gone = math.ceil(_GONE_LEGS_S / extractor.shape.window_s) if mode.slow else _GONE_WINDOWS
        unbroken = extractor.spectra["unbroken_windows"][mode.channels].max(initial=0)
        if mode.wave and not mode.slow and 0 < unbroken < extractor.spectrum_windows + _OLD_LOOK:
            mode.present = extractor.window  # after a gap the spectra need time to tell
        is_gone = extractor.window - mode.present >= gone
        if mode.aside_for:
            if is_gone or 1 + size > WORSE * old.severity:
                self.drop_aside(mode)
            return
        if is_gone:
            self.close(mode, look)
            return
        if size and (mode.wave is None or extractor.window - mode.onset < 2 * _RINGING_WINDOWS):
            self._refine(mode, extractor)
        new_hz = mode.wave and abs(mode.wave.frequency_hz - (old.frequency_hz or 0)) > _NEW_HZ
        to_read = mode.read_at and mode.read_at[0] <= extractor.window and not mode.fading
        if new_hz or to_read or 1 + mode.size >= WORSE * old.severity or extractor.window >= mode.due:
            self.send(mode, look)

    def _refine(self, mode: Mode, extractor: Extractor) -> None:
        """More cycles give a surer frequency."""
        amplitudes = _amplitudes(extractor, mode)
        if mode.slow:
            wave = self._slow_wave(extractor, amplitudes)
        else:
            others = [hz for hz in self._known_hz() if not mode.wave or hz != mode.wave.frequency_hz]
            strength = np.where(amplitudes > 0, _strength(extractor, others), 0.0)
            wave = find_wave(extractor, Search(strength, extractor.window - mode.onset, False, others))
        is_alias = (
            mode.wave and mode.wave.frequency_hz * extractor.shape.sample_s > 0.5
        )  # told while it was news
        if wave and (mode.wave is None or wave.sureness > mode.wave.sureness) and not is_alias:
            mode.wave = wave

    def refresh(self, tracked: Mode, look: Look) -> None:
        measured, extractor = tracked.episode.measured, look.extractor
        assert measured
        tracked.trace(look, tracked.channels)
        frequency_hz = tracked.wave and _read(look, tracked, tracked.wave.frequency_hz)
        amplitude = wording.amount(
            extractor, tracked.channels[0], measured.extreme - (measured.before or 0), measured.before
        )
        tracked.revise(
            kind="oscillation" if frequency_hz or tracked.slow else "disturbance",
            channels=look.names(tracked.channels),
            location=look.location(tracked.channels),
            severity=1 + tracked.size,
            frequency_hz=frequency_hz,
            summary=f"{look.source}: {wording.swing(extractor, measured.channel, amplitude, frequency_hz)}.",
        )

    def release(self, tracked: Mode, look: Look) -> None:
        look.extractor.normal.paused &= bool(self.open)

    def mute(self, tracked: Mode, look: Look) -> None:
        if look.extractor.fitted:
            swinging = np.flatnonzero(_amplitudes(look.extractor, tracked)).tolist()
            tracked.former = accept_levels(look.extractor, swinging)

    def unmute(self, tracked: Mode, look: Look) -> None:
        tracked.present = look.extractor.window + _OLD_LOOK  # its evidence has to build up again
        if tracked.former:
            tracked.former.put_back(look.extractor)
