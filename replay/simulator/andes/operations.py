"""What happens to a grid and when: routine operations at the sizes that utilities have, and real events."""

from dataclasses import dataclass, replace

import numpy as np

from replay.simulator.andes.library import RATE_HZ, ROUTINE, TRANSMISSION_KV, Library, Response, Type

_TAP_STEPS = (0.00625, 0.01, 0.0125)  # of the usual tap changers
_BANK_STEPS = (0.003, 0.03)  # of the voltage at the bank; 3% is the usual planning limit
_LARGEST_BANK_MVAR = 400.0
_LOAD_STEPS_MW = (2.0, 80.0)
_LARGEST_LOAD_STEP = 0.003  # of the grid's load
_PLANTS_MW = (10.0, 300.0)
_LARGEST_PLANT = 0.01  # of the grid's load
_PLANT_RAMPS_S = (120.0, 300.0)
_CYCLE_GAPS_S, _CYCLE_STEPS = (8.0, 30.0), 4
_TYPE_SHARES = (0.27, 0.27, 0.13, 0.21, 0.05, 0.07)  # of ROUTINE; a cycling load then makes several steps
_LEAST_GAP_S = 15.0
_MOST_STANDING = 6  # operations that have not been reversed yet
_VOLTAGE_BAND = 0.027  # with the day's curve and the ambient motion, a bus stays within 5% of its schedule
STEP_RECORDS = slice(RATE_HZ // 10, RATE_HZ // 2)  # after the switching, and before regulators answer


@dataclass(frozen=True)
class Operation:
    type: Type
    time_s: float  # from the recording's start
    response: Response
    scale: float = 1.0  # negative for the opposite of what was simulated
    ramp_s: float = 0.0

    @property
    def routine(self) -> bool:
        return self.type in ROUTINE

    def reversed_at(self, time_s: float) -> "Operation":
        return replace(self, time_s=time_s, scale=-self.scale)


def real_event(library: Library, type: Type, time_s: float, random: np.random.Generator) -> Operation:
    responses = library.of(type)
    return Operation(type, time_s, responses[random.integers(len(responses))])


def routine_operation(library: Library, type: Type, time_s: float, random: np.random.Generator) -> Operation:
    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    simulated: dict[Type, Type] = {"reactor": "capacitor", "cycling-load": "load-step"}
    response = real_event(library, simulated.get(type, type), time_s, random).response
    cause, load_mw, sign = response.cause, library.network.load_mw, int(random.choice([-1, 1]))
    if type == "tap":
        return Operation(type, time_s, response, sign * float(random.choice(_TAP_STEPS)) / cause.ratio)
    if type in ("capacitor", "reactor"):
        before = library.levels[cause.bus, -1]
        step = abs(before + response.phasors[cause.bus, STEP_RECORDS].mean()) / abs(before) - 1
        scale = min(between(*_BANK_STEPS) / abs(float(step)), _LARGEST_BANK_MVAR / cause.mvar)
        return Operation(type, time_s, response, scale if type == "capacitor" else -scale)
    if type == "plant-ramp":
        scale = between(_PLANTS_MW[0], min(_PLANTS_MW[1], _LARGEST_PLANT * load_mw)) / cause.mw
        return Operation(type, time_s, response, scale, between(*_PLANT_RAMPS_S))
    mw = between(_LOAD_STEPS_MW[0], min(_LOAD_STEPS_MW[1], _LARGEST_LOAD_STEP * load_mw))
    return Operation(type, time_s, response, sign * mw / cause.mw)


def routine_operations(
    library: Library, count: int, seed: int, start_s: float = 360.0, mean_gap_s: float = 60.0
) -> list[Operation]:
    """In order of time. Each is reversed after a while, and that counts as an operation too."""
    random = np.random.default_rng([seed, 1])
    operations, standing, time_s = list[Operation](), list[Operation](), start_s
    leaving = list[Operation]()  # reversed, but still ramping down
    while len(operations) < count:
        type = ROUTINE[random.choice(len(ROUTINE), p=_TYPE_SHARES)]
        new = routine_operation(library, type, time_s, random)
        leaving = [it for it in leaving if it.time_s + it.ramp_s > time_s]
        if _out_of_band(library, [new]):
            continue
        if len(standing) == _MOST_STANDING or _out_of_band(library, [*leaving, *standing, new]):
            if standing:
                leaving.append(replace(standing.pop(0), time_s=time_s))
                operations.append(leaving[-1].reversed_at(time_s))
        elif type == "cycling-load":
            operations.append(new)
            gap_s = random.uniform(*_CYCLE_GAPS_S)
            for _ in range(_CYCLE_STEPS - 1):
                time_s += gap_s
                operations.append(operations[-1].reversed_at(time_s))
        else:
            operations.append(new)
            standing.append(new)
        time_s += _LEAST_GAP_S + random.exponential(max(mean_gap_s - _LEAST_GAP_S, 0))
    return operations[:count]


def _out_of_band(library: Library, operations: list[Operation]) -> bool:
    """Whether any bus could leave it, whichever of these are reversed first."""
    buses = np.flatnonzero(np.array(library.network.kv) >= TRANSMISSION_KV)
    changes = np.array([it.scale * it.response.phasors[buses, -1] for it in operations])
    changes /= library.levels[buses, -1]
    rise = abs(1 + changes.real.clip(min=0).sum(axis=0) + 1j * abs(changes.imag).sum(axis=0)) - 1
    return bool(max(rise.max(), -changes.real.clip(max=0).sum(axis=0).min()) > _VOLTAGE_BAND)
