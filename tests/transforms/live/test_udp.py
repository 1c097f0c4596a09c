import errno
import socket

import pytest

from facetracks.transforms.live import udp
from facetracks.transforms.live.block import StreamInterruptedError
from tests.support.live_streams import index_stream
from tests.support.stream_server import MockStreamServer, find_free_port


def test_udp_joins_multicast_group(playlist, tmp_path):
    port = find_free_port(socket.SOCK_DGRAM)
    url = f"udp://239.255.0.1:{port}?localaddr=127.0.0.1"

    with MockStreamServer(playlist, speed=6) as server:
        server.send_udp(port, "239.255.0.1")
        tables, _ = index_stream(url, tmp_path, should_stop=lambda _: server.video_time > 10)

    assert len(tables["faces"]) > 100


@pytest.mark.parametrize(("limit_bytes", "expected_sizes"), [(5 << 20, [4 << 20]), (0, [])])
def test_udp_opens_socket_when_buffer_size_is_refused(monkeypatch, limit_bytes, expected_sizes):
    accepted_sizes = []

    def set_buffer_size(_socket, _level, _option, size_bytes):
        if size_bytes > limit_bytes:
            raise OSError(errno.ENOBUFS, "No buffer space available")
        accepted_sizes.append(size_bytes)

    monkeypatch.setattr(socket.socket, "setsockopt", set_buffer_size)
    monkeypatch.setattr(udp, "_TIMEOUT_SECONDS", 0)

    with pytest.raises(StreamInterruptedError, match="nothing came"):
        next(udp.read_udp_blocks(f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"))

    assert accepted_sizes == expected_sizes
