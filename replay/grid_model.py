"""Trains the ensemble that ships with the package, on simulated healthy grids only.

python -m replay.grid_model stream_ad/model/grid.model
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from replay.simulator.grid import recording
from stream_ad.detect.settings import DetectorSettings
from stream_ad.detect.training import healthy_sequences
from stream_ad.model.bundle import BundleState, save_bundle
from stream_ad.model.settings import TrainSettings
from stream_ad.model.windows import WindowModel
from stream_ad.records import Frame, Layout, Singles

GRIDS = 240
SECONDS = 900
SETTINGS = TrainSettings(hidden_size=12, latent_size=4, steps=6000, encoding_weight=0.1)


def varied_sources(seeds: range) -> Iterator[Frame]:
    """Lone PMUs and concentrators; some noisy, some slow, some with few channels or unknown names."""
    for seed in seeds:
        random = np.random.default_rng(seed)
        pmus, rate_hz = (
            int(random.choice([1, 1, 1, 4, 4, 12])),
            float(random.choice([10, 25, 30, 30, 50, 60])),
        )
        frame = recording(
            f"grid-{seed}", SECONDS, seed, pmus, rate_hz, noise=random.choice([1, 1, 1, 4, 15, 50])
        )
        names = np.array(frame.layout.channels)
        if seed % 4 == 1:
            kept = np.char.endswith(names, random.choice(["freq", "v_mag", "i_mag", "mag"]))
        elif seed % 4 == 2:
            kept = np.char.endswith(names, "v_mag") | np.char.endswith(names, "rocof")
            named = np.arange(len(names)) < random.choice([0, 6])
            names = np.where(named, names, [f"sensor {number}" for number in range(len(names))])
        else:
            kept = np.ones(len(names), bool)
        every = round(rate_hz) if seed % 8 in (2, 3, 5) else 1
        yield Frame(
            frame.source,
            Layout(tuple(names[kept].tolist())),
            frame.times[::every],
            frame.values[::every, kept],
        )


def training_sequences() -> Singles:
    # Far from the seeds of the tests and benchmarks.
    return healthy_sequences(varied_sources(range(10**6, 10**6 + GRIDS)), DetectorSettings())


if __name__ == "__main__":
    model = WindowModel.fit(training_sequences(), SETTINGS)
    print(save_bundle(Path(sys.argv[1]), BundleState(windows=model.state)).version)
