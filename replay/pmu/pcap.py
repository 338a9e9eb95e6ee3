"""Packet captures of made-up loopback traffic, for the tests and benchmarks of the capture reader."""

import struct
from collections.abc import Iterable


def packet(
    payload: bytes, sequence: int | None = None, flags: int = 0x18, sender: int = 1, port: int = 4712
) -> bytes:
    """An IPv4 packet: TCP if it has a sequence number, else UDP."""
    if sequence is None:
        return ip_packet(struct.pack(">4H", port + 1, 50000, 8 + len(payload), 0) + payload, 17, sender)
    header = struct.pack(">HHIIBB3H", port, 50000, sequence % 2**32, 0, 0x50, flags, 9999, 0, 0)
    return ip_packet(header + payload, 6, sender)


def ip_packet(body: bytes, protocol: int, sender: int = 1, fragment: int = 0) -> bytes:
    addresses = bytes([127, 0, 0, sender, 127, 0, 0, 99])
    return struct.pack(">BBHHHBBH", 0x45, 0, 20 + len(body), 7, fragment, 64, protocol, 0) + addresses + body


def pcap(packets: Iterable[bytes], link: int = 101) -> bytes:
    records = (struct.pack("<4I", count, 0, len(it), len(it)) + it for count, it in enumerate(packets))
    return struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, link) + b"".join(records)
