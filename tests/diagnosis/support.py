import numpy as np

from stream_ad.diagnosis.samples import LineSamples, PmuSamples
from stream_ad.diagnosis.steps import read_event

TIMES = 1000.05 + np.arange(300) / 10
ONSET = 1010.3
AGE = np.maximum(TIMES - ONSET, 0)
STEP = (TIMES > ONSET).astype(float)


def pmu(name, volts=0.0, degrees=0.0, hz=0.0, lines=None, **fields):
    """The arguments are changes. `lines` has the complex power, in MW, towards each far end."""
    noise = np.random.default_rng(list(name.encode())).normal(size=(3, len(TIMES)))
    hz = hz + 0.01 + np.zeros(len(TIMES))
    angle = np.radians(degrees) + 2 * np.pi * np.cumsum(hz) / 10 + 3e-5 * noise[0]
    voltage = 1 + volts + 3e-5 * noise[1]
    flows = {to: power + 0.02 * noise[2] + 0j for to, power in (lines or {}).items()}
    samples = [LineSamples(f"i_{to}", to, it.real, it.imag, abs(it) / voltage) for to, it in flows.items()]
    return PmuSamples(name, TIMES, 0.1, voltage, angle, 60 + hz, samples, **{"in_mw": True} | fields)


def readings(*pmus):
    return [read_event(it, ONSET + 0.4) for it in pmus]


def settling(hz):
    return hz * (1 - np.exp(-AGE))


def loss_of_generation():
    return readings(
        pmu("far", degrees=-0.5 * STEP, hz=settling(-0.06), lines={"x": 100 + 20 * STEP}, position=(45, 9)),
        pmu(
            "bus21",
            degrees=-3 * STEP,
            hz=settling(-0.06),
            lines={"bus22": 600 - 410 * STEP},
            position=(46, 7),
        ),
    )


def wave(amplitude, degrees=0.0, hz=0.7):
    return amplitude * np.cos(2 * np.pi * hz * TIMES + np.radians(degrees))


def chain(hz=0.7, named=True):
    """A source at `plant` feeds a mode at `mid` and `end`, which swing more than it does."""
    angles = {"plant": wave(0.1, 90, hz), "mid": wave(0.2, 0, hz), "end": wave(0.5, -175, hz)}

    def flow(near, far):
        return {far if named else "": 300 + 50 * (angles[near] - angles[far])}

    return [
        pmu("plant", degrees=angles["plant"], lines=flow("plant", "mid"), position=(45, 9)),
        pmu("mid", degrees=angles["mid"], lines=flow("mid", "plant") | flow("mid", "end"), position=(46, 7)),
        pmu(
            "end", degrees=angles["end"], lines={"mid" if named else "": 2 * flow("end", "mid").popitem()[1]}
        ),
    ]
