"""Mends and speed-ups that reach into kafka-python, as `batches` and `membership` also do.

`pyproject.toml` pins its minor version for them, and the tests on a real broker show whether they hold.
"""

import selectors
import socket
from contextlib import suppress
from typing import Any

import numpy as np
from kafka import KafkaProducer, errors
from kafka.net.compat import KafkaNetClient
from kafka.protocol import parser
from kafka.protocol.schemas.fields.codecs import Bytes

_READ_BYTES = 2**16
_LONG_BYTES = 2**20


class _Response:
    """The library's own buffer is zeroed first, and its body is copied twice only to take a view of it."""

    def __init__(self, size: int) -> None:
        self.view, self._at = np.empty(size, np.uint8).data, 0

    def __len__(self) -> int:
        return len(self.view)

    def tell(self) -> int:
        return self._at

    def seek(self, at: int) -> None:
        self._at = at

    def write(self, data: bytes) -> None:
        self.view[self._at : self._at + len(data)] = data
        self._at += len(data)

    def read(self, size: int | None = None) -> bytes | memoryview:
        part = self.view[self._at :][:size]
        self._at += len(part)
        return part if size is None else bytes(part)


def _emit_lighter_decoder(context: Any, *arguments: Any, **options: Any) -> None:
    """The generated decoders copy each field of bytes. A fetch's records can stay where they are."""
    _emit_decoder(context, *arguments, **options)
    context.globs["bytes"] = lambda view: view if len(view) > _LONG_BYTES else bytes(view)


parser.KafkaBytes = _Response
_emit_decoder, Bytes.emit_decode_from = Bytes.emit_decode_from, staticmethod(_emit_lighter_decoder)


class _Selector(selectors.DefaultSelector):
    """The library expects a KeyError at every wait, and naming the socket in it takes four system calls."""

    def get_key(self, fileobj: Any) -> selectors.SelectorKey:
        return self.get_map()[fileobj.fileno() if fileobj.fileno() >= 0 else fileobj]


def quick_network(**config: Any) -> KafkaNetClient:
    network = KafkaNetClient(**config | {"selector": _Selector})
    network.cluster.config["retry_backoff_ms"] = 20  # every new client waits this out once
    connect = network._manager._build_transport

    async def connect_and_mend(*arguments: Any, **options: Any) -> Any:
        transport = await connect(*arguments, **options)
        _keep_last_words(transport)
        if not network._manager.ssl_enabled:  # TLS hands over 16 KiB at most, and must be drained
            _read_widely(transport)
        return transport

    network._manager._build_transport = connect_and_mend
    return network


def _keep_last_words(transport: Any) -> None:
    """The library drops what it read just before a hang-up, such as why a sign-in was refused."""
    read_or_fail = transport._sock_recv

    def read() -> Any:
        data, error = read_or_fail()
        return data, None if data else error  # the next read meets the hang-up again

    transport._sock_recv = read


def _read_widely(transport: Any) -> None:
    """The library reads 4 KiB at a time, and gives up the interpreter's lock for each."""
    read_narrowly = transport._sock_recv

    def read() -> Any:
        with suppress(OSError):  # the library's own read then finds out what is the matter
            if _read_in_place(transport):
                return b"", None
            if data := transport._sock.recv(_READ_BYTES):
                return data, None
        return read_narrowly()

    transport._sock_recv = read


def _read_in_place(transport: Any) -> bool:
    """The middle of a long response goes straight to its buffer, a megabyte at a time."""
    response = getattr(getattr(transport._protocol, "parser", None), "_rbuffer", None)
    if response is None or len(response) - response.tell() <= _READ_BYTES:
        return False
    count: int = transport._sock.recv_into(response.view[response.tell() : -_READ_BYTES])
    response.seek(response.tell() + count)
    middle_left = len(response) - response.tell() - _READ_BYTES
    transport._sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, max(1, min(middle_left, _LONG_BYTES)))
    return count > 0


def commit_transaction(sender: KafkaProducer, timeout_s: float = 15) -> None:
    """The library's own method would wait for ever for a broker that is gone."""
    outcome = sender._transaction_manager.begin_commit()
    sender._sender.wakeup()
    if not outcome.wait(timeout_s * 1000):
        raise errors.KafkaTimeoutError("no answer to a commit")


def abandon(sender: KafkaProducer) -> None:
    """With messages pending, `close` raises before it stops its thread."""
    sender._sender.force_close()
    sender._closed = True
