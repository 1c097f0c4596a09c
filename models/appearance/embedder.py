"""Face embeddings: alignment, the ONNX model, and the calibration of a distance threshold."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import cv2
import numpy as np
import onnxruntime

from facetracks.models.appearance.head_crop import encode_jpeg, to_head_crop_face, to_thumbnail_face
from facetracks.models.arrays import FaceRow, FloatArray, Pixels
from facetracks.models.imaging.geometry import to_complex_landmarks
from facetracks.models.numeric.vectors import normalize_vectors

ARCFACE_SIZE = 112  # pixels; also the input size of a model with a dynamic shape
MIN_CALIBRATION_PAIRS = 5

# ArcFace's positions of the eyes, nose and mouth in a unit square, as x + yj.
_LANDMARK_TEMPLATE = np.array([38.79 + 52.20j, 74.03 + 52.00j, 56.53 + 72.24j, 56.64 + 92.78j]) / ARCFACE_SIZE
_MAX_SUPERSAMPLING = 16
_STORED_FACE_SIZE = 64  # pixels; about the resolution of a head crop
_STORED_FACE_JPEG_QUALITY = 85
_BATCH_SIZE = 8  # the activations of a larger batch would not fit in the CPU cache
_LOG_SEVERITY_FATAL = 4


class Embedder:
    """Runs a model that maps float32 (n, 3, size, size) RGB images, with values from -1 to 1, to n vectors."""

    def __init__(self, onnx_model: bytes) -> None:
        """Load `onnx_model` and run it once. Raise `ValueError` if it is invalid or has another signature."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_SEVERITY_FATAL
        try:
            self._session = onnxruntime.InferenceSession(onnx_model, options, providers=["CPUExecutionProvider"])
            (model_input,) = self._session.get_inputs()
            self._input_name = model_input.name
            declared_batch_size, _, _, declared_size = model_input.shape
            self._batch_size = 1 if isinstance(declared_batch_size, int) else _BATCH_SIZE
            self.input_size: int = declared_size if isinstance(declared_size, int) else ARCFACE_SIZE
            self.dimension: int = self._run_model([np.zeros((self.input_size, self.input_size, 3), np.uint8)]).size
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise ValueError("it is not an ONNX model that maps one (1, 3, size, size) image to a vector") from error

    def embed_faces(self, aligned_faces: Sequence[Pixels]) -> FloatArray:
        """Return the float32 (n, dimension) unit embeddings of n BGR faces that are aligned at `input_size`."""
        embeddings = np.empty((len(aligned_faces), self.dimension), np.float32)
        for start in range(0, len(aligned_faces), self._batch_size):
            batch = slice(start, start + self._batch_size)
            embeddings[batch] = self._run_model(aligned_faces[batch])
        return normalize_vectors(embeddings)

    def _run_model(self, aligned_faces: Sequence[Pixels]) -> FloatArray:
        rgb_planes = np.asarray(aligned_faces)[..., ::-1].transpose(0, 3, 1, 2)
        tensor = np.ascontiguousarray(rgb_planes) / np.float32(127.5) - 1
        outputs = self._session.run(None, {self._input_name: tensor})
        return np.reshape(outputs[0], (len(aligned_faces), -1))


def align_face(bgr: Pixels, face: FaceRow, size: int) -> Pixels:
    """Warp `bgr` to a square of `size` pixels in which the landmarks of `face` match the ArcFace template."""
    landmarks = to_complex_landmarks(face[None])[0]
    # The least-squares similarity transform to the unit square. A complex factor is both a rotation and a scale.
    centered = landmarks - landmarks.mean()
    factor = np.vdot(centered, _LANDMARK_TEMPLATE) / (np.vdot(centered, centered).real + 1e-9)
    translation = _LANDMARK_TEMPLATE.mean() - factor * landmarks.mean()
    # A large face is warped near its own resolution and then averaged, which avoids aliasing.
    supersampling = min(max(round(1 / (abs(factor) * size + 1e-9)), 1), _MAX_SUPERSAMPLING)
    warp_size = size * supersampling
    factor *= warp_size
    # The center of the first pixel is at 0 in OpenCV, and at 0.5 in `face`.
    translation = translation * warp_size + (factor - 1) * (0.5 + 0.5j)
    matrix = np.array([[factor.real, -factor.imag, translation.real], [factor.imag, factor.real, translation.imag]])
    warped = cv2.warpAffine(bgr, matrix, (warp_size, warp_size), borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA)


def align_thumbnail(thumbnail: Pixels, face: FaceRow, size: int) -> Pixels:
    """Align a decoded BGR `thumbnail`. `face` is its track's face on the thumbnail's frame, in pixels of the frame."""
    return align_face(thumbnail, to_thumbnail_face(face), size)


def encode_aligned_face(head_crop: Pixels, face: FaceRow) -> bytes:
    """Return the aligned face of a BGR `head_crop` as a JPEG. `face` is in pixels of the frame."""
    aligned_face = align_face(head_crop, to_head_crop_face(face), _STORED_FACE_SIZE)
    return encode_jpeg(aligned_face, _STORED_FACE_JPEG_QUALITY)


def fit_distances(different_distances: FloatArray) -> tuple[float, float]:
    """Return the median and the standard deviation of the distances between people who are known to differ.

    Both come from quantiles, so a mirror or a split screen among tracks that are on screen together has little effect.
    """
    lower, median = np.quantile(different_distances, [NormalDist().cdf(-1), 0.5], method="higher")
    return float(median), float(median - lower)


def calibrate_threshold(different_distances: FloatArray, false_match_rate: float) -> float | None:
    """Return the cosine distance below which `false_match_rate` of the pairs of different people are expected.

    `different_distances` are those of pairs that are known to differ, such as tracks that are on screen together.
    The result is lower for a small sample, and None for fewer than `MIN_CALIBRATION_PAIRS`.
    """
    pair_count = len(different_distances)
    if pair_count < MIN_CALIBRATION_PAIRS:
        return None
    median, deviation = fit_distances(different_distances)
    z_score = -NormalDist().inv_cdf(false_match_rate)
    standard_error = math.sqrt((1 + z_score**2 / 2) / pair_count)  # of the estimated quantile, in standard deviations
    return max(median - (z_score + standard_error) * deviation, 0.0)
