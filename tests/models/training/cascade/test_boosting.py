from facetracks.models.imaging.geometry import compute_iou, to_square_boxes, to_windows
from facetracks.models.training.cascade.boosting import train_cascade
from tests.support.training import FACE_LABELS, create_training_images


def test_trained_cascade_finds_face_with_few_false_positives(rng, single_thread):
    images = create_training_images()

    cascade = train_cascade(images, 0.005, rng)

    windows, _ = cascade.find_candidates(images[0].image, 40)
    assert compute_iou(to_square_boxes(to_windows(FACE_LABELS), 1.0), to_square_boxes(windows[:3], 1.0)).max() > 0.5
    assert len(windows) < 200
