"""Measure detection accuracy on the test sets, with YuNet for comparison, and print the tables of docs/model.md.

DATA contains:
  models/yunet.onnx
  video/test/            the clips, with
    faces.csv            video, frame, x, y, w, h (fractions of the frame), ignore; no box means a frame without faces
    cuts.csv             video, frame (the first of a shot), until (the last frame of a gradual transition, or empty)
  stills/test/SET/       caltech, fddb and cmu_mit: images/ and faces.csv, as for `facetracks evaluate`
  stills/test/fairface/  images/, each filled by one face, and groups.csv: image, group

Detections are matched to labels as in `facetracks evaluate`: greedily by descending score, at an IoU of 0.3. A
detection of an ignored label is neither a true nor a false positive.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import av
import cv2
import numpy as np
import peers
from markdown_table import print_header, print_row
from video_files import write_video

import facetracks
from facetracks.models.arrays import BOX, FACE_COLUMN_COUNT, LOGIT, NO_FACES
from facetracks.models.evaluation import MATCH_IOU, match_detections
from facetracks.models.imaging.geometry import compute_iou, scale_faces, to_complex_landmarks
from facetracks.models.labels import IGNORE, LANDMARK_WEIGHT
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.pipelines.labeled_images import read_labeled_images

SCORE = LOGIT  # here this column of a face array holds the detector's score, from 0 to 1
CUT_TOLERANCE_FRAMES = 1
MAX_FALSE_POSITIVES_PER_IMAGE = 0.1
CHROMA_BY_CONDITION = {"Grayscale": (128, 128), "Blue tint": (156, 110)}  # constant U and V
STILL_IMAGE_SETS = {"Caltech": "caltech", "FDDB": "fddb", "CMU and MIT": "cmu_mit"}


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def to_faces(rows):
    """Convert dicts with the geometry columns and `score` to a face array."""
    values = [[row[name] for name in (*GEOMETRY_NAMES, "score")] for row in rows]
    return np.array(values, np.float32).reshape(-1, FACE_COLUMN_COUNT)


def load_yunet(data_directory):
    """Return a function from a BGR image to YuNet's face array, by descending score."""
    run_yunet = peers.create_yunet(data_directory / "models/yunet.onnx", with_landmarks=True)

    def detect_faces(bgr):
        box_eyes_nose, left_mouth_corner, right_mouth_corner, score = np.split(run_yunet(bgr), [10, 12, 14], axis=1)
        return np.hstack([box_eyes_nose, (left_mouth_corner + right_mouth_corner) / 2, score]).astype(np.float32)

    return detect_faces


def count_labeled_faces(labels):
    return int((labels[:, LANDMARK_WEIGHT] != IGNORE).sum())


def get_matched_pairs(faces, labels, match):
    """Return each true positive of `match` with the label that it overlaps most, as two aligned arrays."""
    true_positives = faces[match.scored_indices[match.is_true_positive]]
    if not len(true_positives):
        return NO_FACES, NO_FACES
    scored_labels = labels[labels[:, LANDMARK_WEIGHT] != IGNORE]
    return true_positives, scored_labels[compute_iou(true_positives, scored_labels).argmax(axis=1)]


def read_frame_labels(clip_directory):
    """Return the labels of each labeled frame, by (file name, frame number)."""
    labels_by_frame = {}
    for row in read_csv(clip_directory / "faces.csv"):
        key = (row["video"], int(row["frame"]))
        labels_by_frame.setdefault(key, NO_FACES)
        if row["w"]:
            label = np.full(FACE_COLUMN_COUNT, np.nan, np.float32)
            label[BOX] = [float(row[name]) for name in "xywh"]
            label[LANDMARK_WEIGHT] = IGNORE if int(row["ignore"]) else 0
            labels_by_frame[key] = np.vstack([labels_by_frame[key], label])
    return labels_by_frame


def query_rows(index_directory, query):
    return facetracks.Index(index_directory).sql(query).to_pylist()


