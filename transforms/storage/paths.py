"""Operations on path strings. A path is a local path or a URL."""

import hashlib
import os
import re
from urllib.parse import urlsplit, urlunsplit

type PathLike = str | bytes | os.PathLike[str]

_URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_STREAM_SCHEMES = ("ftp", "http", "https", "rtmp", "rtmps", "rtp", "rtsp", "srt", "udp")
_OBJECT_STORE_PREFIXES = ("s3://", "gs://", "azfs://", "hdfs://")


def is_url(path: str) -> bool:
    return "://" in path and _URL_SCHEME.match(path) is not None  # the first test is several times faster


def is_stream_url(path: str) -> bool:
    return path.lower().startswith(("http://", "https://", "udp://"))


def resolve_path(path: PathLike) -> str:
    """Return the canonical form of `path`: a URL, or an absolute local path without symbolic links."""
    text = os.fsdecode(path)
    if text.startswith(_OBJECT_STORE_PREFIXES):
        scheme, separator, location = text.partition("://")
        return scheme + separator + location.rstrip("/")
    return text if is_url(text) else os.path.realpath(text)


def join_path(directory: str, *names: str) -> str:
    return "/".join([directory.rstrip("/"), *names])


def redact_path(path: str) -> str:
    """Return `path` for tables and messages: valid Unicode, without a URL's credentials or tokens."""
    if path.startswith(_OBJECT_STORE_PREFIXES):  # "?" and "#" are ordinary characters in an object's name
        path = re.sub(r"^(\w+://)[^/]*@", r"\1", path)
    elif is_url(path):
        url = urlsplit(path)
        host = url.netloc.rpartition("@")[2]
        if url.scheme in _STREAM_SCHEMES:  # any part after the host can be a secret
            is_redacted = re.fullmatch(r"/[0-9a-f]{16}", url.path) and not url.query
            name = url.path[1:] if is_redacted else hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
            return f"{url.scheme}://{host}/{name}"
        # On another file system, a question mark can be part of a file's name.
        is_query_string = "=" in url.query
        path = urlunsplit((url.scheme, host, url.path, "" if is_query_string else url.query, ""))
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def format_error(error: BaseException, path: str) -> str:
    """Return the message of `error` as one line, with `path` redacted."""
    message = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(message.replace(path, redact_path(path)).split())
