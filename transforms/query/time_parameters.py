"""The `time` of a named query: seconds from the first frame, or a timecode."""

import math
import re
from typing import NamedTuple

from facetracks.transforms.core.errors import UsageError

_TIMECODE_PATTERN = re.compile(r"(\d{1,2}):([0-5]\d):([0-5]\d)[:;](\d{2,3})")

_SECONDS_PATTERN = re.compile(r"(\d+:){0,2}\d+(\.\d*)?")


class TimeParameters(NamedTuple):
    """The arguments that `_resolve_time` in macros.sql takes. One of them is None."""

    seconds: float | None
    timecode: str | None  # HH:MM:SS:FF


def parse_time(time: float | str) -> TimeParameters:
    """Parse a number of seconds, or a text with seconds, M:SS, H:MM:SS or a timecode. Raise `UsageError` if invalid."""
    if not isinstance(time, str):
        if math.isfinite(time):
            return TimeParameters(float(time), None)
    elif timecode := normalize_timecode(time.strip()):
        return TimeParameters(None, timecode)
    elif (seconds := parse_seconds(time.strip())) is not None:
        return TimeParameters(seconds, None)
    raise UsageError(
        f"time (--time) must be seconds or H:MM:SS from the first frame, or a timecode HH:MM:SS:FF, got {time!r}"
    )


def parse_seconds(text: str) -> float | None:
    """Convert seconds, M:SS or H:MM:SS to seconds. Return None if `text` is none of those."""
    if not _SECONDS_PATTERN.fullmatch(text):
        return None
    return float(sum(float(field) * 60**exponent for exponent, field in enumerate(reversed(text.split(":")))))


def normalize_timecode(text: str) -> str | None:
    """Return `text` as HH:MM:SS:FF, or None if it is not a timecode. The video decides whether frames are dropped."""
    match = _TIMECODE_PATTERN.fullmatch(text)
    return ":".join(field.zfill(2) for field in match.groups()) if match else None
