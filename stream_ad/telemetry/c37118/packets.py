"""The TCP and UDP payloads in a pcap or pcapng file."""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from stream_ad.errors import UserError

PCAP_MAGIC = {
    b"\xd4\xc3\xb2\xa1": "<",
    b"\x4d\x3c\xb2\xa1": "<",
    b"\xa1\xb2\xc3\xd4": ">",
    b"\xa1\xb2\x3c\x4d": ">",
}
PCAPNG_MAGIC = b"\x0a\x0d\x0d\x0a"

_MAX_BLOCK_BYTES = 16 << 20
_ETHERNET = 1
# Loopback, Ethernet, raw IP, and the two forms that `tcpdump -i any` writes.
_LINK_HEADER_BYTES = {0: 4, 108: 4, _ETHERNET: 14, 12: 0, 101: 0, 228: 0, 229: 0, 113: 16, 276: 20}
_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_TCP, _UDP = 6, 17
_MAX_FRAGMENTED = 256


class Segment(NamedTuple):
    sender: bytes
    flow: bytes  # addresses and ports, in one direction
    sequence: int | None  # None for UDP
    payload: bytes
    is_start: bool = False
    is_reset: bool = False


class CutShort(Exception):
    """The capture ends, or stops making sense, in the middle of a packet."""


def _exactly(file: IO[bytes], size: int) -> bytes:
    if not 0 <= size <= _MAX_BLOCK_BYTES or len(data := file.read(size)) < size:
        raise CutShort
    return data


def _pcap_packets(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    header = _exactly(file, 24)
    order = PCAP_MAGIC[header[:4]]
    link, record = struct.unpack_from(order + "I", header, 20)[0] & 0xFFFF, struct.Struct(order + "8xI4x")
    while head := file.read(record.size):
        yield link, _exactly(file, *record.unpack(head))


def _pcapng_packets(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    order = "<"
    links: list[int] = []
    while head := file.read(12):
        if head.startswith(PCAPNG_MAGIC):
            order, links = "<" if head.endswith(b"\x1a") else ">", []
        kind, size, first = struct.unpack(order + "3I", head)
        body = _exactly(file, size - 12)
        if kind == 1:  # an interface
            links.append(struct.unpack_from(order + "H", head, 8)[0])
        elif kind == 6:  # a packet, after its interface's number
            yield links[first], body[16 : 16 + struct.unpack_from(order + "I", body, 8)[0]]
        elif kind == 3:  # a packet, after its length
            yield links[0], body[:first]


class _Fragments:
    """A concentrator's UDP frames are often larger than one IPv4 packet."""

    def __init__(self) -> None:
        self._parts: dict[bytes, dict[int, tuple[bytes, bool]]] = {}

    def add(self, key: bytes, offset: int, data: bytes, has_more: bool) -> bytes:
        """The whole datagram once it is complete, and until then nothing."""
        parts = self._parts.setdefault(key, {})
        parts[offset] = data, has_more
        whole = b""
        while len(whole) in parts and parts[len(whole)][0]:
            data, has_more = parts[len(whole)]
            whole += data
            if not has_more:
                del self._parts[key]
                return whole
        if len(self._parts) > _MAX_FRAGMENTED:
            del self._parts[next(iter(self._parts))]
        return b""


def _ip_packet(link: int, packet: bytes) -> bytes:
    if link not in _LINK_HEADER_BYTES:
        raise UserError(f"its link type {link} is not supported; capture on an Ethernet or IP interface")
    start = _LINK_HEADER_BYTES[link]
    while link == _ETHERNET and packet[start - 2 : start] in _VLAN_TAGS:
        start += 4
    return packet[start:]


def _segment(ip: bytes, fragments: _Fragments) -> Segment | None:
    if len(ip) > 20 and ip[0] >> 4 == 4:
        size, fragment, protocol = struct.unpack_from(">2xH2xHxB", ip)
        # A card that segments for the system leaves the size at 0.
        addresses, body = ip[12:20], ip[4 * (ip[0] & 0xF) : size or None]
        if fragment & 0x3FFF:
            body = fragments.add(addresses + ip[4:6], 8 * (fragment & 0x1FFF), body, bool(fragment & 0x2000))
    elif len(ip) > 40 and ip[0] >> 4 == 6:
        protocol, addresses, body = ip[6], ip[8:40], ip[40 : 40 + int.from_bytes(ip[4:6])]
    else:
        return None
    sender, flow = addresses[: len(addresses) // 2], addresses + body[:4]
    if protocol == _UDP and len(body) > 8:
        return Segment(sender, flow, None, body[8:])
    if protocol == _TCP and len(body) >= 20:
        payload, is_start, is_reset = body[4 * (body[12] >> 4) :], bool(body[13] & 2), bool(body[13] & 4)
        if payload or is_start or is_reset:
            return Segment(
                sender,
                flow,
                int.from_bytes(body[4:8]) + is_start,
                b"" if is_reset else payload,
                is_start,
                is_reset,
            )
    return None


def segments(file: IO[bytes], magic: bytes) -> Iterator[Segment]:
    fragments = _Fragments()
    try:
        for link, packet in _pcapng_packets(file) if magic == PCAPNG_MAGIC else _pcap_packets(file):
            if segment := _segment(_ip_packet(link, packet), fragments):
                yield segment
    except (struct.error, IndexError):
        raise CutShort from None
