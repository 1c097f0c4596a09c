"""Makes the requests of an HLS client: playlists at the intervals of RFC 8216, and decrypted segments."""

from collections.abc import Mapping
from contextlib import suppress
from urllib.request import urlopen

import requests
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

from facetracks.transforms.live.block import StreamInterruptedError
from facetracks.transforms.live.clock import Clock
from facetracks.transforms.live.hls_playlist import MediaPlaylist, Resource, Segment, parse_playlist
from facetracks.transforms.live.http import open_response, read_body
from facetracks.transforms.video.container import UnreadableVideoError

_DOWNLOAD_TIMEOUT_SECONDS = 60
_STOPPING_DOWNLOAD_TIMEOUT_SECONDS = 2  # applies once the watch is stopping
_MAX_DOWNLOAD_BYTES = 200_000_000
_KEY_BYTES = 16
_DEFAULT_TARGET_DURATION = 2  # until a playlist has been loaded


class Downloader:
    """Downloads whole responses, within limits of time and size."""

    def __init__(self, session: requests.Session, clock: Clock) -> None:
        self._session = session
        self.clock = clock

    def download(self, url: str, byte_range: range | None = None) -> tuple[str, bytes]:
        """Return the URL after redirects, and the response body."""
        with open_response(self._session, url, byte_range) as response:
            return response.url, self.read_response(response)

    def read_response(self, response: requests.Response) -> bytes:
        started_at = self.clock.get_monotonic_time()
        body = bytearray()
        for data in read_body(response):
            body += data
            timeout = _STOPPING_DOWNLOAD_TIMEOUT_SECONDS if self.clock.is_stopping else _DOWNLOAD_TIMEOUT_SECONDS
            if self.clock.get_monotonic_time() - started_at > timeout:
                raise StreamInterruptedError(f"a download timed out after {timeout} s")
            if len(body) > _MAX_DOWNLOAD_BYTES:
                raise StreamInterruptedError(f"a download exceeds {_MAX_DOWNLOAD_BYTES // 1_000_000} MB")
        return bytes(body)


class MediaLoader:
    """Loads one media playlist and its segments.

    Attributes:
        playlist: The latest copy, which has no segments before the first successful load.
        reload_at: The monotonic time before which the playlist must not be requested (RFC 8216, section 6.3.4).
        error: Why the latest request for the playlist failed, or None.
    """

    def __init__(self, downloader: Downloader, url: str, variables: Mapping[str, str]) -> None:
        self._downloader = downloader
        self._clock = downloader.clock
        self._variables = variables
        self._key_cache: dict[str, bytes] = {}  # of the latest key
        self._init_section_cache: dict[Resource, bytes] = {}  # of the latest section
        self._url = url
        self.playlist = MediaPlaylist(_DEFAULT_TARGET_DURATION, range(0), (), 0, has_ended=False)
        self.reload_at = self._clock.get_monotonic_time()
        self.is_loaded = False
        self.error: str | None = None

    def set_playlist(self, playlist: MediaPlaylist, requested_at: float) -> None:
        has_changed = playlist != self.playlist
        self.reload_at = requested_at + playlist.target_duration * (1 if has_changed else 0.5)
        self.playlist = playlist
        self.is_loaded = True
        self.error = None

    def reload_if_due(self) -> None:
        """Request the playlist if that is allowed by now. A failure sets `error` and keeps the previous copy."""
        now = self._clock.get_monotonic_time()
        if now < self.reload_at or self.playlist.has_ended:
            return
        self.reload_at = now + self.playlist.target_duration / 2
        try:
            final_url, data = self._downloader.download(self._url)
            playlist = parse_playlist(data, final_url, self._variables)
        except StreamInterruptedError as error:
            self.error = str(error)
            return
        if not isinstance(playlist, MediaPlaylist):
            raise UnreadableVideoError("a variant of the playlist is not a media playlist")
        self.set_playlist(playlist, now)

    def download_segment(self, segment: Segment) -> tuple[bytes, bytes]:
        """Return the initialization section, which is empty for MPEG-TS and packed audio, and the segment."""
        section = segment.init_section
        if section is None:
            return b"", self._download_resource(segment.media)
        # After a discontinuity, the same URL may return another section.
        if section not in self._init_section_cache or self.playlist.follows_discontinuity(segment):
            self._init_section_cache = {section: self._download_resource(section)}
        return self._init_section_cache[section], self._download_resource(segment.media)

    def _download_resource(self, resource: Resource) -> bytes:
        if resource.has_unsupported_encryption:
            raise UnreadableVideoError("the stream is encrypted with SAMPLE-AES or DRM: only AES-128 is supported")
        _, data = self._downloader.download(resource.url, resource.byte_range)
        if resource.key_url is None:
            return data
        if resource.key_url not in self._key_cache:
            self._key_cache = {resource.key_url: self._download_key(resource.key_url)}
        with suppress(ValueError):
            return _decrypt(data, self._key_cache[resource.key_url], resource.iv)
        self._key_cache = {}  # the server may have replaced the key
        raise StreamInterruptedError("it cannot be decrypted with its AES-128 key")

    def _download_key(self, url: str) -> bytes:
        try:
            key: bytes = urlopen(url).read() if url.startswith("data:") else self._downloader.download(url)[1]
        except StreamInterruptedError as error:
            raise StreamInterruptedError(f"its AES-128 key cannot be downloaded: {error}") from None
        if len(key) != _KEY_BYTES:
            raise StreamInterruptedError(f"its AES-128 key must have {_KEY_BYTES} bytes, got {len(key)}")
        return key


def _decrypt(data: bytes, key: bytes, iv: bytes) -> bytes:
    """Decrypt AES-128 in CBC mode. Raise `ValueError` if the length or the PKCS7 padding is invalid."""
    decryptor = Cipher(algorithms.AES128(key), modes.CBC(iv)).decryptor()
    unpadder = PKCS7(algorithms.AES128.block_size).unpadder()
    return unpadder.update(decryptor.update(data) + decryptor.finalize()) + unpadder.finalize()
