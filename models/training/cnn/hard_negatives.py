"""Hard negative mining: background windows, sampled by the face probability that the network assigns to them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from facetracks.models.arrays import LOGIT, FloatArray, Indices, Windows
from facetracks.models.detection.cnn import FaceNetwork
from facetracks.models.detection.protocol import STILL_IMAGE_THRESHOLDS
from facetracks.models.detection.sliding_window import SlidingWindowCascade
from facetracks.models.imaging.geometry import MIN_VALID_LOGIT, logit_to_probability, to_windows
from facetracks.models.imaging.nms import suppress_faces
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.training.data.augmentation import augment_image_color
from facetracks.models.training.data.labeled_image import LabeledImage
from facetracks.models.training.data.sampling import WINDOW_CENTER

# Takes an image and the minimum face size in pixels. Returns windows and their face probabilities.
type CandidateFinder = Callable[[YuvImage, float], tuple[Windows, FloatArray]]

# (4, 2, 2): element k maps the axes of `np.rot90(image, k)` to those of `image`.
QUARTER_TURN_MATRICES = np.array([np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), k) for k in range(4)])

_CASCADE_MARGINS = STILL_IMAGE_THRESHOLDS.margins  # the lowest thresholds in use
_CASCADE_FACE_PROBABILITY = 0.05  # initial value for a window that no network has scored
_MIN_PROPOSAL_LOGIT = -3.5  # without the prior logit, so that mining yields more negatives
_MAX_PROPOSAL_IOU = 0.5
_MAX_PROPOSAL_CONTAINMENT = 1.0
_MINING_MIN_SIZE_RANGE = (16, 24)  # pixels
_MINING_THREAD_COUNT = 2
_MIN_SAMPLING_WEIGHT = 0.005
_ROTATED_SAMPLING_WEIGHT = 0.6  # relative to a window of an upright image
_PROBABILITY_UPDATE_RATE = 0.6


def create_cascade_finder(cascade: SlidingWindowCascade) -> CandidateFinder:
    """Return a finder of the windows that reach the proposal network."""

    def find_candidates(image: YuvImage, min_size: float) -> tuple[Windows, FloatArray]:
        windows, _ = cascade.find_candidates(image, min_size, None, _CASCADE_MARGINS)
        return windows, np.full(len(windows), _CASCADE_FACE_PROBABILITY, np.float32)

    return find_candidates


def create_proposal_finder(cascade: SlidingWindowCascade, proposal_network: FaceNetwork) -> CandidateFinder:
    """Return a finder of the windows that reach the refinement network."""

    def find_candidates(image: YuvImage, min_size: float) -> tuple[Windows, FloatArray]:
        windows, _ = cascade.find_candidates(image, min_size, None, _CASCADE_MARGINS)
        proposals = proposal_network(image, windows)
        proposals = suppress_faces(proposals, _MIN_PROPOSAL_LOGIT, _MAX_PROPOSAL_IOU, _MAX_PROPOSAL_CONTAINMENT)
        return to_windows(proposals), logit_to_probability(proposals[:, LOGIT])

    return find_candidates


@dataclass(frozen=True)
class HardNegatives:
    image_indices: Indices
    windows: Windows  # in the coordinates of the upright image
    quarter_turns: Indices  # the rotation of the image in which each window was found
    face_probabilities: FloatArray  # (n,): a moving average of the network's output, updated during training

    def __len__(self) -> int:
        return len(self.windows)

    def sample_indices(self, shape: tuple[int, ...], rng: np.random.Generator) -> Indices:
        """Return an array of `shape` with random indices, weighted toward high face probabilities."""
        # The square root keeps a few unlabeled faces from dominating the sample.
        weights = np.sqrt(self.face_probabilities) + _MIN_SAMPLING_WEIGHT
        weights = weights * np.where(self.quarter_turns, _ROTATED_SAMPLING_WEIGHT, 1)
        cumulative_weights = np.cumsum(weights, dtype=np.float64)
        return np.searchsorted(cumulative_weights, rng.uniform(0, cumulative_weights[-1], shape))

    def update_probabilities(self, indices: Indices, logits: FloatArray) -> None:
        """Move the face probabilities at `indices` toward the network's latest `logits`."""
        differences = logit_to_probability(logits) - self.face_probabilities[indices]
        self.face_probabilities[indices] += _PROBABILITY_UPDATE_RATE * differences