def read_index_detections(index_directory, frame_keys):
    """Return the faces and the best faces of each of `frame_keys`, with coordinates as fractions of the frame."""
    videos = query_rows(index_directory, "SELECT parse_filename(path) AS name FROM videos WHERE status != 'failed'")
    missing_names = {name for name, _ in frame_keys} - {video["name"] for video in videos}
    if missing_names:
        raise SystemExit(f"{index_directory} has no rows for {', '.join(sorted(missing_names))}")

    query = """SELECT faces.*, parse_filename(path) AS name, width, height
               FROM faces JOIN videos USING (video_id) ORDER BY score DESC"""
    faces_by_frame = dict.fromkeys(frame_keys, NO_FACES)
    best_faces_by_frame = dict.fromkeys(frame_keys, NO_FACES)
    for row in query_rows(index_directory, query):
        key = (row["name"], row["frame"])
        if key in faces_by_frame:
            face = scale_faces(to_faces([row]), 1 / row["width"], 1 / row["height"])
            faces_by_frame[key] = np.vstack([faces_by_frame[key], face])
            if row["is_best"]:
                best_faces_by_frame[key] = np.vstack([best_faces_by_frame[key], face])
    return faces_by_frame, best_faces_by_frame


def detect_in_clips(detect_faces, clip_directory, frame_keys):
    """Return what `read_index_detections` does, for a still-image detector. Its best face has the highest score."""
    frame_numbers_by_name = defaultdict(set)
    for name, frame_number in frame_keys:
        frame_numbers_by_name[name].add(frame_number)
    faces_by_frame = {}
    for name, frame_numbers in frame_numbers_by_name.items():
        for frame_number, bgr in peers.read_frames(clip_directory / name, "bgr24", frame_numbers.__contains__):
            height, width, _ = bgr.shape
            faces_by_frame[name, frame_number] = scale_faces(detect_faces(bgr), 1 / width, 1 / height)
    return faces_by_frame, {key: faces[:1] for key, faces in faces_by_frame.items()}


def compute_frame_metrics(labels_by_frame, faces_by_frame, best_faces_by_frame):
    face_count = 0
    is_true_positive = []
    ious = []
    is_best_face_real = []
    for key, labels in labels_by_frame.items():
        face_count += count_labeled_faces(labels)
        match = match_detections(faces_by_frame[key], labels)
        is_true_positive.extend(match.is_true_positive)
        ious.extend(compute_iou(*get_matched_pairs(faces_by_frame[key], labels, match)).diagonal())
        if count_labeled_faces(labels):
            best_faces = best_faces_by_frame[key]
            is_best_face_real.append(len(best_faces) == 1 and compute_iou(best_faces, labels).max() >= MATCH_IOU)
    true_positive_count = sum(is_true_positive)
    return {
        "Labeled faces": face_count,
        "F1": 2 * true_positive_count / (face_count + len(is_true_positive)),
        "Recall": true_positive_count / face_count,
        "Precision": np.mean(is_true_positive),
        "Fraction of best faces that are real faces": np.mean(is_best_face_real),
        "Median IoU": float(np.median(ious)),
    }


def compute_cut_metrics(clip_directory, index_directory):
    """Compare shots and tracks with the labeled hard cuts. A shot boundary in a gradual transition is not scored."""
    cuts_by_name = defaultdict(list)
    transition_frames_by_name = defaultdict(set)
    for row in read_csv(clip_directory / "cuts.csv"):
        if row["until"]:
            transition_frames_by_name[row["video"]].update(range(int(row["frame"]), int(row["until"]) + 1))
        else:
            cuts_by_name[row["video"]].append(int(row["frame"]))

    query = "SELECT parse_filename(path) AS name, start_frame, end_frame FROM {} JOIN videos USING (video_id)"
    boundaries = {
        (shot["name"], shot["start_frame"])
        for shot in query_rows(index_directory, query.format("shots"))
        if shot["start_frame"] > 0 and shot["start_frame"] not in transition_frames_by_name[shot["name"]]
    }
    tolerated_offsets = range(-CUT_TOLERANCE_FRAMES, CUT_TOLERANCE_FRAMES + 1)
    is_cut_detected = [
        any((name, cut + offset) in boundaries for offset in tolerated_offsets)
        for name, cuts in cuts_by_name.items()
        for cut in cuts
    ]
    track_spans_cut = [
        any(track["start_frame"] < cut < track["end_frame"] for cut in cuts_by_name[track["name"]])
        for track in query_rows(index_directory, query.format("tracks"))
    ]
    return {
        "Tracks": len(track_spans_cut),
        f"Cuts detected, of {len(is_cut_detected)}": sum(is_cut_detected),
        "False cuts": len(boundaries) - sum(is_cut_detected),
        "Tracks that span a cut": sum(track_spans_cut),
    }


