"""A simulated fleet in which harmless switching is louder and more frequent than the attacks."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from replay.simulator.faults import Fault, FaultKind, Injector
from replay.simulator.grid import Grid, as_frame, pmu_names
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Episode, Item, Verdict
from stream_ad.triage.desk import Desk
from stream_ad.triage.policy.memory import Embedding
from stream_ad.triage.settings import DeskSettings

SOURCES = 4
PMUS = pmu_names(4)
QUIET_S = 900.0  # holds the baseline
SLOT_S = 300.0  # a source has at most one event in a slot
SWITCHING_SHARE = 0.5
ATTACK_SHARE = 0.125  # six an hour in the fleet, so the budget could just show them all
SWITCHING_SIZE = 0.003
ATTACK_SIZES: dict[FaultKind, float] = {"bias": 0.001, "oscillation": 2.0, "clock-drift": 0.006}
TAIL_S = 15.0  # the end of an attack shows for this long
VERDICT_DELAY_S = 300.0
WRONG_SHARE = 0.05


@dataclass(frozen=True)
class Shift:
    """What the detector sent. Verdicts never reach it, so every desk can meet the same episodes."""

    episodes: list[Episode]
    attacks: list[tuple[str, Fault]]

    def shown(self, item: Item) -> set[int]:
        """The attacks that an item puts before the analyst."""
        return set[int]().union(*(self._during(self._by_id[it]) for it in item.episodes))

    def labelled(self) -> pd.DataFrame:
        """The episodes of the commonest space as the policy sees them, and whether each shows an attack."""
        embeddings = [Embedding.of(episode) for episode in self.episodes]
        table = pd.DataFrame([it.vector for it in embeddings]).add_prefix("x")
        table["severity"] = [it.score for it in embeddings]
        table["label"] = ["anomaly" if self._during(it) else "nominal" for it in self.episodes]
        spaces = pd.Series([it.space for it in embeddings])
        return table[spaces == spaces.mode()[0]].dropna(axis="columns")

    def _during(self, episode: Episode) -> set[int]:
        return {
            number
            for number, (source, fault) in enumerate(self.attacks)
            if episode.source == source
            and episode.start <= fault.start + fault.seconds + TAIL_S
            and episode.end >= fault.start
        }

    @cached_property
    def _by_id(self) -> dict[str, Episode]:
        return {episode.id: episode for episode in self.episodes}


def _plan(seconds: float, random: np.random.Generator) -> list[Fault]:
    device, size = str(random.choice(PMUS)), SWITCHING_SIZE * random.uniform(0.8, 1.25)
    faults = []
    for slot in np.arange(QUIET_S, seconds - SLOT_S, SLOT_S):
        start, draw = slot + random.uniform(0, SLOT_S / 2), random.random()
        if draw < SWITCHING_SHARE:
            faults.append(Fault("switching", device, start, size=size * random.uniform(0.9, 1.1)))
        elif draw < SWITCHING_SHARE + ATTACK_SHARE:
            kind, usual = list(ATTACK_SIZES.items())[random.integers(len(ATTACK_SIZES))]
            faults.append(Fault(kind, str(random.choice(PMUS)), start, size=usual * random.uniform(0.7, 1.4)))
    return faults


def simulate(hours: float, seed: int) -> Shift:
    seconds, random = QUIET_S + 3600 * hours, np.random.default_rng(seed)
    detector, episodes, attacks = Detector(DetectorSettings()), [], []
    for number in range(SOURCES):
        source, faults = f"station{number + 1}", _plan(seconds, random)
        grid, inject = Grid(len(PMUS), seed * SOURCES + number), Injector(faults)
        attacks += [(source, fault) for fault in faults if fault.kind != "switching"]
        for _ in np.arange(0, seconds, QUIET_S):
            episodes += detector.step([inject(as_frame(source, *grid.advance(QUIET_S), PMUS))], 0).episodes
    return Shift(sorted(episodes, key=lambda it: max(it.raised, it.end)), attacks)


def work(shift: Shift, policy: str, seed: int, answers: bool = True) -> list[Item]:
    """The queue at the end of the shift. The analyst answers every item, late and at times wrongly."""
    desk, random = Desk(DeskSettings(policy=policy), event_time=True), np.random.default_rng(seed)
    queue: dict[str, Item] = {}
    waiting: deque[tuple[float, str]] = deque()
    for episode in shift.episodes:
        now, verdicts = max(episode.raised, episode.end), []
        while answers and waiting and waiting[0][0] <= now:
            item = queue[waiting.popleft()[1]]
            anomaly = bool(shift.shown(item)) != (random.random() < WRONG_SHARE)
            verdicts.append(Verdict(id=item.id, verdict="anomaly" if anomaly else "normal"))
        for item in desk.step([*verdicts, episode], now):
            if item.id not in queue:
                waiting.append((now + VERDICT_DELAY_S, item.id))
            queue[item.id] = item
    return [item for item in queue.values() if not item.merged_into]
