"""Compiles and caches the detector's loops, so that the first real command does not wait for that."""

from replay.simulator.grid import recording
from stream_ad.detect.detector import Detector
from stream_ad.detect.settings import DetectorSettings
from stream_ad.settings import Span

if __name__ == "__main__":
    Detector(DetectorSettings(baseline=Span(seconds=20))).step([recording("grid", 120, seed=0)], 0.0)
