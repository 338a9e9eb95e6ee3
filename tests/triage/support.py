import numpy as np
from msgspec.structs import replace

from stream_ad.records import Episode, ScoreTrace, Trace, episode_id
from stream_ad.triage.desk import Desk
from stream_ad.triage.settings import DeskSettings


def pattern(seed, width=12):
    """Vectors of different seeds are unlike."""
    return np.random.default_rng(seed).normal(size=width).round(3).tolist()


def alert(source, start, seconds=2.0, **fields):
    start = float(start)
    trace = Trace(source, "v_mag", "V", [start, start + 1], [1.0, 2.0], [1.0, 1.0])
    episode = Episode(
        id=episode_id(source, start),
        revision=0,
        source=source,
        priority="alert",
        kind="disturbance",
        state="closed",
        start=start,
        raised=start + 0.5,
        end=start + seconds,
        channels=["v_mag"],
        severity=2.0,
        summary=f"{source}: v_mag fell by 3%.",
        model="test",
        evidence=[trace],
        scores=ScoreTrace([start, start + 0.5], [1.0, 4.0], 0.8, 2.0),
        space="grid",
        vector=pattern(int(episode_id(source, start), 16)),
    )
    return replace(episode, **fields)


def candidate(source, start, **fields):
    usual = {"priority": "review", "kind": "unexplained", "severity": 0.5}
    return alert(source, start, **{"id": episode_id(source, start, "candidate")} | usual | fields)


def loss(source, start, seconds=12.0, **fields):
    usual = {"kind": "data-quality", "summary": f"{source}: no records for {seconds:g} s.", "severity": 1.0}
    usual |= {"cause": "gap", "condition": True}
    bare = {"space": "", "vector": [], "evidence": [], "scores": None, "channels": []}
    return alert(source, start, seconds, **{"id": episode_id(source, start, "gap")} | usual | bare | fields)


def dip(source, start, severity=2.0, **fields):
    """An event. Dips of one source look alike."""
    usual = {"cause": "voltage", "vector": pattern(1), "severity": severity}
    return alert(source, start, **usual | fields)


def limit(source, start, **fields):
    usual = {"cause": "low voltage", "event": "limit", "summary": f"{source}: the voltage is low."}
    return _condition(source, start, **usual | fields)


def swing(source, start, **fields):
    usual = {
        "kind": "oscillation",
        "cause": "oscillation",
        "frequency_hz": 0.7,
        "summary": f"{source} swings.",
    }
    return _condition(source, start, **usual | fields)


def _condition(source, start, **fields):
    usual = {"id": episode_id(source, start, fields["cause"]), "condition": True, "state": "open"}
    return dip(source, start, **usual | fields)


def revised(episode, **fields):
    return replace(episode, **{"revision": episode.revision + 1} | fields)


class Queue:
    """A desk, and what a reader of its topic would hold."""

    def __init__(self, **settings):
        self.settings = DeskSettings(**settings)
        self.desk = Desk(self.settings)
        self.latest = {}
        self.sent = []
        self.now = 0.0

    def send(self, *inbox, at=None):
        self.now = self.now if at is None else at
        return self.read(self.desk.step(inbox, self.now))

    def each(self, messages):
        for message in messages:
            self.send(message)

    def live(self, episodes):
        """Each at the time that it would come."""
        for episode in episodes:
            self.send(episode, at=max(self.now, episode.end))

    def flush(self):
        return self.read(self.desk.flush(self.now))

    def read(self, revisions):
        for item in revisions:
            assert item.id not in self.latest or item.revision == self.latest[item.id].revision + 1
            self.latest[item.id] = item
        self.sent += revisions
        return revisions

    def restart(self):
        parts, self.desk = self.desk.snapshot(), Desk(self.settings)
        self.desk.restore(parts)

    @property
    def items(self):
        return [item for item in self.latest.values() if not item.merged_into]
