"""Reads the speaker model's training clips. Their tracks and mouth patches are those that indexing computes."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import median_filter

from facetracks.models.arrays import BOX, CENTER_Y, HEIGHT, SIZE, Array, FloatArray, Indices, Mask, Records
from facetracks.models.imaging.geometry import compute_iou, to_square_boxes, to_windows
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.models.training.speaker.clips import Clip, Track
from facetracks.models.training.speaker.teacher import CROP_SCALE, CROP_SHIFT, CROP_SIZE, Teacher
from facetracks.transforms import storage
from facetracks.transforms.audio.reader import read_audio
from facetracks.transforms.audio.selection import get_audio_selection
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.indexing.analysis import analyze_chunk
from facetracks.transforms.indexing.user_code import UserCode
from facetracks.transforms.tracking.tracker import Tracker
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.stream_info import Chunk
from facetracks.transforms.video.timestamps import TimestampNormalizer

_SETTINGS = Settings(chunk_seconds=3600)  # each clip is one chunk
_VALIDATION_STRIDE = 6  # every sixth monologue speaker is never trained on
_MIN_SPEAKER_HEIGHT = 0.6  # relative to the usual height of a monologue's largest face
_MIN_LABEL_IOU = 0.3
_CROP_SMOOTHING_FRAMES = 13
_CROP_BORDER_LUMA = 110

type LabelRow = dict[str, str]


class TrackedClip(NamedTuple):
    faces: Records  # `TRACKED_FACE_DTYPE`, sorted by track and frame
    times: FloatArray  # one value per frame
    starts_shot: Mask  # one value per frame
    samples: Array  # int16, from time 0; empty without audio
    size: Array  # the display width and height


class _TrackLabel(NamedTuple):
    rows: Indices  # of `TrackedClip.faces`
    person: str  # empty if unknown
    is_speaker: bool | None  # None if unknown


def list_monologues(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the paths of the training clips, and those of the validation clips."""
    paths = sorted(directory.glob("*.mp4"))
    validation_speakers = sorted({_get_monologue_speaker(path) for path in paths})[::_VALIDATION_STRIDE]
    validation_paths = [path for path in paths if _get_monologue_speaker(path) in validation_speakers]
    return [path for path in paths if path not in validation_paths], validation_paths


def read_monologue(path: Path, cache_directory: Path) -> Clip:
    """Return the clip at `path`, with only the tracks of its largest face, which is taken to be the speaker."""
    clip = read_tracked_clip(path, cache_directory)
    heights = clip.faces["face"][:, HEIGHT]
    max_heights = np.zeros(len(clip.times))
    np.maximum.at(max_heights, clip.faces["frame"], heights)
    tracks = []
    for rows in get_track_rows(clip.faces):
        frames = clip.faces["frame"][rows]
        is_largest = (heights[rows] == max_heights[frames]).mean() > 0.5
        if is_largest and np.median(heights[rows]) > _MIN_SPEAKER_HEIGHT * np.median(max_heights):
            tracks.append(Track(clip.times[frames], clip.faces["mouth"][rows], None, is_speaker=True))
    return Clip(path.name, _get_monologue_speaker(path), clip.samples, tuple(tracks), is_dialogue=False)


def read_dialogues(directory: Path, teacher: Teacher, cache_directory: Path) -> list[Clip]:
    """Return the clips in the utterances.csv of `directory`. Its faces.csv says which face is the speaker."""
    labels = read_face_labels(directory)
    speakers = {row["video"]: row["speaker"] for row in _read_csv(directory / "utterances.csv")}
    return [
        read_dialogue(directory / name, speakers[name] or name, labels[name], teacher, cache_directory)
        for name in sorted(speakers)
    ]


def read_dialogue(
    path: Path, speaker: str, labels: Sequence[LabelRow], teacher: Teacher, cache_directory: Path
) -> Clip:
    """Return the clip at `path`. The `teacher`, which is slow, labels only the tracks that are not known listeners."""
    clip = read_tracked_clip(path, cache_directory)
    track_labels = list(_generate_track_labels(clip, labels))
    candidate_rows = [label.rows for label in track_labels if label.is_speaker is not False]
    cache_path = cache_directory / f"{path.name}.teacher.npz"
    logits = _cache_arrays(cache_path, partial(_run_teacher, teacher, path, clip, candidate_rows))["logits"]
    tracks = []
    for rows, person, is_speaker in track_labels:
        times = clip.times[clip.faces["frame"][rows]]
        teacher_logits = None if is_speaker is False else logits[rows]
        tracks.append(Track(times, clip.faces["mouth"][rows], teacher_logits, is_speaker, person))
    return Clip(path.name, speaker, clip.samples, tuple(tracks), is_dialogue=True)


def read_face_labels(directory: Path) -> dict[str, list[LabelRow]]:
    """Return the rows of the faces.csv in `directory`, by video name."""
    labels = defaultdict(list)
    for row in _read_csv(directory / "faces.csv"):
        labels[row["video"]].append(row)
    return labels


def match_label(clip: TrackedClip, label: LabelRow) -> int | None:
    """Return the row of `clip.faces` that best overlaps the box of `label`, if any does."""
    rows = np.flatnonzero(clip.faces["frame"] == int(label["frame"]))
    box = np.array([[float(label[name]) for name in "xywh"]]) * np.tile(clip.size, 2)
    iou = compute_iou(np.ascontiguousarray(clip.faces["face"][rows, BOX]), box.astype(np.float32))[:, 0]
    return int(rows[iou.argmax()]) if iou.max(initial=0) > _MIN_LABEL_IOU else None


