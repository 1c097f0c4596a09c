"""A mock broadcaster on loopback, which sends a video as HLS, or as MPEG-TS over HTTP or UDP, at a set speed.

python stream_server.py DIRECTORY PORT    serves the segments that `write_hls_segments` wrote to DIRECTORY
"""

import itertools
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import m3u8

DATAGRAM_BYTES = 7 * 188  # seven TS packets
PROGRAM_START_TIME = 1e9  # the Unix time of the first PROGRAM-DATE-TIME tag
_MIN_SLEEP_SECONDS = 0.01
_STARTUP_SECONDS = 0.5  # an HTTP client that connects this early receives the stream from its start


def write_hls_segments(
    video_path, directory, segment_seconds, repeat_count=1, media_types=("video", "audio"), **options
):
    """Write `video_path`, repeated `repeat_count` times with continuous timestamps, as HLS. Return the playlist."""
    directory.mkdir(exist_ok=True)
    options = {"hls_time": str(segment_seconds), "hls_list_size": "0"} | options
    with av.open(str(directory / "all.m3u8"), "w", "hls", options) as output:
        with av.open(str(video_path)) as source:
            streams = {
                stream.index: output.add_stream_from_template(stream)
                for stream in source.streams
                if stream.type in media_types
            }
            duration = source.streams.video[0].duration * source.streams.video[0].time_base
        for repetition in range(repeat_count):
            for packet in _read_packets(video_path, duration):
                if packet.stream_index not in streams:
                    continue
                shift = round(repetition * duration / packet.time_base)
                packet.pts += shift
                packet.dts += shift
                packet.stream = streams[packet.stream_index]
                output.mux(packet)
    return read_playlist(directory)


def _read_packets(video_path, duration):
    """Yield all video packets, and the audio packets that start within `duration` seconds."""
    with av.open(str(video_path)) as source:
        for packet in source.demux():
            if packet.size and (packet.stream.type == "video" or 0 <= packet.pts * packet.time_base < duration):
                yield packet


