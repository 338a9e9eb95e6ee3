"""The candidates that wait for a review."""

from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct

from stream_ad.packing import StoredFormat
from stream_ad.records import Episode, Flags
from stream_ad.triage import migrations
from stream_ad.triage.policy.memory import Embedding, JudgedItems
from stream_ad.triage.policy.ranking import screens
from stream_ad.triage.serial_table import SerialTable, name_code

PREFIX = "candidate/"
MOST_SPACES = 32  # each layout of independent rows has one, and a faulty producer could make thousands
KEPT_SHARE = 0.9  # evicting in batches makes an arrival cheap
_FIELDS = [
    ("source", np.int64),
    ("arrived", np.float64),
    ("start", np.float64),
    ("raised", np.float64),
    ("over_cut", np.float32),
    ("score", np.float32),
]


class Candidate(Struct):
    serial: int
    arrived: float  # on the budget's clock
    episode: Episode


_STORED = StoredFormat("candidate", Candidate, [migrations.candidate_1])


def _over_cut(episode: Episode) -> float:
    """How many times over its source's candidate cut."""
    trace = episode.scores
    return (
        min(episode.severity * trace.limit / trace.threshold, 1e9) if trace and trace.threshold > 0 else 1e9
    )


class Pool:
    """Episodes rest packed, which is a quarter of their size and is also their part of a snapshot."""

    def __init__(
        self, capacity: int, judged_items: Callable[[str, int], JudgedItems], parts: Iterable[bytes] = ()
    ) -> None:
        self.parts: dict[str, bytes] = {}
        self.spaces: dict[str, SerialTable] = {}
        self._capacity, self._judged_items = capacity, judged_items
        self._keys: dict[int, str] = {}
        for part in sorted(parts, key=lambda part: _STORED.unpack(part).serial):
            self._insert(_STORED.unpack(part), part)

    def __len__(self) -> int:
        return len(self.parts)

    def episode(self, serial: int) -> Episode:
        return _STORED.unpack(self.parts[self._keys[serial]]).episode

    def add(self, episode: Episode, serial: int, now: float) -> int:
        """Returns how many candidates had to go."""
        candidate = Candidate(serial, now, episode)
        self._insert(candidate, _STORED.pack(candidate))
        before = len(self)
        if len(self.spaces) > MOST_SPACES:
            stalest = min(self.spaces, key=lambda space: self.spaces[space].all["serial"][-1])
            self.drop(stalest, np.ones(len(self.spaces[stalest].all), bool))
        while len(self) > self._capacity:
            self._evict(max(sorted(self.spaces), key=lambda space: len(self.spaces[space].all)))
        return before - len(self)

    def find(self, episode_id: str) -> Candidate | None:
        part = self.parts.get(PREFIX + episode_id)
        return _STORED.unpack(part) if part else None

    def drop(self, space: str, unwanted: Flags) -> None:
        for serial in self.spaces[space].drop(unwanted):
            del self.parts[self._keys.pop(serial)]
        if not len(self.spaces[space].all):
            del self.spaces[space]

    def drop_where(self, unwanted: Callable[[np.ndarray], Flags]) -> None:
        for space, rows in list(self.spaces.items()):
            self.drop(space, unwanted(rows.all))

    def _insert(self, candidate: Candidate, part: bytes) -> None:
        episode, embedding = candidate.episode, Embedding.of(candidate.episode)
        if embedding.space not in self.spaces:
            self.spaces[embedding.space] = SerialTable(
                [*_FIELDS, ("vector", np.float32, embedding.vector.shape)]
            )
        times = (candidate.arrived, episode.start, episode.raised)
        row = (
            candidate.serial,
            name_code(episode.source),
            *times,
            _over_cut(episode),
            embedding.score,
            embedding.vector,
        )
        self.spaces[embedding.space].put(row)
        self._keys[candidate.serial] = key = PREFIX + episode.id
        self.parts[key] = part

    def _evict(self, space: str) -> None:
        """Keep what any screen ranks high."""
        rows = self.spaces[space].all
        guesses = screens(rows["vector"], rows["score"], self._judged_items(space, rows["vector"].shape[1]))
        places = np.min([np.argsort(np.argsort(-guess, kind="stable")) for guess in guesses], axis=0)
        unwanted = np.ones(len(rows), bool)
        unwanted[np.argsort(places, kind="stable")[: int(KEPT_SHARE * len(rows))]] = False
        self.drop(space, unwanted)
