"""One connection to a PMU or concentrator."""

import contextlib
import ipaddress
import socket
from typing import Self

from stream_ad.service.bridge.settings import Endpoint
from stream_ad.telemetry.c37118.framing import Command, Splitter, build_command

POLL_S = 0.2
_CONNECT_TIMEOUT_S = 3
_READ_BYTES = 1 << 18
_MOST_DATAGRAMS = 1000
_UDP_BUFFER_BYTES = 8 << 20


class Link:
    """Raises `OSError` when the connection cannot be made or is lost."""

    def __init__(self, endpoint: Endpoint, listen: bool) -> None:
        self.splitter = Splitter()
        self._listens, self._is_tcp = listen, endpoint.scheme == "tcp"
        if self._is_tcp:
            self._socket = socket.create_connection(endpoint[1:], _CONNECT_TIMEOUT_S)
            self._peer = self._socket.getpeername()
        else:
            # Devices speak IPv4 far more often, and over UDP nothing tells that an address was the wrong one.
            family, *_, self._peer = min(socket.getaddrinfo(*endpoint[1:], type=socket.SOCK_DGRAM))
            self._socket = socket.socket(family, socket.SOCK_DGRAM)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UDP_BUFFER_BYTES)
        if listen:
            self._bind()

    def _bind(self) -> None:
        try:
            self._socket.bind(self._peer)
            address = ipaddress.ip_address(self._peer[0])
            if address.is_multicast and address.version == 4:
                self._socket.setsockopt(
                    socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, address.packed + bytes(4)
                )
        except OSError:
            self._socket.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send(self, command: Command, idcode: int) -> None:
        self._socket.settimeout(_CONNECT_TIMEOUT_S)
        if self._is_tcp:
            self._socket.sendall(build_command(command, idcode))
        elif not self._listens:
            self._socket.sendto(build_command(command, idcode), self._peer)

    def receive(self) -> list[bytes]:
        """The frames that have arrived, after a short wait if there are none."""
        frames: list[bytes] = []
        self._socket.settimeout(POLL_S)
        with contextlib.suppress(TimeoutError, BlockingIOError):
            if self._is_tcp:
                if not (data := self._socket.recv(_READ_BYTES)):
                    raise ConnectionError("it closed the connection")
                return self.splitter.feed(data)
            for _ in range(_MOST_DATAGRAMS):
                data, sender = self._socket.recvfrom(_READ_BYTES)
                self._socket.setblocking(False)
                # Some devices answer from another port than the one that takes their commands.
                if self._listens or sender[0] == self._peer[0]:
                    frames += self.splitter.feed(data, is_last=True)
        return frames
