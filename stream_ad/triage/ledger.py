"""What the desk remembers of its items and their episodes, within fixed limits."""

import math
from collections.abc import Iterable, Mapping

import crc32c
import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from stream_ad.packing import StoredFormat
from stream_ad.records import (
    Episode,
    Flags,
    HistoryEntry,
    Judgement,
    Kind,
    Priority,
    ScoreTrace,
    Trace,
    episode_id,
)
from stream_ad.triage import migrations
from stream_ad.triage.policy.memory import Embedding, JudgedItems
from stream_ad.triage.serial_table import SerialTable, name_code

# These bound a desk's memory and the time that a new desk takes to read its state.
MOST_UNJUDGED = 5_000
MOST_JUDGED = 1_000
MOST_BYTES = 128 << 20
MEMBER_BYTES = 2_000  # charged for an episode besides its evidence
READING_BYTES = 8_000  # and for each reading, whose ring-down is a few hundred Python numbers
KEPT_SHARE = 0.9  # forgetting in batches makes a new item cheap

INDEX = [
    ("group", np.int64),
    ("occurrence", np.int64),
    ("source", np.int64),
    ("place", np.int64),
    ("family", np.int64),
    ("limit", np.int64),
    ("bytes", np.int64),
    ("start", np.float64),
    ("end", np.float64),  # infinite while open
    ("due", np.float64),
    ("frequency_hz", np.float64),
    ("alert", np.bool_),
    ("demoted", np.bool_),
    ("superseded", np.bool_),
    ("labelled", np.bool_),
]
# The kinds that are not named here are what the grid itself does.
GRID, LOST_DATA, TAMPERING = range(3)
_FAMILIES = {"data-quality": LOST_DATA, "tampering": TAMPERING}


class Evidence(Struct):
    evidence: list[Trace] = []
    scores: ScoreTrace | None = None


class Member(Struct, kw_only=True):
    """An episode, and where the desk has put it."""

    episode: Episode  # without its evidence and its vector
    evidence: bytes  # packed, as it is most of the size; empty where no item would show it
    embedding: Embedding
    step_s: float  # between its source's windows
    checksum: int  # of the episode as it came
    opened_as: tuple[Kind, bool, str]  # the kind, `condition` and cause of its first revision
    serial: int = 0
    group: int = 0
    occurrence: int = 0  # shared by the episodes of one event; the group's serial for the item's first
    demoted: bool = False  # a repeat of a dismissed item, which only counts it
    superseded: bool = False  # a copy of an episode as it was answered, before it went on in a new item
    answered_severity: float | None = None  # what the item's answer stands for, if not the episode's own
    due: float = math.inf  # on the desk's clock: when an open repeat has outlasted its original

    @classmethod
    def of(cls, episode: Episode) -> "Member":
        times = episode.scores.times if episode.scores else []
        return cls(
            episode=replace(episode, evidence=[], scores=None, vector=[]),
            evidence=msgspec.msgpack.encode(Evidence(episode.evidence, episode.scores)),
            embedding=Embedding.of(episode),
            step_s=float(np.median(np.diff(times[:8]))) if len(times) > 1 else 0.0,
            opened_as=(episode.kind, episode.condition, episode.cause),
            checksum=crc32c.crc32c(msgspec.msgpack.encode(episode)),
        )

    @property
    def key(self) -> str:
        return f"{self.episode.id}/{self.serial}" if self.superseded else self.episode.id

    @property
    def end(self) -> float:
        return math.inf if self.episode.state == "open" else self.episode.end

    @property
    def lasted_s(self) -> float:
        return self.episode.end - self.episode.start

    @property
    def family(self) -> int:
        return _FAMILIES.get(self.episode.kind, GRID)

    @property
    def place(self) -> int:
        """Its PMU as a number, or else its source."""
        return name_code(next(iter(self.episode.location), self.episode.source))

    @property
    def limit(self) -> int:
        """The limit that it has passed as a number, or 0."""
        return name_code(self.episode.cause) if self.episode.event == "limit" else 0

    @property
    def is_repeat(self) -> bool:
        return self.occurrence != self.group

    @property
    def known_severity(self) -> float:
        """The size against which later episodes are measured, so that small steps cannot add up unseen."""
        return self.episode.severity if self.answered_severity is None else self.answered_severity

    @property
    def tone_hz(self) -> float:
        return (self.episode.kind == "oscillation" and self.episode.frequency_hz) or math.nan


