import socket
from itertools import accumulate

import numpy as np
import pytest

from replay.playback.settings import ReplaySettings
from replay.pmu.layout import PmuLayout
from replay.pmu.pcap import packet, pcap
from replay.pmu.server import PmuServer
from replay.simulator.grid import recording
from stream_ad.service.bridge.settings import Endpoint
from stream_ad.telemetry.c37118.framing import Command, Splitter, build_command
from tests.telemetry.reading import read, written
from tests.telemetry.wireshark import assert_same, dissect

ANY_PORT = Endpoint("tcp", "127.0.0.1", 0)


@pytest.mark.parametrize("numbers", ["float", "integer"])
@pytest.mark.parametrize("phasors", ["polar", "rectangular"])
def test_wireshark_reads_the_recording_from_the_served_frames(tmp_path, numbers, phasors):
    frame = recording("pdc", 1, seed=1, pmus=2, start=1.7e9)
    settings, splitter, frames = ReplaySettings(numbers=numbers, phasors=phasors), Splitter(), []
    with (
        PmuServer(ANY_PORT, frame, settings) as server,
        socket.create_connection(server.endpoint[1:], 10) as client,
    ):
        client.sendall(build_command(Command.SEND_CONFIG_2, 1) + build_command(Command.DATA_ON, 1))
        server.publish(frame)
        while len(frames) <= len(frame):
            frames += splitter.feed(client.recv(4096))
    path = written(tmp_path, pcap(map(packet, frames, accumulate(map(len, frames), initial=0))))
    served = read(path).frame
    assert_same(served, dissect(path))
    columns = [served.layout.channels.index(name) for name in frame.layout.channels]
    np.testing.assert_allclose(served.values[:, columns], frame.values, rtol=1e-4, atol=0.01)
    np.testing.assert_allclose(served.times, frame.times, rtol=0, atol=1e-6)


def through_a_pmu(frame):
    layout = PmuLayout(frame, ReplaySettings())
    return layout.format.decode(layout.data_frames(frame), frame.source)


def test_rectangular_phasors_and_radians_are_served_as_degrees(tmp_path):
    text = "time,v_real,v_imag,i_mag,i_ang,temperature\n0,3,4,10,-1.5707963,21\n1,3,4,10,3.1,21\n"
    served = through_a_pmu(read(written(tmp_path, text)).frame)
    expected = {"v_mag": 5, "v_ang": 53.1301, "i_mag": 10, "i_ang": -90, "temperature": 21}
    values = dict(zip(served.layout.channels, served.values[0], strict=True))
    assert {name: values[f"pmu_{name}"] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["4in1_raw_frames.bin", "C37.118_1PMU_TCP.pcap", "c37_1100_clean_tcp.pcap"])
def test_a_capture_is_served_under_its_own_names(data, name):
    frame = read(data / "c37118" / name).frame
    served = through_a_pmu(frame)
    columns = [served.layout.channels.index(name) for name in frame.layout.channels]
    np.testing.assert_allclose(served.values[:, columns], frame.values, rtol=1e-6, atol=1e-4)
    assert served.stat.tolist() == frame.stat.tolist()
