"""Tells falsified data from a real change.

A real change reaches several channels and several PMUs. A falsified one is a single pattern on one PMU, or on
a few, and once that is taken away the whole neighbourhood is as calm as ever.
"""

import numpy as np
from msgspec import Struct

from stream_ad.area.changes import ANGLE, CURRENT, CURRENT_ANGLE, VOLTAGE
from stream_ad.area.relation import LAGS, Relation, freed, without
from stream_ad.records import Flags, Floats

# By measure, the least falsification that alerts: hertz, a share, degrees, a share, degrees.
LEAST_SIZES = np.array([2e-3, 2.5e-4, 0.15, 0.015, 5.0])
# Over the longest lag, instruments drift and the load moves, so it takes this many times as much.
_LAG_FACTORS = (1, 1, 1, 1, 4)
# Tuned on the ieee39 and wecc test grids and the public recordings:
OPEN_Z = 8.0
CALM_Z = 4.5  # no other residual is larger
CALM_DISTANCE = 2.5  # times the usual squared Mahalanobis distance
STRICT = 0.8  # times those, to be sure
PLAIN_ANGLE_Z, _ANGLE_SLACK = 40.0, 1.8  # a real angle cannot go so far without moving flows much more
PLAIN_Z = 18.0  # a real step of this size always jolts the neighbours
_WITNESS_Z = 6.0  # had the change been real, the other columns would have moved by this much
_MOST_CHANCE = 0.5  # of a column's variance that a ridge fit to few ticks explains by chance
_RIVAL_Z = 4.0  # another PMU explains the change as well, unless it leaves this much more unexplained
_LEAST_STIFFNESS = 1e-3  # less is rounding error
_MOST_SUSPECTS, _PMUS_A_SUSPECT = 4, 4


class Suspect(Struct, frozen=True):
    pattern: int
    lag: int
    size: float
    z: float
    is_strictly_alone: bool
    rival: int | None  # a member that may be the wrong one instead

    @property
    def is_slow(self) -> bool:
        return self.lag == len(LAGS) - 1


