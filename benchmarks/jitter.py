"""Measure the jitter and lag of the landmarks, with YuNet for comparison.

Validation portraits are rendered as noisy H.264 clips. Each is static for two seconds, and then oscillates sideways.
"""

import argparse
import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.dataset as ds
from markdown_table import print_header, print_row
from video_files import write_video

import facetracks
from facetracks.models.arrays import HEIGHT, LANDMARKS
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.models.training.data.corpus import is_held_out
from facetracks.models.training.data.pseudo_labeler import PseudoLabeler

IMAGE_STRIDE = 35  # every 35th validation portrait is used
IMAGE_SIZE = (250, 250)
FRAME_SIZE = (640, 360)
IMAGE_TO_FRAME = np.array([[1.4, 0, 145], [0, 1.4, 5]])  # an affine transform
NOISE_STD = 3
STATIC_FRAMES = 50
TRANSITION_FRAMES = 3  # excluded on each side of the start of the motion
AMPLITUDE_PIXELS = 60
PERIOD_FRAMES = 37.5
OSCILLATION = AMPLITUDE_PIXELS * np.sin(np.arange(2 * PERIOD_FRAMES) * 2 * np.pi / PERIOD_FRAMES)
X_OFFSETS = np.concatenate([np.zeros(STATIC_FRAMES), OSCILLATION])  # pixels, for each frame


def render_frames(image_path, rng):
    face_image = cv2.resize(cv2.imread(str(image_path)), IMAGE_SIZE)
    for x_offset in X_OFFSETS:
        bgr = cv2.warpAffine(face_image, IMAGE_TO_FRAME + np.array([[0, 0, x_offset], [0, 0, 0]]), FRAME_SIZE)
        noisy_bgr = (bgr + rng.normal(0, NOISE_STD, bgr.shape)).clip(0, 255).astype(np.uint8)
        yield av.VideoFrame.from_ndarray(noisy_bgr, "bgr24")


def compute_metrics(landmarks):
    """Return the jitter and motion error in interocular distances, and the lag in frames, of (frames, 8) landmarks."""
    landmarks = landmarks.reshape(-1, 4, 2)
    static_landmarks = landmarks[:STATIC_FRAMES].mean(axis=0)
    left_eye, right_eye, _, _ = static_landmarks
    eye_distance = np.linalg.norm(right_eye - left_eye)
    jitter = np.linalg.norm(np.diff(landmarks[: STATIC_FRAMES - TRANSITION_FRAMES], axis=0), axis=2).mean()

    moving_frames = slice(STATIC_FRAMES + TRANSITION_FRAMES, None)
    errors = (landmarks - static_landmarks - X_OFFSETS[:, None, None] * [1, 0])[moving_frames]
    motion_error = np.linalg.norm(errors, axis=2).mean()
    velocity = np.gradient(X_OFFSETS)[moving_frames]
    lag_frames = -errors[..., 0].mean(axis=1) @ velocity / (velocity @ velocity)  # a least-squares fit
    return jitter / eye_distance, motion_error / eye_distance, lag_frames


def read_best_face_landmarks(index_directory, video_id):
    is_selected = (ds.field("video_id") == video_id) & ds.field("is_best")
    faces = ds.dataset(index_directory / "faces").to_table(filter=is_selected).sort_by("frame")
    return np.column_stack([faces[name] for name in GEOMETRY_NAMES[LANDMARKS]])


def detect_largest_face_landmarks(detector, video_path):
    with av.open(video_path) as container:
        detections = [detector.detect_faces(frame.to_ndarray(format="bgr24")) for frame in container.decode(video=0)]
    return np.array([faces[faces[:, HEIGHT].argmax(), LANDMARKS] for faces in detections])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the training data directory")
    data_directory = parser.parse_args().data

    image_paths = sorted((data_directory / "stills/train/lfw/images").iterdir())
    face_image_paths = [path for path in image_paths if is_held_out("lfw", path.name)][::IMAGE_STRIDE]
    yunet = PseudoLabeler(data_directory / "models/yunet.onnx")
    rng = np.random.default_rng(0)
    metrics_by_detector = {"facetracks": [], "YuNet": []}
    with tempfile.TemporaryDirectory() as directory:
        for index, path in enumerate(face_image_paths):
            write_video(Path(directory, f"{index}.mp4"), render_frames(path, rng))
        index_directory = Path(directory, "index")
        facetracks.index(directory, index_directory)
        for video in ds.dataset(index_directory / "videos").to_table().to_pylist():
            landmarks = read_best_face_landmarks(index_directory, video["video_id"])
            metrics_by_detector["facetracks"].append(compute_metrics(landmarks))
            metrics_by_detector["YuNet"].append(compute_metrics(detect_largest_face_landmarks(yunet, video["path"])))
    print_header(f"Detector ({len(face_image_paths)} clips)", "Jitter", "Error in motion", "Lag (frames)")
    for name, metrics in metrics_by_detector.items():
        print_row(name, *(f"{median:.4f}" for median in np.median(metrics, axis=0)))


if __name__ == "__main__":
    main()