class Sent(Struct, kw_only=True):
    """What an item's revisions have said so far."""

    checksum: int = 0  # of the last, so that no change means no revision
    kind: Kind = "unexplained"
    counted_as: Priority | None = None
    end: float = -math.inf
    worsened: int = 0  # see `Item.worsened`
    severity: float = 0.0  # at that revision
    troubles: list[str] = []


class Group(Struct, kw_only=True):
    """An item's own state. The rest of the item follows from its members."""

    id: str
    serial: int
    touched: int
    priority: Priority
    reason: str  # empty for an alert whose kind says it all
    raised: float | None = None  # of a review
    reviewed_span: tuple[float, float] = (math.inf, -math.inf)  # of a review and its near-copies
    similar: list[str] = []
    merged_into: str | None = None
    last_episode: Episode | None = None  # what an item still shows once its episodes have left
    revision: int = 0
    sent: Sent = field(default_factory=Sent)
    verdict: Judgement | None = None
    verdict_by: str = ""
    note: str = ""
    judged: int = 0  # when, as a serial
    label: Embedding | None = None
    acknowledged_by: str | None = None
    accepted: bool = False
    history: list[HistoryEntry] = []
    occurrences: int = 1
    repeats: int = 0  # occurrences that were demoted
    run: int = 0  # repeats since the last quiet spell
    run_ends: float = math.inf  # on the desk's clock

    @property
    def answered(self) -> bool:
        """Nobody will look at it again, so nothing new may hide in it."""
        return self.verdict is not None or self.accepted or self.acknowledged_by is not None

    @property
    def dismissed(self) -> bool:
        return self.verdict == "normal"

    @property
    def chattering(self) -> bool:
        return self.run > 0 and self.occurrences > 1 and not self.dismissed


_STORED_GROUP = StoredFormat("item", Group, [migrations.group_1])
_STORED_MEMBER = StoredFormat("episode", Member, [migrations.member_1])