def index_clips(clip_directory, index_directory, **settings):
    facetracks.index(clip_directory, index_directory, facetracks.Settings(**settings))
    return index_directory


def format_metric(value):
    return f"{value:.3f}" if isinstance(value, float) else value


def print_metrics(title, metrics_by_column):
    """Print a row for each metric of the first column. A cell is empty if its column lacks the metric."""
    print_header(title, *metrics_by_column)
    columns = list(metrics_by_column.values())
    for name in columns[0]:
        print_row(name, *(format_metric(metrics.get(name, "")) for metrics in columns))


def measure_video(arguments):
    clip_directory = arguments.data / "video/test"
    labels_by_frame = read_frame_labels(clip_directory)
    index_directories = {
        "Default": arguments.index or index_clips(clip_directory, arguments.output / "default"),
        "`--fast`": arguments.fast_index or index_clips(clip_directory, arguments.output / "fast", fast=True),
    }
    metrics_by_column = {}
    for name, index_directory in index_directories.items():
        frame_metrics = compute_frame_metrics(labels_by_frame, *read_index_detections(index_directory, labels_by_frame))
        metrics_by_column[name] = frame_metrics | compute_cut_metrics(clip_directory, index_directory)
    yunet_detections = detect_in_clips(load_yunet(arguments.data), clip_directory, labels_by_frame)
    metrics_by_column["YuNet"] = compute_frame_metrics(labels_by_frame, *yunet_detections)
    print_metrics("Metric", metrics_by_column)


def write_recolored_clip(source_path, output_path, u, v):
    """Copy a clip with its chroma planes set to the constants `u` and `v`."""

    def replace_chroma(frame):
        planes = frame.to_ndarray(format="yuv420p")
        planes[frame.height :].reshape(2, -1)[:] = [[u], [v]]
        return av.VideoFrame.from_ndarray(planes, "yuv420p")

    with av.open(str(source_path)) as container:
        stream = container.streams.video[0]
        frames = map(replace_chroma, container.decode(stream))
        write_video(output_path, frames, stream.guessed_rate, stream.sample_aspect_ratio or 1)


def measure_color(arguments):
    clip_directory = arguments.data / "video/test"
    labels_by_frame = read_frame_labels(clip_directory)

    def print_condition(condition, index_directory):
        metrics = compute_frame_metrics(labels_by_frame, *read_index_detections(index_directory, labels_by_frame))
        print_row(condition, *(format_metric(metrics[name]) for name in ("F1", "Recall", "Precision")))

    print_header("Condition", "F1", "Recall", "Precision")
    for condition, (u, v) in CHROMA_BY_CONDITION.items():
        recolored_directory = arguments.output / f"chroma-{u}-{v}"
        recolored_directory.mkdir(parents=True, exist_ok=True)
        for name in {name for name, _ in labels_by_frame}:
            write_recolored_clip(clip_directory / name, recolored_directory / name, u, v)
        print_condition(condition, index_clips(recolored_directory, f"{recolored_directory}-index"))
    index_directory = index_clips(clip_directory, arguments.output / "no-prescreen", skin_prescreen=False)
    print_condition("Without the skin prescreen", index_directory)


