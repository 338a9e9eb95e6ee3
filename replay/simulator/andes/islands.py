"""Splits of a grid into two parts that both survive."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, maximum_flow, shortest_path

from replay.simulator.andes.case import Case, Unstable
from replay.simulator.andes.library import RATE_HZ, TRANSMISSION_KV, Cause, Response

ISLAND_S = 14  # islands keep turning apart, so a recording must end by then
_WANTED, _TRIES, _DRAWS = 6, 10, 300
_MOST_LINES = 4
_LEAST_BUSES = 3  # of the transmission grid, on either side
_IMBALANCE = (0.02, 0.3)  # of an island's generation; with less, nothing happens, and with more it collapses


def simulate_islands(case: Case) -> list[Response]:
    return list(islice(_survived(case), _WANTED))


def _survived(case: Case) -> Iterator[Response]:
    for cause, lines in islice(_splits(case), _TRIES):

        def part(step: int, lines: list[int] = lines) -> bool:
            for line in lines if step == 1 else []:
                case.open_line(line)
            return step == 1

        with suppress(Unstable), np.errstate(all="ignore"):
            yield Response(cause, *case.run(ISLAND_S * RATE_HZ, part))


def _splits(case: Case) -> Iterator[tuple[Cause, list[int]]]:
    """The fewest lines that part the surroundings of two random buses."""
    network, random, seen = case.network, np.random.default_rng(0), set[bytes]()
    buses, high = len(network.buses), np.array(network.kv) >= TRANSMISSION_KV
    near, far = np.array([(end.bus, end.to) for end in network.ends]).T
    links = coo_array((np.ones(len(near), np.int32), (near, far)), (buses, buses)).toarray()
    hops = shortest_path(links, unweighted=True)
    flows_mw = (case.state[near] * case.state[buses:].conj()).real * network.base_mva
    for _ in range(_DRAWS):
        first, second = random.choice(buses, 2, replace=False)
        capacities = links.copy()
        for bus in (first, second):
            around = hops[bus] <= random.integers(hops[first, second] / 2 + 0.5)
            capacities[bus, around] = capacities[around, bus] = len(near)
        spare = capacities - maximum_flow(coo_array(capacities).tocsr(), first, second).flow.toarray()
        inside = np.isfinite(shortest_path(spare > 0, indices=first))
        inside = inside if inside.sum() <= buses / 2 else ~inside
        cut = np.flatnonzero(inside[near] & ~inside[far])
        generation_mw = min(case.outputs_mw[side[case.machine_buses]].sum() for side in (inside, ~inside))
        exported_mw = abs(flows_mw[cut].sum())
        if (
            inside.tobytes() not in seen
            and len(cut) <= _MOST_LINES
            and high[inside].sum() >= _LEAST_BUSES
            and _IMBALANCE[0] * generation_mw < exported_mw < _IMBALANCE[1] * generation_mw
            and connected_components(links * (inside[:, None] == inside))[0] == 2
        ):
            seen.add(inside.tobytes())
            lines = [network.ends[end].line for end in cut]
            island = tuple(np.flatnonzero(inside).tolist())
            yield Cause("islanding", int(near[cut[0]]), lines[0], float(exported_mw), island=island), lines
