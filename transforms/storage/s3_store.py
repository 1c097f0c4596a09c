"""S3, through the boto3 client that Beam configures.

Beam's own S3 file system creates a client per request, cannot write an empty object on AWS, cannot list a single
directory, and can mix two versions of an object in one read.
"""

import io
import random
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, BinaryIO, cast

from facetracks.transforms.storage.object_store import FileStat, get_http_status

_RETRY_DELAYS_SECONDS = (1, 2, 4, 8)  # in addition to boto3's own retries, which do not cover a response's body


class S3Store:
    def __init__(self, client: Any) -> None:
        self._client = client
        # With more concurrent requests than pooled connections, urllib3 logs a warning for each.
        self._connection_slots = threading.Semaphore(self._client.meta.config.max_pool_connections)

    def stat(self, url: str) -> FileStat:
        response = self._call(lambda: self._client.head_object(**_parse_url(url)))
        return _to_stat(response["ContentLength"], response)

    def list(self, prefix: str, recursive: bool) -> Iterator[tuple[str, FileStat]]:
        bucket = _parse_url(prefix)["Bucket"]
        for page in self._list_pages(prefix, recursive):
            for entry in page.get("Contents", []):
                yield f"s3://{bucket}/{entry['Key']}", _to_stat(entry["Size"], entry)
            for entry in page.get("CommonPrefixes", []):
                yield f"s3://{bucket}/{entry['Prefix']}", (0, 0.0)

    def list_etags(self, prefix: str) -> Iterator[tuple[str, str]]:
        """Yield the URL and the ETag of each object that starts with `prefix`, in one directory."""
        bucket = _parse_url(prefix)["Bucket"]
        for page in self._list_pages(prefix, recursive=False):
            yield from ((f"s3://{bucket}/{entry['Key']}", entry["ETag"]) for entry in page.get("Contents", []))

    def open(self, url: str) -> BinaryIO:
        return cast(BinaryIO, _S3Reader(self._client, url))

    def read(self, url: str) -> bytes:
        return cast(bytes, self._call(lambda: self._client.get_object(**_parse_url(url))["Body"].read()))

    def write(self, url: str, data: bytes) -> None:
        self._call(lambda: self._client.put_object(**_parse_url(url), Body=data))

    def delete(self, url: str) -> None:
        self._call(lambda: self._client.delete_object(**_parse_url(url)))

    def _list_pages(self, prefix: str, recursive: bool) -> Iterator[dict[str, Any]]:
        bucket, key_prefix = _parse_url(prefix).values()
        arguments = {"Bucket": bucket, "Prefix": key_prefix} | ({} if recursive else {"Delimiter": "/"})
        while True:
            page = self._call(lambda: self._client.list_objects_v2(**arguments))
            yield page
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def _call[Result](self, send_request: Callable[[], Result]) -> Result:
        with self._connection_slots:
            return _call_with_retries(send_request)


class _S3Reader(io.RawIOBase):
    """Reads the version of an object that existed when it was opened. Consecutive reads share one response."""

    def __init__(self, client: Any, url: str) -> None:
        self._body: Any = None  # the response that continues at `_position`
        self._position = 0
        self._client = client
        self._location = _parse_url(url)
        response = _call_with_retries(lambda: client.head_object(**self._location))
        self._size: int = response["ContentLength"]
        self._etag = response["ETag"]

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = max(0, offset + (0, self._position, self._size)[whence])
        if position != self._position:
            self._close_body()
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        if self._position >= self._size:
            return b""
        data = _call_with_retries(lambda: self._read_body(None if size < 0 else size))
        self._position += len(data)
        return data

    def close(self) -> None:
        self._close_body()
        super().close()

    def _read_body(self, size: int | None) -> bytes:
        try:
            if self._body is None:
                byte_range = f"bytes={self._position}-"
                self._body = self._client.get_object(**self._location, Range=byte_range, IfMatch=self._etag)["Body"]
            return cast(bytes, self._body.read(size))
        except Exception as error:
            self._close_body()
            if get_http_status(error) == HTTPStatus.PRECONDITION_FAILED:
                raise OSError("the object was replaced while it was being read") from error
            raise

    def _close_body(self) -> None:
        if self._body is not None:
            self._body.close()
            self._body = None


def _parse_url(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _to_stat(size: int, response: dict[str, Any]) -> FileStat:
    # A listing can have fractions of a second, which the response to a HEAD request lacks.
    return size, response["LastModified"].replace(microsecond=0).timestamp()


def _is_transient(error: Exception) -> bool:
    from botocore import exceptions  # type: ignore[import-untyped]
    from urllib3.exceptions import HTTPError

    if status := get_http_status(error):
        return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS
    network_errors = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError
    return isinstance(error, network_errors)


def _call_with_retries[Result](send_request: Callable[[], Result]) -> Result:
    for delay_seconds in _RETRY_DELAYS_SECONDS:
        try:
            return send_request()
        except Exception as error:
            if not _is_transient(error):
                raise
        time.sleep(delay_seconds * random.uniform(0.5, 1))
    return send_request()
