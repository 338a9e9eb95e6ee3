"""Data that comes another way than the commands go, on loopback."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from deploy.kafka.broker import free_port
from replay.bench.service.rig import messages_on, wait_for
from stream_ad.errors import UserError
from stream_ad.service.bridge.loop import Bridge
from stream_ad.service.bridge.settings import BridgeSettings, Endpoint
from stream_ad.telemetry.c37118.config import build_config
from stream_ad.telemetry.c37118.framing import HEADER, Command, Splitter
from tests.telemetry.c37118_samples import config, config_3, data_frames, station

GROUP = "239.255.47.13"
ON_LOOPBACK = socket.inet_aton("127.0.0.1")


def send(frames, host, port):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind(("127.0.0.1", 0))
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, ON_LOOPBACK)
        sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
        for frame in frames:
            sender.sendto(frame, (host, port))


def relay(server, answers, data_address):
    """Takes commands over TCP, sends its data over UDP, and returns the commands."""
    commands, splitter = [], Splitter()
    with server.accept()[0] as connection:
        while data := connection.recv(4096):
            for frame in splitter.feed(data):
                commands.append(command := Command(int.from_bytes(frame[HEADER.size : -2])))
                connection.sendall(answers.get(command, b""))
                if command == Command.DATA_ON:
                    send(data_frames(config(), 20), *data_address)
    return commands


def bridged(kafka, endpoint, settings, meanwhile=lambda: None):
    def records():
        meanwhile()
        return sum(len(it.value.splitlines()) for it in messages_on(kafka, kafka.topics.telemetry))

    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(Bridge(endpoint, settings, stop).run, kafka)
        try:
            wait_for(lambda: outcome.done() or records() >= 20)
        finally:
            stop.set()
        outcome.result()


@pytest.mark.parametrize(
    ("host", "interface", "request_answered"),
    [
        ("127.0.0.1", None, Command.SEND_CONFIG_2),
        ("127.0.0.1", None, Command.SEND_CONFIG_3),
        (GROUP, "127.0.0.1", Command.SEND_CONFIG_2),
    ],
)
def test_commands_over_tcp_with_data_over_udp(kafka, host, interface, request_answered):
    plain = config(station())
    third = config(replace(station(), analog_scales=((1.0, 0.0),)))
    answer = build_config(plain) if request_answered == Command.SEND_CONFIG_2 else config_3(third)[0]
    data = Endpoint("udp", host, free_port())
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as thread:
        server.settimeout(60)
        commands = thread.submit(relay, server, {request_answered: answer}, data[1:])
        bridged(
            kafka, Endpoint("tcp", *server.getsockname()), BridgeSettings(7, data=data, interface=interface)
        )
        assert commands.result()[-1] == (Command.DATA_ON if host == GROUP else Command.DATA_OFF)


def test_a_group_is_joined_on_a_named_interface_beside_another_listener(kafka):
    group, frames = Endpoint("udp", GROUP, free_port()), [build_config(config()), *data_frames(config(), 20)]
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        other.bind(group[1:])
        bridged(
            kafka, group, BridgeSettings(interface=socket.if_indextoname(1)), lambda: send(frames, *group[1:])
        )
    assert {it.key for it in messages_on(kafka, kafka.topics.telemetry)} == {b"North-7"}


def test_options_that_do_not_go_together():
    with pytest.raises(UserError, match="for multicast"):
        Bridge(Endpoint("tcp", "127.0.0.1", 1), BridgeSettings(interface="lo"), threading.Event())
    with pytest.raises(UserError, match="--data-address takes udp"):
        BridgeSettings(data=Endpoint("tcp", "127.0.0.1", 1))
