"""An exception in the detector would stop a worker at the same record after every restart."""

import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.records import Accept, Episode, Frame, Layout, Shelve
from stream_ad.settings import Span

NAMES = [
    f"{pmu}{name}" for pmu in ("", "a_", "b_", "c_") for name in ("freq", "v_mag", "v_ang", "i_mag", "i_ang")
]
NAMES += ["v_re", "v_im", "p", "a_stat", "x", "y", "", "%"]


def stretch(random, layout, time, step_s):
    rows = int(random.choice([1, 3, 40, 300, 900]))
    times = time + step_s * np.arange(1, rows + 1)
    values = random.normal(60, 0.01, (rows, len(layout.channels)))
    some = random.random(values.shape[1]) < random.choice([0.2, 1])
    match random.integers(16):
        case 0:
            values[:, some] = random.choice([np.nan, 0, -1e17, 1e300, 1e-300, 7])
        case 1:
            values[:, some] *= 10.0 ** random.integers(-20, 16)
        case 2:
            values[random.random(values.shape) < 0.5] = np.nan
        case 3:
            values[:, some] += np.sin(np.arange(rows) * random.random())[:, None] * 5
        case 4:
            times += random.choice([-1e7, -20, -2, 3, 500, 1e8])
        case 5:
            times = random.permutation(times)
        case 6:
            times[:] = time
        case 7:
            times += random.normal(0, step_s * random.choice([0.4, 1e3]), rows)
    stat = random.choice([0, 0x2000, 0x8000], rows) if random.random() < 0.1 else None
    return Frame("s", layout, times, values, None, stat)


def check(seed):
    random = np.random.default_rng(seed)
    setup = DetectorSettings(baseline=[Span(rows=1), Span(rows=200), Span(seconds=8)][seed % 3])
    detector, time, ids = Detector(setup), 1.79e9 * (seed % 2), []
    for number in range(25):
        if not number or random.random() < 0.05:
            layout = Layout(tuple(random.choice(NAMES, random.choice([1, 2, 8, 26]), replace=False).tolist()))
        if not number or random.random() < 0.07:
            step_s = random.choice([1e-7, 1 / 120, 1 / 30, 1 / 30, 1 / 25, 0.1, 0.3, 2, 3600])
        frame = stretch(random, layout, time, step_s)
        time, outputs = frame.times[-1], [detector.step([frame], 100.0 * number)]
        match random.integers(12):
            case 0:
                outputs.append(detector.idle(100.0 * number + 50))
            case 1:
                outputs.append(detector.apply(Shelve(source="s", seconds=random.choice([0, 5]))))
            case 2 | 3:
                outputs.append(
                    detector.apply(Accept(id="i", episodes=ids, sources=["s"], undo=seed % 5 == 0))
                )
            case 4:
                snapshot, detector = detector.snapshot(), Detector(setup)
                detector.restore(snapshot)
        for output in [*outputs, detector.flush()] if number == 24 else outputs:
            ids += [episode.id for episode in output.episodes]
            assert not any(np.isinf(part.score).any() for part in output.scored)
            # JSON has no NaN, so any would come back as null and be refused.
            assert len(msgspec.json.decode(msgspec.json.encode(output.episodes), type=list[Episode])) == len(
                output.episodes
            )
        assert all(0 <= status.completeness <= 1 for status in detector.status())


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_any_stream_gives_finite_scores_and_whole_episodes(seed):
    check(seed)
