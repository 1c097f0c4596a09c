"""Clusters the tracks of a video into people, and selects each track's thumbnail."""

import itertools
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from facetracks.models.appearance.context import describe_clothes, describe_layout
from facetracks.models.appearance.embedder import Embedder, align_face, encode_aligned_face
from facetracks.models.appearance.head_crop import decode_head_crop, encode_thumbnail, to_head_crop_face
from facetracks.models.arrays import HEIGHT, LOGIT, FaceRow, Faces, FloatArray, Indices, Records
from facetracks.models.imaging.geometry import compute_iou, estimate_pose, find_background_faces, logit_to_probability
from facetracks.models.numeric.vectors import normalize_vectors
from facetracks.transforms.tracking import track_similarity

_MAX_CROPS_PER_TRACK = 3
_MIN_CROP_IOU = 0.5  # between the face of a head crop and that of its track
_MIN_CLEAR_PIXELS = 40
_MIN_CLEAR_LOGIT = 3.0
_MAX_CLEAR_YAW_DEGREES = 55
_CENTROID_PASS_COUNT = 2
# These limits bound the time per track and the memory. The most recent items are retained.
_BATCH_SIZE = 500  # tracks that are clustered together
_MAX_EXEMPLARS_PER_PERSON = 8
_MAX_EXEMPLARS = 3000
_MAX_CALIBRATION_PAIRS = 5000
_DISTANT_PAST_FRAME = -(2**40)


class _HeadCrop(NamedTuple):
    quality: float
    frame: int
    jpeg: bytes
    face: FaceRow
    luma_weights: list[float]


class _Appearance(NamedTuple):
    thumbnail: bytes
    other_faces: list[bytes]
    embedding: FloatArray
    clothes: FloatArray
    layout: FloatArray


@dataclass
class _Track:
    start_frame: int
    end_frame: int  # exclusive
    crops: list[_HeadCrop] = field(default_factory=list)  # by descending quality
    appearance: _Appearance | None = None  # of `crops`; cached, since live input finishes an open track repeatedly


