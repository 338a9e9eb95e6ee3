"""One PMU at odds with the other PMUs of its source, when no grid event explains it."""

import numpy as np

from stream_ad.detect.series import evidence, wording
from stream_ad.detect.series.tracking import YOUNG, Look, Monitor, Tracked
from stream_ad.features import trends
from stream_ad.features.acceptance import FormerBaseline, accept_levels, settle_peers
from stream_ad.features.events import OPEN
from stream_ad.features.extractor import NEVER, Extractor
from stream_ad.features.history import EXPECTED, SCORE
from stream_ad.features.hold import hold, release
from stream_ad.features.kinds import FLOW, FREQUENCY, LEVEL, PEER, RELEASE_Z, SHIFT
from stream_ad.features.limits import WORSE
from stream_ad.features.summary import END, START

# Tuned on the injected attacks and the ANDES grids:
_LOOKS = 3  # in a row at which it stands alone; one bad record is a glitch
_EVENT_WINDOWS = 30  # for which an event explains a PMU's move
_OTHERS_SHARE = 0.25  # of its z, which would show in another PMU if the grid had moved
_FLOW_Z = 2.0  # at which its own flows have moved too
_LOOK_WINDOWS = 4


class Suspect(Tracked, kw_only=True):
    pmu: int
    calm_looks: int = 0
    before: float = 0.0
    former: FormerBaseline | None = None


def _stands_alone(extractor: Extractor, lead: int) -> bool:
    """Whether nothing that a real event would move has moved."""
    pmus, z, grid, groups = extractor.pmus, extractor.z, extractor.grid, extractor.baselines["group"]
    own, free = pmus == pmus[lead], extractor.holds["held_windows"] == 0
    compared = extractor.baselines["peer_group"] == extractor.baselines["peer_group"][lead]
    others = z[~own & free & compared, PEER]
    if len(set(pmus[compared])) > 2 and others.max(initial=0) >= max(
        RELEASE_Z, _OTHERS_SHARE * z[lead, PEER]
    ):
        return False
    onsets = grid.events["onset"][OPEN]
    in_event = ((onsets > 0) & (extractor.window - onsets <= _EVENT_WINDOWS))[pmus] & (
        grid.changes["severity"][OPEN] > 0
    )
    if (in_event & ~own).any() or len(set(pmus[compared])) < 2:
        return False
    if groups[lead] == FREQUENCY:  # that is the same all over a grid, whatever its flows do
        return True
    flows = own & (groups == FLOW)
    return not (in_event & flows).any() and z[flows][:, [SHIFT, LEVEL]].max(initial=0) < _FLOW_Z


def _severity(extractor: Extractor, channels: list[int]) -> float:
    """A z runs to thousands, which says no more of the consequence than that the data are wrong."""
    return 1 + float(np.log(max(1.0, extractor.z[channels, PEER].max() / extractor.open_z)))


