"""Grouping of a video's clips into batches, the unit of work and of resuming."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from facetracks.transforms.export.clips import Clip, Row
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.sources import AudioLocation

# A batch ends after this much source time, even if the next one must decode part of the same chunk again.
_MAX_BATCH_SECONDS = 90.0
# The columns of `videos` that extraction reads. Their names and order are part of `Batch.name`.
_VIDEO_COLUMNS = (
    "video_id",
    "path",
    "stream",
    "frames",
    "duration",
    "settings",
    "time_map",
    "source_size",
    "source_modified",
    "model",
)
_VALIDATION_COLUMNS = ("width", "height", "damage")  # these only check the source, and are not part of `Batch.name`


@dataclass(frozen=True)
class Batch:
    """Clips of one video that are extracted in one decoding pass."""

    corpus: Corpus
    video: Row  # `_VIDEO_COLUMNS` and `_VALIDATION_COLUMNS` only
    keyframes: list[Row]  # entries of `videos.key_frames`, from the one before `clips` to the one after
    clips: list[Clip]  # sorted by `start_frame`
    audio_location: AudioLocation

    @cached_property
    def name(self) -> str:
        """The video id and a hash of everything that determines the batch's files.

        Existing corpora store this name, so a change to the hashed values makes them extract every clip again.
        """
        clip_keys = [(clip.clip_id, clip.start_time, clip.frame_count, clip.av_offset) for clip in self.clips]
        first_paths = list(self.corpus.get_clip_paths(self.clips[0]))  # these identify the format and dataset name
        video_key = {column: value for column, value in self.video.items() if column not in _VALIDATION_COLUMNS}
        key = ascii((video_key, clip_keys, self.corpus.options.sound_track, first_paths))
        if self.audio_location.indexed_audio not in ((None, None), (1, None)):
            key += ascii(self.audio_location.indexed_audio)
        if channels := self.corpus.options.audio_channels:
            key += ascii(channels)
        if self.corpus.options.keep_covered_mouths:
            key += "keep_covered_mouths"
        return f"{self.video['video_id']}/{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    @property
    def output_paths(self) -> list[str]:
        return [path for clip in self.clips for path in self.get_output_paths(clip)]

    def get_output_paths(self, clip: Clip) -> list[str]:
        paths = *self.corpus.get_clip_paths(clip), self.corpus.format_landmarks_path(clip.clip_id)
        return [path for path in paths if path]

    @property
    def duration_seconds(self) -> float:
        return sum(clip.end_time - clip.start_time for clip in self.clips)


class BatchResult(NamedTuple):
    error: str | None = None
    covered_clip_ids: tuple[str | None, ...] = ()  # these have no files, because their mouth is covered


def create_batches(corpus: Corpus, video: Row, clips: list[Clip], audio_location: AudioLocation) -> Iterator[Batch]:
    """Yield batches of `clips`, which are sorted by `start_frame`. Clips that need the same chunk share a batch."""
    keyframe_numbers = [keyframe["frame"] for keyframe in video["key_frames"] or ()]
    video_columns = {column: video[column] for column in _VIDEO_COLUMNS + _VALIDATION_COLUMNS}
    for group in _group_by_chunk(clips, keyframe_numbers):
        first_frame, end_frame = get_decode_range(group)
        first_index = max(bisect_right(keyframe_numbers, first_frame) - 1, 0)
        last_index = bisect_left(keyframe_numbers, end_frame)
        keyframes = video["key_frames"][first_index : last_index + 1]
        yield Batch(corpus, video_columns, keyframes, group, audio_location)


def get_decode_range(clips: list[Clip]) -> tuple[int, int]:
    """Return the first and end source frame of sorted `clips`, with one more on each side for the deinterlacer."""
    return max(clips[0].start_frame - 1, 0), max(clip.end_frame for clip in clips) + 1


def _group_by_chunk(clips: list[Clip], keyframe_numbers: list[int]) -> list[list[Clip]]:
    groups: list[list[Clip]] = []
    last_decoded_chunk = -1
    for clip in clips:
        first_frame, end_frame = get_decode_range([clip])
        starts_in_new_chunk = bisect_right(keyframe_numbers, first_frame) > last_decoded_chunk
        if starts_in_new_chunk or clip.start_time - groups[-1][0].start_time > _MAX_BATCH_SECONDS:
            groups.append([])
        groups[-1].append(clip)
        last_decoded_chunk = max(last_decoded_chunk, bisect_right(keyframe_numbers, end_frame - 1))
    return groups