class PersonClusterer:
    """Consumes a video's tracked faces and head crops in order, and assigns each finished track a `person_id`."""

    def __init__(self, embedder: Embedder, first_person_id: int = 0) -> None:
        self._embedder = embedder
        self._open_tracks: dict[int, _Track] = {}
        self._next_person_id = first_person_id
        # These arrays are replaced and never changed in place, since a `copy` references them.
        self._exemplars = np.empty(0, track_similarity.get_descriptor_dtype(embedder.dimension))  # finished tracks
        self._different_distances = np.empty(0, np.float32)  # between embeddings of different people

    def copy(self) -> PersonClusterer:
        """Return a copy on which `finish_tracks` can be called without changing this clusterer."""
        duplicate = copy(self)
        duplicate._open_tracks = dict(self._open_tracks)
        return duplicate

    def reset_frame_numbers(self) -> None:
        """Prepare for frame numbers that restart at 0. The people are retained."""
        self._exemplars = self._exemplars.copy()
        self._exemplars["start_frame"] = self._exemplars["end_frame"] = _DISTANT_PAST_FRAME

    def add_faces(self, tracked_faces: Records, head_crops: Records) -> None:
        """Add `TRACKED_FACE_DTYPE` rows and the `HEAD_CROP_DTYPE` rows of the same frames, both in pixels."""
        frames, track_ids = tracked_faces["frame"].copy(), tracked_faces["track"].copy()  # contiguous, for speed
        for track_id in np.unique(track_ids).tolist():
            track_frames = frames[track_ids == track_id]
            track = self._open_tracks.setdefault(track_id, _Track(int(track_frames.min()), 0))
            track.end_frame = int(track_frames.max()) + 1
        for frame in np.intersect1d(head_crops["frame"], frames).tolist():
            self._add_head_crops(tracked_faces[frames == frame], head_crops[head_crops["frame"] == frame])

    def describe_tracks(self, track_ids: list[int]) -> None:
        """Embed the head crops of `track_ids`. That is most of the work of `finish_tracks`, and can be done earlier."""
        for track in map(self._open_tracks.__getitem__, track_ids):
            if track.crops and not track.appearance:
                track.appearance = _describe_crops(self._embedder, track.crops)

    def finish_tracks(self, track_ids: list[int]) -> tuple[list[int], list[tuple[int, int, bytes, list[bytes]]]]:
        """Return the `person_id` of each of `track_ids`, and their thumbnails as (track id, frame, JPEG, other faces).

        A track without a head crop has no thumbnail and is a person of its own.
        """
        self.describe_tracks(track_ids)
        person_ids: dict[int, int] = {}
        thumbnails = []
        for batch_ids in itertools.batched(sorted(track_ids), _BATCH_SIZE):
            tracks = {track_id: self._open_tracks.pop(track_id) for track_id in batch_ids}
            rows = {}
            for track_id, track in tracks.items():
                if track.appearance:
                    if not len(self._different_distances):
                        self._different_distances = _measure_inverted_distance(self._embedder, track.crops[0])
                    thumbnail, other_faces, *vectors = track.appearance
                    thumbnails.append((track_id, track.crops[0].frame, thumbnail, other_faces))
                    rows[track_id] = (track.start_frame, track.end_frame, -1, _is_clear(track.crops[0].face), *vectors)
            descriptors = np.array(list(rows.values()), self._exemplars.dtype)
            labels = dict(zip(rows, self._cluster_tracks(descriptors).tolist()))
            new_ids: dict[int | None, int] = {}
            for track_id in batch_ids:  # people are numbered in order of first appearance
                label = labels.get(track_id)
                if label is None or (label < 0 and label not in new_ids):
                    new_ids[label] = self._next_person_id
                    self._next_person_id += 1
                person_ids[track_id] = label if label is not None and label >= 0 else new_ids[label]
            descriptors["person_id"] = [person_ids[track_id] for track_id in rows]
            self._add_exemplars(descriptors)
        return [person_ids[track_id] for track_id in track_ids], thumbnails

    def _add_head_crops(self, tracked_faces: Records, head_crops: Records) -> None:
        """Give each of one frame's `head_crops` to the track of its face, if it is among that track's best."""
        faces, crop_faces = tracked_faces["face"].copy(), head_crops["face"].copy()
        iou = compute_iou(crop_faces, faces)
        matches = iou.argmax(axis=1)
        qualities = _compute_crop_qualities(crop_faces, tracked_faces["sharpness"][matches]).tolist()
        is_background = find_background_faces(faces)[matches]
        for index in np.flatnonzero(iou.max(axis=1) > _MIN_CROP_IOU).tolist():
            track = self._open_tracks[int(tracked_faces["track"][matches[index]])]
            # Embedding is most of a crowd's cost, so a face in the background may only replace a crop.
            max_count = max(len(track.crops), 1) if is_background[index] else _MAX_CROPS_PER_TRACK
            if len(track.crops) == max_count and qualities[index] <= track.crops[-1].quality:
                continue
            row = head_crops[index]
            luma_weights = row["luma_weights"].tolist()
            crop = _HeadCrop(qualities[index], int(row["frame"]), bytes(row["jpeg"]), crop_faces[index], luma_weights)
            track.crops = sorted([*track.crops, crop], key=lambda crop: -crop.quality)[:max_count]
            track.appearance = None

    def _cluster_tracks(self, descriptors: Records) -> Indices:
        """Return a label for each of `descriptors`: a known `person_id`, or a negative number for a new person."""
        if not len(descriptors):
            return np.empty(0, np.int64)
        exemplars = self._exemplars[np.argsort(self._exemplars["person_id"], kind="stable")]
        candidates = np.concatenate([descriptors, exemplars])
        self._add_simultaneous_pairs(descriptors, candidates)
        distribution = track_similarity.estimate_distribution(self._different_distances)
        scores = track_similarity.compute_face_scores(descriptors, candidates, distribution)
        context_scores = track_similarity.compute_context_scores(descriptors, candidates)
        labels = _link_tracks(scores + context_scores, exemplars["person_id"])
        # A group's centroid is less noisy than its tracks, so it matches the same person in other scenes.
        for _ in range(_CENTROID_PASS_COUNT):
            centroids = _use_centroids(candidates, np.concatenate([labels, exemplars["person_id"]]))
            scores = track_similarity.compute_face_scores(centroids[: len(labels)], centroids, distribution)
            labels = _link_tracks(scores + np.minimum(context_scores, 0), exemplars["person_id"])
        return labels

    def _add_simultaneous_pairs(self, descriptors: Records, candidates: Records) -> None:
        """Record the distances of clear tracks that are on screen together. `candidates` starts with `descriptors`."""
        is_pair = track_similarity.detect_overlaps(descriptors, candidates)
        rows, columns = np.nonzero(np.triu(is_pair & np.outer(descriptors["is_clear"], candidates["is_clear"]), 1))
        recent = np.s_[-_MAX_CALIBRATION_PAIRS:]
        distances = 1 - np.vecdot(descriptors["embedding"][rows[recent]], candidates["embedding"][columns[recent]])
        self._different_distances = np.concatenate([self._different_distances, distances])[recent]

    def _add_exemplars(self, descriptors: Records) -> None:
        """Retain each person's latest tracks, and every track that is on screen with an open one."""
        exemplars = np.concatenate([self._exemplars, descriptors])
        first_open_frame = min((track.start_frame for track in self._open_tracks.values()), default=np.inf)
        order = np.argsort(exemplars["person_id"], kind="stable")
        sorted_ids = exemplars["person_id"][order]
        later_counts = np.empty_like(order)  # of the same person's tracks
        later_counts[order] = np.searchsorted(sorted_ids, sorted_ids, side="right") - 1 - np.arange(len(order))
        is_needed = exemplars["end_frame"] > first_open_frame
        is_recent = later_counts < _MAX_EXEMPLARS_PER_PERSON
        is_recent &= is_recent[::-1].cumsum()[::-1] <= _MAX_EXEMPLARS
        self._exemplars = exemplars[is_recent | is_needed]


