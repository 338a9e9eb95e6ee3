"""Sources that hold parts of one PMU, by the map. They become one, whose channels name their origin."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache

from stream_ad.records import Frame
from stream_ad.telemetry.channel_map import ORIGIN_MARK, ChannelMap, is_pattern
from stream_ad.telemetry.joining.measurements import is_long
from stream_ad.telemetry.messages import MAX_NAME_LENGTH

_MAX_CACHED_SOURCES = 50_000


def joint_names(pmus: Mapping[str, Iterable[str]], shared: Iterable[str] = ()) -> dict[str, str]:
    """Given each source's PMUs, the joint name of those that have one in common, or are in `shared`."""
    groups: dict[str, set[str]] = {source: {source} for source in pmus}
    homes: defaultdict[str, list[str]] = defaultdict(list)
    for source, its in pmus.items():
        for pmu in its:
            homes[pmu].append(source)
    for first, *others in homes.values():
        for other in others:
            if groups[other] is not groups[first]:
                groups[first].update(absorbed := groups[other])
                groups.update(dict.fromkeys(absorbed, groups[first]))
    names, always = dict[str, str](), set(shared)
    for source, group in groups.items():
        if source not in names and (len(group) > 1 or source in always):
            its_pmus = {pmu for it in group for pmu in pmus[it]}
            names |= dict.fromkeys(
                group, "+".join(sorted(group if len(its_pmus) > 1 else its_pmus))[:MAX_NAME_LENGTH]
            )
    return names


def as_part_of(frame: Frame, joint: str) -> Frame:
    prefix = frame.source + ORIGIN_MARK
    if is_long(frame.layout) and frame.text is not None:
        return replace(frame, source=joint, text=prefix + frame.text)
    layout = frame.layout._replace(channels=tuple(prefix + name for name in frame.layout.channels))
    return replace(frame, source=joint, layout=layout)


class JointSources:
    """For a stream, whose sources are not known ahead: only rows that name their sources count."""

    def __init__(self, channel_map: ChannelMap) -> None:
        pmus: defaultdict[str, set[str]] = defaultdict(set)
        for row in channel_map.rows:
            if "pmu" in row.cells and row.source.strip("*"):
                pmus[row.source].add(row.cells["pmu"])
        # A draft writes a name with a bracket as a pattern, but that matches one source only.
        patterns = [it for it in pmus if set(it.replace("[*]", "").replace("[?]", "")) & set("*?")]
        self._names = joint_names(pmus, [it for it in patterns if len(pmus[it]) == 1])
        self._patterns = [it for it in self._names if is_pattern(it)]
        self.joint_name = lru_cache(_MAX_CACHED_SOURCES)(self._joint_name)

    def _joint_name(self, source: str) -> str | None:
        cell = (
            source
            if source in self._names
            else next((it for it in self._patterns if fnmatchcase(source, it)), "")
        )
        return self._names.get(cell)
