"""An ANDES grid as the judge of a diagnosis."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.sparse.csgraph import shortest_path

from replay.simulator.andes.build import load_islands, load_library, load_linear_model
from replay.simulator.andes.scenario import Scenario
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.offline.pipeline import Pipeline
from stream_ad.records import Item
from stream_ad.settings import Span
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings

BASELINE_S = 60


class Grid:
    def __init__(self, name: str, cache: Path | None) -> None:
        self.name, self.library = name, load_library(name, cache)
        self.islands, self.model = load_islands(name, cache), load_linear_model(name, cache)
        self.network = network = self.library.network
        admittances = np.zeros((len(network.buses),) * 2)
        for end in network.ends:
            admittances[end.bus, end.to] += 1 / self.model.impedances[end.line]
        self._distances = shortest_path(np.divide(1, admittances, admittances * 0, where=admittances > 0))
        self.modes_hz, self.dampings = self.model.modes()

    def rank(self, place: str, among: Iterable[str], origins: Sequence[int]) -> int:
        """How many of `among` are nearer to an origin, along the path of least impedance."""
        distances = dict(zip(self.network.buses, self._distances[list(origins)].min(axis=0), strict=True))
        return sum(distances[other] < distances[place] - 1e-9 for other in set(among))

    def true_damping(self, frequency_hz: float, damping: float) -> float:
        """That of the nearest eigenvalue."""
        misses = abs(self.modes_hz * (1j - self.dampings) - frequency_hz * (1j - damping))
        return float(self.dampings[np.argmin(misses)])


def alerts_at(scenario: Scenario, times_s: Sequence[float]) -> list[list[Item]]:
    """The grid alerts as they stand at each of these times, the worst first. Each PMU is a source."""
    with TemporaryDirectory() as folder:
        rows, path = scenario.pmus.map_rows(), Path(folder) / "map.csv"
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        settings = DetectorSettings(baseline=Span(seconds=BASELINE_S), map=path)
    pipeline = Pipeline(Detector(settings), Desk(DeskSettings(), event_time=True))
    frames, items, found = list(scenario.frames(times_s[-1])), dict[str, Item](), []
    for since, until in zip([0, *times_s], times_s, strict=False):
        parts = (frame.take((frame.times >= since) & (frame.times < until)) for frame in frames)
        items.update((item.id, item) for item in pipeline.step(list(filter(len, parts))))
        if until == times_s[-1]:
            items.update((item.id, item) for item in pipeline.finish())
        found.append(grid_alerts(items.values()))
    return found


def grid_alerts(items: Iterable[Item]) -> list[Item]:
    """The worst first."""
    alerts = (it for it in items if it.priority == "alert" and not it.merged_into)
    return sorted((it for it in alerts if it.kind != "data-quality"), key=lambda it: -it.severity)
