"""What the readings of all of an item's episodes add up to."""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_ad.diagnosis import sentences, source
from stream_ad.diagnosis.event_type import event_type
from stream_ad.diagnosis.islands import find_islands
from stream_ad.diagnosis.origin import origin_places, rank_origins
from stream_ad.diagnosis.ring_down import fit_ring_down
from stream_ad.findings import Diagnosis, EventReading, ModeReading, Place, Reading
from stream_ad.records import EventType

MOST_PLACES = 32  # by rank, and as many again by amplitude: what a table and a map can show
_MOST_READINGS = 128  # the largest or the clearest, which bounds the work on a huge item
_SAME_MODE = 1.15  # times a frequency, which parts the sixth harmonic from the seventh
_LEAST_HARMONIC = 1.9  # times the fundamental; anything nearer is a close mode that a PMU has drifted to
_SURE = 5  # the clearest PMUs, whose medians give a mode's frequency and damping


class Conclusion(NamedTuple):
    diagnosis: Diagnosis
    sentence: str  # empty where the detector's own words say more
    event: EventType | None = None
    damping: float | None = None
    frequency_hz: float | None = None

    @property
    def location(self) -> list[str]:
        return [place.name for place in self.diagnosis.places if place.score > 0]


def conclude_event(readings: Iterable[Reading]) -> Conclusion | None:
    by_shock = sorted((it for it in readings if isinstance(it, EventReading)), key=lambda it: it.shock)
    if not by_shock:
        return None
    everywhere = list({it.pmu: it for it in by_shock}.values())
    strongest, islands = everywhere[-_MOST_READINGS:], find_islands(everywhere)
    type = "islanding" if islands else event_type(strongest)
    ranked = rank_origins(strongest, fault=type == "fault")
    events = [reading for _, reading in ranked]
    ring_down = None if islands else fit_ring_down([it.ringing for it in events if it.ringing][:MOST_PLACES])
    if ring_down and ring_down.damping <= 0:
        ring_down = None  # it is an oscillation, and gets an episode of its own
    diagnosis = Diagnosis(
        "shock",
        origin_places(ranked[:MOST_PLACES]),
        islands=[sorted(it.pmu for it in group) for group in islands],
        ring_down_hz=ring_down and round(ring_down.frequency_hz, 3),
    )
    if islands:
        sentence = sentences.islanding_sentence([sorted(it, key=lambda it: -it.shock) for it in islands])
    else:
        sentence = sentences.event_sentence(type, events, ring_down) if type else ""
    return Conclusion(diagnosis, sentence, type, ring_down and round(ring_down.damping, 4))


def conclude_oscillation(readings: Iterable[Reading]) -> Conclusion | None:
    tones = _tones([it for it in readings if isinstance(it, ModeReading)])
    if not tones:
        return None
    # A harmonic that meets a mode of the grid may be stronger than its fundamental.
    modes = max(tones, key=source.strength)
    phases = source.mode_shape(modes)
    by_energy = source.rank_by_energy(modes, phases)
    ranked = by_energy or source.rank_by_amplitude(modes)
    if not ranked:
        return None
    frequency_hz, *harmonics_hz = (
        round(float(np.median([it.frequency_hz for it in tone[:_SURE]])), 3) for tone in tones
    )
    harmonics_hz = [hz for hz in harmonics_hz if hz > _LEAST_HARMONIC * frequency_hz]
    dampings = [it.damping for it in modes[:_SURE] if it.damping is not None]
    damping = round(float(np.median(dampings)), 4) if dampings else None
    diagnosis = Diagnosis(
        "energy" if by_energy else "amplitude", _with_swings(ranked, modes, phases), harmonics_hz=harmonics_hz
    )
    sentence = sentences.oscillation_sentence(frequency_hz, damping, modes, diagnosis)
    return Conclusion(diagnosis, sentence, None, damping, frequency_hz)


def _tones(readings: Sequence[ModeReading]) -> list[list[ModeReading]]:
    """The readings of each frequency, from the lowest up: one for each PMU, and the clearest first."""
    tones: list[list[ModeReading]] = []
    for reading in sorted(readings, key=lambda it: it.frequency_hz):
        if not tones or reading.frequency_hz > _SAME_MODE * tones[-1][0].frequency_hz:
            tones.append([])
        tones[-1].append(reading)
    newest = ({it.pmu: it for it in sorted(tone, key=lambda it: it.time)} for tone in tones)
    return [sorted(it.values(), key=lambda it: (-it.clarity, it.pmu))[:_MOST_READINGS] for it in newest]


def _with_swings(ranked: list[Place], modes: Sequence[ModeReading], phases: dict[str, float]) -> list[Place]:
    places = {it.name: it for it in ranked[:MOST_PLACES]}
    for mode in heapq.nlargest(MOST_PLACES, modes, key=lambda it: it.amplitude_mhz or 0):
        places.setdefault(mode.pmu, Place(mode.pmu, 0.0))
    for mode in (it for it in modes if it.pmu in places):
        line = source.largest_swing(mode) if mode.in_mw else None
        places[mode.pmu] = replace(
            places[mode.pmu],
            position=mode.position,
            amplitude_mhz=mode.amplitude_mhz and round(mode.amplitude_mhz, 2),
            phase_deg=round(phases[mode.pmu], 0) if mode.pmu in phases else None,
            mw=line and round(line.active, 2),
            mvar=line and round(line.reactive, 2),
        )
    return list(places.values())
