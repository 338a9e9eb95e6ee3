"""A recording served as a C37.118 PMU on loopback."""

import contextlib
import logging
import socket
import socketserver
import threading
from collections.abc import Callable
from typing import Any, Self

from replay.playback.settings import ReplaySettings
from replay.pmu.layout import PmuLayout
from stream_ad.console.settings import is_loopback
from stream_ad.errors import UserError
from stream_ad.records import Frame
from stream_ad.service.bridge.settings import Endpoint
from stream_ad.telemetry.c37118.config import build_config
from stream_ad.telemetry.c37118.framing import HEADER, Command, FrameType, Splitter, idcode_of, type_of
from stream_ad.telemetry.role_settings import RoleSettings

log = logging.getLogger(__name__)

Send = Callable[[list[bytes]], object]

_CONFIGS = {Command.SEND_CONFIG_1: FrameType.CONFIG_1, Command.SEND_CONFIG_2: FrameType.CONFIG_2}


class PmuServer:
    """Answers commands in threads. The recording waits while no client has turned the data on."""

    def __init__(
        self, endpoint: Endpoint, sample: Frame, settings: ReplaySettings, roles: RoleSettings | None = None
    ) -> None:
        if not is_loopback(endpoint.host):
            raise UserError(f"--serve {endpoint} would pose as a PMU to other machines: use 127.0.0.1")
        self._source, self._settings, self._roles = sample.source, settings, roles
        self._layout, self._changes = PmuLayout(sample, settings, roles), 0
        self._receivers: dict[Any, Send] = {}
        self._turn = threading.Condition()  # also keeps two threads from writing to one client
        is_tcp = endpoint.scheme == "tcp"
        kind: Any = socketserver.ThreadingTCPServer if is_tcp else socketserver.UDPServer
        handler = self._on_connection if is_tcp else self._on_datagram
        self._server = kind(
            endpoint[1:], lambda request, client, _: handler(request, client), bind_and_activate=False
        )
        if ":" in endpoint.host:
            self._server.socket.close()
            self._server.socket = socket.socket(socket.AF_INET6, kind.socket_type)
        self._server.allow_reuse_address, self._server.daemon_threads = is_tcp, True
        try:
            self._server.server_bind()
            self._server.server_activate()
        except OSError as error:
            self._server.server_close()
            raise UserError(f"--serve {endpoint}: {error.strerror}; choose another port") from None
        self.endpoint = endpoint._replace(port=self._server.server_address[1])

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        log.info("serving ID code %d at %s", self._settings.idcode, self.endpoint)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _on_connection(self, connection: socket.socket, client: Any) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        splitter = Splitter()
        with contextlib.suppress(OSError):
            while data := connection.recv(4096):
                self._obey(splitter.feed(data), client, lambda frames: connection.sendall(b"".join(frames)))
        with self._turn:
            self._receivers.pop(client, None)

    def _on_datagram(self, request: tuple[bytes, socket.socket], client: Any) -> None:
        data, sender = request
        self._obey(Splitter().feed(data), client, lambda frames: [sender.sendto(it, client) for it in frames])

    def _obey(self, frames: list[bytes], client: Any, send: Send) -> None:
        for frame in frames:
            if type_of(frame) != FrameType.COMMAND or idcode_of(frame) != self._settings.idcode:
                continue
            command = int.from_bytes(frame[HEADER.size : HEADER.size + 2])
            with self._turn:
                if command in _CONFIGS:
                    send([build_config(self._layout.format.config, _CONFIGS[Command(command)])])
                elif command == Command.DATA_ON:
                    self._receivers[client] = send
                    self._turn.notify_all()
                elif command == Command.DATA_OFF:
                    self._receivers.pop(client, None)

    def wait_for_client(self) -> None:
        with self._turn:
            self._turn.wait_for(lambda: self._receivers)

    def publish(self, frame: Frame) -> None:
        if frame.source != self._source:
            raise UserError(
                f"a PMU serves one source, and here are {self._source!r} and {frame.source!r}: serve one"
            )
        with self._turn:
            self.wait_for_client()
            frames = []
            if frame.layout != self._layout.layout:
                self._changes += 1
                self._layout = PmuLayout(frame, self._settings, self._roles, self._changes & 0xFFFF)
                frames.append(build_config(self._layout.format.config))
            frames += self._layout.data_frames(frame)
            for client, send in list(self._receivers.items()):
                try:
                    send(frames)
                except OSError:
                    del self._receivers[client]
