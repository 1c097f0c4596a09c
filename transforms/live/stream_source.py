"""A stream's URL and identity, and the updates of a watch. Importing this module loads no decoder."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.core.source_file import compute_digest
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.storage.paths import is_stream_url
from facetracks.transforms.tables.index_directory import IndexDirectory

_NAME_PATTERN = re.compile(r"\w[\w.-]*")
_VIDEO_ID_PATTERN = re.compile(r"[0-9a-f]{16}")


def format_origin(url: str) -> str:
    """Return the scheme, host and port of `url`. Any other part may be secret, and must not be stored or printed."""
    scheme = url.partition("://")[0].lower()
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return f"{scheme}://..."
    if "@" in parts.fragment:  # a "#" in the password made the user look like the host
        return f"{scheme}://..."
    host = parts.hostname or ""
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}" if port is None else f"{scheme}://{host}:{port}"


@dataclass(frozen=True)
class StreamSource:
    """A live stream. The URL fragment `#2` selects program 2 of a multiplex.

    Attributes:
        name: The user's name for the stream, or the `video_id` of a stream to continue. If it is given, it alone
            identifies the stream.
    """

    url: str = field(repr=False)
    settings: Settings = field(default_factory=Settings)
    name: str | None = None

    def __post_init__(self) -> None:
        if problem := self._find_problem():
            raise UsageError(f"{format_origin(self.url)}: {problem}")

    @property
    def is_udp(self) -> bool:
        return self.url.lower().startswith("udp://")

    @property
    def program(self) -> int | None:
        fragment = urlsplit(self.url).fragment
        return int(fragment) if fragment else None

    @property
    def is_named_by_id(self) -> bool:
        return bool(self.name and _VIDEO_ID_PATTERN.fullmatch(self.name))

    @property
    def id(self) -> str:
        """The `video_id`."""
        if self.name is None:
            return compute_digest(self._canonical_url)
        return self.name if self.is_named_by_id else compute_digest(f"stream {self.name}")

    @property
    def path(self) -> str:
        """The text that stands for the stream in tables and messages."""
        return f"{format_origin(self.url)}/{self.name or self.id}"

    def lock(self, index_directory: IndexDirectory, should_cancel: Callable[[], bool]) -> AbstractContextManager[None]:
        """Return the lock that the only writer of this stream's rows holds."""
        return lock_directory(index_directory.get_work_directory(self.id), f"watching {self.path}", should_cancel)

    @property
    def _canonical_url(self) -> str:
        """The whole URL, with its query sorted by parameter name. Stored ids depend on this format."""
        parts = urlsplit(self.url)
        program = "" if self.program is None else f"#{self.program}"
        parameters = parse_qsl(parts.query, keep_blank_values=True, errors="backslashreplace")
        query = "".join(f"&{name}={value}" for name, value in sorted(parameters, key=itemgetter(0)))
        text = f"{parts.scheme}://{parts.netloc}{parts.path}{program}{query}"
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")

    def _find_problem(self) -> str | None:
        """Return why the stream is invalid, without quoting its URL or a name that may be a part of the URL."""
        if not is_stream_url(self.url):
            return "the scheme of a stream URL must be http, https or udp"
        if not _has_valid_address(self.url):
            return "the URL has no host or no valid port"
        fragment = urlsplit(self.url).fragment
        if fragment and not fragment.isdecimal():
            return "the URL fragment must be a program number, such as #2"
        if self.name is not None and not _NAME_PATTERN.fullmatch(self.name):
            return 'in NAME=URL, the name must consist of letters, digits, "_", "." and "-"'
        return None


def _has_valid_address(url: str) -> bool:
    """Return whether a UDP `url` has a port, or an HTTP `url` has a host."""
    try:
        parts = urlsplit(url)
        if parts.scheme == "udp":
            return bool(parts.port)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


@dataclass(frozen=True)
class Update:
    """The state of a file or a stream after a change.

    Attributes:
        video: Its row of `videos`.
        notices: Messages for the operator of the job.
        frames: The number of frames that a stream has added since its previous update. It is 0 for a file.
        faces: The number of faces in those frames.
    """

    video: dict[str, Any]
    notices: tuple[str, ...] = ()
    frames: int = 0
    faces: int = 0

    @property
    def is_final(self) -> bool:
        return bool(self.video["status"] != "live")
