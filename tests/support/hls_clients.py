"""Runs an `HlsClient` on a simulated clock, and renders the playlists that it reads."""

from datetime import UTC, datetime

import requests

from facetracks.transforms.live.block import StreamInterruptedError
from facetracks.transforms.live.hls import HlsClient
from facetracks.transforms.live.hls_loader import Downloader
from tests.support.stream_server import PROGRAM_START_TIME


class SimulatedClock:
    """A clock whose waits return at once. The watch stops at `stop_seconds`."""

    def __init__(self, seconds=0.0, stop_seconds=200.0):
        self.seconds = seconds
        self._stop_seconds = stop_seconds

    @property
    def is_stopping(self):
        return self.seconds >= self._stop_seconds

    def get_monotonic_time(self):
        return self.seconds

    def get_unix_time(self):
        return PROGRAM_START_TIME + self.seconds

    def wait_until(self, monotonic_time):
        self.seconds = max(self.seconds, monotonic_time)


def create_client(url, clock, **options):
    downloader = Downloader(requests.Session(), clock)
    return HlsClient(downloader, url, downloader.download(url), **options)


def read_all_blocks(url, clock=None, **options):
    """Reconnect until the stream ends, as a `Receiver` does. Return the blocks and the causes of interruptions."""
    clock = clock or SimulatedClock()
    client = create_client(url, clock, **options)
    blocks = []
    causes = []
    while not client.has_ended and not clock.is_stopping:
        try:
            for block in client.read_blocks():
                blocks.append(block)
        except StreamInterruptedError as error:
            causes.append(str(error))
            clock.seconds += 0.25
    return blocks, causes


def render_media_playlist(indices, *, first_number=0, has_ended=True, has_dates=False, tags=None, query=""):
    """List the 1 s segments `all{index}.ts`. `tags` maps an index to the lines that precede its segment."""
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", f"#EXT-X-MEDIA-SEQUENCE:{first_number}"]
    for index in indices:
        lines += (tags or {}).get(index, [])
        if has_dates:
            date = datetime.fromtimestamp(PROGRAM_START_TIME + index, UTC)
            lines.append(f"#EXT-X-PROGRAM-DATE-TIME:{date.isoformat()}")
        lines += ["#EXTINF:1,", f"all{index}.ts{query}"]
    return "\n".join(lines + ["#EXT-X-ENDLIST"] * has_ended)


def render_live_playlist(clock, number_offset=0, segment_count=24, window_size=6, **options):
    """Return the sliding window at the time of `clock`."""
    end = min(int(clock.seconds), segment_count)
    start = max(0, end - window_size)
    has_ended = end == segment_count
    return render_media_playlist(range(start, end), first_number=start + number_offset, has_ended=has_ended, **options)


def render_variants(*uris, heights=None):
    heights = heights or [270] * len(uris)
    entries = [f"#EXT-X-STREAM-INF:BANDWIDTH=9,RESOLUTION=480x{height}\n{uri}" for uri, height in zip(uris, heights)]
    return "\n".join(["#EXTM3U", *entries])


def get_segment_indices(blocks, playlist):
    """Return the index in `playlist` of the segment that each block contains."""
    contents = [(playlist.directory / segment.uri).read_bytes() for segment in playlist.segments]
    return [contents.index(block.data) for block in blocks]
