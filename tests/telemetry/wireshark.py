"""Wireshark's reading of C37.118."""

import re
import shutil
import subprocess
from datetime import UTC, datetime

import numpy as np
import pytest

NUMBER = r" *(-?[\d.]+|-?nan)"


def tshark(*arguments):
    if not shutil.which("tshark"):
        pytest.skip("tshark is not installed")
    return subprocess.run(["tshark", "-n", *arguments], capture_output=True, check=True, text=True).stdout


def dissect(path):
    """Each data frame with a good checksum as its time and {channel: value}, with values as printed."""
    records = []
    for frame in tshark("-r", path, "-O", "synphasor").split("Synchrophasor Protocol, ")[1:]:
        assert "[incorrect" not in frame and "Malformed" not in frame
        if not frame.startswith("Data Frame"):
            continue
        second = datetime.strptime(re.search(r"SOC time stamp: ([^.]*)", frame)[1], "%b %d, %Y %H:%M:%S")
        milliseconds = float(re.search(r"Fraction of second: (\S+)", frame)[1])
        values = {}
        for station, block in re.findall(r'(?s)Station: "(.*?) *"(.*?)(?=Station: "|$)', frame):
            for name, magnitude, angle in re.findall(
                rf'Phasor #\d+: "(.*?) *",{NUMBER}[VA] ∠{NUMBER}', block
            ):
                values |= {f"{station}_{name}_mag": magnitude, f"{station}_{name}_ang": angle}
            values[f"{station}_freq"] = re.search(rf"(?i)actual frequency(?: value)?:{NUMBER}", block)[1]
            values[f"{station}_rocof"] = re.search(r"Rate of change of frequency: ([-\d.enan]+)", block)[1]
            for name, value in re.findall(rf'Analog value #\d+: "(.*?) *",{NUMBER}', block):
                values[f"{station}_{name}"] = value
            for number, word in re.findall(r"Digital status word #(\d+): (0x\w+)", block):
                values[f"{station}_digital{number}"] = int(word, 16)
        records.append((second.replace(tzinfo=UTC).timestamp() + milliseconds / 1000, values))
    return records


def assert_same(frame, records):
    """To the three decimals that tshark prints. Every record of tshark's must be in the frame."""
    names = [name for name in frame.layout.channels if not name.endswith("_stat")]
    assert set(names) == set(records[0][1])
    times = np.array([time for time, _ in records])
    order = np.argsort(frame.times, kind="stable")
    rows = order[np.searchsorted(frame.times[order], times - 1e-5)]
    np.testing.assert_allclose(frame.times[rows], times, rtol=0, atol=1e-5)
    for name in names:
        ours = frame.values[rows, frame.layout.channels.index(name)]
        np.testing.assert_allclose(
            ours, [float(values[name]) for _, values in records], 2e-7, 6e-4, err_msg=name
        )