def detect_in_images(paths):
    """Run `facetracks detect` with its defaults, and return the face array of each path."""
    rows_by_path = {path: [] for path in paths}
    detections = facetracks.detect(list(paths))
    if detections.failed:
        raise SystemExit(f"some images are unreadable: {detections.failed}")
    for row in detections.faces.to_pylist():
        rows_by_path[row["image"]].append(row)
    return {path: to_faces(rows) for path, rows in rows_by_path.items()}


def compute_eye_errors(faces, labels):
    """Return the mean error of each face's two eyes, in labeled interocular distances."""
    eyes = to_complex_landmarks(faces)[:, :2]
    labeled_eyes = to_complex_landmarks(labels)[:, :2]
    return np.abs(eyes - labeled_eyes).mean(axis=1) / np.abs(labeled_eyes[:, 1] - labeled_eyes[:, 0])


def compute_image_metrics(labels_by_path, faces_by_path):
    scores = []
    is_true_positive = []
    eye_errors = []
    is_localized = []
    for path, labels in labels_by_path.items():
        faces = faces_by_path[path]
        match = match_detections(faces, labels)
        scores.extend(faces[match.scored_indices, SCORE])
        is_true_positive.extend(match.is_true_positive)
        eye_errors.extend(compute_eye_errors(*get_matched_pairs(faces, labels, match)))
        if match.is_localized is not None:
            is_localized.append(match.is_localized)

    order = np.lexsort((is_true_positive, np.negative(scores)))  # in a tie, false positives come first
    is_true_positive = np.array(is_true_positive)[order]
    is_within_limit = np.cumsum(~is_true_positive) <= MAX_FALSE_POSITIVES_PER_IMAGE * len(labels_by_path)
    face_count = sum(map(count_labeled_faces, labels_by_path.values()))
    recall_at_limit = is_true_positive[is_within_limit].sum() / face_count
    metrics = {
        f"Recall at {MAX_FALSE_POSITIVES_PER_IMAGE} false positives per image": recall_at_limit,
        "False positives": int((~is_true_positive).sum()),
    }
    if is_localized:
        metrics["Fraction of best faces with an eye error within 20%"] = np.mean(is_localized)
        metrics["Median eye error"] = float(np.nanmedian(eye_errors))
    return metrics


def measure_stills(arguments):
    detect_with_yunet = load_yunet(arguments.data)
    for title, set_name in STILL_IMAGE_SETS.items():
        labels_by_path = read_labeled_images(arguments.data / "stills/test" / set_name, None)
        yunet_faces_by_path = {path: detect_with_yunet(cv2.imread(path)) for path in labels_by_path}
        metrics_by_column = {
            "facetracks": compute_image_metrics(labels_by_path, detect_in_images(labels_by_path)),
            "YuNet": compute_image_metrics(labels_by_path, yunet_faces_by_path),
        }
        print_metrics(f"{title}, {len(labels_by_path)} images", metrics_by_column)


def measure_groups(arguments):
    """Print the recall of `detect` by group. A face fills each image, so the whole image is its box."""
    set_directory = arguments.data.resolve() / "stills/test/fairface"
    rows = read_csv(set_directory / "groups.csv")
    group_by_path = {str(set_directory / "images" / row["image"]): row["group"] for row in rows}
    is_detected_by_group = defaultdict(list)
    for path, faces in detect_in_images(group_by_path).items():
        height, width, _ = cv2.imread(path).shape
        ious = compute_iou(faces, np.array([[0, 0, width, height]], np.float32))
        is_detected_by_group[group_by_path[path]].append((ious >= MATCH_IOU).any())
    print_header("Group", "`detect`")
    for group, is_detected in sorted(is_detected_by_group.items()):
        print_row(group, format_metric(np.mean(is_detected)))


SECTIONS = {"video": measure_video, "color": measure_color, "stills": measure_stills, "groups": measure_groups}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("output", type=Path, metavar="OUT", help="a new directory for indexes and recolored clips")
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--index", type=Path, help="an existing index of DATA/video/test, with the default settings")
    parser.add_argument("--fast-index", type=Path, help="an existing index of DATA/video/test, with --fast")
    arguments = parser.parse_args()
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments)


if __name__ == "__main__":
    main()
