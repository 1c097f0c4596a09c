"""UDP transport: MPEG-TS datagrams, unicast or multicast."""

import ipaddress
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import parse_qs, urlsplit

from facetracks.transforms.live.block import Block, StreamInterruptedError

_TIMEOUT_SECONDS = 3
_RECEIVE_BUFFER_BYTES = tuple(1 << exponent for exponent in range(24, 19, -1))  # 16 MiB down to 1 MiB
_MAX_DATAGRAM_BYTES = 1 << 16
_MAX_DATAGRAMS_PER_BLOCK = 1000
# Waking up for each datagram would cost more than all of its processing, so datagrams are read in batches.
_BATCH_DELAY_SECONDS = 0.01
_ANY_ADDRESS = "0.0.0.0"
_DEFAULT_IPV6_INTERFACE = bytes(4)


def read_udp_blocks(url: str) -> Iterator[Block]:
    """Yield the datagrams that are sent to `url`. Raise `StreamInterruptedError` on a timeout or a socket error."""
    try:
        with _open_socket(url) as udp_socket, selectors.PollSelector() as selector:
            selector.register(udp_socket, selectors.EVENT_READ)
            while selector.select(_TIMEOUT_SECONDS):
                time.sleep(_BATCH_DELAY_SECONDS)
                yield Block(_read_queued_datagrams(udp_socket), time.time())
    except OSError as error:
        raise StreamInterruptedError(f"cannot listen on the UDP address ({error.strerror or error})") from None
    raise StreamInterruptedError(f"nothing came for {_TIMEOUT_SECONDS} s")


@contextmanager
def _open_socket(url: str) -> Iterator[socket.socket]:
    """Bind a non-blocking socket to `url`. For a multicast address, `?localaddr=` selects the IPv4 interface."""
    parts = urlsplit(url)
    family, *_, address = socket.getaddrinfo(parts.hostname or _ANY_ADDRESS, parts.port, type=socket.SOCK_DGRAM)[0]
    host = ipaddress.ip_address(address[0])
    with socket.socket(family, socket.SOCK_DGRAM) as udp_socket:
        _enlarge_receive_buffer(udp_socket)
        if host.is_multicast:
            interface_address = parse_qs(parts.query).get("localaddr", [_ANY_ADDRESS])[0]
            _join_multicast_group(udp_socket, host.packed, interface_address)
        udp_socket.bind(address)
        udp_socket.setblocking(False)
        yield udp_socket


def _enlarge_receive_buffer(udp_socket: socket.socket) -> None:
    """Set the largest size that is accepted, if any. Linux caps a size above its limit, but macOS and BSD refuse it."""
    for size_bytes in _RECEIVE_BUFFER_BYTES:
        with suppress(OSError):
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, size_bytes)
            return


def _join_multicast_group(udp_socket: socket.socket, packed_group: bytes, interface_address: str) -> None:
    udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if udp_socket.family == socket.AF_INET:
        request = packed_group + socket.inet_aton(interface_address)
        udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, request)
    else:
        udp_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, packed_group + _DEFAULT_IPV6_INTERFACE)


def _read_queued_datagrams(udp_socket: socket.socket) -> bytes:
    datagrams = []
    with suppress(BlockingIOError):
        for _ in range(_MAX_DATAGRAMS_PER_BLOCK):
            datagrams.append(udp_socket.recv(_MAX_DATAGRAM_BYTES))
    return b"".join(datagrams)
