"""Whether an episode is the same trouble as another, and no worse."""

import math

import numpy as np
from msgspec.structs import replace

from stream_ad.records import Flags, Floats
from stream_ad.triage.ledger import LOST_DATA, Group, Member
from stream_ad.triage.policy.memory import difference

# An event at the least size that alerts is some 30 times the noise, so equal ones differ by a few percent.
NOISE = 1.1
CLEARLY_WORSE = 1.25  # enough to change the figure in an item's sentence
FURTHER = 0.5  # of a step's size: an equal step from where the last one ended goes a whole size further
SETTLING = 2.0  # how long an event takes to settle depends on the noise as much as on the event
SETTLING_S = 30.0
EDGES_S = 5.0  # how far the two ends of a condition may be misplaced together
ALIKE = {"alert": 0.35, "review": 0.2}  # candidates lie close to the noise, and so to each other
TUNE_HZ, TUNE_SHARE = 0.02, 0.03  # what a few cycles tell of a frequency
HARMONIC_HZ = 0.002  # what twenty seconds tell of one
HIGHEST_HARMONIC = 7  # of a square wave, which is still a seventh of its size


def margin(group: Group) -> float:
    """How many times larger than what an item has shown an episode may be, and still be no news."""
    return NOISE if group.dismissed else CLEARLY_WORSE


def in_tune(tones_hz: Floats | float, tone_hz: Floats | float) -> Flags:
    """False where either is NaN."""
    return np.less_equal(np.abs(tones_hz - tone_hz), TUNE_HZ + TUNE_SHARE * (tones_hz + tone_hz) / 2)


def is_harmonic(tones_hz: Floats | float, tone_hz: Floats | float) -> Flags:
    """Whether either is a whole multiple of the other, as exactly as only a common cause would make it."""
    low, high = np.minimum(tones_hz, tone_hz), np.maximum(tones_hz, tone_hz)
    order = np.round(high / low)
    exact: Flags = np.abs(high - order * low) <= (order + 1) * HARMONIC_HZ
    return exact & (order >= 2) & (order <= HIGHEST_HARMONIC)


def _differ(new: str | None, known: str | None) -> bool:
    """A cause or a type that the detector has not yet told differs from none."""
    return bool(new and known and new != known)


def is_no_news(member: Member, known: Member, times: float) -> bool:
    """For two views of one event: whether someone who has seen `known` has seen enough."""
    new, old = member.episode, known.episode
    # PMUs see one event in different quantities, but each condition is a trouble of its own.
    cause_matters = new.condition or new.id == old.id
    # An alert that release 0.1.0 left open goes on as a condition, which by itself is no news.
    only_goes_on = new.id == old.id and not new.cause
    return (
        new.kind == old.kind
        and (new.condition == old.condition or only_goes_on)
        and not (cause_matters and _differ(new.cause, old.cause))
        and not _differ(new.event, old.event)
        and (math.isnan(member.tone_hz + known.tone_hz) or bool(in_tune(member.tone_hz, known.tone_hz)))
        and new.severity <= times * known.known_severity
    )


def adds_nothing(member: Member, known: Member, times: float) -> bool:
    """For a revision of an answered episode, or a late view of its event.

    Lost data has no size, so it is worse if it takes in more channels, or outlasts a loss that has ended.
    """
    new, old = member.episode, known.episode
    if member.family != LOST_DATA:
        is_within = True
    elif new.id == old.id:
        is_within = set(new.channels) <= set(old.channels)
    else:
        is_within = old.state == "open" or member.end - new.start <= longest_s(known, times)
    return is_within and is_no_news(member, known, times)


def looks_alike(member: Member, known: Member) -> bool:
    return (
        member.embedding.space == known.embedding.space
        and len(member.embedding.vector) > 0
        and set(member.episode.channels[:1]) <= set(known.episode.channels)
        and bool(
            difference(known.embedding.vector, member.embedding.vector) <= ALIKE[member.episode.priority]
        )
    )


def longest_s(known: Member, times: float) -> float:
    """How long a repeat of an episode may last."""
    if known.episode.condition:
        return times * known.lasted_s + max(EDGES_S, known.step_s)
    return SETTLING * known.lasted_s + max(SETTLING_S, known.step_s)


def _step(member: Member, known: Member) -> tuple[float, float]:
    """The two changes, where both are measured in one channel; else zeros."""
    new, old = member.episode.measured, known.episode.measured
    if not (new and old) or new.channel != old.channel or new.before is None or old.before is None:
        return 0.0, 0.0
    return new.extreme - new.before, old.extreme - old.before


def goes_the_other_way(member: Member, known: Member) -> bool:
    return math.prod(_step(member, known)) < 0


def _goes_further(member: Member, known: Member) -> bool:
    change, known_change = _step(member, known)
    new, old = member.episode.measured, known.episode.measured
    return bool(
        new and old and change * known_change > 0 and (new.extreme - old.extreme) / known_change > FURTHER
    )


def _at_same_stage(member: Member, known: Member) -> Member:
    """An episode may take seconds to show its kind. Until a repeat does, it is held to how `known` began."""
    new = member.episode
    if new.state == "open" and (new.kind, new.condition, new.cause) == known.opened_as:
        return replace(
            known, episode=replace(known.episode, kind=new.kind, condition=new.condition, cause=new.cause)
        )
    return known


def is_same_trouble(member: Member, known: Member) -> bool:
    """Channels tell the PMUs of one source apart. A location cannot, as the diagnosis may revise it."""
    new, old = member.episode, _at_same_stage(member, known).episode
    channels = new.channels if member.family == LOST_DATA else new.channels[:1]
    return (new.source, new.cause) == (old.source, old.cause) and set(channels) <= set(old.channels)


def is_repeat(member: Member, known: Member, times: float) -> bool:
    """For two separate events: whether a member is the same trouble again, and no worse."""
    new, old = member.episode, known.episode
    return (
        is_same_trouble(member, known)
        and new.event in (None, old.event)
        and is_no_news(member, _at_same_stage(member, known), times)
        and member.lasted_s <= longest_s(known, times)
        and not _goes_further(member, known)
    )
