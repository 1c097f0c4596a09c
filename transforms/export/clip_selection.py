"""Selection of a video's clips from the index tables, with a reason for each track that yields none."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.transforms import storage
from facetracks.transforms.captions.languages import normalize_language
from facetracks.transforms.export.clips import Clip, Row, TrackKey, format_clip_id, resample_frame_indices
from facetracks.transforms.export.intervals import TrackInterval, split_tracks
from facetracks.transforms.export.options import CLIP_FRAME_RATE, ExportOptions
from facetracks.transforms.export.pauses import fit_units_to_audio
from facetracks.transforms.export.segmentation import (
    MARGIN_SECONDS,
    Segment,
    attribute_units,
    find_speech_units,
    merge_units,
)
from facetracks.transforms.export.sources import LIVE_STREAM_REASON, get_indexed_audio
from facetracks.transforms.export.transcripts import TranscriptError, select_units
from facetracks.transforms.export.units import Loss, Unit
from facetracks.transforms.tables.file_reference import FileReference
from facetracks.transforms.tables.identities import get_identities_path
from facetracks.transforms.tables.reader import IndexReader, read_video_table

type TrackKeys = set[TrackKey]
type LevelReader = Callable[[Row], FloatArray | None]  # returns the audio levels of a video, if they are known

_MIN_OFFSET_CONFIDENCE = 0.9  # the `av_confidence` from which `av_offset` is corrected
_OFFSET_TOLERANCE_SECONDS = 0.04  # an `av_offset` up to this is within the measurement error
_UNIT_CONTEXT_SECONDS = 2  # units this near an interval can limit the margins of its clips
_FORCED_SPEAKING_PROBABILITY = 0.6  # above the speaking threshold, for exports that include silent faces
_EPSILON = 1e-6
# The `reason` of a track without clips is its largest loss, but release 0.4.0 has one name for these.
_NO_CAPTION_LOSSES = (Loss.NO_TEXT, Loss.PARTLY_VISIBLE, Loss.UNCERTAIN_SPEAKER)


class Selection(NamedTuple):
    clips: list[Clip]  # including the rejections
    lost_seconds: dict[str, float]  # by `Loss`: the speech that neither a clip nor a rejection accounts for


def query_matching_tracks(reader: IndexReader, where: str) -> TrackKeys:
    """Return the tracks that satisfy `where`, an SQL condition on the view `appearances`."""
    from facetracks.transforms.query.database import Index

    # The line break ends any trailing comment in `where`.
    rows = Index(reader).sql(f"SELECT video_id, track_id FROM appearances WHERE ({where}\n)")
    return set(zip(rows["video_id"].to_pylist(), rows["track_id"].to_pylist()))


def query_identity_ids(reader: IndexReader) -> dict[TrackKey, int]:
    """Return the `identity_id` of each track that has one."""
    if not storage.exists(get_identities_path(reader.path)):
        return {}
    from facetracks.transforms.query.database import Index

    rows = Index(reader).sql("SELECT video_id, track_id, identity_id FROM identities WHERE identity_id IS NOT NULL")
    video_ids, track_ids, identity_ids = rows.to_pydict().values()
    return dict(zip(zip(video_ids, track_ids), identity_ids))


def select_clips(
    reader: IndexReader, video: Row, options: ExportOptions, matching_tracks: TrackKeys | None, read_levels: LevelReader
) -> Selection:
    """Return the clips of `video` and a rejection for each track without one, sorted by `start_frame`.

    `matching_tracks` is None if there is no `where` condition. Raise `TranscriptError` if the transcript is unusable.
    """
    if not video["track_count"]:
        return Selection(
            [Clip.from_rejected_video(video, "no faces" if video["frames"] else "could not be indexed")], {}
        )
    if video["bookmark"]:
        return Selection([Clip.from_rejected_video(video, LIVE_STREAM_REASON)], {})
    if video["captions_error"]:
        raise TranscriptError(f"{video['captions_error']}; fix or delete the file, and run `facetracks index` again")

    # `av_offset` and `sound_language` describe only the audio that was indexed.
    track_number, channels = get_indexed_audio(video)
    uses_indexed_audio = options.sound_track in (None, track_number) and options.audio_channels in (None, channels)
    options = replace(options, correct_offset=options.correct_offset and uses_indexed_audio)
    audio_language = video["sound_language"] if uses_indexed_audio else None
    units = select_units(reader.read_video_table("captions", video["video_id"]), options.captions, audio_language)

    rejections = []
    accepted_tracks = {}
    for track in reader.read_video_table("tracks", video["video_id"]).to_pylist():
        if reason := _get_rejection_reason(track, options, bool(units), matching_tracks):
            rejections.append(Clip.from_rejected_track(track, reason))
        else:
            accepted_tracks[track["track_id"]] = track
    if accepted_tracks and units and (levels := read_levels(video)) is not None:
        units = fit_units_to_audio(units, levels)
    faces_files = reader.create_file_references("faces", [video["video_id"]]) if accepted_tracks else {}
    clips, lost_seconds = _segment_tracks(video, accepted_tracks, faces_files, units, options)
    clips = [clip if clip.text else replace(clip, language=normalize_language(audio_language)) for clip in clips]
    return Selection(sorted(clips + rejections, key=lambda clip: (clip.start_frame, clip.track_id)), lost_seconds)


def _get_rejection_reason(
    track: Row, options: ExportOptions, has_transcript: bool, matching_tracks: TrackKeys | None
) -> str | None:
    """Return the `reason` of the first filter that `track` fails, or None if it passes all of them."""
    is_matched = matching_tracks is None or (track["video_id"], track["track_id"]) in matching_tracks
    failed_by_reason = {
        "not matched by --where": not is_matched,
        "too short": track["duration"] < options.min_seconds - _EPSILON,
        "still photo": track["is_still"],
        "too small": track["height"] < options.min_height,
        "turned away": abs(track["yaw"]) > options.max_yaw,
        "blurred": track["sharpness"] < options.min_sharpness,
        "no sound": options.speaking_only and track["speaking_time"] is None,
        "not speaking": options.speaking_only and not track["speaking_time"],
        "lips and sound in doubt": options.speaking_only and (track["av_confidence"] or 0) < options.min_confidence,
        "no transcript": options.need_text and not (has_transcript and track["speaking_time"]),
    }
    return next((reason for reason, has_failed in failed_by_reason.items() if has_failed), None)


def _segment_tracks(
    video: Row, tracks: dict[int, Row], faces_files: dict[str, FileReference], units: list[Unit], options: ExportOptions
) -> Selection:
    """Return the clips in `tracks`, which are keyed by `track_id`, and a rejection for each track without one."""
    unit_starts = np.maximum.accumulate([unit.start for unit in units])
    unit_ends = np.maximum.accumulate([unit.end for unit in units])
    clips = []
    losses_by_track: dict[int, dict[str, float]] = {track_id: defaultdict(float) for track_id in tracks}
    for faces_path, faces_file in faces_files.items():
        faces = read_video_table("faces", [faces_path], video["video_id"])
        for interval in split_tracks(faces, tracks, video["damage"], options, bool(units)):
            nearby_units = None
            if units and interval.track["speaking_time"]:  # a face that never speaks gets no text
                first_unit = np.searchsorted(unit_ends, interval.times[0] - _UNIT_CONTEXT_SECONDS)
                end_unit = np.searchsorted(unit_starts, interval.end_time + _UNIT_CONTEXT_SECONDS)
                nearby_units = units[first_unit:end_unit]
            interval_clips, losses = _segment_interval(interval, nearby_units, options)
            clips += [
                replace(clip, clip_id=format_clip_id(video, clip), faces_file=faces_file) for clip in interval_clips
            ]
            for loss, seconds in losses.items():
                losses_by_track[interval.track["track_id"]][loss] += seconds

    lost_seconds: dict[str, float] = defaultdict(float)
    for losses in losses_by_track.values():
        for loss, seconds in losses.items():
            lost_seconds[loss] += seconds
    for track_id in tracks.keys() - {clip.track_id for clip in clips}:
        losses = losses_by_track[track_id]
        loss = max(losses, key=losses.__getitem__, default=Loss.HIDDEN)
        reason = "speaks no whole caption" if loss in _NO_CAPTION_LOSSES else str(loss)
        clips.append(replace(Clip.from_rejected_track(tracks[track_id], reason), speech_seconds=0.0))
    return Selection(clips, lost_seconds)


def _segment_interval(interval: TrackInterval, units: list[Unit] | None, options: ExportOptions) -> Selection:
    """Return the clips in `interval`, which consist of whole `units`. If that is None, they have no text."""
    if interval.loss:
        return Selection([], {interval.loss: float(interval.speech_durations.sum())})
    av_offset = _get_offset_correction(interval.track) if options.correct_offset else 0.0
    max_frame_count = int(options.max_clip_seconds * CLIP_FRAME_RATE + _EPSILON)
    max_seconds = max_frame_count / CLIP_FRAME_RATE
    speaking = interval.columns["speaking"]
    if units is None:
        if not options.speaking_only:
            speaking = np.maximum(speaking, _FORCED_SPEAKING_PROBABILITY)
        units = list(find_speech_units(interval.times, speaking, interval.end_time, max_seconds))
    else:
        if av_offset:  # captions are timed to the audio
            units = [replace(unit, start=unit.start - av_offset, end=unit.end - av_offset) for unit in units]
        units = list(attribute_units(units, interval.times, speaking, interval.end_time))

    clips = []
    lost_segments = []
    for segment in merge_units(units, float(interval.times[0]), interval.end_time, max_seconds):
        start_time, frame_count = _snap_to_frames(segment, interval, max_frame_count)
        if segment.loss or frame_count < options.min_seconds * CLIP_FRAME_RATE - _EPSILON:
            lost_segments.append(segment._replace(loss=segment.loss or Loss.TOO_SHORT))
        else:
            clips.append(_create_clip(interval, start_time, frame_count, av_offset, segment.units))
    return _account_for_speech(interval, clips, lost_segments)


def _account_for_speech(interval: TrackInterval, clips: list[Clip], lost_segments: list[Segment]) -> Selection:
    """Assign each frame of speech in `interval` to one of `clips`, or else to the loss of a segment at or near it."""
    durations = interval.speech_durations

    def take_seconds(start_time: float, end_time: float) -> float:
        frames = slice(*np.searchsorted(interval.times, [start_time - _EPSILON, end_time - _EPSILON]))
        seconds = float(durations[frames].sum())
        durations[frames] = 0
        return seconds

    clips = [replace(clip, speech_seconds=take_seconds(clip.start_time, clip.end_time)) for clip in clips]
    lost_seconds: dict[str, float] = defaultdict(float)
    for margin in (0, MARGIN_SECONDS):
        for segment in lost_segments:
            if segment.end > segment.start:
                lost_seconds[str(segment.loss)] += take_seconds(segment.start - margin, segment.end + margin)
    lost_seconds[Loss.NO_TEXT] += float(durations.sum())
    return Selection(clips, lost_seconds)


def _get_offset_correction(track: Row) -> float:
    """Return the `av_offset` of `track` in seconds if it is reliable and significant, or else 0."""
    if (track["av_confidence"] or 0) >= _MIN_OFFSET_CONFIDENCE and abs(track["av_offset"]) > _OFFSET_TOLERANCE_SECONDS:
        return float(round(track["av_offset"], 3))
    return 0.0


def _snap_to_frames(segment: Segment, interval: TrackInterval, max_frame_count: int) -> tuple[float, int]:
    """Return the start time and the frame count of the clip for `segment`.

    It starts at a source frame within one clip frame, if any, so that the two frame grids start aligned. Timed words
    may have hardly any margin, so their clip is rounded outwards.
    """
    frame_seconds = 1 / CLIP_FRAME_RATE
    rounding_seconds = frame_seconds / 2 if segment.units[0].is_word else 0
    index = int(np.searchsorted(interval.times, segment.start - frame_seconds / 2 - rounding_seconds))
    frame_time = float(interval.times[min(index, len(interval.times) - 1)])
    start_time = frame_time if frame_time - segment.start < frame_seconds else segment.start
    end_time = min(segment.end + rounding_seconds, interval.end_time)
    return start_time, min(round((end_time - start_time) * CLIP_FRAME_RATE), max_frame_count)


def _create_clip(
    interval: TrackInterval, start_time: float, frame_count: int, av_offset: float, units: Sequence[Unit]
) -> Clip:
    indices = resample_frame_indices(interval.times, start_time, frame_count)
    columns = {name: values[indices] for name, values in interval.columns.items()}
    duration = frame_count / CLIP_FRAME_RATE
    confidences = [unit.confidence for unit in units if unit.confidence is not None]
    return Clip(
        interval.track["video_id"],
        interval.track["track_id"],
        start_frame=int(columns["frame"][0]),
        end_frame=int(columns["frame"][-1]) + 1,
        start_time=start_time,
        end_time=round(start_time + duration, 6),
        frame_count=frame_count,
        av_offset=av_offset,
        text="".join(unit.separator + unit.text for unit in units).strip() or None,
        speaking=float(columns["speaking"].mean()),
        overlap=float(columns["has_other_speaker"].mean()),
        text_confidence=fmean(confidences) if confidences else None,
        yaw=float(np.median(columns["yaw"])),
        face_height=float(np.median(columns["h"])),
        language=units[0].language,
        person_id=interval.track["person_id"],
        words=[_to_word(unit, start_time, duration) for unit in units] if all(unit.is_word for unit in units) else None,
    )


def _to_word(unit: Unit, clip_start_time: float, clip_duration: float) -> Row:
    start, end = (round(min(max(time - clip_start_time, 0), clip_duration), 3) for time in (unit.start, unit.end))
    return {"start_time": start, "end_time": end, "text": unit.text}
