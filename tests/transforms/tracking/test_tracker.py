"""`Tracker` gives the same result however its input is batched."""

import numpy as np
import pytest

from facetracks import Settings
from facetracks.transforms.detection.observations import Observations
from facetracks.transforms.tracking.tracker import Tracker
from tests.support.tracking import FRAME_RATE, decode_frames, detect_faces
from tests.support.videos import HEIGHT, WIDTH


@pytest.fixture(scope="module", params=[1, 5, 25], ids=lambda step: f"kept frame step {step}")
def observations(sample_video, request):
    return detect_faces(decode_frames(sample_video), lambda number: number % request.param == 0)


def track_in_batches(observations, batch_size):
    """Return the mask of shot starts, and the faces sorted by track and frame."""
    tracker = Tracker(Settings(), (WIDTH, HEIGHT), FRAME_RATE)
    results = []
    for start in range(0, len(observations.frame_records), batch_size):
        remaining = observations.slice_from(start)
        detections = remaining.detections[remaining.detections["frame"] < batch_size]
        batch = Observations(remaining.frame_records[:batch_size], detections)
        results.append(tracker.push(batch, np.zeros(len(batch.frame_records), bool)))
    results.append(tracker.flush())
    starts_shot = np.concatenate([result.starts_shot for result in results])
    faces = np.concatenate([result.faces for result in results])
    return starts_shot, faces[np.lexsort((faces["frame"], faces["track"]))]


@pytest.mark.parametrize("batch_size", [1, 7, 60])
def test_tracker_output_is_independent_of_batch_size(observations, batch_size):
    expected_starts, expected_faces = track_in_batches(observations, len(observations.frame_records))

    starts_shot, faces = track_in_batches(observations, batch_size)

    np.testing.assert_array_equal(starts_shot, expected_starts)
    np.testing.assert_array_equal(faces, expected_faces)
