"""The output and the error type that the UDP, HTTP and HLS transports share."""

from dataclasses import dataclass


class StreamInterruptedError(Exception):
    """The stream stopped or lost data, and a new connection may succeed. The message is stored in `gaps.cause`."""


@dataclass(frozen=True, slots=True)
class Block:
    """Consecutive bytes of a stream."""

    data: bytes
    wall_time: float  # Unix time at which the first frame was broadcast, as far as it is known
    segment_number: int | None = None  # HLS media sequence number
    delay_seconds: float = 0.0  # for which it may have been available before it was read
