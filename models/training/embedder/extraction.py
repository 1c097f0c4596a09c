"""Detects and aligns the training faces of the embedder, in still images and videos."""

import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from facetracks.models.appearance.embedder import ARCFACE_SIZE, align_face
from facetracks.models.arrays import HEIGHT, LOGIT, Faces, Pixels
from facetracks.models.detection.cascade import CascadeDetector
from facetracks.models.imaging.geometry import estimate_pose, to_windows
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from facetracks.models.training.embedder.dataset import EncodedFace

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_VIDEO_SUFFIXES = (".mp4", ".mkv", ".mpg")
_MIN_FACE_PIXELS = 40
_MIN_VIDEO_FACE_FRACTION = 0.15  # of the frame's height
_FRAME_STRIDE = 12
_MAX_FRAME_COUNT = 240  # later frames of a clip add little variety
_WEBP_QUALITY = 88
_PHOTO_NUMBER = re.compile(r"(?<=[A-Za-z])_\d{4}$")  # LFW's file names are PERSON_NNNN


def extract_faces(directory: Path, is_close_up: bool) -> Iterator[EncodedFace]:
    """Yield the faces in the images and videos of `directory`. With `is_close_up`, one face fills each image."""
    detector = load_default_detector()
    for path in sorted(directory.iterdir()):
        is_video = path.suffix in _VIDEO_SUFFIXES
        for bgr in _read_frames(path):
            image = YuvImage.from_bgr(bgr)
            min_size = max(_MIN_FACE_PIXELS, is_video * _MIN_VIDEO_FACE_FRACTION * image.height)
            faces = _locate_close_up_face(detector, image) if is_close_up else detector.detect_faces(image, min_size)
            faces = faces[(faces[:, LOGIT] > 0) & (faces[:, HEIGHT] >= _MIN_FACE_PIXELS)]
            for face, yaw_degrees in zip(faces, estimate_pose(faces)[0]):
                aligned_face = align_face(bgr, face, ARCFACE_SIZE)
                _, webp = cv2.imencode(".webp", aligned_face, [cv2.IMWRITE_WEBP_QUALITY, _WEBP_QUALITY])
                yield EncodedFace(bytes(webp), _PHOTO_NUMBER.sub("", path.stem), float(yaw_degrees))


def _read_frames(path: Path) -> Iterator[Pixels]:
    """Yield the image at `path`, or sampled frames of the video. Other files yield nothing."""
    if path.suffix in _IMAGE_SUFFIXES:
        bgr = cv2.imread(str(path))
        if bgr is None:
            raise OSError(f"cannot decode the image {path}")
        yield bgr
    elif path.suffix in _VIDEO_SUFFIXES:
        capture = cv2.VideoCapture(str(path))
        for frame_number in range(_MAX_FRAME_COUNT):
            if capture.grab() and frame_number % _FRAME_STRIDE == 0:
                yield capture.retrieve()[1]


def _locate_close_up_face(detector: CascadeDetector, image: YuvImage) -> Faces:
    """Refine a window over the whole of `image`, which is several times faster than a search."""
    window = np.array([[image.width / 2, 0.45 * image.height, image.height]], np.float32)
    return detector.refinement_network.predict_with_flip(image, to_windows(detector.refine_faces(image, window)))
