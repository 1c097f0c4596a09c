"""The plan of an export: the clips of every video in an index. Planning decodes nothing and writes nothing."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from facetracks.models.arrays import FloatArray
from facetracks.transforms.export.audio_levels import LevelRequest, read_levels
from facetracks.transforms.export.batches import Batch, create_batches
from facetracks.transforms.export.clip_filters import (
    CLIP_WHERE_REASON,
    OTHER_LANGUAGE_REASON,
    find_other_language_clips,
    find_unmatched_clips,
)
from facetracks.transforms.export.clip_selection import query_identity_ids, query_matching_tracks, select_clips
from facetracks.transforms.export.clips import CLIPS_SCHEMA, Clip, Row, TrackKey
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.options import CLIP_FRAME_RATE, ExportOptions
from facetracks.transforms.export.sources import AudioLocation, is_fast_indexed, is_source_available
from facetracks.transforms.export.split_history import SPLIT_CONFLICT_REASON, SpeechTrack
from facetracks.transforms.export.splits import compute_content_hash
from facetracks.transforms.export.transcripts import TranscriptError
from facetracks.transforms.tables.reader import IndexReader, to_video_dicts

_FAST_INDEX_ERROR = "indexed with --fast, which measures too few frames"
_FAILED_ROW_ERROR = "it could not be indexed, so its earlier clips are kept: run `facetracks index` on it again"
# Release 0.4.0 indexed a moved file a second time, and its indexes still have both entries.
_MOVED_REASON = "moved, and exported from its new place"


@dataclass
class ExportPlan:
    """The clips to export. A mapping is keyed by video id, unless it is keyed by track."""

    videos: dict[str, Row]
    clips: dict[str, list[Clip]] = field(default_factory=dict)  # including the rejections
    video_errors: dict[str, str] = field(default_factory=dict)
    content_hashes: dict[str, str] = field(default_factory=dict)  # of the videos that have clips
    unavailable_video_ids: set[str] = field(default_factory=set)  # these have clips, but a missing or changed source
    lost_seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # see `Selection`
    audio_locations: dict[str, AudioLocation] = field(default_factory=dict)  # of the videos that have clips
    identity_ids: dict[TrackKey, int] = field(default_factory=dict)
    track_start_frames: dict[TrackKey, int] = field(default_factory=dict)  # in the videos that have clips
    # The videos whose clips follow the times of the transcript alone, until their audio levels are measured.
    level_requests: dict[str, LevelRequest] = field(default_factory=dict)

    @classmethod
    def from_index(cls, reader: IndexReader, corpus: Corpus) -> ExportPlan:
        plan = cls({video["video_id"]: video for video in to_video_dicts(reader.videos)})
        plan.identity_ids = query_identity_ids(reader)
        plan._select_clips(reader, corpus)
        plan._filter_clips(corpus.options)
        plan._locate_sources(reader, corpus.options)
        return plan

    def reject_clips(self, clip_ids: Collection[str | None], reason: str) -> None:
        for video_id, clips in self.clips.items():
            self.clips[video_id] = [clip.reject(reason) if clip.clip_id in clip_ids else clip for clip in clips]

    def sum_speech_seconds(self, clip_errors: Collection[str]) -> dict[str, float]:
        """Return the seconds of visible speech by outcome. `clip_errors` has the ids of the failed clips."""
        totals: dict[str, float] = defaultdict(float)
        for video_id, clips in self.clips.items():
            for reason, seconds in self.lost_seconds.get(video_id, {}).items():
                totals[str(reason)] += seconds
            for clip in clips:
                outcome = clip.reason or ("exported with text" if clip.text else "exported without text")
                has_failed = clip.clip_id in clip_errors or video_id in self.video_errors
                totals["failed" if has_failed else outcome] += clip.speech_seconds
        return {outcome: round(seconds, 3) for outcome, seconds in totals.items() if seconds}

    def fail_unreadable_videos(self, exported_video_ids: Collection[str]) -> None:
        """Record an error for each of `exported_video_ids` that has no frames now, since its clips are out of date."""
        for video_id, video in self.videos.items():
            if video_id in exported_video_ids and not video["frames"]:
                self.video_errors[video_id] = _FAILED_ROW_ERROR

    def find_predecessor_ids(self, previous_clips: pa.Table) -> dict[str, str]:
        """Return, by video id, the video of `previous_clips` that it replaced in the index, such as a partial copy."""

        def get_location(row: Row) -> tuple[str, str]:
            _, _, program = row["video_id"].partition("-")
            return row["path"], program

        rows = previous_clips.select(["video_id", "path"]).to_pylist()
        replaced_ids = {get_location(row): row["video_id"] for row in rows if row["video_id"] not in self.videos}
        locations = {video_id: get_location(video) for video_id, video in self.videos.items()}
        return {video_id: replaced_ids[key] for video_id, key in locations.items() if key in replaced_ids}

    def get_accepted_clips(self, video_id: str) -> list[Clip]:
        return [clip for clip in self.clips[video_id] if clip.clip_id]

    def list_speech_tracks(self) -> list[SpeechTrack]:
        tracks = []
        for video_id in self.videos:
            clips_by_track = defaultdict(list)
            for clip in self.get_accepted_clips(video_id):
                clips_by_track[clip.track_key].append(clip)
            for key, clips in clips_by_track.items():
                milliseconds = sum(clip.frame_count for clip in clips) * 1000 // CLIP_FRAME_RATE
                track = SpeechTrack(
                    video_id,
                    track_id=key[1],
                    start_frame=self.track_start_frames[key],
                    identity_id=self.identity_ids.get(key),
                    content_hash=self.content_hashes[video_id],
                    milliseconds=milliseconds,
                    has_text=any(clip.text for clip in clips),
                )
                tracks.append(track)
        return tracks

    def reject_clips_without_split(self, splits: Mapping[TrackKey, str]) -> None:
        clips = (clip for video_id in self.videos for clip in self.get_accepted_clips(video_id))
        self.reject_clips({clip.clip_id for clip in clips if clip.track_key not in splits}, SPLIT_CONFLICT_REASON)

    def get_protected_video_ids(self) -> set[str]:
        """Return the videos whose existing clips must not be deleted, because they cannot be extracted again."""
        return self.unavailable_video_ids | self.video_errors.keys()

    def create_batches(self, corpus: Corpus) -> list[Batch]:
        return [
            batch
            for video_id, video in self.videos.items()
            if (clips := self.get_accepted_clips(video_id))
            for batch in create_batches(corpus, video, clips, self.audio_locations[video_id])
        ]

    def build_clips_table(
        self, corpus: Corpus, splits: Mapping[TrackKey, str], clip_errors: Mapping[str, str]
    ) -> pa.Table:
        """Return the `clips` table. `clip_errors` is keyed by clip id."""
        rows = []
        for video_id in self.videos:
            for clip in self.clips[video_id]:
                row = self._to_row(clip) | {"clip_id": None}
                error = clip_errors.get(clip.clip_id) if clip.clip_id else self.video_errors.get(video_id)
                if error:
                    row.update(status="failed", reason=error)
                elif clip.clip_id:
                    paths = corpus.get_clip_paths(clip)
                    row.update(status="exported", clip_id=clip.clip_id, split=splits[clip.track_key])
                    row.update(video_file=paths.video, sound_file=paths.audio)
                else:
                    row.update(status="rejected")
                rows.append(row)
        return pa.Table.from_pylist(rows, CLIPS_SCHEMA)

    def _select_clips(self, reader: IndexReader, corpus: Corpus) -> None:
        """Fill `clips`, `lost_seconds`, `level_requests` and `video_errors`."""
        options = corpus.options
        read_video_levels = partial(self._read_or_request_levels, reader, corpus)
        matching_tracks = query_matching_tracks(reader, options.where) if options.where else None
        requested_video_ids = self.videos if matching_tracks is None else {video_id for video_id, _ in matching_tracks}
        for video_id, video in self.videos.items():
            if video_id in requested_video_ids and is_fast_indexed(video):
                self.video_errors[video_id] = _FAST_INDEX_ERROR
                continue
            try:
                selection = select_clips(reader, video, options, matching_tracks, read_video_levels)
                self.clips[video_id], self.lost_seconds[video_id] = selection
            except TranscriptError as error:
                self.video_errors[video_id] = str(error)
        for video_id, message in self.video_errors.items():
            rejection = Clip.from_rejected_video(self.videos[video_id], message)
            speech_seconds = reader.read_video_table("tracks", video_id)["speaking_time"].drop_null().to_pylist()
            self.clips[video_id] = [replace(rejection, speech_seconds=sum(speech_seconds))]

    def _read_or_request_levels(self, reader: IndexReader, corpus: Corpus, video: Row) -> FloatArray | None:
        levels = read_levels(corpus, video)
        if levels is None and is_source_available(video):
            location = _locate_audio(reader, video, corpus.options)
            self.level_requests[video["video_id"]] = LevelRequest(corpus, video, location)
        return levels

    def _filter_clips(self, options: ExportOptions) -> None:
        def list_accepted_clips() -> list[Clip]:
            return [clip for video_id in self.videos for clip in self.get_accepted_clips(video_id)]

        if options.clip_where:
            rows = (self._to_row(clip) for clip in list_accepted_clips())
            self.reject_clips(find_unmatched_clips(rows, options.clip_where), CLIP_WHERE_REASON)
        self.reject_clips(find_other_language_clips(list_accepted_clips(), options), OTHER_LANGUAGE_REASON)

    def _locate_sources(self, reader: IndexReader, options: ExportOptions) -> None:
        """Fill the mappings of the videos that have clips, and reject the old entry of each moved source."""
        for video_id, video in self.videos.items():
            if self.get_accepted_clips(video_id):
                tracks = reader.read_video_table("tracks", video_id)
                self.content_hashes[video_id] = compute_content_hash(video, tracks)
                for track_id, start_frame in zip(tracks["track_id"].to_pylist(), tracks["start_frame"].to_pylist()):
                    self.track_start_frames[video_id, track_id] = start_frame
                self.audio_locations[video_id] = _locate_audio(reader, video, options)
        available_video_ids = {
            video_id for video_id in self.content_hashes if is_source_available(self.videos[video_id])
        }
        available_hashes = {self.content_hashes[video_id] for video_id in available_video_ids}
        for video_id in self.content_hashes.keys() - available_video_ids:
            if self.content_hashes[video_id] in available_hashes:
                self.clips[video_id] = [Clip.from_rejected_video(self.videos[video_id], _MOVED_REASON)]
                del self.lost_seconds[video_id]
            else:
                self.unavailable_video_ids.add(video_id)

    def _to_row(self, clip: Clip) -> Row:
        """Return the columns of `clips` that do not depend on the extraction."""
        path = self.videos[clip.video_id]["path"]
        return vars(clip) | {
            "frames": clip.frame_count,
            "path": path,
            "identity_id": self.identity_ids.get(clip.track_key),
        }


def _locate_audio(reader: IndexReader, video: Row, options: ExportOptions) -> AudioLocation:
    shots = reader.read_video_table("shots", video["video_id"])
    return AudioLocation.from_video(video, shots, options.sound_track, options.audio_channels)