class Disagreements(Monitor):
    open: list[Suspect] = []
    aside: list[Suspect] = []
    alone_looks: int = 0
    looked: int = 0

    @property
    def due(self) -> int:
        return self.looked + _LOOK_WINDOWS if self.open else NEVER

    def inspect(self, look: Look) -> None:
        extractor, window = look.extractor, look.extractor.window
        for suspect in self.open:
            if window % _LOOK_WINDOWS == 0 or window >= self.due:
                self._follow(suspect, look)
        z = np.where(extractor.unknown | (extractor.holds["held_windows"] > 0), 0.0, extractor.z[:, PEER])
        lead = int(np.argmax(z))
        self.alone_looks, self.looked = self.alone_looks * (window - self.looked <= 2), window
        if z[lead] < extractor.open_z or not (
            self.alone_looks or extractor.history.newest[SCORE] >= look.limit
        ):
            return
        if known := next((it for it in self.open if it.pmu == extractor.pmus[lead]), None):
            known.channels.append(lead)
            hold(extractor.holds, known.channels)
        elif not _stands_alone(extractor, lead):
            self.alone_looks = 0
            settle_peers(extractor, z >= RELEASE_Z / 2)
        elif (looks := self.alone_looks + 1) < _LOOKS:
            self.alone_looks = looks
        else:
            self._begin(look, lead)

    def _begin(self, look: Look, lead: int) -> None:
        extractor, history, pmu = look.extractor, look.extractor.history, int(look.extractor.pmus[lead])
        event_age = extractor.window - int(extractor.grid.events["onset"][OPEN, pmu])
        age = (
            event_age
            if event_age <= _EVENT_WINDOWS
            else max(_LOOKS - 1, evidence.abnormal_windows(extractor, lead, YOUNG // 2))
        )
        start, location = float(history.meta[history.end - 1 - age, START]), look.location([lead])
        peers = np.flatnonzero(
            extractor.baselines["peer_group"] == extractor.baselines["peer_group"][lead]
        ).tolist()
        if len(pair := look.location([lead, *peers])) == 2:
            location = pair
        episode = look.new_episode(
            "tampering" if len(location) == 1 else "unexplained",
            start,
            f"{location[0]} tampering",
            cause="tampering",
            condition=True,
            location=location,
        )
        held = [lead] if len(location) == 1 else [lead, *(it for it in peers if it != lead)]
        self.open.append(Suspect(episode=episode, channels=held, onset=extractor.window - age, pmu=pmu))
        self.alone_looks = 0
        hold(extractor.holds, held)
        self.send(self.open[-1], look)

    def _follow(self, suspect: Suspect, look: Look) -> None:
        extractor = look.extractor
        z = float(extractor.z[suspect.channels, PEER].max())
        reporting = not extractor.baselines["missed_windows"][suspect.channels].any()
        suspect.calm_looks = suspect.calm_looks + reporting if z < RELEASE_Z else 0
        if suspect.calm_looks >= 2:
            self.close(suspect, look)
        elif z >= RELEASE_Z:
            suspect.revise(end=float(extractor.history.newest[END]))
            if (
                _severity(extractor, suspect.channels[:1]) >= WORSE * suspect.episode.severity
                or extractor.window >= suspect.due
            ):
                self.send(suspect, look)

    def refresh(self, tracked: Suspect, look: Look) -> None:
        extractor, history, lead = look.extractor, look.extractor.history, tracked.channels[0]
        tracked.trace(look, tracked.channels)
        severity, now = _severity(extractor, [lead]), history.last(1)
        if severity > tracked.episode.severity or not tracked.episode.measured:
            level, event = history.samples(lead, now).mean(), extractor.grid.events[OPEN, tracked.pmu]
            expected = history.levels[history.end - 1, EXPECTED, lead]
            if tracked.episode.measured and extractor.grid.trends["quantity"][lead] == trends.VOLTAGE:
                expected = tracked.before
            elif (
                event["onset"] == tracked.onset and extractor.grid.trends["quantity"][lead] == trends.VOLTAGE
            ):
                expected = extractor.grid.changes["before"][OPEN, lead]
            if np.isfinite(level + expected) or not tracked.episode.measured:
                measured = wording.measured(extractor, lead, float(expected), float(np.nan_to_num(level)))
                tracked.before = float(expected)
                others = tracked.episode.location[1:]
                saw = (
                    f"{others[0]} saw nothing; the two disagree"
                    if others
                    else f"the other PMUs and the flows at {tracked.episode.location[0]} saw nothing"
                )
                did = wording.moved(extractor, lead, measured)
                summary = f"{look.source}: {measured.channel} {did} while {saw}."
                tracked.revise(measured=measured, summary=summary, severity=severity)
        tracked.revise(channels=look.names(tracked.channels))

    def release(self, tracked: Suspect, look: Look) -> None:
        release(look.extractor.holds, tracked.channels)

    def mute(self, tracked: Suspect, look: Look) -> None:
        tracked.former = accept_levels(look.extractor, tracked.channels)

    def unmute(self, tracked: Suspect, look: Look) -> None:
        assert tracked.former
        tracked.former.put_back(look.extractor)
        hold(look.extractor.holds, tracked.channels)
