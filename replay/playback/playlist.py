"""What `replay` sends: recordings that are looped, shuffled, shifted in time and cut short."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from replay.playback.settings import ReplaySettings
from stream_ad.records import Floats, Layout
from stream_ad.telemetry.files import Chunk, read_files
from stream_ad.telemetry.merge import merged
from stream_ad.telemetry.read_settings import ReadSettings
from stream_ad.telemetry.recording import join_chunks
from stream_ad.telemetry.role_settings import RoleSettings
from stream_ad.telemetry.spill import Parked, Spill
from stream_ad.telemetry.survey import usual_step_s

GRID = Path("grid")
_GRID_PMUS = 6
_GRID_STRETCH_S = 4
_PILES = 32


def _at(chunk: Chunk, times: Floats) -> Chunk:
    return replace(chunk, frame=replace(chunk.frame, times=times))


def _shuffled(chunks: Iterable[Chunk], random: np.random.Generator) -> Iterator[Chunk]:
    """Rows are dealt to piles on disk at random and each pile is shuffled, so memory holds one pile."""
    clocks: dict[tuple[str, Layout], list[Floats]] = defaultdict(list)
    piles: dict[tuple[str, Layout], dict[int, list[Parked]]] = defaultdict(lambda: defaultdict(list))
    with Spill() as spill:
        for chunk in chunks:
            key = chunk.frame.source, chunk.frame.layout
            clocks[key].append(chunk.frame.times.copy())
            dealt = random.integers(_PILES, size=len(chunk))
            for pile in np.unique(dealt):
                piles[key][pile].append(spill.park(chunk.take(dealt == pile)))
        for key, clock in clocks.items():
            times = np.concatenate(clock)
            for _, parked in sorted(piles[key].items()):
                rows = join_chunks([*map(spill.fetch, parked)])
                yield _at(rows.take(random.permutation(len(rows))), times[: len(rows)])
                times = times[len(rows) :]


def _looped(one_pass: Callable[[], Iterable[Chunk]]) -> Iterator[Chunk]:
    first, last, step_s = np.inf, -np.inf, None
    for chunk in one_pass():
        times = chunk.frame.times
        first, last, step_s = min(first, times.min()), max(last, times.max()), step_s or usual_step_s(times)
        yield chunk
    for turn in count(1):
        shift_s = turn * (last - first + (step_s or 1.0))
        yield from (_at(chunk, chunk.frame.times + shift_s) for chunk in one_pass())


def _from_now(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    shift_s = None
    for chunk in chunks:
        # Whole seconds keep records on the instants at which a PMU reports.
        shift_s = round(time.time() - chunk.frame.times[0]) if shift_s is None else shift_s
        yield _at(chunk, chunk.frame.times + shift_s)


def _limited(chunks: Iterable[Chunk], records: int) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk.take(slice(records))
        if (records := records - len(chunk)) <= 0:
            return


def _simulated(seed: int) -> Iterator[Chunk]:
    from replay.simulator.grid import Grid, as_frame, pmu_names

    grid = Grid(_GRID_PMUS, seed, start=round(time.time()))
    for turn in count():
        times, values = grid.advance(_GRID_STRETCH_S)
        for at, name in enumerate(pmu_names(_GRID_PMUS)):
            yield Chunk(
                as_frame(name, times, values[:, at : at + 1]), GRID, turn * len(times) + np.arange(len(times))
            )


def is_simulated(paths: Sequence[Path]) -> bool:
    return list(paths) == [GRID] and not GRID.is_file()


def playlist(
    paths: Sequence[Path], reading: ReadSettings, settings: ReplaySettings, roles: RoleSettings | None = None
) -> Iterator[Chunk]:
    random = np.random.default_rng(settings.seed)

    def one_pass() -> Iterator[Chunk]:
        chunks = read_files(paths, reading, roles)
        return merged([_shuffled(chunks, random)]) if settings.shuffle else chunks

    if is_simulated(paths):
        chunks = _simulated(settings.seed)
    else:
        chunks = _looped(one_pass) if settings.loop else one_pass()
    chunks = _from_now(chunks) if settings.now else chunks
    return _limited(chunks, settings.limit) if settings.limit else chunks