def most_suspects(pmus: int) -> int:
    """That can be told from a real change among so many PMUs."""
    return min(_MOST_SUSPECTS, max(1, pmus // _PMUS_A_SUSPECT))


def is_usual(relation: Relation, lag: int, distance: float, columns: int) -> bool:
    """`distance` is squared. That of few columns scatters more, so it is allowed as for some more."""
    return bool(distance < CALM_DISTANCE * relation.usual[lag] * (columns + 8))


class Comparison:
    """One change of a neighbourhood, over one of the lags."""

    def __init__(self, relation: Relation, change: Floats, lag: int, ignored: Flags | None = None) -> None:
        missing = np.isnan(change) if ignored is None else np.isnan(change) | ignored
        self._relation, self._columns, self._lag = relation, relation.columns, lag
        self._present = relation.learnt & ~missing
        self._change = np.where(self._present, change, 0.0)
        self._precision = without(relation.precision, relation.learnt & missing)
        self._patterns = self._columns.patterns * self._present[:, None]
        self._pmus = len(set(self._columns.owners[self._present].tolist()))
        self._rests: dict[tuple[int, ...], tuple[Floats, Floats, float]] = {}
        self._stiffness = (self._precision @ self._patterns * self._patterns).sum(axis=0)

    def z(self, taken: list[int] | None = None) -> Floats:
        """Each pattern's residual, once the `taken` ones are allowed any size."""
        return self._rest(taken or [])[0]

    def is_calm(self, taken: list[int] | None = None, slack: float = 1.0) -> bool:
        z, _, distance = self._rest(taken or [])
        if taken and (self._columns.measures[self._columns.leads[taken]] == ANGLE).all():
            slack *= _ANGLE_SLACK if np.abs(self.z()[taken]).max() > PLAIN_ANGLE_Z else 1
        usual = is_usual(self._relation, self._lag, distance / slack**2, self._present.sum())
        return usual and np.abs(z).max() < CALM_Z * slack

    def regression(self, pattern: int, taken: list[int] | None = None) -> Floats:
        """The weights that give how far a pattern is from what the rest predict; NaN if they cannot."""
        direction = self._patterns[:, pattern]
        pull: Floats = freed(self._precision, self._patterns[:, taken or []]) @ direction
        stiffness = float(pull @ direction)
        return pull / (stiffness if self._pmus >= 2 and stiffness >= _LEAST_STIFFNESS else np.nan)

    def size(self, pattern: int, taken: list[int] | None = None) -> float:
        return float(self.regression(pattern, taken) @ self._change)

    def distances(self, changes: Floats, taken: list[int]) -> Floats:
        """The squared Mahalanobis distances of other changes (count, columns), less the `taken` patterns."""
        distances: Floats = (changes @ freed(self._precision, self._patterns[:, taken]) * changes).sum(axis=1)
        return distances

    def explanation(self) -> list[int] | None:
        """The few patterns that leave all else calm, or None if the change is real."""
        if self._pmus < 2:
            return []
        most = most_suspects(self._pmus)
        taken: list[int] = []
        # Neighbours that are falsified together can draw the first picks to an honest one between them.
        while not self.is_calm(taken):
            z, gains, _ = self._rest(taken)
            if len(taken) == 2 * most - 1 or np.abs(z).max() < CALM_Z:
                return None
            taken.append(self._widest(int(np.argmax(gains * (np.abs(z) >= CALM_Z))), gains))
        for pattern in list(taken) if len(taken) > 1 else []:
            if self.is_calm(rest := [it for it in taken if it != pattern]):
                taken = rest
        owners = self._columns.owners[self._columns.leads[taken]]
        return taken if len(set(owners.tolist())) == len(taken) <= most else None

    def suspects(self, taken: list[int]) -> list[Suspect]:
        """The patterns of an explanation that are far enough out."""
        suspects, columns = [], self._columns
        for pattern in taken:
            others, lead = [it for it in taken if it != pattern], columns.leads[pattern]
            (z, gains, _), size, measure = (
                self._rest(others),
                self.size(pattern, others),
                columns.measures[lead],
            )
            if abs(z[pattern]) < OPEN_Z or not abs(size) >= LEAST_SIZES[measure] * _LAG_FACTORS[self._lag]:
                continue
            own = columns.measures[self._present & (columns.owners == columns.owners[lead])]
            # Only its own bus's voltage can tell a false current from a load that has changed.
            if measure == CURRENT_ANGLE or (measure == CURRENT and not (VOLTAGE in own and ANGLE in own)):
                continue
            if measure in (VOLTAGE, CURRENT) and not self._is_witnessed(
                pattern, z[pattern], gains[pattern] / size**2
            ):
                continue
            rival, alone = self._rival(pattern, z, gains), self.is_calm(taken, STRICT)
            suspects.append(Suspect(pattern, self._lag, size, float(abs(z[pattern])), alone, rival))
        return suspects

    def standouts(self) -> list[Suspect]:
        """Amid a real event, the pattern that is furthest out, if that is far."""
        z, gains, _ = self._rest([])
        best = self._widest(int(np.argmax(gains)), gains)
        return self.suspects([best]) if abs(z[best]) >= PLAIN_Z else []

    def _widest(self, pattern: int, gains: Floats) -> int:
        """Of the patterns that hold this one and explain about as much, the one with the most columns."""
        holding = (
            self._columns.patterns[:, pattern] @ self._columns.patterns
            == self._columns.patterns[:, pattern].sum()
        )
        near = gains >= gains[pattern] - (_RIVAL_Z * self._relation.scales[self._lag, pattern]) ** 2
        return int(np.argmax(self._columns.patterns.sum(axis=0) * (holding & near)))

    def _is_witnessed(self, pattern: int, z: float, stiffness: float) -> bool:
        """A magnitude that nothing else follows may do as it likes."""
        followed = 1 - 1 / max(stiffness * self._relation.spread[pattern] ** 2, 1e-9)
        chance = min(self._present.sum() / self._relation.ticks, _MOST_CHANCE)
        return bool(z**2 * (followed - chance) >= _WITNESS_Z**2)

    def _rival(self, pattern: int, z: Floats, gains: Floats) -> int | None:
        owners = self._columns.owners[self._columns.leads]
        others = np.flatnonzero((owners != owners[pattern]) & self._patterns.any(axis=0))
        best = others[np.argmax(gains[others])]
        margin = z[pattern] ** 2 * (1 - gains[best] / gains[pattern])
        return int(owners[best]) if self._pmus == 2 or margin < _RIVAL_Z**2 else None

    def _rest(self, taken: list[int]) -> tuple[Floats, Floats, float]:
        """Each pattern's z and what it would explain, and the squared distance that is left."""
        if (key := tuple(taken)) not in self._rests:
            self._rests[key] = self._rest_under(freed(self._precision, self._patterns[:, taken]))
        return self._rests[key]

    def _rest_under(self, precision: Floats) -> tuple[Floats, Floats, float]:
        pulls = precision @ self._patterns
        stiffness = (pulls * self._patterns).sum(axis=0)
        told = stiffness > np.maximum(1e-6 * self._stiffness, _LEAST_STIFFNESS)
        residuals = told * (self._change @ pulls) / np.sqrt(np.where(told, stiffness, 1))
        z = residuals / self._relation.scales[self._lag]
        return z, residuals**2, float(self._change @ precision @ self._change)
