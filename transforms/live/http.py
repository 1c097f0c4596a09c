"""HTTP transport: a stream that is one endless response, and the requests that HLS makes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import responses

import requests
import urllib3

from facetracks.transforms.live.block import Block, StreamInterruptedError
from facetracks.transforms.video.container import UnreadableVideoError

_TIMEOUT_SECONDS = 10
_MAX_READ_BYTES = 1 << 16
_UNBOUNDED_CONTENT_LENGTH = 2**31 - 1  # some servers declare this length, or a larger one, for a live stream


@contextmanager
def open_response(session: requests.Session, url: str, byte_range: range | None = None) -> Iterator[requests.Response]:
    """Send a streaming GET request.

    A network error or an unexpected status raises `StreamInterruptedError`. Its message omits `url`, which may
    contain a token.
    """
    headers = {"Range": f"bytes={byte_range.start}-{byte_range.stop - 1}"} if byte_range else {}
    expected_status = HTTPStatus.PARTIAL_CONTENT if byte_range else HTTPStatus.OK
    try:
        with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
            if response.status_code != expected_status:
                phrase = responses.get(response.status_code, "")  # the server's own phrase may quote the URL
                raise StreamInterruptedError(f"the server answered {response.status_code} {phrase}".rstrip())
            yield response
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise StreamInterruptedError(_format_network_error(error)) from None


def read_body(response: requests.Response) -> Iterator[bytes]:
    """Yield the body as it arrives, without waiting for a buffer to fill."""
    while data := response.raw.read1(_MAX_READ_BYTES, decode_content=True):
        yield data


def read_http_blocks(response: requests.Response, prefix: bytes) -> Iterator[Block]:
    """Yield an endless response, of which `prefix` has been read. Raise `StreamInterruptedError` when it ends."""
    if _is_static_file(response, len(prefix)):
        raise UnreadableVideoError(
            "the URL is a file or a web page, not a live stream: download a file and use `facetracks index`"
        )
    if prefix:
        yield Block(prefix, time.time())
    for data in read_body(response):
        yield Block(data, time.time())
    raise StreamInterruptedError("the server closed the connection")


def _is_static_file(response: requests.Response, bytes_read: int) -> bool:
    if "Content-Length" not in response.headers:
        return False
    content_length = (response.raw.length_remaining or 0) + bytes_read
    is_seekable = response.headers.get("Accept-Ranges") == "bytes"
    return is_seekable or 0 < content_length < _UNBOUNDED_CONTENT_LENGTH


def _format_network_error(error: BaseException) -> str:
    """Describe the root cause of `error`. The outer exceptions quote the URL."""
    root_cause = error
    while cause := root_cause.__cause__ or root_cause.__context__:
        root_cause = cause
    if isinstance(root_cause, TimeoutError):
        return f"nothing came for {_TIMEOUT_SECONDS} s"
    description = getattr(root_cause, "strerror", None) or type(root_cause).__name__
    description, _, _ = description.partition(", certificate is not valid for")  # the host may be a redirect's
    return f"the connection failed ({description})"
