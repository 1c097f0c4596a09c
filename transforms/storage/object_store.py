"""The requests that `remote` needs from a store, and the translation of their errors to `OSError`."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import BinaryIO, Protocol

from facetracks.transforms.storage.paths import format_error, redact_path

type FileStat = tuple[int, float]  # the size in bytes, and the modification time in seconds since 1970

_ERRNO_BY_HTTP_STATUS: dict[int | None, int] = {
    HTTPStatus.UNAUTHORIZED: errno.EACCES,
    HTTPStatus.FORBIDDEN: errno.EACCES,
    HTTPStatus.NOT_FOUND: errno.ENOENT,
}


class ObjectStore(Protocol):
    """A flat map from URLs to objects. No URL is a pattern. Methods raise their client library's exceptions."""

    def stat(self, url: str) -> FileStat: ...

    def list(self, prefix: str, recursive: bool) -> Iterator[tuple[str, FileStat]]:
        """Yield the objects whose URLs start with `prefix`.

        Unless `recursive` is set, a subdirectory's objects may be replaced by its URL with a trailing slash.
        """

    def open(self, url: str) -> BinaryIO: ...

    def read(self, url: str) -> bytes:
        """Return one whole version of the object, even while it is being replaced."""

    def write(self, url: str, data: bytes) -> None: ...

    def delete(self, url: str) -> None: ...


@contextmanager
def translate_errors(url: str) -> Iterator[None]:
    """Raise any exception of the block as the `OSError` subclass that a local file would raise, in one line."""
    try:
        yield
    except Exception as error:
        cause = _unwrap_beam_error(error)
        status = get_http_status(cause)
        error_number = _ERRNO_BY_HTTP_STATUS.get(status) or getattr(cause, "errno", None) or errno.EIO
        raise OSError(error_number, _describe_error(cause, error_number, url), redact_path(url)) from error


def get_http_status(error: BaseException) -> int | None:
    """Return the HTTP status in an exception of boto3, Beam or the Google, Azure or HDFS client, if it has one."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _unwrap_beam_error(error: BaseException) -> BaseException:
    """Return the client's exception from a `BeamIOError`, whose own message is the `repr` of a dictionary."""
    while details := getattr(error, "exception_details", None):
        error = next(iter(details.values()))
    return error


def _describe_error(error: BaseException, error_number: int, url: str) -> str:
    response = getattr(error, "response", None)
    if not isinstance(response, dict):
        return os.strerror(error_number) if get_http_status(error) == HTTPStatus.NOT_FOUND else format_error(error, url)
    details = response.get("Error", {})
    code = details.get("Code")
    if code in ("404", "NoSuchKey"):
        return os.strerror(errno.ENOENT)
    message = " ".join(f"{code}: {details.get('Message')}".split())
    return f"{os.strerror(error_number)} ({message})"
