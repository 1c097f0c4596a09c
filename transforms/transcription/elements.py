"""The elements that pass between the steps of `TranscribeVideos`. They describe audio, and never contain it."""

import hashlib
from dataclasses import dataclass
from typing import Any

from facetracks.transforms.tables.transcripts import TranscriptRecord

type Interval = tuple[float, float]  # start and end, in seconds on the video's clock


@dataclass(frozen=True)
class AudioChunk:
    """The part of a video's audio that one worker call transcribes."""

    video_id: str
    record: TranscriptRecord
    audio: Any  # an `IndexedAudio`, whose module imports the decoders
    interval: Interval
    visible_speech: tuple[Interval, ...] | None  # where a visible face speaks; None to transcribe all speech

    @property
    def duration_seconds(self) -> float:
        start_time, end_time = self.interval
        return end_time - start_time

    @property
    def name(self) -> str:
        """A name that changes with everything that the chunk's text depends on."""
        digest = hashlib.sha256(repr((self.record, self.interval, self.visible_speech)).encode())
        return f"{self.video_id}-{digest.hexdigest()[:16]}"


@dataclass(frozen=True)
class ChunkResult:
    """The rows of `captions` for a chunk, or the error of a chunk or of a whole video."""

    video_id: str
    record: TranscriptRecord | None = None
    parquet_data: bytes = b""
    error: str | None = None
