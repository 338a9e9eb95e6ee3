"""Which PMUs of some recordings would be compared with each other, from their first minutes."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from stream_ad.area.stage import AreaStage
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DEFAULT_BASELINE, DetectorSettings
from stream_ad.records import Frame
from stream_ad.telemetry.role_settings import RoleSettings


def find_neighbours(
    frames: Iterable[Frame], sources: Collection[str], roles: RoleSettings
) -> dict[str, dict[str, list[str]]]:
    """By source and PMU. `frames` are read only until each of `sources` has had the default baseline."""
    settings = DetectorSettings(roles.roles, roles.map, stated_units=roles.stated_units)
    starts, waiting, early = dict[str, float](), set(sources), []
    for frame in frames:
        end = starts.setdefault(frame.source, frame.times[0]) + DEFAULT_BASELINE.seconds
        if frame.source in waiting:
            early.append(frame.take(frame.times < end))
        if frame.times[-1] >= end:
            waiting.discard(frame.source)
            if not waiting:
                break
    detector, stage = Detector(settings, scores=False), AreaStage(settings)
    detector.expect_others()
    summaries = detector.step(early, 0.0).summaries + detector.flush().summaries
    stage.step(replace(it, learning=True) for it in summaries)
    stage.end_baselines()
    stage.flush()
    placed = [
        (source, pmu, name)
        for source, it in stage.placements().items()
        for pmu, name in it.neighbourhoods.items()
    ]
    found: dict[str, dict[str, list[str]]] = {}
    for own in placed:
        found.setdefault(own[0], {})[own[1]] = [it[1] for it in placed if it != own and it[2] == own[2] != ""]
    return found