class Ledger:
    """Change a member or a group, then `put`, `save` or `touch` it: the index and the snapshot follow."""

    def __init__(self, serial: int, parts: Mapping[str, bytes]) -> None:
        self.serial = serial
        self.groups: dict[int, Group] = {}
        self.items: dict[str, Group] = {}
        self.members: dict[int, Member] = {}
        self.episodes: dict[str, Member] = {}
        self.changed: dict[int, Group] = {}  # since the desk last sent revisions
        self.running: dict[int, Group] = {}  # those with a run of repeats
        self._index = SerialTable(INDEX)
        self._judged: dict[int, Group] = {}
        self._judged_by_space: dict[str, JudgedItems] = {}
        self._parts = {key: part for key, part in parts.items() if key.startswith(("item/", "episode/"))}
        self._unsaved: dict[str, Group | Member] = {}
        groups = [_STORED_GROUP.unpack(part) for key, part in parts.items() if key.startswith("item/")]
        for group in sorted(groups, key=lambda group: group.judged):
            self.groups[group.serial] = self.items[group.id] = group
            if group.verdict:
                self._judged[group.serial] = group
            if group.run:
                self.running[group.serial] = group
        members = [_STORED_MEMBER.unpack(part) for key, part in parts.items() if key.startswith("episode/")]
        for member in sorted(members, key=lambda member: member.serial):
            self.put(member)
        self._unsaved.clear()

    @property
    def index(self) -> np.ndarray:
        return self._index.all

    @property
    def verdicts(self) -> int:
        return len(self._judged)

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def where(self, wanted: Flags, most: int | None = None) -> list[Member]:
        return [self.members[serial] for serial in self.index["serial"][wanted][:most].tolist()]

    def members_of(self, group: Group, demoted: bool = False) -> list[Member]:
        return self.where((self.index["group"] == group.serial) & (self.index["demoted"] == demoted))

    def occurrence(self, serial: int) -> list[Member]:
        return self.where(self.index["occurrence"] == serial)

    def put(self, member: Member) -> None:
        episode = member.episode
        member.serial = member.serial or self.next_serial()
        self.members[member.serial] = self.episodes[member.key] = member
        self._unsaved[f"episode/{member.key}"] = member
        names = (member.group, member.occurrence, name_code(episode.source), member.place)
        size = MEMBER_BYTES + len(member.evidence) + READING_BYTES * len(episode.readings)
        figures = (size, episode.start, member.end, member.due, member.tone_hz)
        labelled = self.groups[member.group].verdict in ("anomaly", "normal")
        flags = (episode.priority == "alert", member.demoted, member.superseded, labelled)
        self._index.put((member.serial, *names, member.family, member.limit, *figures, *flags))

    def move(self, members: Iterable[Member], group: Group) -> None:
        """Make members part of an item's first occurrence."""
        for member in members:
            member.group = member.occurrence = group.serial
            member.demoted, member.due = False, math.inf
            self.put(member)
        self.touch(group)

    def free_id(self, episode: Episode) -> str:
        """For a new item: the episode's own id, unless an item that it has left still bears that."""
        item_id = episode.id
        while item_id in self.items:
            item_id = episode_id(episode.source, episode.start, item_id)
        return item_id

    def similar(self, member: Member) -> list[str]:
        vector = member.embedding.vector
        return self.judged_items(member.embedding.space, len(vector)).similar(vector) if len(vector) else []

    def add_group(self, item_id: str, priority: Priority, reason: str) -> Group:
        serial = self.next_serial()
        group = Group(id=item_id, serial=serial, touched=serial, priority=priority, reason=reason)
        self.groups[serial] = self.items[item_id] = group
        return group

    def save(self, group: Group) -> None:
        """For a change that need not go out yet."""
        group.touched = self.next_serial()
        self._unsaved[f"item/{group.id}"] = group
        self.running.pop(group.serial, None)
        if group.run:
            self.running[group.serial] = group

    def touch(self, group: Group) -> None:
        self.save(group)
        self.changed[group.serial] = group

    def judge(self, group: Group, verdict: Judgement | None, label: Embedding | None) -> None:
        group.verdict, group.label, group.judged = verdict, label, self.next_serial()
        self._judged.pop(group.serial, None)
        if verdict:
            self._judged[group.serial] = group
        self.index["labelled"][self.index["group"] == group.serial] = verdict in ("anomaly", "normal")
        self._judged_by_space.clear()

    def judged_items(self, space: str, width: int) -> JudgedItems:
        if space not in self._judged_by_space:
            judged = (
                (group.id, group.label, group.verdict == "anomaly")
                for group in self._judged.values()
                if group.label and group.label.space == space
            )
            memory = JudgedItems(width, judged)
            self._judged_by_space = dict([*self._judged_by_space.items(), (space, memory)][-8:])
        return self._judged_by_space[space]

    def open_groups(self) -> set[int]:
        ongoing = self.index["group"][np.isinf(self.index["end"]) & ~self.index["demoted"]]
        return {*ongoing.tolist(), *(serial for serial, group in self.running.items() if group.chattering)}

    def surplus(self) -> list[Group]:
        """The groups to forget: closed before open, unjudged before judged, the longest untouched first."""
        counts, limits = [len(self.groups) - self.verdicts, self.verdicts], (MOST_UNJUDGED, MOST_JUDGED)
        size = int(self.index["bytes"].sum())
        if counts[0] <= limits[0] and counts[1] <= limits[1] and size <= MOST_BYTES:
            return []
        goals = [
            KEPT_SHARE * limit if count > limit else limit
            for count, limit in zip(counts, limits, strict=True)
        ]
        serials, places = np.unique(self.index["group"], return_inverse=True)
        sizes = dict(zip(serials.tolist(), np.bincount(places, self.index["bytes"]).tolist(), strict=True))
        still_open, surplus = self.open_groups(), []
        for group in sorted(
            self.groups.values(), key=lambda it: (it.serial in still_open, bool(it.verdict), it.touched)
        ):
            judged = bool(group.verdict)
            if counts[judged] > goals[judged] or size > KEPT_SHARE * MOST_BYTES:
                surplus.append(group)
                counts[judged] -= 1
                size -= sizes.get(group.serial, 0)
        return surplus

    def forget(self, groups: Iterable[Group]) -> None:
        serials = []
        for group in groups:
            serials.append(group.serial)
            del self.groups[group.serial], self.items[group.id]
            self._unsave(f"item/{group.id}")
            self.running.pop(group.serial, None)
            if self._judged.pop(group.serial, None):
                self._judged_by_space.clear()
        self.drop(np.isin(self.index["group"], serials))

    def drop(self, unwanted: Flags) -> None:
        for serial in self._index.drop(unwanted):
            key = self.members.pop(serial).key
            del self.episodes[key]
            self._unsave(f"episode/{key}")

    def _unsave(self, key: str) -> None:
        self._parts.pop(key, None)
        self._unsaved.pop(key, None)

    def snapshot(self) -> dict[str, bytes]:
        for key, state in self._unsaved.items():
            self._parts[key] = (
                _STORED_GROUP.pack(state) if isinstance(state, Group) else _STORED_MEMBER.pack(state)
            )
        self._unsaved.clear()
        return self._parts