def mine_hard_negatives(
    images: Sequence[LabeledImage], find_candidates: CandidateFinder, rotated_sources: Sequence[str], seed: int
) -> HardNegatives:
    """Collect the background windows that `find_candidates` returns for `images`.

    Images from `rotated_sources` are searched in all four orientations: the corpus has few scenes, and each
    orientation yields new false positives.
    """

    def mine_view(view: tuple[int, int]) -> tuple[Indices, Windows, Indices, FloatArray]:
        image_index, quarter_turns = view
        rng = np.random.default_rng([seed, image_index, quarter_turns])
        upright = augment_image_color(images[image_index], rng)
        rotated = _rotate_image(upright, quarter_turns)
        windows, probabilities = find_candidates(rotated, rng.uniform(*_MINING_MIN_SIZE_RANGE))
        windows = _rotate_windows(windows, rotated, upright, -quarter_turns)
        is_background = images[image_index].is_background(windows)
        count = is_background.sum()
        return (
            np.full(count, image_index),
            windows[is_background],
            np.full(count, quarter_turns),
            probabilities[is_background],
        )

    views = [
        (image_index, quarter_turns)
        for image_index, image in enumerate(images)
        for quarter_turns in range(4 if image.source in rotated_sources else 1)
    ]
    with ThreadPoolExecutor(_MINING_THREAD_COUNT) as executor:
        columns = zip(*executor.map(mine_view, views))
        return HardNegatives(*map(np.concatenate, columns))


def rescore_negatives(images: Sequence[LabeledImage], negatives: HardNegatives, network: FaceNetwork) -> HardNegatives:
    """Return `negatives` with the face probabilities of a partly trained `network`.

    Training sees most negatives once at most, so it cannot find the hardest by itself. The detector runs the network
    again on its own predictions, so a plausible window also moves to its predicted box, if that is background.
    """
    windows = negatives.windows.copy()
    probabilities = negatives.face_probabilities.copy()

    def rescore_view(rows: Indices) -> None:
        image = images[negatives.image_indices[rows[0]]]
        quarter_turns = negatives.quarter_turns[rows[0]]
        upright = image.image
        rotated = _rotate_image(upright, quarter_turns)
        faces = network(rotated, _rotate_windows(windows[rows], upright, rotated, quarter_turns))
        moved_windows = _rotate_windows(to_windows(faces), rotated, upright, -quarter_turns)
        is_moved = (faces[:, LOGIT] > MIN_VALID_LOGIT) & image.is_background(moved_windows)
        windows[rows[is_moved]] = moved_windows[is_moved]
        faces[is_moved] = network(rotated, to_windows(faces[is_moved]))
        probabilities[rows] = logit_to_probability(faces[:, LOGIT])

    is_view_start = np.diff(negatives.image_indices) | np.diff(negatives.quarter_turns)
    with ThreadPoolExecutor(_MINING_THREAD_COUNT) as executor:
        list(executor.map(rescore_view, np.split(np.arange(len(negatives)), np.flatnonzero(is_view_start) + 1)))
    return replace(negatives, windows=windows, face_probabilities=probabilities)


def _rotate_image(image: YuvImage, quarter_turns: int) -> YuvImage:
    return YuvImage.from_yuv(np.dstack([np.rot90(plane, quarter_turns) for plane in image.planes]))


def _rotate_windows(windows: Windows, source: YuvImage, target: YuvImage, quarter_turns: int) -> Windows:
    """Convert `windows` from the coordinates of `source` to those of `target`, which is `source` rotated."""
    offsets = windows[:, WINDOW_CENTER] - np.divide(source.size, 2)
    rotated = windows.copy()
    rotated[:, WINDOW_CENTER] = offsets @ QUARTER_TURN_MATRICES[quarter_turns % 4] + np.divide(target.size, 2)
    return rotated