def _link_tracks(scores: FloatArray, exemplar_ids: Indices) -> Indices:
    """Label n tracks, from their (n, n + k) `scores` with each other and with k exemplars, whose IDs are sorted."""
    known_ids, offsets, sizes = np.unique(exemplar_ids, return_index=True, return_counts=True)
    # There is one column for each new track, and then one for each known person.
    track_indices = np.arange(len(scores))
    column_sizes = np.concatenate([np.ones_like(track_indices), sizes])
    score_sums = np.add.reduceat(scores, np.concatenate([track_indices, len(scores) + offsets]), axis=1)
    column_labels = np.concatenate([-1 - track_indices, known_ids])
    return np.asarray(column_labels[merge_by_average_linkage(score_sums / column_sizes, column_sizes)])


def _use_centroids(descriptors: Records, labels: Indices) -> Records:
    """Return a copy of `descriptors` in which each embedding is the unit centroid of those with its label."""
    unique_labels, groups = np.unique(labels, return_inverse=True)
    sums = np.zeros((len(unique_labels), *descriptors["embedding"].shape[1:]), np.float32)
    np.add.at(sums, groups, descriptors["embedding"])
    result = descriptors.copy()
    result["embedding"] = normalize_vectors(sums)[groups]
    return result


def merge_by_average_linkage(scores: FloatArray, sizes: Indices) -> Indices:
    """Merge groups, best pair first, while their mean score is positive. Return the final column of each row.

    `scores` is (n, n + k): n groups against themselves, with -inf on the diagonal, and against k groups that cannot be
    merged with each other. `sizes` is the (n + k,) number of members. A score of -inf keeps two groups apart for good.
    """
    scores = scores.copy()
    sizes = sizes.copy()
    columns = np.arange(len(scores))
    upper_bounds = scores.max(axis=1)  # a merge never raises a row's maximum, so rows are updated lazily
    while upper_bounds.max() > 0:
        source = upper_bounds.argmax()
        target = scores[source].argmax()
        if scores[source, target] < upper_bounds[source]:
            upper_bounds[source] = scores[source, target]
            continue
        weights = sizes[[source, target]] / sizes[[source, target]].sum()
        scores[:, target] = weights[0] * scores[:, source] + weights[1] * scores[:, target]
        if target < len(scores):
            scores[target] = weights[0] * scores[source] + weights[1] * scores[target]
        scores[source] = scores[:, source] = upper_bounds[source] = -np.inf
        sizes[target] += sizes[source]
        columns[columns == source] = target
    return columns


def _describe_crops(embedder: Embedder, crops: list[_HeadCrop]) -> _Appearance:
    images = [decode_head_crop(crop.jpeg) for crop in crops]
    aligned_faces = [
        align_face(image, to_head_crop_face(crop.face), embedder.input_size) for image, crop in zip(images, crops)
    ]
    embedding = normalize_vectors(embedder.embed_faces(aligned_faces).sum(axis=0))
    thumbnail = encode_thumbnail(images[0], *crops[0].luma_weights)
    other_faces = [encode_aligned_face(image, crop.face) for image, crop in zip(images[1:], crops[1:])]
    return _Appearance(thumbnail, other_faces, embedding, describe_clothes(images), describe_layout(images[0]))


def _measure_inverted_distance(embedder: Embedder, crop: _HeadCrop) -> FloatArray:
    """Return the (1,) distance from a face to its upside-down image, which an embedder treats as another person.

    It reveals a model whose embeddings are all alike, even if the video never shows two people together.
    """
    aligned_face = align_face(decode_head_crop(crop.jpeg), to_head_crop_face(crop.face), embedder.input_size)
    upright, inverted = embedder.embed_faces([aligned_face, aligned_face[::-1]])
    return np.array([1 - upright @ inverted])


def _is_clear(face: FaceRow) -> bool:
    """Return whether `face` is large, confident and frontal enough for a reliable embedding."""
    yaw_degrees, _ = estimate_pose(face[None])
    is_frontal = abs(yaw_degrees[0]) < _MAX_CLEAR_YAW_DEGREES
    return bool(is_frontal and face[HEIGHT] >= _MIN_CLEAR_PIXELS and face[LOGIT] >= _MIN_CLEAR_LOGIT)


def _compute_crop_qualities(faces: Faces, sharpness: FloatArray) -> FloatArray:
    """Return (n,) scores that prefer confident, sharp and frontal `faces`."""
    yaw_degrees, _ = estimate_pose(faces)
    frontality = 1.2 + np.cos(np.radians(2 * yaw_degrees))
    return np.asarray(logit_to_probability(faces[:, LOGIT]) ** 2 * sharpness * frontality)