def read_tracked_clip(path: Path, cache_directory: Path) -> TrackedClip:
    return TrackedClip(**_cache_arrays(cache_directory / f"{path.name}.npz", lambda: _track_clip(path)._asdict()))


def _get_monologue_speaker(path: Path) -> str:
    """Return the file name up to its first dot, which the parts of one source video have in common."""
    return path.name.split(".")[0]


def _read_csv(path: Path) -> list[LabelRow]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def get_track_rows(faces: Records) -> list[Indices]:
    return [np.flatnonzero(faces["track"] == track_id) for track_id in np.unique(faces["track"])]


def _generate_track_labels(clip: TrackedClip, labels: Sequence[LabelRow]) -> Iterator[_TrackLabel]:
    """Yield the majority of each track's `labels`. An unlabeled face beside the speaker is a listener."""
    votes: dict[int, Counter[tuple[str, bool]]] = defaultdict(Counter)
    for label in labels:
        if label["is_speaker"] and (row := match_label(clip, label)) is not None:
            votes[clip.faces["track"][row]][label["person"], label["is_speaker"] == "1"] += 1
    majorities = {track_id: counts.most_common(1)[0][0] for track_id, counts in votes.items()}
    speaker_ids = [track_id for track_id, (_, is_speaker) in majorities.items() if is_speaker]
    speaker_frames = clip.faces["frame"][np.isin(clip.faces["track"], speaker_ids)]
    for rows in get_track_rows(clip.faces):
        frames = clip.faces["frame"][rows]
        is_beside_speaker = np.isin(frames, speaker_frames).mean() >= 0.5
        person, is_speaker = majorities.get(clip.faces["track"][rows[0]], ("", False if is_beside_speaker else None))
        yield _TrackLabel(rows, person, is_speaker)


def _cache_arrays(path: Path, compute_arrays: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    if not path.exists():
        file = io.BytesIO()
        np.savez(file, allow_pickle=False, **compute_arrays())
        storage.write_atomically(str(path), file.getvalue(), str(path.parent))
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def _track_clip(path: Path) -> TrackedClip:
    chunk = plan_chunks(str(path), _SETTINGS.chunk_seconds)[0]
    stream_info = chunk.stream_info
    observations = analyze_chunk(chunk, _SETTINGS, UserCode()).observations
    normalizer = TimestampNormalizer(stream_info.frame_rate, stream_info.is_broadcast)
    times, is_discontinuity, _ = normalizer.normalize_timestamps(observations.frame_records["pts_seconds"])
    tracker = Tracker(_SETTINGS, stream_info.display_size, stream_info.frame_rate)
    results = [tracker.push(observations, is_discontinuity), tracker.flush()]
    starts_shot = np.concatenate([result.starts_shot for result in results])
    faces = np.concatenate([result.faces for result in results])
    faces = faces[np.lexsort((faces["frame"], faces["track"]))]

    samples = np.empty(0, np.int16)
    if selection := get_audio_selection(stream_info, _SETTINGS):
        start_seconds = normalizer.time_map[0]["source_time"] - normalizer.time_map[0]["time"]
        first_position, last_position = observations.frame_records["position"][[0, -1]].tolist()
        sample_count = round(normalizer.duration * SAMPLE_RATE)
        samples = read_audio(
            stream_info, selection, start_seconds, sample_count, (first_position, last_position)
        ).samples
    return TrackedClip(faces, times, starts_shot, samples, np.array(stream_info.display_size))


def _run_teacher(teacher: Teacher, path: Path, clip: TrackedClip, track_rows: Sequence[Indices]) -> dict[str, Array]:
    """Return `logits`, with one value per row of `clip.faces`. It is NaN for the rows outside `track_rows`."""
    logits = np.full(len(clip.faces), np.nan, np.float32)
    if not len(clip.samples):
        return {"logits": logits}
    crops = _extract_teacher_crops(plan_chunks(str(path), _SETTINGS.chunk_seconds)[0], clip.faces)
    for rows in track_rows:
        logits[rows] = teacher.predict_logits(clip.times[clip.faces["frame"][rows]], crops[rows], clip.samples)
    return {"logits": logits}


def _extract_teacher_crops(chunk: Chunk, faces: Records) -> Array:
    """Return a (CROP_SIZE, CROP_SIZE) luma crop for each row of `faces`."""
    windows = to_windows(np.ascontiguousarray(faces["face"]))
    for rows in get_track_rows(faces):
        windows[rows] = median_filter(windows[rows], (_CROP_SMOOTHING_FRAMES, 1), mode="nearest")
    windows[:, CENTER_Y] += CROP_SHIFT * windows[:, SIZE]
    boxes = to_square_boxes(windows, CROP_SCALE)
    crops = np.zeros((len(faces), CROP_SIZE, CROP_SIZE), np.uint8)
    for number, frame in enumerate(decode_chunk(chunk)):
        luma = frame.picture.planes[0][:, : frame.picture.plane_widths[0]]
        scale_x, scale_y = np.divide(chunk.stream_info.display_size, luma.shape[::-1])
        for row in np.flatnonzero(faces["frame"] == number):
            x, y, size, _ = boxes[row]
            affine = np.array([[scale_x, 0, -x], [0, scale_y, -y]]) * CROP_SIZE / size
            crops[row] = cv2.warpAffine(luma, affine, (CROP_SIZE, CROP_SIZE), borderValue=(_CROP_BORDER_LUMA,))
    return crops