def read_playlist(directory):
    """Return the parsed playlist in `directory`, with `directory` as an extra attribute."""
    playlist = m3u8.loads((directory / "all.m3u8").read_text())
    playlist.directory = directory
    return playlist


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class MockStreamServer:
    """Serves `/live.m3u8`, `/live.ts` and the files in `playlist.directory`.

    The broadcast starts at the first request or at `send_udp`.

    Args:
        speed: Seconds of video per second.
        window_size: The number of segments in the live playlist.
        has_dates: Whether the live playlist has PROGRAM-DATE-TIME tags.
        replay_seconds: Seconds of past video that a new connection to `/live.ts` receives at once.
    """

    def __init__(self, playlist, speed=1.0, window_size=6, has_dates=False, replay_seconds=0.0, port=0):
        self.playlist = playlist
        self.speed = speed
        self.segment_start_times = [0.0, *itertools.accumulate(segment.duration for segment in playlist.segments)]
        self.outage = (0.0, 0.0)  # the interval of video time in which nothing is sent
        self.missing_files = set()  # names that give a 404
        self.routes = {}  # by name: a function from the request's path and query to the body
        self.requested_paths = []
        self.started_at = None  # Unix time
        self._window_size = window_size
        self._has_dates = has_dates
        self._replay_seconds = replay_seconds
        self._is_closed = False
        handle_request = self._handle_request

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(ConnectionError):
                    handle_request(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_closed = True
        self._server.shutdown()
        self._server.server_close()

    @property
    def video_time(self):
        """The seconds of video that have been broadcast."""
        return 0.0 if self.started_at is None else (time.time() - self.started_at) * self.speed

    @property
    def _is_in_outage(self):
        start_time, end_time = self.outage
        return start_time < self.video_time < end_time

    def send_udp(self, port, host="127.0.0.1"):
        """Send the stream from a background thread. Multicast datagrams do not leave the loopback interface."""

        def send_datagrams():
            with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
                udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
                udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
                for data in self._generate_datagrams(0):
                    if not self._is_in_outage:
                        udp_socket.sendto(data, (host, port))

        self._start_broadcast()
        threading.Thread(target=send_datagrams, daemon=True).start()

    def render_live_playlist(self):
        end = sum(end_time <= self.video_time for end_time in self.segment_start_times[1:])
        start = max(0, end - self._window_size)
        lines = ["#EXTM3U", f"#EXT-X-TARGETDURATION:{self.playlist.target_duration}", f"#EXT-X-MEDIA-SEQUENCE:{start}"]
        lines += [str(init_section) for init_section in self.playlist.segment_map]
        for segment, start_time in zip(self.playlist.segments[start:end], self.segment_start_times[start:end]):
            if self._has_dates:
                date = datetime.fromtimestamp(PROGRAM_START_TIME + start_time, UTC)
                lines.append(f"#EXT-X-PROGRAM-DATE-TIME:{date.isoformat()}")
            lines += [f"#EXTINF:{segment.duration},", segment.uri]
        if end == len(self.playlist.segments):
            lines.append("#EXT-X-ENDLIST")
        return "\n".join(lines)

    def _start_broadcast(self):
        if self.started_at is None:
            self.started_at = time.time()

    def _generate_datagrams(self, from_time):
        """Yield the stream from the video time `from_time` on, each datagram when it is due."""
        for segment, start_time in zip(self.playlist.segments, self.segment_start_times):
            if start_time + segment.duration <= from_time:
                continue
            if self._is_closed:
                return
            data = (self.playlist.directory / segment.uri).read_bytes()
            for offset in range(0, len(data), DATAGRAM_BYTES):
                due_time = start_time + segment.duration * offset / len(data)
                if due_time < from_time or self._is_closed:
                    continue
                wait_seconds = due_time - self.video_time
                if wait_seconds > _MIN_SLEEP_SECONDS:
                    time.sleep(wait_seconds / self.speed)
                yield data[offset : offset + DATAGRAM_BYTES]

    def _handle_request(self, request):
        self._start_broadcast()
        name = request.path.partition("?")[0].rpartition("/")[2]
        path = self.playlist.directory / name
        self.requested_paths.append(request.path)
        if self._is_in_outage:
            request.send_error(HTTPStatus.SERVICE_UNAVAILABLE)
        elif name in self.missing_files:
            request.send_error(HTTPStatus.NOT_FOUND)
        elif name in self.routes:
            _send_file(request, self.routes[name](request.path))
        elif name == "live.ts":
            self._send_transport_stream(request)
        elif name == "live.m3u8":
            _send_file(request, self.render_live_playlist())
        elif path.is_file():
            _send_file(request, path.read_bytes())
        else:
            request.send_error(HTTPStatus.NOT_FOUND)

    def _send_transport_stream(self, request):
        if self.video_time > self.segment_start_times[-1]:
            request.send_error(HTTPStatus.NOT_FOUND)
            return
        request.send_response(HTTPStatus.OK)
        request.end_headers()
        from_time = 0 if self.video_time < _STARTUP_SECONDS else self.video_time - self._replay_seconds
        for data in self._generate_datagrams(from_time):
            if self._is_in_outage:
                break
            request.wfile.write(data)


def _send_file(request, data):
    data = data.encode() if isinstance(data, str) else data
    byte_range = request.headers["Range"]
    if byte_range:
        first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
        data = data[first : last + 1]
    request.send_response(HTTPStatus.PARTIAL_CONTENT if byte_range else HTTPStatus.OK)
    request.send_header("Content-Length", len(data))
    request.end_headers()
    request.wfile.write(data)


if __name__ == "__main__":
    with MockStreamServer(read_playlist(Path(sys.argv[1])), window_size=60, port=int(sys.argv[2])):
        signal.pause()
